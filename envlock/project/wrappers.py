"""`env`, `taskset` and their like start another command, some with other variables or CPUs."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

_WRAPPERS = {
    "env": r"( (-u|--unset)\n.*\n | (-i?|-u.+|--unset=.*)\n )* (--\n)? ( \w+=.*\n )*",
    "nice": r"( -n\n.*\n | -(n|-adjustment=)?-?\d+\n )?",
    "nohup": r"",
    "numactl": r"( (-[CNmip]|--(\w+bind|interleave|preferred))\n.*\n | -[-\w]+([=,].*)?\n )*",
    "setsid": r"( -[-\w]+\n )*",
    "stdbuf": r"( -[ioe]\n.*\n | -[-\w=]+\n )*",
    "taskset": r"( (-c|--cpu-list)\n )? [\da-fA-F][-,:\w]*\n",
    "time": r"( -[fo]\n.*\n | -[-\w]+(=.*)?\n )*",
    "timeout": r"( (-[ks]|--kill-after|--signal)\n.*\n | -[-\w]+(=.*)?\n )* [\d.]+[smhd]?\n",
}
"""Each of these starts the command that follows its own arguments, written here one to a line."""
_CHANGING = ("env", "numactl", "taskset")
_REDIRECTION = re.compile(r"-|(PATH|PYTHON(PATH|HOME)|VIRTUAL_ENV|(LD|UV|PIXI|POETRY|CONDA)_\w*)=")
_PRINT_CONTEXT = """import json, os
cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
print(json.dumps([dict(os.environ), cpus]))"""


class _Context(NamedTuple):
    variables: dict[str, str]
    cpus: list[int]


def is_wrapper(program: str) -> bool:
    return Path(program).name in _WRAPPERS


def wrapped(argv: Sequence[str]) -> list[str]:
    """Return the command that a wrapper starts, or nothing if it has an unknown option."""
    pattern = rf"(?x)(?:{_WRAPPERS[Path(argv[0]).name]})(?:--\n)?"
    found = re.match(pattern, "".join(word.replace("\n", " ") + "\n" for word in argv[1:]))
    rest = list(argv[1 + found[0].count("\n") :]) if found else []
    return [] if rest[:1] and (rest[0].startswith("-") or "=" in rest[0]) else rest


def redirects(argv: Sequence[str]) -> bool:
    """Say whether a wrapper can change which Python or modules its command finds."""
    own = argv[1 : len(argv) - len(wrapped(argv))]
    return Path(argv[0]).name == "env" and any(map(_REDIRECTION.match, own))


@contextmanager
def inside_wrappers(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Take on the variables and CPUs that leading wrappers give, and yield their command."""
    with ExitStack() as restore:
        while is_wrapper(argv[0]) and (rest := wrapped(argv)):
            if Path(argv[0]).name in _CHANGING:
                if (given := _ask(argv[: -len(rest)])) is None:
                    break
                restore.callback(_enter, _current())
                _enter(given)
            argv = rest
        yield argv


def _ask(wrapper: Sequence[str]) -> _Context | None:
    """The wrapper itself knows best what its options mean. If it fails, so will the run."""
    command = [*wrapper, sys.executable, "-I", "-S", "-c", _PRINT_CONTEXT]
    try:
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
        return _Context(*json.loads(ran.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None


def _current() -> _Context:
    cpus: list[int] = []
    if sys.platform == "linux":
        cpus = sorted(os.sched_getaffinity(0))
    return _Context(dict(os.environ), cpus)


def _enter(context: _Context) -> None:
    os.environ.clear()
    os.environ.update(context.variables)
    if sys.platform == "linux":
        os.sched_setaffinity(0, context.cpus)
