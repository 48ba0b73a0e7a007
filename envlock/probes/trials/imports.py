"""The script's imports, and the known extensions' operators, are tried in the target Python."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from envlock.formats.python_source import Import
from envlock.knowledge.packages import OPERATORS
from envlock.model.backends import DeviceRef
from envlock.model.facts import Scope
from envlock.model.script import Use
from envlock.model.snapshot import Snapshot
from envlock.model.trials import IMPORT_STEP, Trial
from envlock.model.values import Version
from envlock.probes.context import SEARCH_PATHS, ProbeContext
from envlock.probes.isolation import showing_only
from envlock.probes.packages.effects import Setting
from envlock.probes.packages.inventory import Inventory
from envlock.probes.packages.modules import Finder
from envlock.probes.packages.script import Reached
from envlock.probes.packages.usage import Usage
from envlock.probes.planner import off_limits
from envlock.probes.target_search import find_target
from envlock.probes.trials import running
from envlock.probes.trials.blame import blamed
from envlock.probes.trials.running import Job

_FIRST_PYTHON = Version.parse("3.7")
_SHARE_OF_TIME = 0.6
_ACTS = ("__future__", "__main__", "antigravity", "this")
"""These standard modules are not imported for what they hold."""
_CHOOSES_CODE = re.compile("BACKEND|IMPLEMENTATION|PLATFORM|LEGACY|_GL$")
"""A variable that is named like this can change what an import loads."""
_NEEDS_GPU = re.compile(
    r"""(?xi) libcuda\.so | libnvidia- | NVIDIA[ ]driver | CUDA[ ]driver  # the loader, torch
    | no[ ]CUDA[ ]GPUs | active[ ]drivers | CUDA[ ]is[ ]not[ ]available   # torch, Triton"""
)


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    target = find_target(context)
    if not (target and target.version and snapshot.package_scans):
        return
    inventory = Inventory(target)
    usage = Usage(context.request, inventory, Finder(inventory, context.machine.system))
    refs = [DeviceRef(Scope.GPU, position) for position in range(len(snapshot.gpus))]
    gpus = [n for n, ref in enumerate(refs) if not off_limits(context, snapshot, ref)]
    imports = list(_imports(usage, snapshot))
    # What the run is sure to do comes first, so that no optional import can spoil it.
    jobs = sorted([*imports, *_operators(usage, bool(gpus))], key=lambda j: j.trial.use != "used")
    if target.version < _FIRST_PYTHON:
        reason = f"trials need Python {_FIRST_PYTHON}"
        snapshot.trials += [replace(job.trial, status="unsupported", detail=reason) for job in jobs]
        return
    hides_gpus = "gpu" in context.request.skip or len(gpus) < len(refs)
    env = showing_only(snapshot, gpus) if hides_gpus else {}
    first = usage.code.first if usage.code else []
    limit = context.seconds_left * _SHARE_OF_TIME
    trials = running.run(
        context, target, jobs, env, limit, first, partial(blamed, inventory, first)
    )
    snapshot.trials += [
        _weighed(trial, usage, context.machine.environ, hides_gpus and not gpus) for trial in trials
    ]


def _imports(usage: Usage, snapshot: Snapshot) -> Iterator[Job]:
    settings: list[Setting] = []
    is_replayed = True
    jobs: dict[str, Job] = {}
    for step in usage.code.steps if usage.code else ():
        if isinstance(step, Setting):
            if step.name and step.value is not None and "VISIBLE_DEVICES" not in step.name:
                settings.append(step)
            elif not step.name or _CHOOSES_CODE.search(step.name):
                is_replayed = False
        elif statement := _statement(step, usage):
            package = min(usage.packages_of([step]), default="")
            use: Use = "used" if step.is_sure else "maybe"
            trial = Trial("import", statement, package, use, step.where, is_partial=not is_replayed)
            jobs.setdefault(statement, Job(trial, "imports:attempt", (statement, [*settings])))
    # A framework whose own kernels did not get past its import is tried again, to learn why.
    for run in snapshot.kernels:
        if run.name == IMPORT_STEP and run.status != "ok":
            statement = f"import {run.backend}"
            use = "used" if run.is_fault else usage.possible_use(run.backend)
            trial = Trial("import", statement, run.backend, use)
            if not any(job.trial.package == run.backend for job in jobs.values()):
                jobs[statement] = Job(trial, "imports:attempt", (statement, settings))
    yield from jobs.values()


def _statement(found: Reached, usage: Usage) -> str:
    """Spell an import, or return nothing for one that would run the project's code or is moot."""
    module, names = found.statement.module, found.statement.names
    missing = usage.missing(found)
    if found.is_own or (missing and (missing.doubt == "path" or not found.is_sure)):
        return ""
    # The standard library differs by system, so only what is sure to be imported is tried.
    is_standard = not (found.resolved.modules or found.resolved.missing)
    if (missing and missing.lies_in) or (is_standard and (not found.is_sure or module in _ACTS)):
        return ""
    if "__main__" in names:
        # Under `-m`, the module itself is the script.
        is_package = found.resolved.modules and found.resolved.modules[-1].name != module
        module, names = module if is_package else module.rpartition(".")[0], ()
    if not all(map(str.isidentifier, module.split("."))):
        return ""
    return f"from {module} import {', '.join(names)}" if names else f"import {module}"


def _operators(usage: Usage, has_gpu: bool) -> Iterator[Job]:
    for name, known in OPERATORS.items():
        is_there = usage.finder.resolve(Import(known.module), "").modules
        if not (is_there and name in usage.inventory.packages) or usage.use_of(name) == "unused":
            continue
        is_called = usage.code and usage.code.mentions(known.needed_by)
        use: Use = "used" if is_called and usage.use_of(name) == "used" else "maybe"
        for device in [*(["cpu"] if known.on_cpu else []), *(["cuda"] if has_gpu else [])]:
            trial = Trial("operator", f"an operator of {name}", name, use, on_gpu=device != "cpu")
            yield Job(trial, f"operators:{known.module}", (device,))


def _weighed(trial: Trial, usage: Usage, environ: Mapping[str, str], has_no_gpu: bool) -> Trial:
    """Allow for what the trial did not have, and the run will: a GPU, or the script's patches."""
    if trial.status != "failed":
        return trial
    if has_no_gpu and _NEEDS_GPU.search(trial.detail):
        return replace(trial, status="unsupported", detail="it needs a GPU")
    words = re.findall(r"\w+", trial.detail)
    named = (word for word in words if "_" in word.strip("_") and word in environ)
    trial = replace(trial, variable=next((n for n in named if n not in SEARCH_PATHS), ""))
    if (code := usage.code) is None:
        return trial
    is_patched = not code.patches.isdisjoint([trial.lacks, *words])
    is_elsewhere = code.changes_path and trial.error == "ModuleNotFoundError" and not trial.about
    return replace(trial, is_partial=True) if is_patched or is_elsewhere else trial
