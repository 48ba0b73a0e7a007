"""These rules say whether what compiles during the run has its compilers, headers and cache."""

from collections.abc import Iterator
from typing import NamedTuple

from envlock.knowledge import toolchains as known
from envlock.knowledge import workload
from envlock.knowledge.toolchains import Toolchain
from envlock.model.facts.frameworks import JAX, TORCH
from envlock.model.facts.python import package
from envlock.model.finding_kinds import COMPILER_MISSING
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, severity_for
from envlock.model.needs import Needs
from envlock.model.run_setup import Lack
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial
from envlock.model.values import Version, all_of
from envlock.rules import topics
from envlock.rules.analysis import settings, trials
from envlock.rules.analysis.installer import install, reinstall

_SUBJECT = "compile"
_NOTED_WITHOUT_SCRIPT = (known.INDUCTOR, known.DEEPSPEED, known.XLA)
_NOT_ALWAYS_ASKED = ("nvcc", "ptxas", "libdevice", "NVVM", "Triton")
"""Some code compiles without these, and builds that are not the makers' keep them elsewhere."""
_FIRST_WITH_COMPILE = Version.parse("2.0")
_FIRST_WITH_PYTHON_BINDINGS = Version.parse("2.3")
"""Before this, torch.compile's code for the CPU did not include Python.h."""
_CACHE_FAULTS = {"noexec": "is mounted `noexec`", "full": "is on a full file system"}
_FROM_THE_SYSTEM = ("C compiler", "C++ compiler", "Python.h")


class _Case(NamedTuple):
    toolchain: Toolchain
    lack: Lack
    severity: Severity


def missing_parts(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Name each missing part once, with all that would miss it."""
    causes: dict[tuple[str, ...], list[_Case]] = {}
    for toolchain in known.TOOLCHAINS:
        is_noted = snapshot.script is None and toolchain in _NOTED_WITHOUT_SCRIPT
        if is_noted or workload.use_of(snapshot, toolchain) != "unused":
            for lack in _lacks(snapshot, toolchain):
                case = _Case(toolchain, lack, _severity(snapshot, toolchain, lack))
                causes.setdefault((lack.part, lack.place, lack.obstacle), []).append(case)
    for cause, cases in causes.items():
        worst = min(cases, key=lambda case: case.severity.order)
        names = list(dict.fromkeys(case.toolchain.name for case in cases))
        yield COMPILER_MISSING.finding(
            worst.severity,
            _summary(names, worst.lack),
            about=_topic(snapshot, worst.toolchain),
            evidence=_evidence(snapshot, worst),
            fix=_fix(snapshot, worst.toolchain, worst.lack),
            variant=(cause[0], cause[2], names),
        )


def optimizers_cache(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """An optimizer imports torch's compiler, which makes its cache though nothing is compiled."""
    script = snapshot.script
    if script is None or script.call_of("torch.optim.") == "unused":
        return
    if workload.use_of(snapshot, known.INDUCTOR) != "unused":
        return
    for lack in _lacks(snapshot, known.INDUCTOR):
        is_own = lack.variables[:1] == ("TORCHINDUCTOR_CACHE_DIR",) and not lack.is_cached
        if is_own and lack.obstacle == "read-only" and not _set_by_script(snapshot, lack):
            # Older releases make the folder later.
            yield COMPILER_MISSING.finding(
                Severity.WARNING,
                _summary([known.INDUCTOR.name], lack),
                about=topics.package_topic("torch"),
                evidence=[f"it is {lack.place}", "torch makes it with the run's first optimizer"],
                fix=_fix(snapshot, known.INDUCTOR, lack),
                variant="optimizer",
            )


def compile_trials(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    for toolchain in known.TOOLCHAINS:
        trial, lacks = _trial(snapshot, toolchain), _lacks(snapshot, toolchain)
        if trial is None:
            if workload.use_of(snapshot, toolchain) != "unused" and not lacks:
                yield from _untried(snapshot, needs, toolchain)
            continue
        yield from trials.without_result(trial, _SUBJECT, f"compiling with {trial.name}")
        what = f"a tiny function for {trials.device_word(trial)}"
        if trial.status == "ok" and not lacks:
            yield StatusLine(_SUBJECT, f"{trial.name} compiles {what}")
        elif trial.is_fault and not _is_explained(snapshot, toolchain, lacks):
            yield COMPILER_MISSING.finding(
                severity_for(
                    trial.use, proven=trials.proves_fault(trial) and not _sets_own(snapshot)
                ),
                f"{trial.name} cannot compile {what}",
                about=topics.package_topic(trial.package),
                evidence=[trials.failure(trial)],
                fix="install the compiler or the release that the message asks for",
                variant=trial.name,
            )


def not_tried_without_script(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    if needs.depth == "full" and snapshot.script is None and workload.setup_of(snapshot).toolchains:
        yield StatusLine(_SUBJECT, "what the run compiles; `--script` shows that", ran=False)


def _untried(snapshot: Snapshot, needs: Needs, toolchain: Toolchain) -> Iterator[StatusLine]:
    # On the CPU, JAX brings all that it needs.
    has_parts = toolchain is not known.XLA or workload.target_of(snapshot, toolchain) != "cpu"
    if has_parts and needs.depth != "full":
        yield StatusLine(_SUBJECT, f"{toolchain.name} finds what it compiles with")


def _trial(snapshot: Snapshot, toolchain: Toolchain) -> Trial | None:
    return trials.trial_of(snapshot, "compile", toolchain.name)


def _lacks(snapshot: Snapshot, toolchain: Toolchain) -> list[Lack]:
    """Give the lacks that bear on this run's device, and that no trial has disproved."""
    lacks = [lack for lack in workload.setup_of(snapshot).lacks if lack.toolchain == toolchain.name]
    if not lacks:
        return []
    hardware = ["any", "cpu"]
    if workload.target_of(snapshot, toolchain) != "cpu":
        hardware = ["any", "gpu", *workload.vendors_of(snapshot, toolchain.framework)]
    if toolchain is known.INDUCTOR and (torch := snapshot.get(TORCH.version)):
        if torch < _FIRST_WITH_COMPILE:
            return []
        if torch < _FIRST_WITH_PYTHON_BINDINGS:
            lacks = [lack for lack in lacks if (lack.part, lack.hardware) != ("Python.h", "cpu")]
    trial = _trial(snapshot, toolchain)
    # A trial has a cache of its own.
    passed = trial is not None and trial.status == "ok"
    return [
        lack for lack in lacks if lack.hardware in hardware and (lack.part == "cache" or not passed)
    ]


def _severity(snapshot: Snapshot, toolchain: Toolchain, lack: Lack) -> Severity:
    own = _set_by_script(snapshot, lack)
    if own and not lack.chosen_by:
        return Severity.NOTE
    # Numba keeps a cache only for the functions that ask for one.
    is_asked = lack.part not in _NOT_ALWAYS_ASKED and toolchain is not known.NUMBA
    is_here = workload.target_of(snapshot, toolchain) != "elsewhere"
    proven = (
        is_asked and is_here and not (own or lack.is_cached or _is_optional(snapshot, toolchain))
    )
    return severity_for(workload.use_of(snapshot, toolchain), proven=proven)


def _set_by_script(snapshot: Snapshot, lack: Lack) -> list[str]:
    return [name for name in lack.variables if snapshot.script and name in snapshot.script.sets]


def _sets_own(snapshot: Snapshot) -> bool:
    """A script that chooses its own compiler or platform does not run as the trial did."""
    chosen = ("CC", "CXX", "PATH", "CPATH", "TORCH", "JAX_", "XLA_", "NUMBA_")
    return snapshot.script is not None and any(n.startswith(chosen) for n in snapshot.script.sets)


def _is_optional(snapshot: Snapshot, toolchain: Toolchain) -> bool:
    """torch.compile can be switched off by the script, or told to run what it cannot compile."""
    sets = snapshot.script.sets if snapshot.script else ()
    is_switched = any(name.startswith(("TORCHDYNAMO_", "TORCH_COMPILE_")) for name in sets)
    goes_on = bool(workload.variable(snapshot, "TORCHDYNAMO_SUPPRESS_ERRORS"))
    return toolchain is known.INDUCTOR and (is_switched or goes_on)


def _is_explained(snapshot: Snapshot, toolchain: Toolchain, lacks: list[Lack]) -> bool:
    faults = settings.faults(snapshot) if toolchain is known.XLA else []
    on_gpu = workload.target_of(snapshot, toolchain) != "cpu"
    refused = [f for f in faults if f.framework is JAX and f.effect == "refused"]
    return any(lack.part != "cache" for lack in lacks) or any(
        on_gpu or not f.on_gpu for f in refused
    )


def _summary(names: list[str], lack: Lack) -> str:
    if lack.part == "cache":
        fault = _CACHE_FAULTS.get(lack.obstacle, "cannot be written")
        return f"the cache of {all_of(names)} {fault}"
    return f"{all_of(names)} would find no {lack.part}"


def _evidence(snapshot: Snapshot, case: _Case) -> Iterator[str]:
    toolchain, lack, _ = case
    if lack.part == "cache":
        yield f"it is {lack.place}" + (f", by {lack.chosen_by}" if lack.chosen_by else "")
    elif lack.part in ("C compiler", "C++ compiler", "ninja"):
        named = f"{lack.chosen_by} is `{lack.place}`, which is no program here"
        yield named if lack.chosen_by else f"PATH has no {lack.place}"
    else:
        yield f"it is not in {lack.place}" + (f", by {lack.chosen_by}" if lack.chosen_by else "")
    if lack.is_cached:
        yield "what was compiled earlier may be enough"
    if own := _set_by_script(snapshot, lack):
        yield f"the script sets {all_of(own)} itself"
    if workload.target_of(snapshot, toolchain) == "elsewhere":
        yield "the node that runs the job may differ"
    if snapshot.script is None:
        yield "this matters only if the run compiles with it, which `--script` shows"
    if lack.part != "cache":
        yield from trials.evidence_of(_trial(snapshot, toolchain))


def _topic(snapshot: Snapshot, toolchain: Toolchain) -> str:
    """JAX compiles its kernels too, so their failure is a symptom, if no others failed."""
    failed = {run.backend for run in snapshot.kernels if run.is_fault}
    is_cause = toolchain is known.XLA and failed == {JAX.name}
    return topics.GPUS if is_cause else topics.package_topic(toolchain.package)


def _fix(snapshot: Snapshot, toolchain: Toolchain, lack: Lack) -> str:
    if lack.part == "cache":
        name = lack.chosen_by or next(iter(lack.variables), "its variable")
        code = ", on a file system without `noexec`" if lack.obstacle == "noexec" else ""
        return f"set {name} to a folder that the job can write{code}"
    if lack.part in _FROM_THE_SYSTEM:
        if lack.chosen_by:
            return f"set {lack.chosen_by} to a {lack.part}, or run `unset {lack.chosen_by}`"
        return _system_fix(snapshot, lack)
    if lack.part in ("ninja", "Triton"):
        return install(snapshot, lack.part.lower())
    if toolchain is known.XLA:
        cuda, jax = snapshot.get(JAX.cuda), snapshot.get(JAX.version)
        return install(snapshot, f"jax[cuda{cuda.major if cuda else 12}]=={jax}")
    if lack.part == "ptxas":
        triton = snapshot.get(package("triton"))
        return reinstall(snapshot, f"triton=={triton}") if triton else "set TRITON_PTXAS_PATH"
    cuda = snapshot.get(TORCH.cuda) if lack.part == "nvcc" else None
    toolkit = f"CUDA {cuda.first(2)}'s toolkit" if cuda else "the CUDA toolkit"
    return f"install {toolkit} or load its module, and set CUDA_HOME to it"


def _system_fix(snapshot: Snapshot, lack: Lack) -> str:
    from envlock.knowledge.owners import owner_of
    from envlock.rules.analysis.system_fixes import install_command

    if lack.part == "Python.h" and not lack.place.startswith("/usr/include/"):
        return "install that Python again with its headers, or make the environment from another"
    owner = owner_of(lack.part)
    command = install_command(snapshot, owner) if owner else ""
    return command or f"install the system's package for {lack.part}"


RULES = (missing_parts, optimizers_cache, compile_trials, not_tried_without_script)
