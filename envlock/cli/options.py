"""Options that mean the same in every command, declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from envlock.cli import completion

Command = Callable[..., None]


def _option(kind: Any, default: Any, *names: str, metavar: str | None = None, help: str) -> Any:
    complete = completion.OF_OPTIONS.get(names[0])
    option = Option(*names, metavar=metavar, help=help, show_default=False, autocompletion=complete)
    return Annotated[kind, option], default


Text = str | None
Texts = list[str] | None

# fmt: off
_SHARED = {
    "matrix": _option(Text, None, "--matrix", metavar="FILE|NAME",
                      help="A matrix file or a ready matrix. Default: the project's own."),
    "require": _option(Texts, None, "--require", metavar="'FACT OP VALUE'",
                       help="One more requirement, such as 'gpu.count>=2'. Repeats."),
    "lock": _option(Text, None, "--lock", metavar="FILE",
                    help="The lock. Default: envlock.lock beside the matrix."),
    "no_lock": _option(bool, False, "--no-lock", help="Leave the lock out."),
    "match": _option(Text, None, "--match", metavar="LEVEL",
                     help="The drift that rejects: warn, runs, results or exact."),
    "strict": _option(bool, False, "--strict", help="Warnings reject too."),
    "ignore": _option(Texts, None, "--ignore", metavar="ID",
                      help="Turn a finding into a note. Repeats."),
    "skip": _option(Texts, None, "--skip", metavar="gpu|data",
                    help="Leave that part out, and judge the rest. Repeats."),
    "source": _option(Text, None, "--from", metavar="FILE|-",
                      help="Read a report, snapshot, lock or pasted text, not this machine."),
    "python": _option(Text, None, "--python", metavar="PATH",
                      help="The Python or environment that the run will use."),
    "device": _option(Text, None, "--device", metavar="cuda:N[,N]|opencl:P.D",
                      help="The devices that the run will use."),
    "depth": _option(str, "kernels", "--depth", metavar="facts|kernels|full",
                     help="facts runs no kernel; full also runs your frameworks."),
    "timeout": _option(float | None, None, "--timeout", metavar="SECONDS",
                       help="For all probing. Default: 45, or 600 at full depth."),
}
# fmt: on

PROBING = ("matrix", "skip", "source", "python", "device", "depth", "timeout")
"""Those that say what to look at, for commands that give no verdict."""

OutputFile = Annotated[
    Text, Option("-o", "--output", metavar="FILE", help="Write the result to this file.")
]
AllPackages = Annotated[
    bool, Option("--all-packages", help="List every package, not only the ML stack's.")
]


def format_option(*formats: str) -> Any:
    """For `Annotated[str | None, ...]`; `formats.choose` checks the value."""
    return Option(
        "--format",
        metavar="|".join(formats),
        help="The form of the result.",
        autocompletion=lambda: list(formats),
    )


def shared_options(
    *only: str, without: tuple[str, ...] = (), **defaults: Any
) -> Callable[[Command], Command]:
    """Give a command the shared options. It receives them as one `Options`, its first argument."""
    names = [name for name in only or _SHARED if name not in without]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**given: Any) -> None:
            from envlock.project.options import Options

            function(Options(**{name: given.pop(name) for name in names}), **given)

        keyword = inspect.Parameter.KEYWORD_ONLY
        _, *own = inspect.signature(function).parameters.values()
        parameters = [parameter.replace(kind=keyword) for parameter in own]
        for name in names:
            annotation, default = _SHARED[name]
            default = defaults.get(name, default)
            parameters.append(
                inspect.Parameter(name, keyword, default=default, annotation=annotation)
            )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
