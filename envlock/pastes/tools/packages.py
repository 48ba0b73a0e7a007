"""`pip list`, `pip freeze`, `conda list`, and what a version's local tag says of the build."""

from __future__ import annotations

import re
from itertools import islice

from envlock.model.facts.frameworks import JAX, NCCL_VERSION, TENSORFLOW, TORCH
from envlock.model.facts.python import PYTHON_VERSION, in_stack, package, package_name
from envlock.pastes.paste import DOTTED, TAGGED, Paste, Rank
from envlock.pastes.text import Hit

_NAME = r"[A-Za-z0-9_][\w.-]{0,80}"
_ROW = rf"({_NAME}) (\d[\w.+!]{{0,60}})(?: (\S{{1,200}}))?(?: \S{{1,200}}){{0,2}}"
_STACK_CUES = (
    "torch|nvidia|numpy|jax|tensorflow|cud|cupy|triton|keras|nccl|flash|former|bitsand|mmcv"
)
_FRAMEWORKS = {
    TORCH: "torch|pytorch",
    TENSORFLOW: "tensorflow(-gpu|-cpu|-rocm|-macos)?|tf-nightly",
    JAX: "jax",
}
_MAX_PACKAGES = 3000


def read(paste: Paste) -> None:
    for header in paste.find(
        "package version|name version build", r"^(?:Package Version|Name Version Build)\b.*"
    )[:8]:
        _table(paste, header)
    for hit in paste.text.find("==", rf"^(?:\[pip3?\] )?({_NAME})==(\d[\w.+!]{{0,60}})$"):
        _add(paste, hit, hit[1], hit[2])
    exported = rf"^({_NAME})=(\d[\w.+!]{{0,60}})=([\w.]{{1,80}})$"
    for hit in paste.text.find("=h|=py|=cu|=cpu", exported):
        _add(paste, hit, hit[1], hit[2], hit[3])
    for hit in paste.text.find("[conda] ", rf"^\[conda\] {_ROW}$"):
        _add(paste, hit, hit[1], hit[2], hit[3], Rank.HINT)
    for hit in paste.text.find("[pip", rf"^\[pip3?\] ({_NAME}) \(({TAGGED})"):
        _add(paste, hit, hit[1], hit[2])
    # What `grep` leaves of a list has no header, so only the ML stack's own names count.
    for hit in paste.text.find(_STACK_CUES, rf"^(?=[a-z]\S* {TAGGED}){_ROW}$"):
        is_row = not hit[3] or re.search(r"[_/\\]|^\d+$", hit[3])
        if is_row and in_stack(package_name(hit[1])) and not paste.is_taken(hit):
            _add(paste, hit, hit[1], hit[2], hit[3])
    for hit in paste.text.find("version: ", rf"^Name: ({_NAME})\nVersion: ({TAGGED})(?=\nSummary)"):
        _add(paste, hit, hit[1], hit[2])
    pattern = rf"^Requirement already satisfied: ({_NAME}).{{0,400}} \(({TAGGED})\)$"
    for hit in paste.text.find("already satisfied", pattern):
        _add(paste, hit, hit[1], hit[2], rank=Rank.HINT)
    paste.state("libnccl2", rf"\blibnccl2[= ]({DOTTED})-\S*", NCCL_VERSION, rank=Rank.LIST)


def read_build_tag(paste: Paste) -> None:
    """`+cu118` and `+cpu` name the build, where nothing else has."""
    if (torch := paste.host.best(TORCH.version)) is None:
        return
    if tag := re.search(r"\+(?:cu(\d{1,2})(\d)\b|rocm(\d+\.\d+)|cpu)", torch.value.suffix):
        paste.host.add(TORCH.cuda, f"{tag[1]}.{tag[2]}" if tag[1] else None, torch.hit, Rank.HINT)
        paste.host.add(TORCH.hip, tag[3], torch.hit, Rank.HINT)


def _table(paste: Paste, header: Hit) -> None:
    for start, end in islice(paste.text.lines_after(header.start), _MAX_PACKAGES):
        if rows := paste.text.within(start, end, rf"^{_ROW}$"):
            _add(paste, rows[0], rows[0][1], rows[0][2], rows[0][3])
        elif paste.text.body[start:end].strip("- "):
            break


def _add(
    paste: Paste, hit: Hit, name: str, version: str, build: str = "", rank: Rank = Rank.LIST
) -> None:
    paste.take(hit.start, hit.end)
    name = package_name(name)
    if name == "python":
        paste.host.add(PYTHON_VERSION, version, hit, rank)
        return
    paste.host.add(package("torch" if name == "pytorch" else name), version, hit, rank)
    for framework, names in _FRAMEWORKS.items():
        if re.fullmatch(names, name):
            paste.host.add(framework.version, version, hit, rank)
    if name == "pytorch" and (built := re.search(r"cuda(\d+)\.?(\d)(?!\d)|cpu", build)):
        paste.host.add(TORCH.cuda, f"{built[1]}.{built[2]}" if built[1] else None, hit, rank)
        paste.host.add(TORCH.hip, None, hit, rank)
