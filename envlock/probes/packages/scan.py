"""A scan finds what is wrong with the installed packages, and whether the run would meet it."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

from envlock.knowledge.modules import provider_of
from envlock.knowledge.packages import ALWAYS_ENFORCED, ENFORCED, LAST_NUMPY_1, TOLERATES_NUMPY
from envlock.model.errors import InputError
from envlock.model.packages import MissingImport, PackageFault, PackageScan, UnmetRequirement
from envlock.model.request import Request
from envlock.model.script import Use
from envlock.probes.listing import read_head
from envlock.probes.machine import Machine
from envlock.probes.packages import damage
from envlock.probes.packages.compiled import Checker, cores, is_module
from envlock.probes.packages.hiding import hidden_modules
from envlock.probes.packages.inventory import Inventory, Package
from envlock.probes.packages.modules import Finder
from envlock.probes.packages.reach import Reach, Walker
from envlock.probes.packages.usage import Usage
from envlock.probes.target import Target

_SHARE_FOR_FILES = 0.25
"""On a slow network disk, packages' files are looked at for this share of the timeout."""
_MAX_LISTED = 3
_MAX_RECHECKED = 30
_KEEP_RECORD_TRUE = ("", "pip", "uv", "poetry", "pdm")
"""conda and the systems' own installers change and leave out files that RECORD still lists."""


class _Found(NamedTuple):
    fault: PackageFault
    is_doubtful: bool = False
    """The fault counts only if an import is sure to load one of its files."""


def run(request: Request, target: Target, machine: Machine) -> Iterator[object]:
    """Yield the script's record and the scan's, or the error for a script that cannot be read."""
    try:
        scan = _Scan(request, Inventory(target), machine)
    except InputError as error:
        yield error
    else:
        yield from scan.usage.script()
        yield scan.result()


class _Scan:
    def __init__(self, request: Request, inventory: Inventory, machine: Machine) -> None:
        self._inventory = inventory
        self._deadline = time.monotonic() + request.timeout * _SHARE_FOR_FILES
        finder = Finder(inventory, machine.system)
        self.usage = Usage(request, inventory, finder)
        self._walker = Walker(inventory, finder)
        self._checker = Checker(inventory, finder, machine)
        self._hiding = hidden_modules(self.usage, request.entry, machine.environ)

    def result(self) -> PackageScan:
        usage = self.usage
        faults, unread = self._faults()
        unmet = [replace(u, use=usage.use_of(u.package.name)) for u in usage.requirements.unmet()]
        absent = [found for found in unmet if not found.needs.version]
        faulty = {fault.package.name for fault, _ in faults} | {u.package.name for u in absent}
        faulty |= {found.package.name for found in unmet if _is_refused(found)}
        starts = [(m, i.where) for i in usage.imports if i.is_sure for m in i.resolved.modules]
        reach = self._walker.reach(starts, usage.requirements.dependents(faulty))
        weighed = filter(None, (self._weigh(*found, reach) for found in faults))
        own = usage.code.faults if usage.code else []
        listed = map(_brief, [*own, *self._hiding, *weighed, *self._overlaps()])
        missing = (
            *filter(None, map(usage.missing, usage.imports)),
            *self._missing_needs(reach, absent),
        )
        unmet = [self._placed(found, reach) if _is_refused(found) else found for found in unmet]
        return PackageScan(
            len(self._inventory.packages), tuple(listed), tuple(unmet), missing, unread
        )

    def _placed(self, unmet: UnmetRequirement, reach: Reach) -> UnmetRequirement:
        package = self._inventory.packages[unmet.package.name]
        places = (where for path, where in reach.files.items() if self._is_part(path, package))
        return replace(unmet, where=next(places, ""))

    def _missing_needs(
        self, reach: Reach, absent: list[UnmetRequirement]
    ) -> Iterator[MissingImport]:
        """Yield the requirements that are not installed, and that their packages must import."""
        wanted = {(found.package, found.needs.name): found for found in absent}
        names = dict.fromkeys(found.package.name for found in absent if found.use != "unused")
        alone = (self._walker.alone(self._inventory.packages[name]) for name in names)
        for module, importer, where in (
            found for walk in (reach, *alone) for found in walk.missing
        ):
            if found := wanted.pop((importer.installed, provider_of(module)), None):
                requirement = found.needs.name + found.specifier
                use: Use = "used" if where else "maybe"
                yield MissingImport(module, where, use, importer.installed, requirement)

    def _overlaps(self) -> Iterator[PackageFault]:
        for fault in damage.overlapping(self._inventory):
            names = [package.name for package in (fault.package, fault.other) if package]
            is_used = "maybe" in map(self.usage.possible_use, names)
            yield replace(fault, use="maybe" if is_used else "unused")

    def _faults(self) -> tuple[list[_Found], int]:
        """Return the faults in files, and the number of packages that time did not allow."""
        named: dict[Package | None, list[str]] = {}
        for module in (m for found in self.usage.imports for m in found.resolved.modules):
            if module.is_compiled:
                named.setdefault(self._inventory.owner(module.file), []).append(module.file)
        own = dict.fromkeys(named.get(None, ()))
        faults = [_Found(fault) for path in own for fault in self._checker.faults(None, [path])]
        waiting = deque(sorted(self._inventory.packages.values(), key=self._urgency))
        while waiting and (self._is_used(waiting[0]) or time.monotonic() < self._deadline):
            package = waiting.popleft()
            faults += self._faults_of(package, named.get(package, []))
        return faults, len(waiting)

    def _faults_of(self, package: Package, imported: list[str]) -> list[_Found]:
        # A fault in what the script does not use is only a note, so a glance will do.
        briefly = self.usage.use_of(package.name) == "unused"
        damaged = list(self._damaged(package, briefly=briefly))
        told = {path for found in damaged for path in found.fault.files}
        sample = self._checker.sample(package)[: 1 if briefly else None]
        paths = [path for path in dict.fromkeys([*imported, *sample]) if path not in told]
        return [*damaged, *self._compiled(package, paths, imported)]

    def _is_used(self, package: Package) -> bool:
        return self.usage.use_of(package.name) == "used"

    def _urgency(self, package: Package) -> int:
        return get_args(Use).index(self.usage.use_of(package.name))

    def _compiled(
        self, package: Package, paths: list[str], imported: list[str]
    ) -> Iterator[_Found]:
        modules = set(filter(is_module, paths))
        for fault in self._checker.faults(package, paths) if paths else ():
            is_general = modules and modules <= set(fault.files)
            is_wanted = not {*imported, *self._cores(package)}.isdisjoint(fault.files)
            # Sound packages hold plug-ins for other systems, and for libraries that are optional.
            is_usual = fault.kind in ("python", "platform", "library")
            is_portable = is_usual and "-none-any" in read_head(package.info / "WHEEL")
            yield _Found(fault, is_portable or (is_usual and not (is_general or is_wanted)))

    def _damaged(self, package: Package, *, briefly: bool) -> Iterator[_Found]:
        names = package.main_files() if briefly else package.files
        for fault in damage.damaged(package, names, self._inventory):
            installer = read_head(package.info / "INSTALLER").lower().split() or [""]
            is_code = any(path.endswith(".py") or ".so" in path for path in fault.files)
            is_trimmed = fault.kind == "gone" and not is_code
            yield _Found(fault, is_trimmed or installer[0] not in _KEEP_RECORD_TRUE)

    def _weigh(self, fault: PackageFault, is_doubtful: bool, reach: Reach) -> PackageFault | None:
        """Say how the run uses the faulty files. Return None if the package does without them."""
        usage, package = self.usage, self._inventory.packages.get(fault.package.name)
        tolerated = fault.kind == "numpy" and fault.package.name in TOLERATES_NUMPY
        loaded = {} if tolerated else self._loaded(fault, package, reach)
        if package and is_doubtful and not loaded:
            at_its_start = self._loaded(fault, package, self._walker.alone(package))
            if not at_its_start:
                return None
        if fault.kind == "numpy":
            held_by = usage.requirements.against("numpy", LAST_NUMPY_1)
            fault = replace(fault, held_by=tuple(held_by[:_MAX_LISTED]))
        elif fault.other:
            fault = replace(
                fault, wants=usage.requirements.on(fault.package.name, fault.other.name)
            )
        use = "used" if loaded else usage.possible_use(package.name) if package else "maybe"
        files = tuple(dict.fromkeys([*loaded, *fault.files]))
        return replace(fault, files=files, use=use, where=next(iter(loaded.values()), ""))

    def _loaded(self, fault: PackageFault, package: Package | None, reach: Reach) -> dict[str, str]:
        """Return the faulty files that a walk proves to be loaded, each with its place."""
        own = {p: where for p, where in reach.files.items() if self._is_part(p, package)}
        if package and own and self.usage.needs_operators(package):
            starts = {Path(p).parent.name: own[p] for p in own if p.endswith("__init__.py")}
            own = {p: starts[top] for p, top in self._cores(package).items() if top in starts} | own
        compiled = [path for path in own if not path.endswith(".py")]
        users = self._checker.libraries_of(compiled)
        asking = {p: p if p in own else users.get(Path(p).name) for p in fault.files}
        if loaded := {path: own[user] for path, user in asking.items() if user}:
            return loaded
        # The sample may hold none of the modules that are loaded at the start.
        is_sampled = package and compiled and fault.kind not in ("gone", "cut-short")
        others = self._checker.faults(package, compiled[:_MAX_RECHECKED]) if is_sampled else ()
        return {p: own[p] for other in others if other.kind == fault.kind for p in other.files}

    def _cores(self, package: Package) -> dict[str, str]:
        return cores(package, self._checker.files_of(package))

    def _is_part(self, path: str, package: Package | None) -> bool:
        owners = self._inventory.owners(path)
        return package in owners if package else not owners


def _is_refused(unmet: UnmetRequirement) -> bool:
    """The packages' own checks drop a suffix such as `.dev1`, which a specifier minds."""
    name, versions = unmet.package.name, (unmet.package.version, unmet.needs.version)
    are_final = all(version.partition("+")[0].replace(".", "").isdigit() for version in versions)
    return name in ALWAYS_ENFORCED and unmet.needs.name in ENFORCED[name].split() and are_final


def _brief(fault: PackageFault) -> PackageFault:
    files, lacks = fault.files[:_MAX_LISTED], fault.lacks[:_MAX_LISTED]
    return replace(fault, files=files, count=len(fault.files), lacks=lacks)
