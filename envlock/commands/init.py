"""`envlock init` writes a first matrix, and adds tested rows to one."""

import os
from dataclasses import replace
from pathlib import Path

from envlock.api import examine
from envlock.commands import Reply
from envlock.model.declared import Declaration, Platform, Selection
from envlock.model.errors import InputError
from envlock.model.result import EXIT_CODES
from envlock.project import discovery, drafting
from envlock.project.declared import read_declarations, read_managed
from envlock.project.files import MATRIX_FILE, editing, shown
from envlock.project.matrix import parse_date, parse_link, parse_matrix
from envlock.project.options import Options
from envlock.render import terminal
from envlock.render.text import columns, plain_lines
from envlock.rules.analysis.hardware import platform_of
from envlock.rules.evaluate import assess
from envlock.rules.failed_runs import shows_failure
from envlock.sources import observe

_FAILED = "no row is added, since the source shows a failed run"


def list_matrices() -> Reply:
    ready = discovery.ready_matrices()
    rows = [(name, discovery.load_matrix(path).description) for name, path in ready.items()]
    return Reply("\n".join(columns(rows)) + "\n")


def first_matrix(options: Options, output: str | None, force: bool = False) -> Reply:
    path = output or MATRIX_FILE
    found = None if output else discovery.find_matrix_file()
    taken = found if found and found.parent == Path.cwd() else path
    if taken != "-" and os.path.lexists(taken):
        fix = "add this machine to it with `envlock init --add-tested`, or remove it first"
        raise InputError("it is there already", where=shown(taken), fix=fix)
    needs = replace(options, no_lock=True).needs()
    origin, remarks = "", []
    if options.matrix is None:
        snapshot = observe(options, needs)
        try:
            declaration = _declaration(platform_of(snapshot))
        except InputError as error:
            declaration = None
            remarks = [f"{error.where} is left out: {error.message}"]
        declared = drafting.declared_requirements(declaration) if declaration else []
        # A Python that lacks the project's packages is not the one that it will be tested with.
        is_met = all(assess(each, snapshot, needs).holds for each in declared)
        is_made = not (snapshot.project and snapshot.project.environment == "missing")
        opencl = needs.opencl_used(snapshot)
        row = drafting.tested_row(snapshot, needs.matrix, opencl, with_stack=is_met and is_made)
        if row and shows_failure(snapshot) and not force:
            row = ""
            remarks.append(f"{_FAILED}; if the run did succeed, use `--add-tested --force`")
        text = drafting.first_matrix(snapshot, row, declared)
        origin = f", with the ranges in {declaration.manifest}" if declaration and declared else ""
    else:
        text = discovery.read_matrix(discovery.ready_matrix(options.matrix) or Path(options.matrix))
    done = f"wrote {path}{origin}; edit it, then run `envlock check`\n"
    return Reply(done, before=remarks, file=(path, text))


def _declaration(platform: Platform) -> Declaration | None:
    """Return the likeliest way to install this folder's project, by its manifest if it has one."""
    found = next(iter(read_declarations(Path(), platform)), None)
    if found is None or found.manager not in ("uv", "poetry", "pixi"):
        return found
    folder, core = Path(found.manifest).parent, Selection(default_groups=False)
    return read_managed(folder, found.manager, platform, core, locked=False) or found


def add_row(
    options: Options,
    output: str | None,
    force: bool,
    date: str | None = None,
    link: str | None = None,
) -> Reply:
    notes = {"date": parse_date(date, "--date")} if date is not None else {}
    notes |= {"link": parse_link(link, "--link")} if link is not None else {}
    named = output or options.matrix
    path = Path(named) if named else discovery.find_matrix_file()
    if path is None or (named and not path.is_file()):
        where = shown(path) if path else ""
        fix = "write one with `envlock init`, or `envlock init --matrix NAME`"
        raise InputError("there is no matrix file to add a row to", where=where, fix=fix)
    needs = replace(options, matrix=path, no_lock=True, ignore="untested").needs()
    result = examine(options, needs)
    snapshot, is_rejected = result.snapshot, result.verdict == "rejected"
    if (is_rejected or shows_failure(snapshot)) and not force:
        refusal = "no row is added" if is_rejected else _FAILED
        refusal += "; if the run did succeed there, add --force"
        status = EXIT_CODES["undetermined" if result.verdict == "undetermined" else "rejected"]
        return Reply(status=status, before=[terminal.render(result) + refusal])
    row = drafting.tested_row(snapshot, needs.matrix, needs.opencl_used(snapshot))
    if not row:
        where, fix = shown(str(options.source or ".")), "use the output of `envlock report`"
        raise InputError("it states nothing that a tested row could hold", where=where, fix=fix)
    row += drafting.note_lines(notes)
    table = f"[[tested]]\n{row}"
    with editing(path):
        # Another process may have added a row while this one was probing.
        for old in discovery.load_matrix(path).tested:
            if all(assess(requirement, snapshot, needs).holds for requirement in old.requirements):
                (new,) = parse_matrix(table, "the new row", path.parent).tested
                if len(old.requirements) >= len(new.requirements):
                    return Reply(f"tested row {old.number} of {shown(path)} already describes it\n")
        drafting.append_row(path, row)
    return Reply(f"added to {shown(path)}:\n\n" + "\n".join(plain_lines(table)))
