"""`envlock labels` describes a machine to a scheduler."""

import time
from pathlib import Path

from envlock.api import examine
from envlock.commands import Reply
from envlock.model.errors import InputError
from envlock.model.matrix import Matrix
from envlock.project.options import Options
from envlock.render import labels
from envlock.render.text import plain
from envlock.rules import fitness

_HEALTH_SECONDS = 3600
_MAX_SECONDS = 366 * 24 * 3600


def run_labels(options: Options, format: str, expire: float | None = None) -> Reply:
    if expire is not None and format != "nfd":
        raise InputError("--expire goes only with `--format nfd`", fix="leave it out")
    if expire is not None and not 1 <= expire <= _MAX_SECONDS:
        fix = "give a number of seconds, from 1 up to a year"
        raise InputError(f"`{expire:g}` is not a lifetime", where="--expire", fix=fix)
    needs = options.needs()
    result = examine(options, needs)
    project = "" if needs.skip else _project_name(needs.matrix, options)
    unfit = fitness.unfit_gpus(result)
    notes = [
        f"warning: GPU {result.snapshot.gpu_number(position)} earns no label: {plain(reason)}"
        for position, reason in unfit.items()
    ]
    if project and not result.ok:
        verdict = result.verdict
        notes.append(f"note: no `fits` label, since the verdict is {verdict}; see `envlock check`")
    if result.snapshot.failures:
        notes.append(
            "warning: a probe did not finish, so labels may be missing; see `envlock check`"
        )
    opencl = fitness.fit_opencl_device(result)
    earned = labels.earned(result.snapshot, unfit, opencl, project if result.ok else "")
    if format != "nfd":
        return Reply(labels.render(earned, format), after=notes)
    health = labels.health_labels(*fitness.health(result, needs))
    # A file that is written once, at boot, must keep the labels that jobs are placed by.
    parts = (earned, health) if expire is None else ([], earned + health)
    now = time.time()
    expiry = max(0, min(result.snapshot.taken or now, now)) + (expire or _HEALTH_SECONDS)
    return Reply(labels.feature_file(*parts, expiry), after=notes)


def _project_name(matrix: Matrix, options: Options) -> str:
    """Return the matrix's own name, or its folder's where the file has the usual one."""
    if not matrix.name:
        return ""
    stem = Path(options.matrix or matrix.name).stem
    return matrix.root.resolve().name if stem in ("envlock", "pyproject") else stem
