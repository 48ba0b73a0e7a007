"""glibc's search, played through for one process."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from envlock.model.binaries import CACHE, LIBRARY_PATH, SYSTEM_FOLDER
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host
from envlock.probes.loader.system import System

_PRELOADED, _MATLAB = "the framework's preloading", "MATLAB's library path"


@dataclass(frozen=True, eq=False)
class Loaded:
    file: File
    found_by: str
    parent: Loaded | None = None
    """The file whose RPATH its own needs inherit."""
    is_program: bool = False
    doubtful: bool = False
    """The framework may preload another copy before this one is looked for."""

    @property
    def origin(self) -> str:
        """`$ORIGIN` follows links for a program, and not for a library."""
        return str((self.file.real if self.is_program else self.file.path).parent)


@dataclass(frozen=True)
class Link:
    """One file's need of one library."""

    requester: Loaded
    name: str
    provider: Loaded | None
    on_demand: bool = False


class Process:
    def __init__(self, system: System, host: Host, program: File | None) -> None:
        self.system = system
        self.host = host
        self.links: dict[Loaded, list[Link]] = {}
        """Everything that is loaded, with what it needs."""
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[tuple[int, int], Loaded] = {}
        self._waiting: deque[Loaded] = deque()
        self._search_paths: dict[Loaded, list[tuple[str, str]]] = {}
        self.program = self._add(Loaded(program, "its path", is_program=True)) if program else None

    def start(self, asker: Loaded) -> None:
        """Load what is preloaded into every process, and then the program's own libraries."""
        for name, source in self.system.preloads:
            found = next(self.copies(name, asker), None)
            # The loader warns of a preload that it cannot use, and goes on.
            if found and not found.file.error:
                self._add(Loaded(found.file, source, self.program), name)
        self._load_waiting()

    def load(self, file: File, found_by: str = "its path") -> Loaded:
        loaded = self._add(Loaded(file, found_by))
        self._load_waiting()
        return loaded

    def preload(self, file: File) -> Loaded:
        return self.load(file, _MATLAB if self.host.library_path else _PRELOADED)

    def open(self, requester: Loaded, names: Iterable[str]) -> Link:
        """As dlopen does, with the first of the names that can be found."""
        links = (self._link(requester, name, on_demand=True) for name in names)
        for link in links:
            if link.provider:
                break
        self.links[requester].append(link)
        self._load_waiting()
        return link

    def reach(self, roots: Iterable[Loaded]) -> list[Link]:
        """Every link that the roots lead to, those for the start before those on demand."""
        links: list[Link] = []
        seen = set(roots := list(roots))
        waiting = deque((root, False) for root in roots)
        later: deque[tuple[Loaded, bool]] = deque()
        while waiting or later:
            requester, on_demand = (waiting or later).popleft()
            if on_demand and requester in seen:
                continue
            seen.add(requester)
            for link in self.links[requester]:
                lazy = on_demand or link.on_demand
                links.append(Link(requester, link.name, link.provider, lazy))
                if link.provider and link.provider not in seen:
                    (later if lazy else waiting).append((link.provider, lazy))
                    seen.update([] if lazy else [link.provider])
        return links

    def copies(self, name: str, requester: Loaded) -> Iterator[Loaded]:
        """Each file that the search would accept, in its order."""
        for path, found_by in self._candidates(name, requester):
            file = self.system.file(path)
            if file and file.suits(requester.file):
                yield Loaded(file, found_by, requester)

    def supplied(self, name: str, requester: Loaded) -> Loaded | None:
        """The framework's own copy."""
        files = (self.system.file(f"{folder}/{name}") for folder in self.host.preloaded)
        file = next((file for file in files if file and file.suits(requester.file)), None)
        return Loaded(file, _PRELOADED, requester) if file else None

    def _load_waiting(self) -> None:
        while self._waiting:
            requester = self._waiting.popleft()
            needs = dict.fromkeys(requester.file.dynamic.needs)
            names = [name for name in needs if not name.startswith(self.host.provides)]
            self.links[requester] = [self._link(requester, name) for name in names]

    def _link(self, requester: Loaded, name: str, *, on_demand: bool = False) -> Link:
        provider = self._by_name.get(name)
        if provider is None and (found := self._choose(name, requester)):
            # dlopen uses the caller's RPATH to find the file, and not for what that needs.
            provider = self._add(replace(found, parent=None) if on_demand else found, name)
        return Link(requester, name, provider, on_demand)

    def _choose(self, name: str, requester: Loaded) -> Loaded | None:
        found = next(self.copies(name, requester), None)
        if found and found.found_by not in (LIBRARY_PATH, CACHE, SYSTEM_FOLDER):
            return found
        supplied = self.supplied(name, requester)
        if not found or not supplied or found.found_by != LIBRARY_PATH:
            return supplied or found
        doubtful = found.file.identity != supplied.file.identity
        return Loaded(found.file, found.found_by, requester, doubtful=doubtful)

    def _add(self, new: Loaded, name: str = "") -> Loaded:
        loaded = self._by_file.setdefault(new.file.identity, new)
        if loaded is new:
            self._waiting.append(loaded)
        # A name with a slash may hold $ORIGIN, which means something else to each requester.
        for alias in (name * ("/" not in name), new.file.dynamic.soname):
            if alias:
                self._by_name.setdefault(alias, loaded)
        return loaded

    def _candidates(self, name: str, requester: Loaded) -> Iterator[tuple[str, str]]:
        if "/" in name:
            yield from ((path, "its path") for path in self._expand(name, requester))
            return
        for folder, found_by in self._folders(requester):
            yield from ((path, found_by) for path in self.system.in_folder(folder, name))
        defaults = self.system.default_folders(self.program.file if self.program else None)
        allowed = requester.file.dynamic.default_folders
        for path in self.system.cached(name, requester.file.cpu)[:1]:
            if allowed or not path.startswith(tuple(f"{folder}/" for folder in defaults)):
                yield path, CACHE
        for folder in defaults if allowed else ():
            yield from ((path, SYSTEM_FOLDER) for path in self.system.in_folder(folder, name))

    def _folders(self, requester: Loaded) -> Iterator[tuple[str, str]]:
        runpath = requester.file.dynamic.runpath
        if runpath is None:
            for owner in self._ancestors(requester):
                if owner.file.dynamic.runpath is None:
                    yield from self._stored("RPATH", owner.file.dynamic.rpath, owner)
        yield from ((str(folder), _MATLAB) for folder in self.host.library_path)
        for entry in self.system.library_path:
            for folder in self._expand(entry, self.program or requester):
                yield folder, LIBRARY_PATH
        if runpath is not None:
            yield from self._stored("RUNPATH", runpath, requester)

    def _ancestors(self, loaded: Loaded | None) -> Iterator[Loaded]:
        while loaded and loaded is not self.program:
            yield loaded
            loaded = loaded.parent
        if self.program:
            yield self.program

    def _stored(self, tag: str, value: str | None, owner: Loaded) -> list[tuple[str, str]]:
        if owner not in self._search_paths:
            folders = (self._expand(entry, owner) for entry in (value.split(":") if value else ()))
            found_by = f"the {tag} of {owner.file.path.name}"
            self._search_paths[owner] = [(folder, found_by) for some in folders for folder in some]
        return self._search_paths[owner]

    def _expand(self, entry: str, owner: Loaded) -> list[str]:
        """An empty or relative entry starts from the current folder."""
        if "$" not in entry:
            return [entry if entry.startswith("/") else str(Path(entry).absolute())]

        def expanded(lib: str) -> str:
            values = {"ORIGIN": owner.origin, "LIB": lib, "PLATFORM": self.system.cpu}
            token = r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})"
            return str(Path(re.sub(token, lambda m: values[m[1] or m[2]], entry)).absolute())

        return list(
            dict.fromkeys(map(expanded, self.system.lib_folders if "LIB" in entry else [""]))
        )
