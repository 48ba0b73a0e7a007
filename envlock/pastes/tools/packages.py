"""Packages are read from `pip list`, `pip freeze`, `conda list` and their like."""

import re
from itertools import islice

from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.frameworks.torch import conda_build, tagged_build
from envlock.model.facts.frameworks import FRAMEWORKS, NCCL_VERSION, TORCH
from envlock.model.facts.python import PYTHON_VERSION, in_stack, package, package_name, pypi_name
from envlock.pastes.paste import Paste, Rank
from envlock.pastes.patterns import DOTTED, TAGGED
from envlock.pastes.text import Hit

_NAME = r"[A-Za-z0-9_][\w.-]{0,80}"
_VERSION = r"\d[\w.+!]{0,60}"
# A row has a name, a version, and perhaps a build and a channel: `pytorch 2.1.0 py3.9_cpu_0 conda`.
_ROW = rf"({_NAME}) ({_VERSION})(?: (\S{{1,200}}))?(?: \S{{1,200}}){{0,2}}"
_STACK_CUES = (
    "torch|nvidia|numpy|jax|tensorflow|cud|cupy|triton|keras|nccl|flash|former|bitsand|mmcv"
)
_FILE_HEADING = r"^(?!.*(?:freeze|install)).{0,80}\brequirements[\w.-]{0,20}\.(?:txt|in)\b.{0,20}$"
_REQUIREMENT = rf"[#-]|{_NAME}(?:\[|$| ?[<>=~!@;])"
_MAX_PACKAGES = 3000


def read(paste: Paste) -> None:
    headers = r"^(?:Package Version|Name Version Build)\b.*"
    for header in paste.find("package version|name version build", headers)[:8]:
        _table(paste, header)
    wished = _in_requirements_files(paste)
    for hit in paste.text.find("==", rf"^(?:\[pip3?\] )?({_NAME})==({_VERSION})$"):
        _add(paste, hit, hit[1], hit[2], rank=Rank.HINT if hit.start in wished else Rank.LIST)
    exported = rf"^({_NAME})=({_VERSION})=([\w.]{{1,80}})$"
    for hit in paste.text.find("=h|=py|=cu|=cpu", exported):
        _add(paste, hit, hit[1], hit[2], hit[3])
    for hit in paste.text.find("[conda] ", rf"^\[conda\] {_ROW}$"):
        _add(paste, hit, hit[1], hit[2], hit[3], Rank.HINT)
    for hit in paste.text.find("[pip", rf"^\[pip3?\] ({_NAME}) \(({TAGGED})"):
        _add(paste, hit, hit[1], hit[2])
    # What `grep` leaves of a list has no header, so only the ML stack's own names count.
    for hit in paste.text.find(_STACK_CUES, rf"^(?=[a-z]\S* {TAGGED}){_ROW}$"):
        # Only conda has a package called cudnn, and its rows name a build.
        is_row = re.search(r"[_/\\]|^\d+$", hit[3]) if hit[3] else hit[1].lower() != "cudnn"
        if is_row and in_stack(package_name(hit[1])) and not paste.is_taken(hit):
            _add(paste, hit, hit[1], hit[2], hit[3])
    for hit in paste.text.find("version: ", rf"^Name: ({_NAME})\nVersion: ({TAGGED})(?=\nSummary)"):
        _add(paste, hit, hit[1], hit[2])
    pattern = rf"^Requirement already satisfied: ({_NAME}).{{0,400}} \(({TAGGED})\)$"
    for hit in paste.text.find("already satisfied", pattern):
        _add(paste, hit, hit[1], hit[2], rank=Rank.HINT)
    paste.state("libnccl2", rf"\blibnccl2[= ]({DOTTED})-\S*", NCCL_VERSION, rank=Rank.LIST)


def read_build_tag(paste: Paste) -> None:
    """State PyTorch's build from a tag such as `+cu118` or `+cpu`, where nothing else has."""
    if torch := paste.host.best(TORCH.version):
        for fact, value in tagged_build(torch.value).items():
            paste.host.add(fact, value, torch.hit, Rank.HINT)


def _in_requirements_files(paste: Paste) -> set[int]:
    """Return where the lines of a quoted requirements file start. They may not be installed."""
    text, starts = paste.text, set()
    for heading in text.find("requirements", _FILE_HEADING)[:8]:
        for start, _ in islice(text.lines_after(heading.start), _MAX_PACKAGES):
            if not re.match(_REQUIREMENT, text.line(start)):
                break
            starts.add(start)
    return starts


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
    paste.host.add(package(pypi_name(name)), version, hit, rank)
    for framework in FRAMEWORKS:
        if re.fullmatch(spec_of(framework.name).listed_as, name):
            paste.host.add(framework.version, version, hit, rank)
    for fact, value in conda_build(build).items() if name == "pytorch" else ():
        paste.host.add(fact, value, hit, rank)
