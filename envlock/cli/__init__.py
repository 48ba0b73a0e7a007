"""The `envlock` command holds only options, help, printing and exit codes."""

import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from envlock.about import __version__
from envlock.cli import subcommands  # noqa: F401 (importing it fills COMMANDS)
from envlock.cli.options import COMMANDS
from envlock.cli.output import emit, exit_after, say
from envlock.model.errors import InputError

_FILE_OPTIONS = ("--matrix", "--lock", "--python", "--output", "--record")


class _Command(TyperCommand):
    """A command notices a repeated option, of which typer would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        names = [] if ctx.resilient_parsing else [name for option in given for name in option.opts]
        if names.count("--from") > 1 and self.name != "fit":
            fix = "give one; `envlock diff A B` compares two, and `fleet --from DIR` judges many"
            raise InputError("it is given more than once", where="--from", fix=fix)
        # A script may override its own default, so these still work.
        for name in _FILE_OPTIONS:
            if names.count(name) > 1:
                say(f"warning: {name} is given more than once, and only the last is used")
        return super().parse_args(ctx, args)


def main() -> NoReturn:
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    # On Windows click expands wildcards and variables, but those of a run are its own.
    exit_after(lambda: build_app(wanted)(prog_name="envlock", windows_expand_args=wanted != "run"))


def build_app(wanted: str = "") -> typer.Typer:
    """Build the app. If `wanted` names a command, add only that one, so that it starts sooner."""
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        function, settings = COMMANDS[name]()
        app.command(name, cls=_Command, context_settings=settings)(function)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        emit(f"envlock {__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Will this machine run this project, and if not, why? Start with `envlock check`.

    Exit status: 0 pass, 1 rejected, 2 bad usage or input, 3 undetermined.
    """
