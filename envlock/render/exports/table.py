"""A matrix becomes a Markdown table that a README can publish."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from envlock.model.constraints import Requirement
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.matrix import Matrix, Row
from envlock.render.markdown import cell, table_of

_TITLES = {
    "os.name": "OS",
    "os.version": "OS version",
    "os.system": "System",
    "gpu.name": "GPUs",
    "gpu.count": "GPUs",
    "gpu.compute_capability": "Compute capability",
    "gpu.gfx": "AMD architecture",
    "driver.version": "NVIDIA driver",
    "driver.cuda": "Driver's CUDA",
    "toolkit.version": "CUDA toolkit",
    "matlab.release": "MATLAB",
    "opencl.count": "OpenCL devices",
    "opencl.version": "OpenCL version",
    "cpu.arch": "CPU architecture",
    "cpu.count": "CPUs",
    "memory.total": "Memory",
    "shm.size": "Shared memory",
}
"""The columns come in this order. Any other fact's title is made from the words of its name."""
_WORDS = {
    word.lower(): word
    for word in """
        OS WSL CPU GPU GPUs CUDA cuDNN NCCL NVML NVLink NVLinks ECC MIG MPS PCI ROCm HIP GCC glibc
        OpenCL OpenMP BLAS InfiniBand RoCE EFA Gbps GFLOPS TFLOPS Python Octave
    """.split()  # noqa: SIM905
} | {framework.name: framework.title for framework in FRAMEWORKS}
_SIGNS = {
    ">=": "at least ",
    "<=": "up to ",
    "!=": "not ",
    "==": "",
    "===": "",
    "=": "",
    "~=": "compatible with ",
    ">": "over ",
    "<": "below ",
}
"""The words are ASCII, which a redirection keeps in any locale."""
_FLAGS = {"true": "present", "false": "absent"}


def render(matrix: Matrix) -> str:
    rows = [("Required", Row(matrix.require, 0))] if matrix.require else []
    rows += [("Tested", row) for row in matrix.tested]
    rows += [("Broken", row) for row in matrix.broken]
    stated = [_cells(row.requirements) for _, row in rows]
    titles = dict.fromkeys(title for cells in stated for title in cells)
    order = list(dict.fromkeys([*_TITLES.values(), *titles]))
    columns = {"Status": [label for label, _ in rows]}
    for title in sorted(titles, key=order.index):
        columns[title] = [cell(cells.get(title, "")) for cells in stated]
    for title, text_of in _REMARKS.items():
        if any(texts := [text_of(row) for _, row in rows]):
            columns[title] = texts
    return table_of(list(map(cell, columns)), list(zip(*columns.values(), strict=True))) + "\n"


def _cells(requirements: Sequence[Requirement]) -> dict[str, str]:
    """Give a row's text under each title. A count joins its GPUs, and a version its system."""
    texts: dict[str, str] = {}
    for requirement in requirements:
        name = requirement.fact.name
        texts[name] = ", ".join(filter(None, [texts.get(name), _readable(requirement.text)]))
    if texts.get("gpu.count") == "0":
        texts["gpu.count"] = "none"
    if "gpu.name" in texts and (count := texts.pop("gpu.count", "")):
        names = texts["gpu.name"]
        texts["gpu.name"] = f"{count} x " + (
            f"({names})" if re.search(" or |^not ", names) else names
        )
    if "os.name" in texts and "os.version" in texts and " or " not in texts["os.name"]:
        texts["os.name"] += f" {texts.pop('os.version')}"
    return {_title(name): text for name, text in texts.items()}


def _title(name: str) -> str:
    subject, _, member = name.partition(".")
    if subject in ("package", "env"):
        return f"`{member}`"
    if name in _TITLES:
        return _TITLES[name]
    is_product = member == "version" and subject in _WORDS
    first, *rest = [subject] if is_product else re.split(r"[._]", name)
    return " ".join([_WORDS.get(first, first.title()), *(_WORDS.get(word, word) for word in rest)])


def _readable(constraint: str) -> str:
    worded = re.sub(r"(^|, ?| or )([=!<>~]+) *", _in_words, constraint)
    return _FLAGS.get(worded.lower(), worded)


def _in_words(found: re.Match[str]) -> str:
    return (", " if "," in found[1] else found[1]) + _SIGNS.get(found[2], found[2])


def _link(row: Row) -> str:
    """Only the address is live, with each character that could end the link or the cell encoded."""
    return row.link and f"[details]({quote(row.link, safe=':/?#@!$&+,;=%')})"


_REMARKS: dict[str, Callable[[Row], str]] = {
    "Date": lambda row: row.date,
    "Link": _link,
    "Note": lambda row: cell(" ".join("; ".join(filter(None, [row.reason, row.fix])).split())),
}
