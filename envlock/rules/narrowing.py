"""`--skip` and `--device` are applied here, so that no rule needs to ask for them."""

from dataclasses import replace

from envlock.model.facts import Scope
from envlock.model.finding_kinds import DATA_UNREADABLE, GPU_KINDS
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import ErrorLine, Snapshot


def narrowed(snapshot: Snapshot, needs: Needs) -> Snapshot:
    """Leave out of a saved snapshot what the probes would have left out with these options."""
    not_run = snapshot.not_run | {subject: f"--skip {subject}" for subject in needs.skip}
    data = [] if "data" in not_run else snapshot.data
    lines = [line for line in snapshot.error_lines if _subject_of(line) not in needs.skip]
    if len(lines) < len(snapshot.error_lines):
        not_run["error_lines"] = " ".join(not_run[subject] for subject in sorted(needs.skip))
    snapshot = replace(snapshot, not_run=not_run, data=data, error_lines=lines, live=False)
    if "gpu" not in needs.skip:
        return snapshot.with_only_gpus(needs.device.cuda) if needs.device.cuda else snapshot
    facts = snapshot.facts
    values = {name: value for name, value in facts.values.items() if needs.covers(name)}
    provenance = {name: record for name, record in facts.provenance.items() if name in values}
    return replace(
        snapshot,
        facts=Readings(values, provenance, facts.complete),
        gpus=[],
        hidden_gpus=[],
        logged_xids=[],
        opencl=[],
        opencl_vendors=[],
        kernels=[run for run in snapshot.kernels if run.device is None],
        trials=[trial for trial in snapshot.trials if not trial.on_gpu],
        plan=[plan for plan in snapshot.plan if plan.device is None],
        numerics=[each for each in snapshot.numerics if each.device is None],
        failures=[failure for failure in snapshot.failures if failure.scope is Scope.HOST],
    )


def _subject_of(line: ErrorLine) -> str | None:
    """Return the part, as `--skip` names it, that an error line is about."""
    from envlock.knowledge.signatures import signatures

    if (signature := signatures().get(line.signature)) is None:
        return None
    if signature.finding in GPU_KINDS or signature.needs_gpu:
        return "gpu"
    return "data" if signature.finding == DATA_UNREADABLE.id else None
