"""`envlock init`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envlock.cli.examine import examine, observe
from envlock.cli.options import PROBING, OutputFile, shared_options
from envlock.cli.output import emit, say

if TYPE_CHECKING:
    from envlock.project.options import Options


@shared_options(*PROBING, depth="facts")
def command(
    options: "Options",
    add_tested: Annotated[
        bool, typer.Option("--add-tested", help="Add this machine, or --from, as a tested row.")
    ] = False,
    list_ready: Annotated[bool, typer.Option("--list", help="List the ready matrices.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Add the row even if the machine is rejected.")
    ] = False,
    output: OutputFile = None,
) -> None:
    """Write a first envlock.toml, from this machine or from `--matrix NAME`."""
    options = replace(options, no_lock=True)
    if list_ready:
        _list_ready()
    elif add_tested:
        _add_tested(options, output, force)
    else:
        _write_first(options, output)


def _list_ready() -> None:
    from envlock.project.discovery import load_matrix, ready_matrices
    from envlock.render.text import columns

    rows = [(name, load_matrix(path).description) for name, path in ready_matrices().items()]
    emit("\n".join(columns(rows)) + "\n")


def _write_first(options: "Options", output: str | None) -> None:
    from envlock.model.errors import InputError
    from envlock.project import discovery, drafting
    from envlock.project.files import MATRIX_FILE, read_text, shown

    path = output or MATRIX_FILE
    found = None if output else discovery.find_matrix_file()
    taken = found if found and found.parent == Path.cwd() else path
    if taken != "-" and os.path.lexists(taken):
        fix = "add this machine to it with `envlock init --add-tested`, or remove it first"
        raise InputError("it is there already", where=shown(taken), fix=fix)
    needs = options.needs()
    if options.matrix is None:
        snapshot = observe(options, needs)
        row = drafting.tested_row(snapshot, needs.matrix, needs.opencl_used(snapshot))
        text = drafting.first_matrix(snapshot, row)
    else:
        model = discovery.ready_matrices().get(str(options.matrix).lower(), Path(options.matrix))
        text = read_text(model, megabytes=discovery.MATRIX_MEGABYTES)
    emit(text, path)
    if path != "-":
        emit(f"wrote {path}; edit it, then run `envlock check`\n")


def _add_tested(options: "Options", output: str | None, force: bool) -> None:
    from envlock.model.errors import InputError
    from envlock.project import discovery, drafting
    from envlock.project.files import editing, shown
    from envlock.render import terminal
    from envlock.render.text import plain_lines
    from envlock.rules.evaluate import assess

    named = output or options.matrix
    path = Path(named) if named else discovery.find_matrix_file()
    if path is None or (named and not path.is_file()):
        where = shown(path) if path else ""
        fix = "write one with `envlock init`, or `envlock init --matrix NAME`"
        raise InputError("there is no matrix file to add a row to", where=where, fix=fix)
    needs = replace(options, matrix=path, ignore="untested").needs()
    result = examine(options, needs)
    if result.verdict == "rejected" and not force:
        say(terminal.render(result) + "no row is added; if the run did succeed there, add --force")
        raise typer.Exit(1)
    snapshot = result.snapshot
    row = drafting.tested_row(snapshot, needs.matrix, needs.opencl_used(snapshot))
    if not row:
        where, fix = shown(str(options.source or ".")), "use the output of `envlock report`"
        raise InputError("it states nothing that a tested row could hold", where=where, fix=fix)
    with editing(path):
        # Another process may have added a row while this one was probing.
        for old in discovery.load_matrix(path).tested:
            as_full = len(old.requirements) >= row.count("\n")
            if as_full and all(
                assess(requirement, snapshot, needs).holds for requirement in old.requirements
            ):
                emit(f"tested row {old.number} of {shown(path)} already describes it\n")
                return
        drafting.append_row(path, row)
    emit(f"added to {shown(path)}:\n\n[[tested]]\n" + "\n".join(plain_lines(row)))
