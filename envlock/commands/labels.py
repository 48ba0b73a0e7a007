"""`envlock labels` describes a machine to a scheduler."""

from pathlib import Path

from envlock.api import examine
from envlock.commands import Reply
from envlock.model.matrix import Matrix
from envlock.project.options import Options
from envlock.render import labels
from envlock.render.text import plain
from envlock.rules import fitness


def run_labels(options: Options, format: str) -> Reply:
    needs = options.needs()
    result = examine(options, needs)
    project = "" if needs.skip else _project_name(needs.matrix, options)
    unfit = fitness.unfit_gpus(result)
    notes = [f"warning: GPU {n} earns no label: {plain(reason)}" for n, reason in unfit.items()]
    if project and not result.ok:
        verdict = result.verdict
        notes.append(f"note: no `fits` label, since the verdict is {verdict}; see `envlock check`")
    if result.snapshot.failures:
        notes.append(
            "warning: a probe did not finish, so labels may be missing; see `envlock check`"
        )
    opencl = fitness.fit_opencl_device(result)
    earned = labels.earned(result.snapshot, unfit, opencl, project if result.ok else "")
    return Reply(labels.render(earned, format), after=notes)


def _project_name(matrix: Matrix, options: Options) -> str:
    """Return the matrix's own name, or its folder's where the file has the usual one."""
    if not matrix.name:
        return ""
    stem = Path(options.matrix or matrix.name).stem
    return matrix.root.resolve().name if stem in ("envlock", "pyproject") else stem
