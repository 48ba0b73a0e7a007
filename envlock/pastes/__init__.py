"""Pasted text to a snapshot. Each file under `tools` reads what one kind of program prints."""

from __future__ import annotations

from dataclasses import replace

from envlock.model.facts.gpu import GPU_COUNT, GPU_INDEX
from envlock.model.readings import Provenance
from envlock.model.snapshot import Snapshot
from envlock.pastes import contrast, errors, gpus, prose
from envlock.pastes.masking import mask_of
from envlock.pastes.paste import Paste
from envlock.pastes.settle import settle
from envlock.pastes.text import Hit
from envlock.pastes.tools import READERS, packages

_MAX_SOURCE_LENGTH = 160


def read(text: str) -> Snapshot:
    """Rebuild a machine from what people paste. What the text does not state is unknown."""
    paste = Paste(text)
    mask = mask_of(paste.text)

    def cite(hit: Hit) -> Provenance:
        quoted = mask(" ".join(hit[0][: 4 * _MAX_SOURCE_LENGTH].split()))
        return Provenance(paste.text.line_number(hit.start), quoted[:_MAX_SOURCE_LENGTH])

    error_lines = errors.read(paste, mask)
    remarks = list(contrast.leave_out_the_working(paste.text))
    for reader in READERS:
        reader(paste)
    prose.read(paste)
    packages.read_build_tag(paste)

    devices = gpus.merge(paste, cite, remarks)
    opencl = [settle(device, cite, remarks) for device in paste.opencl]
    facts = settle(paste.host, cite, remarks)
    # A framework counts what CUDA_VISIBLE_DEVICES leaves. nvidia-smi and people count the machine.
    count = facts.provenance.get(GPU_COUNT.name)
    if count and (count.origin == "prose" or any(GPU_INDEX.name in gpu.values for gpu in devices)):
        facts.provenance[GPU_COUNT.name] = replace(count, precision="at-most")
    for name, value in facts.values.items():
        if name.startswith("env."):
            facts.values[name] = mask(value)
    return Snapshot(
        facts=facts,
        gpus=devices,
        opencl=opencl,
        binaries=[replace(binary, origin="tool") for binary in paste.binaries],
        error_lines=error_lines,
        remarks=[mask(remark) for remark in dict.fromkeys(remarks)],
    )
