"""An option that several commands take is declared here once, with what a shell completes."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from envlock.cli.output import progress_line
from envlock.cli.parsing import Command, Declaration, Option
from envlock.model.errors import one_of
from envlock.render import FORMATS

Text = str | None
Texts = list[str] | None

COMMANDS: dict[str, Callable[[], Command]] = {}
"""Each entry builds its command."""


def fact_names() -> list[str]:
    from envlock.model.facts import FACTS

    return sorted(FACTS)


def finding_ids() -> list[str]:
    from envlock.model.finding_kinds import KINDS

    return sorted(KINDS)


def _matrix_names() -> list[str]:
    from envlock.project.discovery import ready_matrices

    return list(ready_matrices())


def _match_levels() -> list[str]:
    from envlock.model.facts import Level

    return [str(level) for level in Level]


def _skippable() -> list[str]:
    from envlock.project.options import SKIPPABLE

    return list(SKIPPABLE)


def _depths() -> list[str]:
    from envlock.model.request import DEFAULT_TIMEOUTS

    return list(DEFAULT_TIMEOUTS)


# For any other option, a shell offers file names.
_COMPLETIONS: dict[str, Callable[[], list[str]]] = {
    "--matrix": _matrix_names,
    "--require": fact_names,
    "--ignore": finding_ids,
    "--match": _match_levels,
    "--skip": _skippable,
    "--depth": _depths,
}


def _option(kind: Any, default: Any, *names: str, metavar: str | None = None, help: str) -> Any:
    complete = _COMPLETIONS.get(names[0])
    option = Option(*names, metavar=metavar, help=help, completes=complete)
    return Annotated[kind, option], default


# fmt: off
SHARED = {
    "matrix": _option(Text, None, "--matrix", metavar="FILE|NAME",
                      help="A matrix file or a ready matrix. Default: the project's own."),
    "require": _option(Texts, None, "--require", metavar="'FACT OP VALUE'",
                       help="One more requirement, such as 'gpu.count>=2'. Repeats."),
    "lock": _option(Text, None, "--lock", metavar="FILE",
                    help="The lock. Default: envlock.lock beside the matrix."),
    "no_lock": _option(bool, False, "--no-lock", help="Leave the lock out."),
    "machine": _option(Text, None, "--machine", metavar="NAME",
                       help="One of the lock's machines, in place of the nearest."),
    "match": _option(Text, None, "--match", metavar="LEVEL",
                     help="The drift that rejects: warn, runs, results or exact."),
    "strict": _option(bool, False, "--strict", help="Warnings reject too."),
    "ignore": _option(Texts, None, "--ignore", metavar="ID",
                      help="Turn a finding into a note. Repeats."),
    "skip": _option(Texts, None, "--skip", metavar="gpu|data",
                    help="Leave that part out, and judge the rest. Repeats."),
    "source": _option(Text, None, "--from", metavar="FILE|DIR|-",
                      help="Read a report, lock, pasted text, W&B run or MLflow model instead."),
    "python": _option(Text, None, "--python", metavar="PATH",
                      help="The Python or environment that the run will use."),
    "script": _option(Text, None, "--script", metavar="FILE",
                      help="The training script or notebook, whose imports say what the run uses."),
    "device": _option(Text, None, "--device", metavar="cuda:N[,N]|opencl:P.D",
                      help="The devices that the run will use."),
    "depth": _option(str, "kernels", "--depth", metavar="facts|kernels|full",
                     help="facts runs no kernel; full also runs your frameworks."),
    "timeout": _option(float | None, None, "--timeout", metavar="SECONDS",
                       help="For all probing. Default: 45, or 600 at full depth."),
}
# fmt: on

PROBING = ("matrix", "skip", "source", "machine", "python", "device", "depth", "timeout")
"""A command that gives no verdict takes only the options that say what to look at."""

_OUTPUT = {
    "output": _option(
        Text, None, "-o", "--output", metavar="FILE", help="Write the result to this file."
    ),
    "all_packages": _option(
        bool, False, "--all-packages", help="List every package, not only the ML stack's."
    ),
}


def format_option(formats: Collection[str]) -> Any:
    return Option(
        "--format",
        metavar="|".join(formats),
        help="The form of the result.",
        completes=lambda: list(formats),
    )


def choose_format(named: Text, output: Text, formats: Collection[str]) -> str:
    """Return `--format`, else the one for the output file's suffix, else the first of `formats`."""
    if named is not None:
        return one_of(named, formats, "--format")
    suffix = Path(output or "").suffix.lower()
    implied = [name for name in formats if name in FORMATS and suffix in FORMATS[name].suffixes]
    return [*implied, *formats][0]


def fleet_flags() -> dict[str, Declaration]:
    """Declare the flags that say how to reach the nodes, most of which the transports name."""
    from envlock.fleet import TRANSPORTS, Flag

    start = "The shell command that starts envlock on a node. Default: this one, by its path."
    flags = [
        *(transport.flag for transport in TRANSPORTS),
        Flag("--nodes", "The nodes, such as 'gpu[001-512]'.", "SET", aliases=("-w",)),
        Flag("--remote-command", start, "COMMAND"),
        Flag("--network", "Also run PyTorch's all-reduce between pairs of nodes."),
        Flag("--save", "Keep each node's snapshot in this folder, for --from.", "DIR"),
        *(flag for transport in TRANSPORTS for flag in transport.options),
    ]
    return {
        name: _option(Text, None, name, *aliases, metavar=metavar, help=help)
        if metavar
        else _option(bool, False, name, *aliases, help=help)
        for name, help, metavar, aliases in flags
    }


def subcommand(
    *shared: str,
    without: Collection[str] = (),
    depth: str = "kernels",
    formats: Collection[str] = (),
    flags: Callable[[], dict[str, Declaration]] = dict,
    settings: dict[str, Any] | None = None,
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Register a command under its function's name. These parameters need no `Option`:

    - `options` gets the `shared` options, as one `Options`.
    - `format` gets the user's choice among `formats`; `output` and `all_packages` get theirs.
    - `flags` gets the values of the `flags` that were given, and "" for one that takes no value.
    """
    names = [name for name in shared if name not in without]

    def build(function: Callable[..., int]) -> Command:
        declared = flags()
        flag_names = {f"flag_{n}": name for n, name in enumerate(declared)}

        def run(given: dict[str, Any]) -> int:
            if names:
                from envlock.project.options import Options

                values = {name: given.pop(name) for name in names}
                given["options"] = Options(**values, may_fork=True, progress=progress_line)
            if formats:
                given["format"] = choose_format(given["format"], given["output"], formats)
            if declared:
                values = {name: given.pop(key) for key, name in flag_names.items()}
                given["flags"] = {
                    name: "" if value is True else value
                    for name, value in values.items()
                    if value not in (None, False)
                }
            return function(**given)

        declarations = {key: declared[name] for key, name in flag_names.items()}
        for name, own in inspect.signature(function).parameters.items():
            if name not in ("options", "flags"):
                declarations[name] = _OUTPUT.get(name, (own.annotation, own.default))
        if formats:
            declarations["format"] = Annotated[Text, format_option(formats)], None
        for name in names:
            declarations[name] = (SHARED[name][0], depth) if name == "depth" else SHARED[name]
        return Command(function.__name__, declarations, run, function.__doc__, settings)

    def register(function: Callable[..., int]) -> Callable[..., int]:
        COMMANDS[function.__name__] = lambda: build(function)
        return function

    return register
