"""The import path is built as Python's `site` module builds it, and no start-up code is run."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from envlock.probes.listing import exists, names_in, read_head

_MAX_TEXT_LENGTH = 2**20
_MAX_DEPTH = 16
_HARMLESS_PTH = re.compile(
    r"""(?x) (
      _virtualenv | distutils-precedence | .*-nspkg  # virtualenv, uv and setuptools
    | a1_coverage | (init_cov_core|pytest-cov) | coloredlogs
    | _cuda_bindings_redirector
    ) \.pth"""
)
_STRING = r"""r?(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_PATH_CHANGE = re.compile(
    rf"""(?x) \s* (?:
      import \s+ (?:site|sys|os) (?:\s*,\s*(?:site|sys|os))*
    | (?P<call> site\.addsitedir\( | sys\.path\.append\( | sys\.path\.insert\(0, )
      \s* (?P<folder>{_STRING}) \s* \)
    | ) \s*"""
)
_FINDER_IMPORT = re.compile(r"import\s+(\w+)\s*(?:;\s*\1\.install\(\)\s*)?")
_SETUPTOOLS_FINDER = re.compile(r"__editable___\w+_finder")
_SETUPTOOLS_MAPPING = re.compile(r"(?m)^MAPPING\b[^=\n]*= *(\{.*\})$")
_PAIR = re.compile(rf"({_STRING}): *({_STRING})")
_EDITABLES_LINE = re.compile(
    rf"""(?x) from[ ]editables\.redirector[ ]import[ ]RedirectingFinder[ ]as[ ]F
    | F\.install\(\)
    | F\.map_module\( ({_STRING}) ,[ ]* ({_STRING}) \)"""
)
_APPORT = "try: import apport_python_hook except ImportError: pass else: apport_python_hook.install()"  # fmt: skip  # noqa: E501


class ImportPath:
    """An import path collects folders in Python's order, with what their `.pth` files do."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.mapped: dict[str, Path] = {}
        self.startup_code: list[Path] = []
        self.overlooked: set[Path] = set()
        """The first release of envlock does not look in these folders."""
        self.library: list[Path] = []
        """The standard library lies in one of these folders."""
        self._known: set[Path] = set()
        self._sites: set[str] = set()

    def add(self, folder: str | Path, *, overlooked: bool = False, first: bool = False) -> None:
        path = Path(os.path.abspath(folder))  # noqa: PTH100
        if path not in self._known:
            self._known.add(path)
            self.folders.append(path)
            if overlooked:
                self.overlooked.add(path)
        elif not overlooked:
            self.overlooked.discard(path)
        if first:
            self.folders.remove(path)
            self.folders.insert(0, path)

    def add_site(self, site: Path, reach: int, depth: int = 0) -> None:
        """Add a site folder, and then what its `.pth` files name.

        The first release of envlock follows `reach` of these steps: the folder, the paths in its
        `.pth` files, and their code.
        """
        if not exists(site):
            return
        self.add(site, overlooked=reach < 1)
        if (real := os.path.realpath(site)) in self._sites:
            return
        self._sites.add(real)
        names = (name for name in names_in(site) if name.endswith(".pth") and name[0] != ".")
        for file in map(site.joinpath, sorted(names)):
            for line in read_head(file, _MAX_TEXT_LENGTH).splitlines():
                if line.startswith(("import ", "import\t")):
                    self._read_code(file, line, reach if reach > 2 else 0, depth)
                elif line.strip() and line[0] != "#" and exists(folder := site / line.rstrip()):
                    self.add(folder, overlooked=reach < 2)

    def add_customizers(self, library: Iterable[Path], *, user: bool) -> None:
        """Note any `sitecustomize` and `usercustomize`, here or in the standard `library`."""
        folders = [*self.folders, *library]
        for name in ("sitecustomize", "usercustomize") if user else ("sitecustomize",):
            files = (f"{name}/__init__.py", f"{name}.py", f"{name}.pyc")
            found = (folder / file for folder in folders for file in files)
            self.startup_code += [file for file in found if exists(file) and _has_effect(file)]

    def _read_code(self, file: Path, line: str, reach: int, depth: int) -> None:
        if _HARMLESS_PTH.fullmatch(file.name):
            return
        if (imported := _FINDER_IMPORT.fullmatch(line)) and (
            mapping := _finder_mapping(file.with_name(f"{imported[1]}.py"))
        ) is not None:
            self.mapped = mapping | self.mapped
        elif depth < _MAX_DEPTH and (changes := _path_changes(line)) is not None:
            for call, folder in changes:
                if call.startswith("site."):
                    self.add_site(Path(folder), reach, depth + 1)
                else:
                    self.add(folder, overlooked=not reach, first="insert" in call)
        elif file not in self.startup_code:
            self.startup_code.append(file)


def _has_effect(file: Path) -> bool:
    """Debian's `sitecustomize` only installs its crash reporter."""
    code = " ".join(re.sub(r"(?m)^\s*#.*", "", read_head(file)).split())
    return code not in ("", _APPORT)


def _path_changes(line: str) -> list[tuple[str, str]] | None:
    """List the calls of a line that only adds named folders, as those that join two venvs do."""
    statements = [_PATH_CHANGE.fullmatch(statement) for statement in line.split(";")]
    calls = [(found["call"], _text(found["folder"])) for found in statements if found and found[1]]
    return calls if all(statements) and all(folder for _, folder in calls) else None


def _finder_mapping(file: Path) -> dict[str, Path] | None:
    """Read where an editable install's finder imports each module from, if it is a known finder."""
    text = read_head(file, _MAX_TEXT_LENGTH)
    if _SETUPTOOLS_FINDER.fullmatch(file.stem) and (stated := _SETUPTOOLS_MAPPING.search(text)):
        return dict(_modules(_PAIR.findall(stated[1])))
    lines = [_EDITABLES_LINE.fullmatch(line) for line in text.splitlines() if line.strip()]
    if lines and all(lines):
        return dict(_modules((line[1], line[2]) for line in lines if line and line[1]))
    return None


def _modules(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, Path]]:
    for name, place in pairs:
        if (module := _text(name)) and (path := _text(place)):
            yield module, Path(re.sub(r"([/\\]__init__)?\.py$", "", path))


def _text(literal: str) -> str:
    """Return the value of a string literal, or "" if it is none that could name a file."""
    if "\\" in literal:
        import ast

        try:
            text = str(ast.literal_eval(literal))
            os.fsencode(text)
        except (SyntaxError, ValueError):
            return ""
    else:
        text = literal.removeprefix("r")[1:-1]
    return "" if "\0" in text else text
