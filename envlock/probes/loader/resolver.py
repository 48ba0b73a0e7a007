"""The resolver records a binary's libraries, their faults, and where better copies are."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import cache, cached_property
from pathlib import Path

from envlock.model.binaries import Library
from envlock.model.frozen import frozen
from envlock.model.values import Version
from envlock.probes.listing import names_in
from envlock.probes.loader import names
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host
from envlock.probes.loader.process import Link, Loaded, Process, Route
from envlock.probes.loader.system import system_of
from envlock.probes.machine import Machine

NO_GLIBC = "only glibc's loader is followed"
_CUDNN_PARTS = {
    "8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train"),
    "9": ("graph", "ops", "cnn"),
}
"""Each major version of libcudnn opens these parts for a convolution."""
_USUAL_FOLDERS = (
    "usr/local/cuda*/lib64",
    "usr/local/cuda*/extras/CUPTI/lib64",
    "opt/rocm*/lib",
    "usr/lib64",
    "lib64",
)
_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "CONDA_PREFIX")
_SYSTEM_LOADER = r"(/usr)?/lib[\w/-]*/ld(-linux|64)"
_MAX_LACKS = 5


@frozen
class Resolution:
    libraries: list[Library] = field(default_factory=list)
    """The list has each usable copy once, and each fault once for each requester."""
    unresolved: str = ""
    """The text says why the libraries were not looked for."""


class Loader:
    def __init__(self, machine: Machine, spare: Sequence[Path] = ()) -> None:
        """Take `spare` folders, off the search path, that may hold a copy for a fix to name."""
        self.system = system_of(machine)
        self._machine = machine
        self._spare = spare
        self._lacking = cache(_lacking)

    def file(self, path: Path) -> File | None:
        return self.system.elf(str(path.absolute())) if self.system else None

    def resolve(self, path: Path, host: Host) -> Resolution:
        if not self.system:
            return Resolution(unresolved=NO_GLIBC)
        if not (file := self.file(path)):
            return Resolution(unresolved="it is not an ELF file that the loader would take")
        if file.dynamic.is_program and not re.match(_SYSTEM_LOADER, file.dynamic.interpreter):
            return Resolution(unresolved=f"it has a loader of its own, {file.dynamic.interpreter}")
        if file.dynamic.needs and not self.system.can_run(file.cpu):
            return Resolution(unresolved=f"it is built for {file.cpu}, not {self.system.cpu}")
        interpreter = self.file(host.program) if host.program else None
        program = file if file.dynamic.is_program else interpreter
        process = Process(self.system, host, program)
        process.start(process.program or Loaded(file, Route()))
        first = filter(None, map(self.file, host.loaded))
        roots = [*map(process.preload, first), process.load(file)]
        self._open_on_demand(process, roots)
        records = (self._record(link, process) for link in process.reach(roots))
        distinct: dict[object, Library] = {}
        for record in records:
            key = record.name, record.path, record.is_usable or record.needed_by
            distinct.setdefault(key, record)
        return Resolution(list(distinct.values()))

    def installed(self, stem: str) -> Library | None:
        """Return the release of `libcudnn`, say, that a program with no RPATH would get."""
        if not self.system:
            return None
        process = Process(self.system, Host(), None)
        asker = Loaded(File(Path(), cpu=self.system.cpu), Route())
        for name in self._releases(stem):
            if found := next(process.copies(name, asker), None):
                file = found.file
                return Library(name, "", file.shown, version=file.version, step=found.route.step)
        return None

    def _releases(self, stem: str) -> Iterator[str]:
        """Yield a stem's sonames: by folder, then from the cache, and newest first in each."""
        assert self.system
        cached = list(self.system.cache(self.system.cpu))
        listings = [*map(names_in, self.system.library_path), cached]
        for listing in listings:
            found = [name for name in listing if re.fullmatch(rf"{stem}\.so\.\d{{1,9}}", name)]
            yield from sorted(found, key=lambda name: -int(name.rpartition(".")[2]))

    def _open_on_demand(self, process: Process, roots: list[Loaded]) -> None:
        for name in process.host.opens:
            process.open(roots[-1], [name])
        for loaded in list(process.links):
            major = loaded.file.dynamic.soname.removeprefix("libcudnn.so.")
            for part in _CUDNN_PARTS.get(major, ()):
                if loaded.file.mentions(b"dlopen\0"):
                    releases = filter(None, [major == "9" and loaded.file.version, major])
                    process.open(loaded, [f"libcudnn_{part}.so.{release}" for release in releases])

    def _record(self, link: Link, process: Process) -> Library:
        record = Library(link.name, link.requester.file.shown, on_demand=link.on_demand)
        if link.provider:
            record = self._with_copy(record, link, link.provider, process)
        if record.is_usable:
            return record
        cached = process.system.cached(link.name, link.requester.file.cpu)
        if not link.provider and cached and not os.path.exists(cached[0]):  # noqa: PTH110
            record = replace(record, stale=cached[0])
        copies = self._other_copies(link, process)
        usable = (copy for copy in copies if self._with_copy(record, link, copy, process).is_usable)
        if better := next(usable, None):
            return replace(record, better=better.file.shown)
        return record if link.provider else replace(record, other=self._other_release(link))

    def _with_copy(self, record: Library, link: Link, copy: Loaded, process: Process) -> Library:
        file, requester = copy.file, link.requester.file
        for_gpu = names.is_for_gpu(link.name)
        versions, symbols = self._lacking(requester, link.name, file)
        symbols = _undefined(symbols or self._only_in_others(link, file, process), link, process)
        stub = for_gpu and not file.error and file.is_stub
        error = file.error or ("" if file.loadable else "it is not a shared library")
        binds_now = requester.dynamic.binds_now or process.host.binds_now
        fatal = stub or error or versions or (symbols and binds_now)
        wanted = self._wanted(link, file, process)
        return replace(
            record,
            path=file.shown,
            step=copy.route.step,
            owner=copy.route.owner,
            version=file.version if names.is_watched(link.name) else None,
            stub=stub,
            error=error,
            lacks=(*versions, *symbols)[:_MAX_LACKS],
            wanted=wanted,
            certain=not copy.doubtful and bool(fatal or not (symbols or wanted)),
        )

    def _only_in_others(self, link: Link, file: File, process: Process) -> list[str]:
        """Return the symbols that the requester would get from a copy that a variable hides.

        A file does not say which library each symbol comes from, so it takes that copy to tell.
        """
        step = link.provider.route.step if link.provider else ""
        if file.error or step not in ("library-path", "env-preload"):
            return []
        copies = (copy.file for copy in self._other_copies(link, process))
        others = [copy for copy in copies if copy.identity != file.identity]
        imports = link.requester.file.imports if others else []
        offered = [name for name in imports if any(name in other.exports for other in others)]
        doubted = [name for name in offered if name not in file.exports]
        return file.without(doubted) if doubted else []

    def _wanted(self, link: Link, file: File, process: Process) -> Version | None:
        """Return the release due: cuDNN's or cuBLAS's parts must match, and cuDNN not go back."""
        product, requester = names.product(link.name), link.requester.file
        if product not in ("libcudnn", "libcublas") or not (version := file.version):
            return None
        if names.product(requester.dynamic.soname) == product:
            wanted = requester.version
            return wanted if wanted and wanted.first(2) != version.first(2) else None
        own = process.supplied(link.name, link.requester) if product == "libcudnn" else None
        wanted = own.file.version if own else None
        return wanted if wanted and wanted.first(2) > version.first(2) else None

    def _other_copies(self, link: Link, process: Process) -> Iterator[Loaded]:
        yield from filter(None, [process.supplied(link.name, link.requester)])
        yield from process.copies(link.name, link.requester)
        name = link.name.rpartition("/")[2]
        paths = [f"{folder}/{name}" for folder in (link.requester.origin, *self._spare_folders)]
        for path in (*process.system.cached(name, link.requester.file.cpu), *paths):
            file = process.system.file(path)
            if file and file.suits(link.requester.file):
                yield Loaded(file, Route())

    def _other_release(self, link: Link) -> str:
        assert self.system
        start = link.name.partition(".so")[0] + ".so."
        entries = self.system.cache(link.requester.file.cpu)
        cached = {name: paths[0] for name, paths in entries.items()}
        folders = [*self.system.library_path, *map(str, self._spare_folders)]
        listed = {name: f"{folder}/{name}" for folder in folders for name in names_in(folder)}
        paths = listed | cached
        others = (name for name in sorted(paths) if name.startswith(start) and name != link.name)
        return next((paths[name] for name in others), "")

    @cached_property
    def _spare_folders(self) -> list[Path]:
        machine = self._machine
        homes = [Path(home) for name in _VARIABLES if (home := machine.environ.get(name))]
        usual = [machine.path(lib) for glob in _USUAL_FOLDERS for lib in machine.glob("/", glob)]
        return [*self._spare, *(home / lib for home in homes for lib in ("lib64", "lib")), *usual]


def _lacking(requester: File, name: str, provider: File) -> tuple[list[str], list[str]]:
    """Return the symbol versions that a copy lacks, and the symbols."""
    if provider.error:
        return [], []
    versions = requester.versions_lacking(name, provider)
    stem = names.stem(name)
    symbols = names.taken_from(stem, requester.gpu_imports) if stem in names.SYMBOL_PREFIXES else []
    return versions, provider.without(symbols) if symbols else []


def _undefined(symbols: list[str], link: Link, process: Process) -> list[str]:
    """Return the symbols that no loaded file defines. One that imports a symbol does not."""
    for loaded in process.links:
        if not symbols:
            break
        if loaded is not link.provider:
            absent = {*loaded.file.without(symbols), *loaded.file.imports}
            symbols = [symbol for symbol in symbols if symbol in absent]
    return symbols
