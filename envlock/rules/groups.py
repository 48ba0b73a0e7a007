"""These rules say whether the job's variables let its ranks form a process group."""

from collections.abc import Iterator

from envlock.knowledge.variables import GLOO_INTERFACE, NCCL_INTERFACE
from envlock.knowledge.workload import Device, device_of, setup_of, use_of_groups
from envlock.model.facts.frameworks import JAX, TORCH
from envlock.model.finding_kinds import INTERCONNECT_BROKEN, SETTING_INVALID
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, severity_for
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import some_of
from envlock.rules.analysis import trials

_TOPIC = "network"
_LIBRARIES = {NCCL_INTERFACE: "NCCL", GLOO_INTERFACE: "Gloo"}
_FORMS = {
    "NCCL": "NCCL takes prefixes, whole names after `=`, and names to avoid after `^`",
    "Gloo": "Gloo needs every interface that is listed, by its whole name",
}


def unmatched_interfaces(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    setup = setup_of(snapshot)
    if not (snapshot.get(TORCH.version) or snapshot.get(JAX.version)):
        return
    for name, library in _LIBRARIES.items():
        trial = trials.trial_of(snapshot, "group", library)
        if name not in setup.unmatched or (trial and trial.status == "ok"):
            continue
        device = device_of(snapshot, TORCH)
        evidence = [f"the interfaces with an address are {some_of(setup.interfaces) or 'none'}"]
        evidence += [_FORMS[library], *trials.evidence_of(trial)]
        evidence += ["the node that runs the job may have it"] if device == "elsewhere" else []
        yield SETTING_INVALID.finding(
            _severity(snapshot, name, device),
            f"{library} finds no interface for `{name}={setup.variables.get(name, '')[:100]}`",
            about=_TOPIC,
            evidence=evidence,
            fix=f"name an interface that every node has, or run `unset {name}`",
            variant=name,
        )


def _severity(snapshot: Snapshot, name: str, device: Device) -> Severity:
    """A group on GPUs uses NCCL and may add Gloo, and one on the CPU has only Gloo."""
    if device == "elsewhere" or (device == "cpu" and name == NCCL_INTERFACE):
        return Severity.NOTE
    script, is_main = snapshot.script, device == "cpu" or name == NCCL_INTERFACE
    if script is None and not is_main:
        return Severity.NOTE
    proven = is_main and not (script and name in script.sets)
    return severity_for(use_of_groups(snapshot), proven=proven)


def group_trials(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    explained = {_LIBRARIES.get(name) for name in setup_of(snapshot).unmatched}
    sets = snapshot.script.sets if snapshot.script else ()
    for trial in snapshot.trials:
        if trial.kind != "group":
            continue
        what = f"a process group with {trial.name}"
        yield from trials.without_result(trial, "group", what)
        if trial.status == "ok":
            yield StatusLine("group", f"one rank forms {what}")
        elif trial.is_fault and trial.name not in explained:
            is_own = any(name.startswith(trial.name.upper()) for name in sets)
            yield INTERCONNECT_BROKEN.finding(
                severity_for(trial.use, proven=trials.proves_fault(trial) and not is_own),
                f"even one rank cannot form {what}",
                about=_TOPIC,
                evidence=[trials.failure(trial)],
                fix=f"check the job's {trial.name.upper()}_ variables, and that the host's name "
                "resolves",
                variant=trial.name,
            )


RULES = (unmatched_interfaces, group_trials)
