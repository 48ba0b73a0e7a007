"""Time and peak memory of whole commands, taken in turns so that noise falls on all alike."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.downloads import environment

ENVLOCK = str(Path(sys.executable).with_name("envlock"))

# A child's peak memory starts at its parent's, so a small process starts and measures each command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, end=' ')
print(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Command:
    argv: list
    env: dict = field(default_factory=dict)
    cwd: object = None
    exits: tuple = (0,)


@dataclass
class Cost:
    seconds: float
    megabytes: float
    """Peak resident memory of the largest single process."""
    cpu_seconds: float
    """Of all its processes together."""


def import_typer():
    """The peer for start-up times, in an environment of its own."""
    python = environment("typer", "typer==0.28.0")
    compileall.compile_dir(python.parents[1] / "lib", quiet=2)
    return Command([python, "-c", "import typer"])


def once(command):
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, *map(str, command.argv)],
            env=os.environ | {name: str(value) for name, value in command.env.items()},
            cwd=command.cwd or empty,
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, cpu, peak, status = done.stdout.split()
    if int(status) not in command.exits:
        sys.exit(f"{command.argv} exited with {status}:\n{done.stderr}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(float(seconds), int(peak) * unit / 1e6, float(cpu))


def measure(commands, rounds=7, warm=True):
    """For each named command, the median time and the highest peak over `rounds`."""
    if warm:
        for command in commands.values():
            once(command)
    runs = [{name: once(command) for name, command in commands.items()} for _ in range(rounds)]
    costs = {
        name: Cost(
            statistics.median(run[name].seconds for run in runs),
            max(run[name].megabytes for run in runs),
            statistics.median(run[name].cpu_seconds for run in runs),
        )
        for name in commands
    }
    for name, cost in costs.items():
        times = f"{cost.seconds:8.3f} s {cost.cpu_seconds:8.3f} s of CPU"
        print(f"  {name:50} {times} {cost.megabytes:6.0f} MB", flush=True)
    return costs


def target(what, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    bound = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({bound})", flush=True)
