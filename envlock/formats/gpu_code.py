"""`GpuCode` collects the GPU code that has been found in one file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from envlock.formats import nvidia
from envlock.formats.compression import NoDecompressor
from envlock.formats.source import ByteSource

UNOPENED = "some of its GPU code is in a form that this Python cannot decompress"


@dataclass
class GpuCode:
    listed: set[str] = field(default_factory=set)
    """The listed names are those in executable fat binaries, stubs included."""
    relocatable: set[str] = field(default_factory=set)
    """The relocatable names are those in relocatable fat binaries, and all `lto_` names."""
    units: set[frozenset[str]] = field(default_factory=set)
    """Each executable unit that is not a stub has its set of names here."""
    relocatable_units: set[frozenset[str]] = field(default_factory=set)
    amd: set[str] = field(default_factory=set)
    ptx_versions: set[tuple[int, int]] = field(default_factory=set)
    entries: int = 0
    """The count covers the SASS and PTX images in executable fat binaries."""
    toolkit: str = ""
    unlisted: set[str] = field(default_factory=set)
    """Each text is a reason why the file may hold more code than is listed."""

    def add_fatbins(self, section: ByteSource, *, relocatable: bool = False) -> None:
        listed = self.relocatable if relocatable else self.listed
        units = self.relocatable_units if relocatable else self.units
        unopened = set()
        for unit in nvidia.fatbin_units(section):
            images = [entry for entry in unit if entry.kind in (nvidia.SASS, nvidia.PTX)]
            names = frozenset(image.name for image in images)
            listed |= names
            self.entries += 0 if relocatable else len(images)
            self.ptx_versions |= {image.version for image in images if image.kind == nvidia.PTX}
            self.relocatable |= {entry.name for entry in unit if entry.kind == nvidia.LTO}
            if not all(entry.name for entry in unit):
                self.unlisted.add("it holds a kind of NVIDIA code that envlock does not know")
            # Only a unit with a new set of names is opened, which keeps a large library cheap.
            if names not in units:
                self.toolkit = self.toolkit or _toolkit(images)
                if (is_stub := _is_stub(images)) is False:
                    units.add(names)
                elif is_stub is None:
                    unopened.add(names)
        if unopened - units:
            self.unlisted.add(UNOPENED)

    def add_amd(self, targets: Iterable[str]) -> None:
        for target in targets:
            if re.fullmatch(r"gfx[\w-]+(:[\w+-]+)*", target, re.ASCII):
                self.amd.add(target)
            elif target:
                self.unlisted.add("it holds AMD code for no named GPU, such as SPIR-V")

    def add_image(self, name: str, toolkit: str, *, stub: bool) -> None:
        """Add a cubin or PTX that is a file of its own."""
        self.listed.add(name)
        self.entries += 1
        self.toolkit = self.toolkit or toolkit
        if not stub:
            self.units.add(frozenset([name]))

    @property
    def gfx(self) -> tuple[str, ...]:
        """Return the AMD targets without their features."""
        return tuple(sorted({target.partition(":")[0] for target in self.amd}))

    @property
    def lto(self) -> tuple[str, ...]:
        return ordered(self.relocatable, "lto_")

    @property
    def found(self) -> bool:
        """Say whether the file holds any GPU code other than stubs."""
        return bool(self.units or self.relocatable_units or self.amd or self.lto)


def _toolkit(images: list[nvidia.FatbinEntry]) -> str:
    cubins = [image for image in images if image.kind == nvidia.SASS]
    try:
        return min(cubins, key=lambda cubin: cubin.size).toolkit() if cubins else ""
    except NoDecompressor:
        return ""


def _is_stub(images: list[nvidia.FatbinEntry]) -> bool | None:
    """Say whether all of a unit's images are empty, or None if that cannot be told."""
    answer: bool | None = True
    for image in images:
        try:
            if not image.is_stub():
                return False
        except NoDecompressor:
            answer = None
    return answer


def ordered(names: Iterable[str], prefix: str = "") -> tuple[str, ...]:
    """Sort the names with `prefix`: SASS before PTX, and from the oldest GPU to the newest."""

    def place(name: str) -> tuple[bool, int, str]:
        return not name.startswith("sm_"), int(name.partition("_")[2].rstrip("af")), name

    return tuple(sorted({name for name in names if name.startswith(prefix)}, key=place))
