"""The rules on compilers, settings and process groups read their trials through these functions."""

from collections.abc import Iterator

from envlock.model.findings import Judgement, StatusLine, Undetermined
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial, TrialKind


def trial_of(snapshot: Snapshot, kind: TrialKind, name: str) -> Trial | None:
    return next((t for t in snapshot.trials if (t.kind, t.name) == (kind, name)), None)


def proves_fault(trial: Trial | None) -> bool:
    """A trial on a GPU has not yet passed on a real card, so its failure is only a suspicion."""
    return trial is not None and trial.is_fault and not trial.on_gpu


def failure(trial: Trial) -> str:
    return ": ".join(filter(None, [trial.error, trial.detail]))


def evidence_of(trial: Trial | None) -> list[str]:
    return [f"tried, {trial.name} gave {failure(trial)}"] if trial and trial.is_fault else []


def device_word(trial: Trial) -> str:
    return "a GPU" if trial.on_gpu else "the CPU"


def without_result(trial: Trial, subject: str, what: str) -> Iterator[Judgement]:
    """Say that a trial did not run. One that the run needs is no pass."""
    if trial.status == "unfinished" and trial.use == "used":
        fix = "run again with a longer `--timeout`, or remove what is in the way"
        yield Undetermined(f"{what} has no result", trial.detail, fix)
    elif trial.status in ("unfinished", "unsupported"):
        yield StatusLine(subject, f"{what}: {trial.detail}", ran=False)
