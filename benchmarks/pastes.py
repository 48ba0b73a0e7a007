"""What `check --from` costs as a text grows: `python -m benchmarks.pastes`."""

import tempfile
from pathlib import Path

from benchmarks.measure import ENVLOCK, Command, measure, target

MEGABYTE = 10**6
HUGE = "a 95 MB training log, near the limit"
HEAD = """\
| NVIDIA-SMI 550.90.07    Driver Version: 550.90.07    CUDA Version: 12.4 |
PyTorch version: 2.4.0+cu121
"""
STEP = """\
2025-01-31 08:15:02,123 - train - INFO - \x1b[32mstep {0}\x1b[0m loss: 0.{0} on cuda:0 \U0001f680
[rank1]: /opt/env/lib/python3.11/site-packages/torch/optim.py:{0}: UserWarning: the GPU is slow
 42%|\u2588\u2588\u2588\u2588      | {0}/900000 [01:02<03:04, 5.67it/s]
"""
TAIL = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
TRACEBACK = """\
[rank{0}]: Traceback (most recent call last):
[rank{0}]:   File "/opt/env/lib/python3.11/site-packages/lib/a.py", line 3, in <module>
[rank{0}]:     from hub import name{0}
[rank{0}]: ImportError: cannot import name 'name{0}' from 'hub'
"""


def log(size):
    steps = size // len(STEP.format(10_000).encode())
    return HEAD + "".join(map(STEP.format, range(steps))) + TAIL


def main():
    texts = {
        "a short report": HEAD + TAIL,
        "a 1 MB training log": log(MEGABYTE),
        "a 10 MB training log": log(10 * MEGABYTE),
        "the same 10 MB as one line": log(10 * MEGABYTE).replace("\n", "\r") + "\n",
        "10 MB of one word": "cuda" * (10 * MEGABYTE // 4) + "\n" + TAIL,
        "10 MB of one error": TAIL * (10 * MEGABYTE // len(TAIL)),
        "10 MB of tracebacks": "".join(map(TRACEBACK.format, range(40_000))),
        HUGE: log(95 * MEGABYTE),
    }
    with tempfile.TemporaryDirectory() as folder:
        commands = {}
        for n, (name, text) in enumerate(texts.items()):
            (path := Path(folder, f"{n}.txt")).write_text(text, encoding="utf-8")
            commands[name] = Command([ENVLOCK, "check", "--from", path], exits=(1,))
        costs = measure(commands, rounds=3, warm=False)
    huge = costs.pop(HUGE)
    small, large = costs["a 1 MB training log"], costs["a 10 MB training log"]
    target("10 MB over 1 MB, in time", large.seconds / small.seconds, at_most=12)
    target("peak megabytes", max(cost.megabytes for cost in costs.values()), at_most=300)
    target("95 MB over 10 MB, in time", huge.seconds / large.seconds, at_most=12)
    target("peak megabytes for 95 MB", huge.megabytes, at_most=1000)
    slowest = max(cost.seconds for cost in costs.values())
    target("the slowest 10 MB over the log, in time", slowest / large.seconds, at_most=3)


if __name__ == "__main__":
    main()
