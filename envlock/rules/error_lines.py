"""A pasted error line that stopped the run is proof, and the facts sharpen its fix."""

from collections.abc import Iterator
from dataclasses import replace

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.signatures import Signature, signatures
from envlock.model import finding_kinds as kinds
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_INDEX, GPU_VENDOR
from envlock.model.facts.host import OS_SYSTEM, TOOLKIT_VERSION
from envlock.model.findings import ANYTHING, Finding, Severity, StatusLine, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.result import QUOTED_VERDICT
from envlock.model.snapshot import ErrorLine, Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes
from envlock.rules.analysis.hardware import all_capabilities, amd_groups, driver_of, nvidia_groups
from envlock.rules.topics import framework_found_gpu

_NO_GPU_AT_ALL = (kinds.DRIVER_MISSING.id, kinds.NO_GPU.id)


def error_lines(snapshot: Snapshot, needs: Needs) -> Iterator[Finding | StatusLine]:
    findings = []
    for line in snapshot.error_lines:
        # A report from a newer release may hold signatures that this one lacks.
        signature = signatures().get(line.signature)
        if signature is None:
            continue
        if severity := _severity(snapshot, needs, signature, line):
            findings.append(_finding(snapshot, signature, line, severity))
        elif signature.weight == "unclear" and line.stopped:
            verb = "leaves the cause open" if snapshot.ending else "names none"
            text = f"{snapshot.place_of(line)} {verb}: {signature.summary_with(line.details)}"
            yield StatusLine("cause", text, ran=False)
    # Lines of one kind fold into the first, which should be the gravest.
    yield from sorted(findings, key=lambda finding: finding.severity.order)


def quoted_verdict(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    """Report a quoted verdict, which lacks its facts and so cannot be judged again."""
    for line in snapshot.error_lines:
        if line.signature == QUOTED_VERDICT:
            yield Undetermined(
                "the text shows that envlock did not pass that machine",
                f"line {line.line}: {line.text}",
                "ask for the output of `envlock report` on that machine",
            )


def _severity(
    snapshot: Snapshot, needs: Needs, signature: Signature, line: ErrorLine
) -> Severity | None:
    if not signature.finding or (signature.weight == "if-fatal" and not line.stopped):
        return None
    if signature.weight == "suspect":
        return Severity.WARNING
    if signature.weight != "fallback" and line.stopped:
        return Severity.ERROR
    gpu_worked = framework_found_gpu(snapshot)
    if signature.finding in _NO_GPU_AT_ALL and (gpu_worked or _wants_no_nvidia(snapshot, line)):
        return None
    has_card = any(gpu.get(GPU_VENDOR) == "nvidia" for gpu in snapshot.gpus)
    is_broken = has_card and line.stopped and signature.finding == kinds.DRIVER_MISSING.id
    matters = needs.gpus or is_broken
    return error_if(signature.weight == "fallback" and matters and not gpu_worked)


def _wants_no_nvidia(snapshot: Snapshot, line: ErrorLine) -> bool:
    vendors = {gpu.get(GPU_VENDOR) for gpu in snapshot.gpus}
    is_other = vendors == {"amd"} or snapshot.get(OS_SYSTEM) == "macos"
    return is_other and "nvidia" in line.text.lower()


def _finding(
    snapshot: Snapshot, signature: Signature, line: ErrorLine, severity: Severity
) -> Finding:
    finding = kinds.KINDS[signature.finding].finding(
        severity,
        signature.summary_with(line.details),
        about=ANYTHING,
        evidence=[f"{snapshot.place_of(line)}: {line.text}"],
        fix=signature.fix_with(line.details),
        fault=signature.fault,
        formerly=signature.formerly,
    )
    if finding.id == kinds.NO_GPU.id:
        return _without_device(snapshot, finding)
    only_amd = amd_groups(snapshot) and not nvidia_groups(snapshot)
    if finding.id == kinds.ARCH_NOT_BUILT.id and only_amd:
        finding = replace(finding, id=kinds.ROCM_ARCH_NOT_BUILT.id)
    facts, fix = _from_facts(snapshot, finding.id, line)
    keeps_own = signature.fix and finding.id == signature.finding
    return replace(
        finding,
        evidence=(*finding.evidence, *facts),
        fix=finding.fix if keeps_own or not fix else fix,
    )


def _without_device(snapshot: Snapshot, finding: Finding) -> Finding:
    if not any(gpu.get(GPU_INDEX) is not None for gpu in snapshot.gpus):
        fix = "see whether `nvidia-smi` lists a GPU, and whether CUDA_VISIBLE_DEVICES hides it"
        return replace(finding, fix=fix)
    return kinds.DEVICE_HIDDEN.finding(
        finding.severity,
        "nvidia-smi lists a GPU, and the program found none",
        about=ANYTHING,
        evidence=finding.evidence,
    )


def _from_facts(snapshot: Snapshot, id: str, line: ErrorLine) -> tuple[list[str], str]:
    """Return the evidence and the fix that the rest of the text adds."""
    nvidia, amd, driver = nvidia_groups(snapshot), amd_groups(snapshot), driver_of(snapshot)
    if id == kinds.ARCH_NOT_BUILT.id and nvidia:
        return [f"the GPU is {group}" for group in nvidia], _rebuild(snapshot)
    if id == kinds.ROCM_ARCH_NOT_BUILT.id and amd:
        gfx = amd[0].gfx
        return [], f"install a build that holds {gfx}, or rebuild with `--offload-arch={gfx}`"
    if id in (kinds.DRIVER_TOO_OLD.id, kinds.PTX_TOO_NEW.id) and driver:
        cudas = [snapshot.get(framework.cuda) for framework in FRAMEWORKS]
        built = next(filter(None, cudas), snapshot.get(TOOLKIT_VERSION))
        is_newer = built and built.first(2) > driver.cuda
        update = fixes.driver_update(snapshot, built, for_ptx=True) if built and is_newer else ""
        older = f"use a build for CUDA {driver.cuda} or older"
        return [str(driver)], fixes.either(update or "update the driver", older)
    if id == kinds.ARCH_UNKNOWN_TO_TOOLKIT.id:
        return [], _other_toolkit(line.details.get("arch", ""))
    return [], ""


def _rebuild(snapshot: Snapshot) -> str:
    capabilities = all_capabilities(snapshot)
    for framework in FRAMEWORKS:
        variable = spec_of(framework.name).arch_variable
        if (snapshot.get(framework.version) or snapshot.get(framework.cuda)) and variable:
            listed = ";".join(map(str, capabilities))
            return f"rebuild the part that failed with `{variable}='{listed}'`"
    return f"rebuild with `{fixes.gencode(capabilities)}`"


def _other_toolkit(arch: str) -> str:
    digits = "".join(filter(str.isdigit, arch))
    if not (2 <= len(digits) <= 3 and digits.isascii()):
        return ""
    capability = Version.parse(f"{digits[:-1]}.{digits[-1]}")
    remove = f"take {arch} out of the build's list of architectures"
    # Compute capability 2.1 has machine code, and no `compute_` name in any toolkit.
    if not cuda.is_listed(capability) or arch == "compute_21":
        return remove
    return f"{remove}, or if the GPU needs it, compile with {fixes.toolkits_for(capability)}"


RULES = (error_lines, quoted_verdict)
