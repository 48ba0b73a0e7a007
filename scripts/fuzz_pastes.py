"""`scripts.fuzz` judges mangled pastes here, and reads each as a failed run's errors too."""

import json

from envlock.knowledge.signatures import signatures
from envlock.model.secrets import Secrets
from envlock.model.snapshot import Snapshot
from envlock.pastes.crash import read_crash
from envlock.render import markdown, terminal
from scripts.fuzz_damage import mangled
from tests.pastes.reading import judged
from tests.pastes.samples import TOOLS
from tests.project.declared.samples import write
from tests.records.test_secrets import ERRORS
from tests.support.outputs import HOSTILE, assert_contained

SEEDS = [text for text, _ in TOOLS.values()]
for signature in signatures().values():
    SEEDS += [wording.example for wording in signature.wordings]
SEEDS += ["I have two GTX 1080 Ti GPUs, Ubuntu 22.04, CUDA 11.8, gcc 9.4 and Matlab 2019b.\n"]
SEEDS += [*ERRORS, HOSTILE]
FRAMES = """\
Traceback (most recent call last):
  File "/home/me/train.py", line 12, in <module>
    import torch
  File "/opt/env/lib/python3.11/site-packages/torch/__init__.py", line 237, in <module>
    from torch._C import *
    ^^^^^^^^^^^^^^^^^^^^^^
"""
NOTEBOOK = """\
---------------------------------------------------------------------------
ImportError                               Traceback (most recent call last)
Cell In[3], line 1
----> 1 import jax

File ~/env/lib/python3.10/site-packages/jax/__init__.py:25, in load()
---> 25 from jax._src import core

"""
FAILURES = [
    f"{FRAMES}ModuleNotFoundError: No module named 'torch._C'\n",
    f"{FRAMES}AttributeError: module 'numpy' has no attribute 'float'\n",
    f"{FRAMES}OSError: x\n\nDuring handling of the above exception, another exception occurred:\n",
    f"{NOTEBOOK}ImportError: cannot import name 'core' from 'jax._src' (/env/jax/_src/a.py)\n",
    "".join(f"[rank1]: {line}\n" for line in f"{FRAMES}RuntimeError: ".split("\n")),
    'Fatal Python error: Segmentation fault\n\nCurrent thread 0x07f:\n  File "a.py", line 3 in f\n',
    f"{FRAMES}RuntimeError: ",
]


def pasted_text(chance):
    parts = [chance.choice(chance.choice([SEEDS, SEEDS, FAILURES])) for _ in range(4)]
    text = "\n".join(parts[: chance.randint(1, 4)])
    for _ in range(chance.randint(1, 5)):
        text = mangled(text, chance, SEEDS)
    write({"paste.txt": text})
    result = judged(text, "gpu.memory>=8GB")
    assert_contained("text", terminal.render(result))
    assert_contained("markdown", markdown.render(result))
    Snapshot.from_dict(json.loads(json.dumps(result.to_dict()))["snapshot"])
    read_crash(text.encode(errors="surrogatepass"), Secrets().mask, exited=True)
