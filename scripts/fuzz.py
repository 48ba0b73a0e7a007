"""Feed damaged input to each of envlock's own parsers, for some seconds each.

A target is a function that takes a random generator, writes one input into the current folder and
reads it. It may raise InputError, and nothing else. One seed always gives the same input, so
`python -m scripts.fuzz 0 TARGET --seed N` repeats a failure, and leaves its files.
"""

import argparse
import contextlib
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from envlock.model.errors import InputError
from scripts import fuzz_code, fuzz_formats, fuzz_leveldb, fuzz_pastes, fuzz_project

TARGETS = {
    "declared": fuzz_project.dependency_files,
    "saved": fuzz_project.saved_files,
    "fleet": fuzz_project.saved_fleet,
    "tracked": fuzz_project.tracker_folder,
    "code": fuzz_code.script_and_packages,
    "commands": fuzz_code.command_line,
    "settings": fuzz_code.settings_and_kernel_log,
    "pastes": fuzz_pastes.pasted_text,
    "formats": fuzz_formats.compiled_file,
    "leveldb": fuzz_leveldb.damaged_stores,
}
MAX_SECONDS = 10
"""One input may take this much processor time."""
MAX_MEMORY = 2 * 2**30


class Stalled(BaseException):
    """No handler of envlock's catches this."""


def _stall(*_):
    raise Stalled(f"it took over {MAX_SECONDS} seconds")


def attempt(target, seed):
    """Try one input in a folder of its own, which stays if it fails. Say whether it was refused."""
    home, folder = Path.cwd(), tempfile.mkdtemp(prefix=f"envlock-fuzz-{target}-{seed}-")
    os.chdir(folder)
    signal.signal(signal.SIGPROF, _stall)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        is_refused = bool(TARGETS[target](random.Random(seed)))
    except InputError:
        is_refused = True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.chdir(home)
    shutil.rmtree(folder)
    return is_refused


def fuzz(target, seconds, first):
    """Print each distinct failure and then the totals. Return the number of failures."""
    started, used = time.monotonic(), time.process_time()
    places, refused = set(), 0
    for seed in itertools.count(first):
        try:
            refused += attempt(target, seed)
        except (Exception, Stalled) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name != "_stall"]
            place = " ".join(f"{Path(f.filename).name}:{f.lineno}" for f in frames[-4:])
            if place not in places:
                print(f"{target} --seed {seed}: {error!r:.300} at {place}", flush=True)
            places.add(place)
        if time.monotonic() - started >= seconds:
            break
    wall, processor = time.monotonic() - started, time.process_time() - used
    print(
        f"{target}: {seed - first + 1:,} inputs in {wall:.0f} s, with {processor:.0f} s of CPU; "
        f"{refused:,} refused, {len(places)} distinct failures",
        flush=True,
    )
    return len(places)


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz", description=__doc__)
    parser.add_argument("seconds", type=float, help="for each target")
    parser.add_argument("targets", nargs="*", help=f"all of {', '.join(TARGETS)} by default")
    parser.add_argument("--seed", type=int, default=0, help="of the first input")
    given = parser.parse_args()
    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, resource.RLIM_INFINITY))
    return any([fuzz(name, given.seconds, given.seed) for name in given.targets or TARGETS])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
