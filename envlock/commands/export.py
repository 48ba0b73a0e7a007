"""`envlock export` writes a lock or a matrix in another tool's syntax, or the reporter."""

import contextlib
import getpass
from pathlib import Path

from envlock import sources
from envlock.commands import Reply
from envlock.model.errors import InputError, one_of
from envlock.model.lock import locked_part, select_machine
from envlock.model.matrix import REPORTER_FILE, Matrix
from envlock.model.needs import Needs
from envlock.project.discovery import load_matrix
from envlock.project.files import shown
from envlock.project.options import Options
from envlock.render import EXPORTS, LOCK_EXPORTS, MATRIX_EXPORTS
from envlock.render.exports.setup import LockedSetup, setup_of


def run_export(options: Options, kind: str, output: str | None = None) -> Reply:
    kind = one_of(kind, EXPORTS, "envlock export KIND")
    if kind == "reporter":
        return _reporter(output or REPORTER_FILE)
    if kind in MATRIX_EXPORTS:
        return Reply(MATRIX_EXPORTS[kind](_matrix(options)))
    return Reply(LOCK_EXPORTS[kind](_setup(options)))


def _reporter(path: str) -> Reply:
    from envlock import packing

    archive = packing.reporter()
    done = f"wrote {path}, {len(archive) // 1000} kB; a reporter runs `python {Path(path).name}`"
    return Reply(after=[done], file=(path, archive))


def _matrix(options: Options) -> Matrix:
    matrix = load_matrix(options.matrix)
    if not matrix.fact_names():
        fix = "name one with --matrix, or write one with `envlock init`"
        raise InputError("there is no matrix with requirements or rows", where=matrix.name, fix=fix)
    return matrix


def _setup(options: Options) -> LockedSetup:
    if options.source is not None:
        snapshot = locked_part(sources.read_source(options, Needs()), None)
        name = shown(str(options.source))
    elif (needs := options.needs()).lock or needs.machines:
        lock = needs.lock or select_machine(needs.machines, None)
        snapshot, name = lock.snapshot, shown(lock.title)
    else:
        fix = "run `envlock lock`, or name one with --lock, or a report with --from"
        raise InputError("there is no lock to export", fix=fix)
    if not (snapshot.facts.values or snapshot.gpus):
        raise InputError("it states no fact to export", where=name, fix="give a lock or a report")
    user = "user"
    with contextlib.suppress(OSError, KeyError):
        user = getpass.getuser()
    return setup_of(snapshot, Path(name).name, user)
