"""A command's annotated parameters become click's options and arguments here."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from pathlib import PurePath
from typing import Any, NamedTuple, get_args

import click

from envlock.cli.output import emit, say
from envlock.model.errors import InputError

Words = Callable[[], Iterable[str]]
Declaration = tuple[Any, Any]
"""A declaration is a type annotated with an `Option` or an `Argument`, and its default."""

_FILE_OPTIONS = ("--matrix", "--lock", "--python", "--output", "--record")
_OPTION_FOR_SUFFIX = {
    ".py": "--script",
    ".ipynb": "--script",
    ".toml": "--matrix",
    ".lock": "--lock",
}


class Argument(NamedTuple):
    metavar: str
    help: str = ""
    completes: Words | None = None
    """A shell offers these words, or else file names."""


class Option:
    def __init__(
        self, *names: str, metavar: str | None = None, help: str, completes: Words | None = None
    ) -> None:
        """An option with an empty `help` is hidden."""
        self.names, self.metavar, self.help, self.completes = names, metavar, help, completes


class EmitsHelp(click.Command):
    """Help is printed as every result is. click would exit 1, a rejection, on a closed pipe."""

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        if option := super().get_help_option(ctx):
            option.callback = final(lambda ctx: ctx.get_help() + "\n")
        return option


def final(text: Callable[[click.Context], str]) -> Callable[..., None]:
    """Make the callback of a flag that prints a text and ends the command."""

    def act(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not ctx.resilient_parsing:
            emit(text(ctx))
            ctx.exit()

    return act


class Command(EmitsHelp):
    def __init__(
        self,
        name: str,
        declarations: Mapping[str, Declaration],
        run: Callable[[dict[str, Any]], int],
        help: str | None,
        settings: dict[str, Any] | None,
    ) -> None:
        parameters = [_parameter(key, *declared) for key, declared in declarations.items()]
        super().__init__(name, settings, params=parameters, help=help)
        marks = (get_args(annotation)[1] for annotation, _ in declarations.values())
        self.argument_help = [
            (m.metavar, m.help) for m in marks if isinstance(m, Argument) and m.help
        ]
        self._run = run

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Notice a repeated option, of which click would silently keep the last value."""
        _, extra, given = self.make_parser(ctx).parse_args(list(args))
        names = [] if ctx.resilient_parsing else [name for option in given for name in option.opts]
        if names.count("--from") > 1 and self.name != "fit":
            fix = "give one; `envlock diff A B` compares two, and `fleet --from DIR` judges many"
            raise InputError("it is given more than once", where="--from", fix=fix)
        if extra and not ctx.resilient_parsing:
            self._refuse_bare_file(extra[0])
        # A script may override its own default, so these still work.
        for name in _FILE_OPTIONS:
            if names.count(name) > 1:
                say(f"warning: {name} is given more than once, and only the last is used")
        return super().parse_args(ctx, args)

    def _refuse_bare_file(self, word: str) -> None:
        """Name the option that takes a file which is given without one."""
        path = PurePath(word)
        option = _OPTION_FOR_SUFFIX.get(path.suffix.lower(), "--from")
        is_file = path.suffix or word == "-" or os.path.lexists(word)
        if is_file and any(option in parameter.opts for parameter in self.params):
            fix = f"did you mean `{option} {shlex.quote(word)}`?"
            raise InputError(f"`{word}` needs an option before it", fix=fix)

    def invoke(self, ctx: click.Context) -> Callable[[], int]:
        """Return the work undone, since click would turn some of its exceptions into status 1."""
        given = {k: (list(v) or None) if isinstance(v, tuple) else v for k, v in ctx.params.items()}
        return lambda: self._run(given)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        if self.argument_help:
            with formatter.section("Arguments"):
                formatter.write_dl(self.argument_help)


def _parameter(name: str, annotation: Any, default: Any) -> click.Parameter:
    kind, mark = get_args(annotation)
    kinds = {kind, *get_args(kind)}
    settings: dict[str, Any] = {"metavar": mark.metavar}
    settings["shell_complete"] = lambda _, __, start: _offers(mark.completes, start)
    if default not in (None, Parameter.empty):
        settings["default"] = default
    if isinstance(mark, Argument):
        count = -1 if list[str] in kinds else 1
        return click.Argument([name], default is Parameter.empty, nargs=count, **settings)
    if bool in kinds:
        settings["is_flag"] = True
    else:
        settings |= {"type": float if float in kinds else str, "multiple": list[str] in kinds}
    return click.Option([*mark.names, name], help=mark.help, hidden=not mark.help, **settings)


def _offers(words: Words | None, start: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    found = [word for word in words() if word.startswith(start)] if words else []
    return found or [CompletionItem(start, type="file")]
