"""Wiring: options to a snapshot, and a snapshot to a result."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from envlock.model.errors import InputError
from envlock.model.needs import Needs
from envlock.model.result import Rejected, Result
from envlock.model.snapshot import Snapshot
from envlock.project import saved
from envlock.project.files import read_text, shown
from envlock.project.options import Options, PathName
from envlock.rules.judge import all_rules, judge
from envlock.rules.narrowing import narrowed

if TYPE_CHECKING:
    from envlock.probes.context import Progress


def check(
    matrix: PathName | None = None,
    *,
    require: str | Iterable[str] = (),
    lock: PathName | None = None,
    no_lock: bool = False,
    match: str | None = None,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    source: PathName | None = None,
    python: PathName | None = None,
    device: str | None = None,
    depth: str = "kernels",
    timeout: float | None = None,
) -> Result:
    """Probe this machine, or read `source`, and judge it. Keywords follow the command's options.

    The target environment is the caller's own unless `python` names another. No GPU library is
    loaded into the calling process. Bad input raises `InputError`.
    """
    options = Options(
        matrix=matrix,
        require=require,
        lock=lock,
        no_lock=no_lock,
        match=match,
        strict=strict,
        ignore=ignore,
        skip=skip,
        source=source,
        python=(sys.executable or None) if python is None and source is None else python,
        device=device,
        depth=depth,
        timeout=timeout,
    )
    needs = options.needs()
    return judge(observe(options, needs), needs)


def require(matrix: PathName | None = None, **options: Any) -> Result:
    """As `check`, but raises `Rejected` unless the verdict is a pass.

    With ENVLOCK_WARN_ONLY=1 it prints the findings to standard error and returns.
    """
    from envlock.render import terminal

    result = check(matrix, **options)
    if not warn_only():
        if result.ok:
            return result
        raise Rejected(result, "\n" + terminal.render(result).rstrip())
    if result.findings or not result.ok:
        print(terminal.render(result), end="", file=sys.stderr)
    return result


def warn_only() -> bool:
    return os.environ.get("ENVLOCK_WARN_ONLY", "").strip().lower() in ("1", "true", "yes")


def observe(
    options: Options, needs: Needs, on_progress: Callable[[Progress], None] | None = None
) -> Snapshot:
    """The machine that the options point at: this one, or the one in their source."""
    request = options.request(needs)
    if options.source is None:
        from envlock.probes.collect import collect

        return collect(request, on_progress, meanwhile=all_rules)
    snapshot = narrowed(read_source(options.source), needs)
    if needs.matrix.binaries and not any(binary.pattern for binary in snapshot.binaries):
        from envlock.probes.binaries import read_local

        snapshot.binaries += read_local(request)
    return snapshot


def read_source(source: PathName) -> Snapshot:
    """A snapshot, result, report or lock of envlock's, or else any pasted text."""
    path = os.fspath(source)
    return parse_source(read_text(path, megabytes=saved.MEGABYTES), shown(path))


def parse_source(text: str, name: str) -> Snapshot:
    if (snapshot := saved.parse_saved(text, name)) is not None:
        return snapshot
    if name.lower().endswith(".toml"):
        raise InputError(
            "a TOML file that is no lock describes no machine",
            where=name,
            fix="name a matrix with --matrix",
        )
    from envlock import pastes

    return pastes.read(text)
