"""These rules say whether the job gets the GPUs that it needs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from envlock.model import finding_kinds as kinds
from envlock.model.facts import driver
from envlock.model.facts import gpu as facts
from envlock.model.facts.env import env
from envlock.model.facts.host import JOB_HAS_GPUS, JOB_SCHEDULER, OS_CONTAINER, OS_WSL
from envlock.model.findings import Finding, Severity, StatusLine, error_if
from envlock.model.gpu_use import (
    CUDA_VISIBLE_DEVICES,
    may_be_in_use,
    visible_entries,
    why_broken,
    why_busy,
)
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of, format_size
from envlock.rules.analysis.builds import framework_found_gpu
from envlock.rules.analysis.hardware import hides_every_gpu, is_windows
from envlock.rules.topics import (
    GPUS,
    card_label,
    gpu_label,
    gpu_topic,
    selecting,
)

_SELECTION = "gpu-selection"
"""A doubt about which GPUs the job has takes this topic, and explains nothing of those it gets."""
_FULL = 0.85
_CONTEXT_SIZE = 64 * 2**20
_ASKING = {"slurm": "--gres=gpu:{}", "pbs": "-l select=1:ngpus={}", "lsf": "-gpu num={}"}


def no_gpu(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    if not needs.gpus or snapshot.get(facts.GPU_COUNT) != 0 or _has_deeper_cause(snapshot):
        return
    evidence, fix = [], ""
    if snapshot.get(facts.PCI_GPUS) == 0 and not snapshot.get(OS_WSL):
        evidence.append("the PCI bus has no NVIDIA or AMD card")
    if snapshot.get(driver.DRIVER_CUDA_STATUS) is not None:
        loaded = snapshot.get(driver.DRIVER_NVML_STATUS) != driver.NVML_DRIVER_NOT_LOADED
        module = "" if loaded else ", but not loaded"
        evidence += [
            f"NVIDIA's driver is installed{module}",
            snapshot.get(driver.DRIVER_ERROR) or "",
        ]
    if _job_has_none(snapshot):
        evidence.append(_not_given(snapshot))
        fix = _ask_scheduler(snapshot, needs)
    elif snapshot.get(OS_WSL):
        fix = "use WSL 2, and install the GPU's driver in Windows, not inside WSL"
    yield kinds.NO_GPU.finding(
        Severity.ERROR,
        f"the job needs {count_of(needs.gpus, 'GPU')}, and the machine shows none",
        about=GPUS,
        evidence=filter(None, evidence),
        fix=fix,
    )


def no_such_gpu(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    chosen = needs.device.cuda
    if not (chosen and needs.gpus):
        return
    others = len(_hidden_by(snapshot, facts.BY_CHOICE))
    count = len(snapshot.gpus) + others
    if count and (missing := [number for number in chosen if number >= count]):
        yield kinds.NO_GPU.finding(
            Severity.ERROR,
            f"--device names cuda:{missing[0]}, and the job has {count_of(count, 'GPU')}",
            about=GPUS,
            fix=f"name a GPU from cuda:0 to cuda:{count - 1}" if count > 1 else "name cuda:0",
        )


def all_hidden(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    hidden = [
        gpu
        for gpu in snapshot.hidden_gpus
        if gpu.get(facts.GPU_HIDDEN_BY) not in (facts.BY_DRIVER, facts.BY_CHOICE)
        and gpu.get(facts.GPU_HIDDEN_BY) != facts.BY_OTHER_VENDOR
        # Many desktops have AMD graphics that nobody means to compute on.
        and (needs.gpus or gpu.get(facts.GPU_VENDOR) != "amd" or _variable(gpu))
    ]
    if not hidden or snapshot.gpus or _hidden_by(snapshot, facts.BY_CHOICE):
        return
    cause = min(hidden, key=lambda gpu: not _variable(gpu))
    summary, fix = _hiding(snapshot, cause)
    if _job_has_none(snapshot):
        summary, fix = _not_given(snapshot), _ask_scheduler(snapshot, needs)
    yield kinds.DEVICE_HIDDEN.finding(
        error_if(needs.gpus),
        summary,
        about=GPUS,
        evidence=[f"the machine has {_models(hidden)}", *_setting(snapshot, _variable(cause))],
        variant=cause.get(facts.GPU_HIDDEN_BY),
        fix=fix,
    )


def variable_hides_all(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """A probe sees what CUDA_VISIBLE_DEVICES leaves. Without one, its value has to tell."""
    is_probed = snapshot.origin(facts.GPU_COUNT) == "probed" or _lists_jobs_gpus(snapshot)
    if is_probed or "gpu" in snapshot.not_run:
        return
    entries = visible_entries(snapshot.get(env(CUDA_VISIBLE_DEVICES)) or "")
    count, evidence = snapshot.get(facts.GPU_COUNT), _setting(snapshot, CUDA_VISIBLE_DEVICES)
    is_machines = snapshot.facts.precision(facts.GPU_COUNT) == "at-most"
    first = int(entries[0]) if entries and entries[0].isdigit() else 0
    if hides_every_gpu(snapshot):
        summary = f"{CUDA_VISIBLE_DEVICES} hides every GPU from the job"
        if snapshot.gpus:
            evidence.insert(0, f"the machine has {_models(snapshot.gpus)}")
    elif is_machines and count and first >= count and not framework_found_gpu(snapshot):
        has = count_of(count, "GPU")
        summary = f"{CUDA_VISIBLE_DEVICES} starts with GPU {first}, and the machine has {has}"
        evidence = ["GPUs are numbered from 0, and CUDA stops at the first entry that is none"]
    else:
        return
    fix = f"unset {CUDA_VISIBLE_DEVICES}"
    yield kinds.DEVICE_HIDDEN.finding(
        error_if(needs.gpus), summary, about=GPUS, evidence=evidence, fix=fix
    )


def not_as_selected(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """The job has GPUs, but not those that the variable or the scheduler meant it to have."""
    if not _lists_jobs_gpus(snapshot):
        return
    value = snapshot.get(env(CUDA_VISIBLE_DEVICES)) or ""
    named = len(visible_entries(value))
    count = len(snapshot.gpus) + len(_hidden_by(snapshot, facts.BY_CHOICE))
    if _job_has_none(snapshot):
        summary, fix = _not_given(snapshot), _ask_scheduler(snapshot, needs)
        evidence = [f"it can reach {_models(snapshot.gpus)}, which other jobs may be given"]
    elif named > count and _hidden_by(snapshot, CUDA_VISIBLE_DEVICES):
        summary = f"{CUDA_VISIBLE_DEVICES} names {named} GPUs, and the job gets {count}"
        evidence = _setting(snapshot, CUDA_VISIBLE_DEVICES)
        fix = "name GPUs that `nvidia-smi -L` lists; CUDA stops at the first entry that is none"
        if snapshot.gpus[0].get(facts.GPU_MIG):
            fix = "give each process a MIG slice of its own"
    else:
        return
    yield kinds.DEVICE_HIDDEN.finding(
        Severity.WARNING, summary, about=_SELECTION, evidence=evidence, fix=fix
    )


def gpu_busy(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    reasons = {n: why for n, gpu in enumerate(snapshot.gpus) if (why := _busy(gpu))}
    if not reasons:
        return
    usable = [
        position
        for position, gpu in enumerate(snapshot.gpus)
        if position not in reasons and not why_broken(gpu)
    ]
    enough = len(usable) >= needs.gpus
    first, several = next(iter(reasons)), len(reasons) > 1
    subject = f"{len(reasons)} GPUs are" if several else f"{gpu_label(snapshot, first)} is"
    evidence = [
        f"GPU {snapshot.gpu_number(n)}: {why}" if several else why for n, why in reasons.items()
    ]
    if not enough:
        evidence.append(f"the job needs {count_of(needs.gpus, 'GPU')}, and has {len(usable)} free")
    fix = selecting(snapshot, usable) if usable and enough else ""
    if not fix and snapshot.gpus[first].get(facts.GPU_COMPUTE_MODE) == "prohibited":
        fix = "sudo nvidia-smi --compute-mode=DEFAULT"
    yield kinds.GPU_BUSY.finding(
        error_if(not enough), f"{subject} busy", about=gpu_topic(first), evidence=evidence, fix=fix
    )


def maybe_busy(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Warn of a full or held GPU. The process that holds it may be the failing job itself."""
    lines = [line for line in snapshot.error_lines if line.signature == "out-of-memory"]
    gpus = dict(enumerate(snapshot.gpus))
    full = [n for n, gpu in gpus.items() if _used(gpu) > _FULL * (gpu.get(facts.GPU_MEMORY) or 0)]
    if lines and full:
        summary = "the job ran out of memory, and a GPU is nearly full"
        evidence = [f"{snapshot.place_of(lines[0])}: {lines[0].text}"]
    elif gpus and all(map(_may_be_held, snapshot.gpus)):
        summary = "every GPU in the text takes one process at a time, and is in use"
        evidence, full = [], list(gpus)
    else:
        return
    evidence += [
        f"GPU {snapshot.gpu_number(n)} has {format_size(_used(gpus[n]))} in use" for n in full
    ]
    yield kinds.GPU_BUSY.finding(Severity.WARNING, summary, about=GPUS, evidence=evidence)


def gpus_checked(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    faults = (
        kinds.DRIVER_MISMATCH,
        kinds.DRIVER_MISSING,
        kinds.FABRIC_NOT_READY,
        kinds.DEVICE_HIDDEN,
        kinds.NO_GPU,
        kinds.GPU_UNHEALTHY,
        kinds.GPU_BUSY,
    )
    gpus = snapshot.gpus
    if not gpus:
        if snapshot.get(facts.GPU_COUNT) == 0 and not needs.gpus:
            yield StatusLine("GPUs", "none, and none is required", unless=faults)
        return
    capabilities = _in_order(gpu.get(facts.GPU_COMPUTE_CAPABILITY) for gpu in gpus)
    sizes = {gpu.get(facts.GPU_MEMORY) for gpu in gpus}
    size = sizes.pop() if len(sizes) == 1 else None
    idle = _lists_jobs_gpus(snapshot) and all(map(_is_idle, gpus))
    parts = [
        _models(gpus, counted=_lists_jobs_gpus(snapshot) or bool(snapshot.get(facts.GPU_COUNT))),
        size and format_size(size) + (" each" if len(gpus) > 1 else ""),
        capabilities and f"compute capability {capabilities}",
        _in_order(gpu.get(facts.GPU_GFX) for gpu in gpus),
        idle and "idle",
    ]
    yield StatusLine("GPUs", ", ".join(part for part in parts if part), unless=faults)


def _lists_jobs_gpus(snapshot: Snapshot) -> bool:
    """A probe lists the GPUs that the job gets. Tools and people list the machine's."""
    return any(gpu.is_probed for gpu in snapshot.gpus)


def _used(gpu: Readings) -> int:
    total, free = gpu.get(facts.GPU_MEMORY), gpu.get(facts.GPU_MEMORY_FREE)
    return total - free if total and free is not None else 0


def _may_be_held(gpu: Readings) -> bool:
    # Only nvidia-smi's table has `gpu.index`, and leaves out the driver's own share of memory.
    is_used = gpu.origin(facts.GPU_INDEX) == "tool" and _used(gpu) > _CONTEXT_SIZE
    return gpu.get(facts.GPU_COMPUTE_MODE) == "exclusive" and is_used


def _is_idle(gpu: Readings) -> bool:
    own_use = gpu.get(facts.GPU_USED_BY_JOB)
    return gpu.get(facts.GPU_PROCESSES) == 0 and not own_use and not may_be_in_use(gpu)


def _busy(gpu: Readings) -> str | None:
    if why_broken(gpu):
        return None
    # People paste nvidia-smi while their own job runs.
    is_own_use = not gpu.is_probed or gpu.get(facts.GPU_USED_BY_JOB)
    return None if is_own_use and gpu.get(facts.GPU_COMPUTE_MODE) != "prohibited" else why_busy(gpu)


def _has_deeper_cause(snapshot: Snapshot) -> bool:
    """A GPU is there, so the rule about what keeps it from the job speaks instead."""
    causes = driver.CUDA_DRIVER_MISMATCH, driver.CUDA_SYSTEM_NOT_READY
    return bool(snapshot.hidden_gpus) or snapshot.get(driver.DRIVER_CUDA_STATUS) in causes


def _hidden_by(snapshot: Snapshot, reason: str) -> list[Readings]:
    return [gpu for gpu in snapshot.hidden_gpus if gpu.get(facts.GPU_HIDDEN_BY) == reason]


def _variable(gpu: Readings) -> str | None:
    reason = gpu.get(facts.GPU_HIDDEN_BY) or ""
    return reason if reason.endswith("_VISIBLE_DEVICES") else None


def _setting(snapshot: Snapshot, variable: str | None) -> list[str]:
    value = snapshot.get(env(variable)) if variable else None
    if value is None:
        return []
    return [f"{variable} is `{value}`" if value else f"{variable} is set, and empty"]


def _hiding(snapshot: Snapshot, gpu: Readings) -> tuple[str, str]:
    """Return the summary and the fix."""
    if variable := _variable(gpu):
        return f"{variable} hides every GPU from the job", f"unset {variable}"
    if gpu.get(facts.GPU_HIDDEN_BY) == facts.BY_MIG:
        fix = "make a slice with `sudo nvidia-smi mig -cgi PROFILE -C`, or `sudo nvidia-smi -mig 0`"
        return f"{card_label(gpu)} is in MIG mode, and the job has no slice of it", fix
    is_amd = gpu.get(facts.GPU_VENDOR) == "amd"
    if snapshot.get(OS_CONTAINER):
        options = "--device /dev/kfd --device /dev/dri" if is_amd else "--gpus all"
        return "this container has no access to a GPU", f"start it with `{options}`"
    if is_windows(snapshot):
        return "the driver shows this process no GPU", "see what Device Manager says of the card"
    if is_amd:
        fix = "run `sudo usermod -aG render,video $USER`, and log in again"
        return "this user may not open /dev/kfd and /dev/dri", fix
    fix = "check that you may open /dev/nvidia*; if you may, `sudo dmesg | grep NVRM` says why"
    return "the driver shows this process no GPU", fix


def _job_has_none(snapshot: Snapshot) -> bool:
    return snapshot.get(JOB_SCHEDULER) in _ASKING and snapshot.get(JOB_HAS_GPUS) is False


def _not_given(snapshot: Snapshot) -> str:
    scheduler = str(snapshot.get(JOB_SCHEDULER))
    return f"{'Slurm' if scheduler == 'slurm' else scheduler.upper()} gave this job no GPU"


def _ask_scheduler(snapshot: Snapshot, needs: Needs) -> str:
    option = _ASKING[str(snapshot.get(JOB_SCHEDULER))].format(max(needs.gpus, 1))
    return f"submit the job with `{option}`"


def _models(gpus: list[Readings], *, counted: bool = True) -> str:
    """Give `2 x Tesla T4 + 1 x H100 80GB HBM3`. A text that names a model once may mean several."""
    models = Counter(map(_model, gpus)).items()
    return " + ".join(f"{n} x {name}" if counted or n > 1 else name for name, n in models)


def _in_order(values: Iterable[object]) -> str:
    return "/".join(dict.fromkeys(str(value) for value in values if value))


def _model(gpu: Readings) -> str:
    name = (gpu.get(facts.GPU_NAME) or "").removeprefix("NVIDIA ")
    name = name or f"{(gpu.get(facts.GPU_VENDOR) or '').upper()} GPU".strip()
    return f"{name} MIG {profile}" if (profile := gpu.get(facts.GPU_MIG)) else name


RULES = (
    no_gpu,
    no_such_gpu,
    all_hidden,
    variable_hides_all,
    not_as_selected,
    gpu_busy,
    maybe_busy,
    gpus_checked,
)
