"""Pasted text becomes a snapshot. Each file under `tools` reads some programs' output."""

from dataclasses import replace

from envlock.model.readings import Provenance
from envlock.model.snapshot import Snapshot
from envlock.pastes import contrast, crash, gpus, prose, tracebacks
from envlock.pastes.masking import mask_from_text
from envlock.pastes.paste import Paste, resolve
from envlock.pastes.text import Hit
from envlock.pastes.tools import READERS, packages, system

_MAX_SOURCE_LENGTH = 160


def read(text: str) -> Snapshot:
    """Rebuild a machine from what people paste. What the text does not state is unknown."""
    paste = Paste(text)
    mask = mask_from_text(paste.text)

    def cite(hit: Hit) -> Provenance:
        quoted = mask(" ".join(hit[0][: 4 * _MAX_SOURCE_LENGTH].split()))
        return Provenance(paste.text.line_number(hit.start), quoted[:_MAX_SOURCE_LENGTH])

    # Each stage marks the text that it reads, and the looser patterns of the next pass over it.
    parsed = tracebacks.parse(paste.text)
    error_lines, failure = crash.read_paste(paste, parsed, mask)
    remarks = list(contrast.skip_working_setups(paste.text))
    for reader in READERS:
        reader(paste)
    packages.read(paste)
    prose.read(paste)
    # A path alone says too little of a machine for a pass.
    if failure or error_lines or paste.host:
        system.read_hints(paste)
    packages.read_build_tag(paste)

    devices = gpus.merge(paste, cite, remarks)
    opencl = [resolve(device, cite, remarks) for device in paste.opencl]
    facts = resolve(paste.host, cite, remarks)
    for name, value in facts.values.items():
        if name.startswith("env."):
            facts.values[name] = mask(value)
    return Snapshot(
        facts=facts,
        gpus=devices,
        opencl=opencl,
        binaries=[replace(binary, origin="tool") for binary in paste.binaries],
        error_lines=error_lines,
        failure=failure,
        remarks=[mask(remark) for remark in dict.fromkeys(remarks)],
    )
