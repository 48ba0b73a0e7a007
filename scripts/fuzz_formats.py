"""Damage real compiled files for a number of seconds: python -m scripts.fuzz_formats 600 [SEED]."""

import faulthandler
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.formats.mutation import mutate, survives
from tests.formats.samples import SAMPLES

HANG_SECONDS = 20


def main(seconds, seed=0):
    files = {form: sample.build().read_bytes() for form, sample in SAMPLES.items()}
    path = Path(tempfile.mkdtemp(prefix="envlock-fuzz-")) / "file"
    print(f"seed {seed}; a file that fails stays in {path}", flush=True)
    chance = random.Random(seed)
    tried = refused = 0
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        path.write_bytes(mutate(files[chance.choice(list(files))], chance))
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        refused += survives(path)
        tried += 1
    faulthandler.cancel_dump_traceback_later()
    path.unlink()
    path.parent.rmdir()
    print(f"{tried:,} damaged files from {len(files)} forms: {refused:,} refused, and no failure")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3 or not all(word.isdigit() for word in sys.argv[1:]):
        sys.exit(__doc__)
    main(*map(int, sys.argv[1:]))
