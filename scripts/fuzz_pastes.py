"""Judge mangled pastes until one fails: `python -m scripts.fuzz_pastes SECONDS [SEED]`."""

import json
import random
import re
import sys
import tempfile
import time
import traceback

from envlock.knowledge.signatures import signatures
from envlock.model.snapshot import Snapshot
from envlock.render import markdown, terminal
from tests.pastes.reading import judged
from tests.pastes.samples import TOOLS

MAX_SECONDS = 5.0
"""One text of at most `MAX_LENGTH` characters may take this much processor time."""
MAX_LENGTH = 200_000
SEEDS = [text for text, _ in TOOLS.values()]
for signature in signatures().values():
    SEEDS += [wording.example for wording in signature.wordings]
SEEDS += ["I have two GTX 1080 Ti GPUs, Ubuntu 22.04, CUDA 11.8, gcc 9.4 and Matlab 2019b.\n"]
NUMBERS = ["0", "1", "-1", "99", "1.", "1e999", "1.2.3.4.5.6", "9" * 30, "9" * 5000, "\u0663", ""]
MARKS = [*"\n\r\t\0\\|:,.'\"([{<>`*# \ud800\u0130\U0001f680", "\x1b[", "...", "\\\n"]


def mangle(text, rng):
    start = rng.randrange(len(text) + 1)
    end = min(len(text), start + rng.choice([1, 3, 10, 80]))
    lines = text.splitlines(keepends=True)

    def number(found):
        return rng.choice(NUMBERS) if rng.random() < 0.1 else found[0]

    return rng.choice(
        [
            lambda: text[:start],
            lambda: text[start:],
            lambda: text[:start] + text[end:],
            lambda: text[:start] + rng.choice(MARKS) + text[start:],
            lambda: text[:start] + text[start:end] * rng.choice([2, 50, 3000]) + text[end:],
            lambda: text[:start] + rng.choice(SEEDS) + text[start:],
            lambda: text.replace("\n", rng.choice([" ", ""])),
            lambda: "".join(rng.sample(lines, len(lines))),
            lambda: re.sub(r"\d+", number, text),
        ]
    )()[:MAX_LENGTH]


def try_text(text):
    started = time.process_time()
    result = judged(text, "gpu.memory>=8GB")
    shown = terminal.render(result) + markdown.render(result)
    Snapshot.from_dict(json.loads(json.dumps(result.to_dict()))["snapshot"])
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown), "a control code got through"
    assert time.process_time() - started < MAX_SECONDS, "it stalled"


def main(seconds, seed=0):
    rng, deadline, count = random.Random(seed), time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        text = "\n".join(rng.choices(SEEDS, k=rng.randint(1, 4)))
        for _ in range(rng.randint(1, 5)):
            text = mangle(text, rng)
        try:
            try_text(text)
        except Exception:
            traceback.print_exc()
            with tempfile.NamedTemporaryFile(suffix=".txt", delete=False) as kept:
                kept.write(text.encode(errors="surrogatepass"))
            sys.exit(f"text {count} of seed {seed} failed; it is in {kept.name}")
        count += 1
    print(f"{count:,} texts in {seconds} seconds: none crashed or stalled")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(word.isdigit() for word in sys.argv[1:]):
        sys.exit(__doc__)
    main(*map(int, sys.argv[1:]))
