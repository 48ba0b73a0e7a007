"""The command of `run` says which Python will run, and where the run's own code starts."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from envlock.model.programs import which
from envlock.model.projects import Project
from envlock.model.script import Entry
from envlock.project.wrappers import inside_wrappers, is_wrapper, redirects, wrapped


class Command(NamedTuple):
    """Each part is None where the command does not show it."""

    python: str | None = None
    entry: Entry | None = None
    project: Project | None = None
    """The command goes through this project's manager, as `uv run` does."""


class _Launcher(NamedTuple):
    module: str
    flags: str
    """These options take no value, and each of the others takes one."""


_TORCH = _Launcher("torch.distributed.run", "standalone run_path use_env virtual_local_rank")
_ACCELERATE = _Launcher(
    "accelerate.commands.launch",
    """cpu debug downcast_bf16 dynamo_use_dynamic dynamo_use_fullgraph
    dynamo_use_regional_compilation enable_cpu_affinity fp16 fp8_use_autocast_during_eval ipex
    multi_gpu no_tpu_cluster quiet same_network tpu tpu_cluster tpu_use_sudo use_deepspeed use_fsdp
    use_megatron_lm use_mps_device use_parallelism_config""",
)
_DEEPSPEED = _Launcher(
    "deepspeed.launcher.runner",
    """bind_cores_to_rank elastic_training force_multi no_local_rank no_ssh no_ssh_check quiet
    save_pid""",
)
_COMMON_FLAGS = ("help", "module", "no_python")
_SHORT_FLAGS = {"h": "help", "m": "module", "q": "quiet"}
_PROGRAMS = {
    ("torchrun",): _TORCH,
    ("accelerate", "launch"): _ACCELERATE,
    ("accelerate-launch",): _ACCELERATE,
    ("deepspeed",): _DEEPSPEED,
}
_MODULES = {(launcher.module,): launcher for launcher in (_TORCH, _ACCELERATE, _DEEPSPEED)} | {
    ("torch.distributed.launch",): _TORCH,
    ("accelerate.commands.accelerate_cli", "launch"): _ACCELERATE,
}
_RUNNERS = ("uv", "pixi", "poetry", "conda", "mamba", "micromamba")
_MANAGERS = ("pdm", "hatch", "pipenv", "pipx", "tox", "nox")
"""These may be Python programs, and start their commands in another environment than their own."""
_PYTHON = re.compile(r"(?i)(python|pypy)[\d.]*t?(\.exe)?")
_PYTHON_OPTIONS = re.compile(
    r"""(?xs) - [bBdEiIOPqRsStuvx]*              # -uB
    (?: (?P<letter>[cmWX]) (?P<value>.*) )?      # -um, -Xdev"""
)
_SAFE_PATH = re.compile(r"-[bBdEiOqRsStuvx]*[IP]")
_SHELL_EXEC = re.compile(r"""(?m)^'''exec' (.+?) "\$0" "\$@\"""")
_OWN_FOLDER = '"$(dirname -- "$(realpath -- "$0")")"'
"""The scripts of uv's relocatable environments find their Python through this."""
_MAX_HEAD_SIZE = 8192
_MAX_LAUNCHERS = 8


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(Path(program).name) is not None


def read_command(argv: Sequence[str], depth: int = 0) -> Command:
    """Read a command line. Nothing is run, and what is not understood is no error."""
    program = which(argv[0]) if argv and depth < _MAX_LAUNCHERS else None
    if program is None or Path(program).stem in _MANAGERS:
        return Command()
    if is_wrapper(program):
        return read_command([] if redirects(argv) else wrapped(argv), depth + 1)
    if Path(program).stem in _RUNNERS:
        return _runner_command(program, argv[1:], depth)
    if is_python(program):
        return _python_command(program, argv[1:], depth)
    if python := _interpreter(Path(program)):
        return _script_command(python, program, argv[1:], depth)
    # pyenv's shims and Windows's `.exe` files show no Python, and lie beside theirs.
    beside = which(str(Path(program).absolute().with_name("python")))
    is_opaque = Path(program).parent.name == "shims" or program.lower().endswith(".exe")
    if is_opaque and beside:
        return _launched(beside, _PROGRAMS, [Path(program).stem, *argv[1:]], depth) or Command()
    return Command()


@contextmanager
def as_it_will_run(argv: Sequence[str]) -> Iterator[tuple[str, Command]]:
    """Take on what a command's wrappers give it, before a runner such as `uv run` and after.

    Yield the first program that is no wrapper, and what the command starts.
    """
    with ExitStack() as stack:
        argv = stack.enter_context(inside_wrappers(argv))
        # What is set behind a runner does not steer the runner, so the command is read first.
        found = argv[0], read_command(argv)
        while inner := _behind_runner(argv):
            argv = stack.enter_context(inside_wrappers(inner))
        yield found


def _behind_runner(argv: Sequence[str]) -> list[str]:
    """Return the words that a runner starts, if they are the user's and not a project's task."""
    program = which(argv[0])
    if program is None or Path(program).stem not in _RUNNERS:
        return []
    from envlock.project.runners import read_runner

    inner = start.argv if (start := read_runner(program, argv[1:])) else []
    return inner if inner == list(argv[1:][-len(inner) :]) else []


def _runner_command(program: str, arguments: Sequence[str], depth: int) -> Command:
    from envlock.project.runners import read_runner

    if (start := read_runner(program, arguments)) is None:
        return Command()
    project, argv = start.project, start.argv
    while argv and is_wrapper(argv[0]) and wrapped(argv) and not redirects(argv):
        argv = wrapped(argv)
    prefix = Path(start.python) if start.python else project.prefix
    folders = [prefix / name for name in ("bin", "Scripts", "")] if prefix else []
    try:
        with _as_started(start.folder, folders):
            inner = read_command(argv, depth + 1)
    except (OSError, ValueError):
        return Command(start.python, None, project)
    if inner.project:
        return inner
    is_inside = inner.python and Path(start.folder, inner.python).parent in folders
    if not argv or is_inside:
        return Command(start.python, inner.entry, project)
    if (
        Path(argv[0]).name != argv[0]
        and inner.python
        and (argv[0] == inner.python or not project.sync)
    ):
        return inner._replace(python=str(start.folder / inner.python))
    # The environment lacks the program, and a sync may bring it, so only its name can be read.
    with _as_started(start.folder, folders):
        if is_python(argv[0]):
            inner = _python_command(argv[0], argv[1:], depth + 1)
        elif Path(argv[0]).name == argv[0]:
            inner = _launched("python", _PROGRAMS, argv, depth + 1) or Command()
    return Command(start.python, inner.entry, project)


@contextmanager
def _as_started(folder: Path, programs: Sequence[Path]) -> Iterator[None]:
    """Take on the folder and the PATH that a runner gives its command. No other thread runs yet."""
    here, path = Path.cwd(), os.environ.get("PATH")
    os.chdir(folder)
    os.environ["PATH"] = os.pathsep.join([*map(str, programs), path or os.defpath])
    try:
        yield
    finally:
        os.chdir(here)
        del os.environ["PATH"]
        os.environ.update({} if path is None else {"PATH": path})


def _interpreter(script: Path) -> str | None:
    """Return the Python that a script's `#!` line names, if it is there."""
    try:
        if not script.is_file():
            return None
        with script.open("rb") as file:
            head = os.fsdecode(file.read(_MAX_HEAD_SIZE))
        words = head.partition("\n")[0][2:].split() if head.startswith("#!") else []
        if words == ["/bin/sh"] and (found := _SHELL_EXEC.search(head)):
            folder = shlex.quote(str(script.resolve().parent))
            words = shlex.split(found[1].replace(_OWN_FOLDER, folder))
        if words and Path(words[0]).name == "env":
            words = [which(_after_env(words[1:])) or ""]
    except (OSError, ValueError):
        return None
    return words[0] if words and is_python(words[0]) and os.path.lexists(words[0]) else None


def _after_env(words: list[str]) -> str:
    """Return the program that `env` starts, or "" if `env` changes where it or its modules lie."""
    rest = shlex.split(re.sub(r"^(-v?S|--split-string=?)", "", " ".join(words)))
    for word in rest:
        if word.startswith(("-", "PATH=", "PYTHONPATH=", "PYTHONHOME=")):
            break
        if "=" not in word:
            return word
    return ""


def _python_command(python: str, arguments: Sequence[str], depth: int) -> Command:
    command = _after_options(python, arguments, depth)
    values = {value for option, value in pairwise(arguments) if option in ("-W", "-X")}
    options = takewhile(lambda word: word.startswith("-") or word in values, arguments)
    if command.entry and any(map(_SAFE_PATH.match, options)):
        return command._replace(entry=replace(command.entry, has_safe_path=True))
    return command


def _after_options(python: str, arguments: Sequence[str], depth: int) -> Command:
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if word == "--check-hash-based-pycs":
            del rest[:1]
        elif (found := _PYTHON_OPTIONS.fullmatch(word)) is None:
            return Command(python)
        elif letter := found["letter"]:
            value = found["value"] or (rest.pop(0) if rest else "")
            if letter == "c":
                return Command(python, Entry(code=value, folder=Path.cwd()) if value else None)
            if letter == "m":
                launched = _launched(python, _MODULES, [value, *rest], depth)
                return launched or Command(python, _module_entry(value))
    if not rest or rest[0] == "-":
        return Command(python)
    return _script_command(python, rest[0], rest[1:], depth)


def _script_command(python: str, script: str, arguments: Sequence[str], depth: int) -> Command:
    entry = _file_entry(script)
    launched = entry and _launched(python, _PROGRAMS, [Path(script).name, *arguments], depth)
    return launched or Command(python, entry)


def _file_entry(name: str) -> Entry | None:
    """A pipe gives no entry, since reading it would take the script away from the run."""
    files = (Path(name, "__main__.py"), Path(name)) if name else ()
    found = next(filter(os.path.isfile, files), None)
    return Entry(str(found.absolute()), folder=Path.cwd()) if found else None


def _module_entry(name: str) -> Entry | None:
    is_module = re.fullmatch(r"[\w-]+(\.[\w-]+)*", name) and not name.endswith(".py")
    return Entry(module=name, folder=Path.cwd()) if is_module else None


def _launched(
    python: str, launchers: dict[tuple[str, ...], _Launcher], words: list[str], depth: int
) -> Command | None:
    """Return what a launcher starts on each rank, or None if `words` start no launcher."""
    start = next((start for start in launchers if tuple(words[: len(start)]) == start), None)
    if start is None:
        return None
    launcher = launchers[start]
    flags, rest = _split_options(launcher, words[len(start) :])
    if not rest or "help" in flags:
        return Command(python)
    if "no_python" in flags and "run_path" not in flags:
        inner, entry, project = read_command(rest, depth + 1)
        if project:
            return Command(inner, entry, project)
        if inner and Path(inner).absolute().parent != Path(python).absolute().parent:
            # The ranks run in another environment, which need not have the launcher.
            return Command(inner, entry)
    else:
        entry = _module_entry(rest[0]) if "module" in flags else _file_entry(rest[0])
    return Command(python, entry and replace(entry, launcher=launcher.module))


def _split_options(launcher: _Launcher, arguments: list[str]) -> tuple[set[str], list[str]]:
    """Return the flags among a launcher's own options, and the words from its script on."""
    known, flags, rest = [*_COMMON_FLAGS, *launcher.flags.split()], set(), list(arguments)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            name = word[2:].replace("-", "_")
            # argparse takes the start of an option's name for the whole.
            named = [name] if name in known else [flag for flag in known if flag.startswith(name)]
            needs_value = not named and "=" not in word
        else:
            letters = word[1:].lstrip("".join(_SHORT_FLAGS))
            named = [_SHORT_FLAGS[letter] for letter in word[1:].removesuffix(letters)]
            needs_value = len(letters) == 1
        flags.update(named[:1] if word.startswith("--") else named)
        # A later release's new flag is followed by another option, or by the script.
        if needs_value and rest and not re.fullmatch(r"--?[^\W\d]\S*|.*\.py", rest[0]):
            del rest[0]
    return flags, rest
