"""A pasted error line that stopped the run is proof, and the facts sharpen its fix."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.modules import provider_of
from envlock.knowledge.signatures import Signature, signatures
from envlock.model import finding_kinds as kinds
from envlock.model.facts.frameworks import FRAMEWORKS, TORCH
from envlock.model.facts.gpu import GPU_VENDOR
from envlock.model.facts.host import OS_SYSTEM, TOOLKIT_VERSION
from envlock.model.findings import ANYTHING, Finding, Severity, StatusLine, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.result import QUOTED_VERDICT
from envlock.model.snapshot import ErrorLine, Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes
from envlock.rules.analysis.asking import ask_for_report
from envlock.rules.analysis.builds import framework_found_gpu
from envlock.rules.analysis.hardware import (
    all_capabilities,
    amd_groups,
    driver_of,
    has_nvidia_gpu,
    nvidia_groups,
    nvidia_smi_lists_gpu,
)
from envlock.rules.analysis.packages import lists_packages
from envlock.rules.topics import package_topic

_NO_GPU_AT_ALL = (kinds.DRIVER_MISSING.id, kinds.NO_GPU.id)
_OF_PACKAGES = (kinds.ABI_MISMATCH.id, kinds.PACKAGE_CONFLICT.id)
_WANTS_GPU = re.compile(
    r"(?i)(?:\bno|not|n't|cannot|unable|fail\w*|must|requires?|needs?|unknown)\b.{0,60}"
    r"\b(?:cuda|gpus?|nvidia|device string)\b|\b(?:cuda|gpus?)\b.{0,40}(?:not |un)available"
    r"|Device string must not be empty|no .{0,20}GPU platforms|Could not satisfy explicit device"
)
"""A run that ends like this needed the GPU that it had said it could do without."""
_STATED_FLOOR = re.compile(
    r"""(?ix) (?: capabilit\w+\ (?:of\ )?(?:>=|at\ least) | minimum\ capability: | \.target )
        \ ?\(?(?:sm_?)?(\d\d?)[.,]?\ ?(\d)\b(?!\ or\ \d)               # capability >= 7.0
    | (?:capability\ |\bsm_?)(\d\d?)\.?(\d)(?:\ \(\w+\))?
        (?:\+|\ or\ (?:higher|later|newer|above))                     # sm_80 or higher"""
)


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


def finding_of(snapshot: Snapshot, line: ErrorLine) -> Finding | None:
    """Return what a known line would show if it had stopped the run."""
    signature = signatures()[line.signature]
    return _finding(snapshot, signature, line, Severity.ERROR) if signature.finding else None


def proves_cause(snapshot: Snapshot, needs: Needs) -> bool:
    known = ((signatures().get(line.signature), line) for line in snapshot.error_lines)
    return any(
        signature and _severity(snapshot, needs, signature, line) is Severity.ERROR
        for signature, line in known
    )


def quoted_verdict(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    """Report a quoted verdict, which lacks its facts and so cannot be judged again."""
    for line in snapshot.error_lines:
        if line.signature == QUOTED_VERDICT:
            yield Undetermined(
                "the text shows that envlock did not pass that machine",
                f"line {line.line}: {line.text}",
                "judge each report by itself"
                if snapshot.is_probed
                else ask_for_report(needs, snapshot),
            )


def _severity(
    snapshot: Snapshot, needs: Needs, signature: Signature, line: ErrorLine
) -> Severity | None:
    if not signature.finding or (signature.is_echo and _has_other_cause(snapshot, line)):
        return None
    if signature.weight == "if-failed" or (signature.weight == "if-fatal" and not line.stopped):
        # What a run logged before it failed may be the cause, if nothing else is.
        is_open = snapshot.failure and not _has_other_cause(snapshot, line)
        return Severity.WARNING if is_open else None
    if signature.weight == "suspect":
        return Severity.WARNING
    if line.stopped and (signature.weight != "fallback" or line.raised):
        return Severity.ERROR
    gpu_worked = framework_found_gpu(snapshot)
    if signature.finding in _NO_GPU_AT_ALL and (gpu_worked or _wants_no_nvidia(snapshot, line)):
        return None
    is_broken = (
        has_nvidia_gpu(snapshot) and line.stopped and signature.finding == kinds.DRIVER_MISSING.id
    )
    failure = snapshot.failure
    died_of_it = failure and signature.finding in _NO_GPU_AT_ALL and _WANTS_GPU.search(failure.text)
    matters = needs.gpus or is_broken or died_of_it
    return error_if(signature.weight == "fallback" and matters and not gpu_worked)


def _has_other_cause(snapshot: Snapshot, line: ErrorLine) -> bool:
    others = (
        signatures().get(o.signature) for o in snapshot.error_lines if o.stopped and o != line
    )
    return any(
        other
        and other.finding
        and other.weight not in ("fallback", "if-failed")
        and not other.is_echo
        for other in others
    )


def _wants_no_nvidia(snapshot: Snapshot, line: ErrorLine) -> bool:
    vendors = {gpu.get(GPU_VENDOR) for gpu in snapshot.gpus}
    is_other = vendors == {"amd"} or snapshot.get(OS_SYSTEM) == "macos"
    return is_other and "nvidia" in line.text.lower()


def _finding(
    snapshot: Snapshot, signature: Signature, line: ErrorLine, severity: Severity
) -> Finding:
    from envlock.rules.analysis.line_fixes import fix_for

    finding = kinds.KINDS[signature.finding].finding(
        severity,
        signature.summary_with(line.details),
        about=_topic(snapshot, signature, line),
        evidence=[f"{snapshot.place_of(line)}: {line.text}"],
        fix=fix_for(snapshot, line),
        fault=signature.fault,
        formerly=signature.formerly,
    )
    if finding.id == kinds.NO_GPU.id:
        return _without_device(snapshot, finding)
    if signature.names_feature:
        return _with_feature(snapshot, finding, line)
    if signature.id.startswith("no-platform") and driver_of(snapshot):
        return _without_device(snapshot, finding)
    if other := _for_another_cuda(snapshot, finding, line):
        return other
    only_amd = amd_groups(snapshot) and not nvidia_groups(snapshot)
    if finding.id == kinds.ARCH_NOT_BUILT.id and only_amd:
        finding = replace(finding, id=kinds.ROCM_ARCH_NOT_BUILT.id)
    facts, fix = _from_facts(snapshot, finding.id, line)
    keeps_own = (signature.fix or signature.fix_by) and finding.id == signature.finding
    return replace(
        finding,
        evidence=(*finding.evidence, *facts),
        fix=finding.fix if keeps_own or not fix else fix,
    )


def _topic(snapshot: Snapshot, signature: Signature, line: ErrorLine) -> str:
    """A line folds into what a list of packages shows, unless it is about some other package."""
    package = line.details.get("package") or line.details.get("owner")
    if snapshot.is_probed or not package or signature.finding not in _OF_PACKAGES:
        return ANYTHING
    from envlock.rules.analysis import listed

    names = {provider_of(line.details.get(part, "")) for part in ("package", "owner", "asker")}
    lacking = any(True for _ in listed.unmet(snapshot, sorted(names)))
    return package_topic(package) if lists_packages(snapshot) and not lacking else ANYTHING


def _for_another_cuda(snapshot: Snapshot, finding: Finding, line: ErrorLine) -> Finding | None:
    """An extension that misses another major CUDA's runtime than torch's is the wrong build."""
    runtime = re.fullmatch(r"libcudart\.so\.(\d\d?)[.\d]*", line.details.get("library", ""))
    own, package = snapshot.get(TORCH.cuda), line.details.get("package", "")
    if not (runtime and own and own.major != int(runtime[1])) or package in ("", "torch"):
        return None
    if any(
        package.startswith(framework.name) for framework in FRAMEWORKS if framework is not TORCH
    ):
        return None
    return kinds.TOOLKIT_MISMATCH.finding(
        finding.severity,
        f"{package} is built for CUDA {runtime[1]}, and torch for CUDA {own.first(2)}",
        about=ANYTHING,
        evidence=finding.evidence,
        fix=f"install or compile {provider_of(package)} for CUDA {own.first(2)}",
        formerly=finding.id,
    )


def _with_feature(snapshot: Snapshot, finding: Finding, line: ErrorLine) -> Finding:
    """Set the GPUs beside the lowest architecture that has the feature."""
    from envlock.knowledge.features import feature_in

    feature, groups = feature_in(line.text), nvidia_groups(snapshot)
    stated = _STATED_FLOOR.search(line.text)
    floor = Version.parse(".".join(filter(None, stated.groups()))) if stated else None
    floor = floor or (feature.lowest if feature else None)
    if floor is None or (not groups and (amd_groups(snapshot) or "MPS" in line.text)):
        return finding
    name = feature.name if feature else "a feature that the program uses"
    gpus = [f"the GPU is {group}" for group in groups]
    evidence = (*finding.evidence, f"it needs compute capability {floor} or later", *gpus)
    if groups and all(min(group.capabilities) >= floor for group in groups):
        return kinds.ARCH_NOT_BUILT.finding(
            finding.severity,
            f"the GPU is new enough for {name}, and this build does not offer it there",
            about=ANYTHING,
            evidence=evidence,
            fix="install a build for this GPU" + (f", or {feature.instead}" if feature else ""),
        )
    instead = feature.instead if feature else "turn it off"
    fix = f"{instead}, or use a GPU of compute capability {floor} or later"
    return replace(finding, summary=f"the GPU lacks {name}", evidence=evidence, fix=fix)


def _without_device(snapshot: Snapshot, finding: Finding) -> Finding:
    if snapshot.get(TORCH.version) and snapshot[TORCH.cuda] is None and snapshot[TORCH.hip] is None:
        summary = (
            f"the program found no GPU, and torch {snapshot.get(TORCH.version)} is a CPU build"
        )
        if not any(snapshot.get(each.version) for each in FRAMEWORKS if each is not TORCH):
            return kinds.CPU_ONLY_BUILD.finding(
                finding.severity,
                summary,
                about=ANYTHING,
                evidence=finding.evidence,
                formerly=finding.id,
            )
    if not nvidia_smi_lists_gpu(snapshot):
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
