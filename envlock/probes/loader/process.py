"""A `Process` simulates glibc's search for the libraries of one process.

`ldd` is not used, since it can run a file's code. Libraries are resolved breadth first, and the
first match wins: one already loaded or preloaded; the RPATH of the file and of those that led to
it, unless it has a RUNPATH; LD_LIBRARY_PATH; its own RUNPATH; the first entry of that name in
ld.so.cache, even if its file is gone; the folders built into the loader.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from envlock.model.binaries import SearchStep
from envlock.model.frozen import frozen
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host
from envlock.probes.loader.system import System


class Route(NamedTuple):
    """A route is how the loader came to a file. Its fields are those of `Library`."""

    step: SearchStep = ""
    owner: str = ""


@dataclass(frozen=True, eq=False)
class Loaded:
    file: File
    route: Route
    parent: Loaded | None = None
    """This file's own needs inherit its parent's RPATH."""
    is_program: bool = False
    doubtful: bool = False
    """The framework may preload another copy before this one is looked for."""

    @property
    def origin(self) -> str:
        """Return `$ORIGIN`, which follows links for a program and not for a library."""
        return str((self.file.real if self.is_program else self.file.path).parent)


@frozen
class Link:
    """A link is one file's need of one library."""

    requester: Loaded
    name: str
    provider: Loaded | None
    on_demand: bool = False


class Process:
    def __init__(self, system: System, host: Host, program: File | None) -> None:
        self.system = system
        self.host = host
        self.links: dict[Loaded, list[Link]] = {}
        """Every loaded file has its needs here."""
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[tuple[int, int], Loaded] = {}
        self._waiting: deque[Loaded] = deque()
        self._search_paths: dict[Loaded, list[tuple[str, Route]]] = {}
        self.program = (
            self._add(Loaded(program, Route("path"), is_program=True)) if program else None
        )

    def start(self, asker: Loaded) -> None:
        """Load what is preloaded into every process, and then the program's own libraries."""
        for name, step in self.system.preloads:
            found = next(self.copies(name, asker), None)
            # The loader warns of a preload that it cannot use, and goes on.
            if found and not found.file.error:
                self._add(Loaded(found.file, Route(step), self.program), name)
        self._load_waiting()

    def load(self, file: File, step: SearchStep = "path") -> Loaded:
        loaded = self._add(Loaded(file, Route(step)))
        self._load_waiting()
        return loaded

    def preload(self, file: File) -> Loaded:
        return self.load(file, "matlab" if self.host.library_path else "framework")

    def open(self, requester: Loaded, names: Iterable[str]) -> Link:
        """Load the first of the names that can be found, as dlopen does."""
        for name in names:
            if (link := self._link(requester, name, on_demand=True)).provider:
                break
        self.links[requester].append(link)
        self._load_waiting()
        return link

    def reach(self, roots: Iterable[Loaded]) -> list[Link]:
        """List the links that the roots lead to, those for the start before those on demand."""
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
                    if not lazy:
                        seen.add(link.provider)
        return links

    def copies(self, name: str, requester: Loaded) -> Iterator[Loaded]:
        """Yield each file that the search would accept, in its order."""
        for path, route in self._candidates(name, requester):
            file = self.system.file(path)
            if file and file.suits(requester.file):
                yield Loaded(file, route, requester)

    def supplied(self, name: str, requester: Loaded) -> Loaded | None:
        """Return the framework's own copy of a library, if it has one."""
        files = (self.system.file(f"{folder}/{name}") for folder in self.host.preloaded)
        file = next((file for file in files if file and file.suits(requester.file)), None)
        return Loaded(file, Route("framework"), requester) if file else None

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
        if found and found.route.step not in ("library-path", "cache", "system"):
            return found
        supplied = self.supplied(name, requester)
        if not found or not supplied or found.route.step != "library-path":
            return supplied or found
        return replace(found, doubtful=found.file.identity != supplied.file.identity)

    def _add(self, new: Loaded, name: str = "") -> Loaded:
        loaded = self._by_file.setdefault(new.file.identity, new)
        if loaded is new:
            self._waiting.append(loaded)
        # A name with a slash may hold $ORIGIN, which means something else to each requester.
        for alias in filter(None, ["" if "/" in name else name, new.file.dynamic.soname]):
            self._by_name.setdefault(alias, loaded)
        return loaded

    def _candidates(self, name: str, requester: Loaded) -> Iterator[tuple[str, Route]]:
        if "/" in name:
            yield from ((path, Route("path")) for path in self._expand(name, requester))
            return
        for folder, route in self._folders(requester):
            yield from ((path, route) for path in self.system.in_folder(folder, name))
        defaults = self.system.default_folders(self.program.file if self.program else None)
        allowed = requester.file.dynamic.default_folders
        for path in self.system.cached(name, requester.file.cpu)[:1]:
            if allowed or not path.startswith(tuple(f"{folder}/" for folder in defaults)):
                yield path, Route("cache")
        for folder in defaults if allowed else ():
            yield from ((path, Route("system")) for path in self.system.in_folder(folder, name))

    def _folders(self, requester: Loaded) -> Iterator[tuple[str, Route]]:
        runpath = requester.file.dynamic.runpath
        if runpath is None:
            for owner in self._ancestors(requester):
                if owner.file.dynamic.runpath is None:
                    yield from self._stored("rpath", owner.file.dynamic.rpath, owner)
        yield from ((str(folder), Route("matlab")) for folder in self.host.library_path)
        for entry in self.system.library_path:
            for folder in self._expand(entry, self.program or requester):
                yield folder, Route("library-path")
        if runpath is not None:
            yield from self._stored("runpath", runpath, requester)

    def _ancestors(self, loaded: Loaded | None) -> Iterator[Loaded]:
        while loaded and loaded is not self.program:
            yield loaded
            loaded = loaded.parent
        if self.program:
            yield self.program

    def _stored(
        self, step: SearchStep, value: str | None, owner: Loaded
    ) -> list[tuple[str, Route]]:
        if owner not in self._search_paths:
            folders = (self._expand(entry, owner) for entry in (value.split(":") if value else ()))
            route = Route(step, owner.file.path.name)
            self._search_paths[owner] = [(folder, route) for some in folders for folder in some]
        return self._search_paths[owner]

    def _expand(self, entry: str, owner: Loaded) -> list[str]:
        """Expand a search path's entry. An empty or relative one starts from the cwd."""
        if "$" not in entry:
            return [entry if entry.startswith("/") else str(Path(entry).absolute())]

        def expanded(lib: str) -> str:
            values = {"ORIGIN": owner.origin, "LIB": lib, "PLATFORM": self.system.cpu}
            token = r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})"
            return str(Path(re.sub(token, lambda m: values[m[1] or m[2]], entry)).absolute())

        libs = self.system.lib_folders if "LIB" in entry else [""]
        return list(dict.fromkeys(map(expanded, libs)))
