"""A card's name tells its maker, and the architectures that it can be."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from envlock.knowledge.tables import is_verified, read_table
from envlock.model.facts import Fact
from envlock.model.facts import gpu as facts
from envlock.model.values import Version

Key = tuple[str, ...]

ELLIPSIS = "..."
"""A name that is cut off ends so."""

_FILLERS = frozenset({"nvidia", "geforce", "amd", "generation"})
_MARKS = r"\((?:tm|r)\)|radeon\S* (?=rx|instinct)"
_PRODUCT_LINES = frozenset({"tesla", "quadro", "grid", "gtx", "rtx", "instinct", "rx"})
# Words at the end of a name that tell a board or a slice apart, and never the chip.
_BOARD = r"""(?ix) [ -] (?:
      \d+[ ]?gb? | hbm\d?e? | pcie? | sxm\d? | nvl | oem  # 80GB, HBM3, PCIe, SXM4
    | laptop | mobile | gpu | (?:with[ ])?max-q(?:[ ]design)?  # Laptop GPU, with Max-Q Design
    | mig[ ].* | \d+[abcq] )$  # MIG 1g.10gb, 8Q"""
_VENDORS = {
    "nvidia": r"nvidia|geforce|tesla|quadro|titan|grid|[gr]tx|nvs|tegra|jetson",
    "amd": r"amd|radeon|instinct|firepro|rx",
    "intel": r"intel",
    "apple": r"apple",
}


def architectures(name: str) -> tuple[str, ...]:
    """Return the compute capabilities or gfx targets of all the cards that `name` fits."""
    exact, loose = _index()
    # People go on saying GTX, of numbers that only RTX cards have.
    name = re.sub(r"(?i)GTX(?=[ -]?[2-5]0[5-9]0)", "RTX", name)
    while True:
        if found := exact.get(_key(name)) or loose.get(_loose(_key(name))):
            return _in_order(found)
        name, stripped = re.subn(_BOARD, "", name)
        if not stripped:
            return ()


def architectures_of_start(start: str) -> tuple[str, ...]:
    """Return the architectures of a name that nvidia-smi cut off, such as `GeForce GTX 108`."""
    wanted = _letters(start)
    if wanted in ("", "geforce"):
        return ()
    rows = [row for row in read_table("cards") if _letters(row["name"]).startswith(wanted)]
    # An unverified row may widen the choice, and never makes it.
    if not any(is_verified(row, "arch") for row in rows):
        return ()
    return _in_order({arch for row in rows for arch in row["arch"].split()})


def architecture_facts(name: str) -> dict[Fact[Any], str | tuple[str, ...]]:
    """Return what a card's name tells of its architecture."""
    is_cut = name.endswith(ELLIPSIS)
    return facts_of((architectures_of_start if is_cut else architectures)(name))


def facts_of(found: tuple[str, ...]) -> dict[Fact[Any], str | tuple[str, ...]]:
    """Return the facts of a card that has one of these architectures."""
    if len(found) == 1:
        return {facts.GPU_GFX if _is_gfx(found[0]) else facts.GPU_COMPUTE_CAPABILITY: found[0]}
    if found and not any(map(_is_gfx, found)):
        return {facts.GPU_POSSIBLE_CAPABILITIES: found}
    return {}


def is_listed(name: str) -> bool:
    return _key(name) in _index()[0]


def vendor(name: str) -> str | None:
    for maker, words in _VENDORS.items():
        if re.search(rf"\b(?:{words})(?![a-z])", name, re.IGNORECASE):
            return maker
    if found := architectures(name):
        return vendor_of_architecture(found[0])
    return None


def vendor_of_architecture(architecture: str) -> str:
    return "amd" if _is_gfx(architecture) else "nvidia"


def starts_with(name: str, start: str) -> bool:
    """Tell whether `name` could be what was cut down to `start`."""
    wanted = _letters(start)
    return any(_letters(line + name).startswith(wanted) for line in ("", "GeForce ", "Tesla "))


def may_be(name: str, other: str) -> bool:
    """Tell whether two names could mean one card, as `V100` and `Tesla V100-SXM2-32GB` do."""
    short, long = sorted((_loose(_key(name)), _loose(_key(other))), key=len)
    return bool(short) and long[: len(short)] == short


def _is_gfx(architecture: str) -> bool:
    return architecture.startswith("gfx")


def _letters(name: str) -> str:
    return re.sub(r"^nvidia|^amd|[^a-z0-9]", "", name.lower())


def _key(name: str) -> Key:
    words = re.findall(r"titan|rtx|[a-z]+|\d+", re.sub(_MARKS, "", name.lower()))
    return tuple(word for word in words if word not in _FILLERS)


def _loose(key: Key) -> Key:
    return tuple(word for word in key if word not in _PRODUCT_LINES)


def _in_order(found: set[str]) -> tuple[str, ...]:
    return tuple(sorted(found, key=lambda arch: Version.parse(arch.removeprefix("gfx"))))


@cache
def _index() -> tuple[dict[Key, set[str]], dict[Key, set[str]]]:
    exact: dict[Key, set[str]] = defaultdict(set)
    loose: dict[Key, set[str]] = defaultdict(set)
    for row in read_table("cards"):
        if is_verified(row, "arch"):
            key = _key(row["name"])
            exact[key].update(row["arch"].split())
            # A bare number is too little: `GTX 600` is no `Quadro 600`.
            if not "".join(_loose(key)).isdigit():
                loose[_loose(key)].update(row["arch"].split())
    return dict(exact), dict(loose)
