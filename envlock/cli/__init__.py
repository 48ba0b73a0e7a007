"""The `envlock` command holds only options, help, printing and exit codes."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from envlock.about import __version__
from envlock.cli import subcommands  # noqa: F401 (importing it fills COMMANDS)
from envlock.cli.options import COMMANDS
from envlock.cli.output import exit_after, say
from envlock.cli.parsing import EmitsHelp, final
from envlock.model.errors import InputError, nearest

_HELP = """Will this machine run this project, and if not, why? Start with `envlock check`.

Exit status: 0 pass, 1 rejected, 2 bad usage or input, 3 undetermined.
"""


class _Commands(EmitsHelp, click.Group):
    """The group builds only the command that is asked for, and lists them in their own order."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return COMMANDS[cmd_name]() if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and args[0][:1] != "-" and not ctx.resilient_parsing:
            fix = nearest(args[0], COMMANDS)
            raise InputError(f"`{args[0]}` is not one of envlock's commands", fix=fix)
        return super().resolve_command(ctx, args)


def main() -> NoReturn:
    exit_after(lambda: sys.exit(_run()))


def build_app() -> click.Group:
    """Build the parser. It runs no command, and returns the chosen one as a function."""
    flags = [
        _final_flag("--version", lambda: f"envlock {__version__}\n", "Show the version."),
        _final_flag("--install-completion", _install, "Set up completion in the current shell."),
        _final_flag("--show-completion", _show, "Print the current shell's completion script."),
    ]
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    return _Commands("envlock", params=flags, help=_HELP, context_settings=settings)


def _run() -> int:
    app = build_app()
    if (asked := os.environ.get("_ENVLOCK_COMPLETE", "")).startswith("complete_"):
        from envlock.cli.completion import answer_older_script

        return answer_older_script(app, asked.removeprefix("complete_"))
    if not (sys.argv[1:] or asked):
        # click's releases differ in the stream and the status for this.
        say(app.get_help(app.make_context("envlock", [], resilient_parsing=True)))
        return 2
    try:
        # On Windows click expands wildcards and variables, but those of a run are its own.
        chosen: Callable[[], int] | int = app.main(
            prog_name="envlock", standalone_mode=False, windows_expand_args=sys.argv[1:2] != ["run"]
        )
    except click.UsageError as error:
        error.show()
        return 2
    except click.Abort:
        return 130
    return chosen if isinstance(chosen, int) else chosen()


def _final_flag(name: str, text: Callable[[], str], help: str) -> click.Option:
    callback = final(lambda _: text())
    return click.Option([name], is_flag=True, is_eager=True, callback=callback, help=help)


def _install() -> str:
    from envlock.cli.completion import install

    return install(build_app())


def _show() -> str:
    from envlock.cli.completion import current_shell, script

    return script(build_app(), current_shell())
