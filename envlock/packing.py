"""The reporter is envlock's own source, packed here into one file that a bare Python runs."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from importlib import metadata, util
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envlock.about import DISTRIBUTION, __version__
from envlock.model.errors import InputError

OLDEST_PYTHON = "3.10"
LIBRARIES = {
    "charset-normalizer": "charset_normalizer",
    "nvidia-ml-py": "pynvml",
    "packaging": "packaging",
    "PyYAML": "yaml",
    "tomli": "tomli",
}
"""Each of these distributions has a module that works without its compiled parts."""
_UNUSED = re.compile(
    r"""(?x) envlock/ (
      (fleet | kernels | launch | matrices | pastes | render/exports | tracked) /
    | formats/(leveldb/|wandb) | probes/(data/(?!__init__)|network/)
    | project/drafting | rules/fleet/(?!__init__)
    | cli/(?!output|reporter\.py) | commands/(?!__init__|check) | render/fleet
    | packing | pytest_ | __main__
    )
    | charset_normalizer/(cli/|__main__) | packaging/licenses/"""
)
"""A report of this machine needs none of these files."""
_PACKAGE = Path(__file__).parent
_SOURCES = (".py", ".csv", ".toml")
_LICENCE = re.compile(r"(?i)(licen[cs]e|copying|notice)[^/]*")
_LICENCE_IN_HEADER = re.compile(r"(?s)#+\n(# Copyright.*?\n)#{3,}\n")
_REINSTALL = "install envlock in a new virtual environment with pip, and export it from there"


def reporter() -> bytes:
    """Return the archive. The same envlock and libraries always give the same bytes."""
    files = dict(_sources(_PACKAGE))
    # The command's own package imports click, which the reporter does without.
    files["envlock/cli/__init__.py"] = b""
    notices = [f"envlock {__version__}\n\n{_licence(_installed(DISTRIBUTION), b'')}"]
    for name, module in LIBRARIES.items():
        library = _installed(name)
        sources = dict(_sources(_location(name, module)))
        licence = _licence(library, sources.get(f"{module}.py", b""))
        notices.append(f"{name} {library.version}, whose Python files are unchanged\n\n{licence}")
        files |= sources
    outer = {
        "__main__.py": (_PACKAGE / "cli/reporter_script.py").read_bytes(),
        "LICENSES.txt": f"\n{'=' * 79}\n\n".join(notices).encode(),
        # Compressed as one, the files take less room than each would by itself.
        "envlock.zip": _zip(files),
    }
    return _zip(outer, compressed="envlock.zip")


def _installed(name: str) -> metadata.Distribution:
    try:
        library = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        message = f"the reporter needs {name}, which is not installed"
        raise InputError(message, fix=_REINSTALL) from None
    pythons = "".join(library.metadata.get_all("Requires-Python") or ())
    if not SpecifierSet(pythons).contains(f"{OLDEST_PYTHON}.99"):
        raise InputError(
            f"{name} {library.version} does not run on Python {OLDEST_PYTHON}, as a reporter must",
            fix=f"install envlock with Python {OLDEST_PYTHON}, and export it from there",
        )
    return library


def _location(name: str, module: str) -> Path:
    """Find a module's folder or file without importing it."""
    spec = util.find_spec(module)
    origin = Path(spec.origin or "") if spec else Path()
    is_package = bool(spec and spec.submodule_search_locations)
    if not (origin.with_name("__init__.py") if is_package else origin).is_file():
        raise InputError(f"{name} is installed without its Python source", fix=_REINSTALL)
    return origin.parent if is_package else origin


def _sources(place: Path) -> Iterator[tuple[str, bytes]]:
    for path in place.rglob("*") if place.is_dir() else [place]:
        name = path.relative_to(place.parent).as_posix()
        if path.suffix in _SOURCES and not _UNUSED.match(name):
            yield name, path.read_bytes()


def _licence(library: metadata.Distribution, source: bytes) -> str:
    """Return the licence files of a distribution, or else the notice that heads its source."""
    files = sorted(
        file
        for file in library.files or ()
        if file.parts[0].endswith(".dist-info") and _LICENCE.fullmatch(file.name)
    )
    texts = [file.read_text() for file in files]
    if not texts and (header := _LICENCE_IN_HEADER.match(source.decode().replace("\r\n", "\n"))):
        texts = [re.sub(r"(?m)^# ?", "", header[1])]
    if not texts:
        message = f"{library.name} is installed without its licence, which a copy must carry"
        raise InputError(message, fix=_REINSTALL)
    return "\n".join(texts)


def _zip(files: Mapping[str, bytes], compressed: str = "") -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name in sorted(files):
            # An entry has a fixed date, and would otherwise name the system that wrote it.
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            method = zipfile.ZIP_DEFLATED if name == compressed else zipfile.ZIP_STORED
            archive.writestr(entry, files[name], method, compresslevel=9)
    return output.getvalue()
