"""The target is the Python that the user will train in. It is read, and never imported from."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

from envlock.model.errors import InputError
from envlock.model.facts.python import package_name
from envlock.model.values import Version
from envlock.probes.context import Output, ProbeContext

_ASK = """import json, platform, site, sys
user = [site.getusersitepackages()] if {user} else []
print("\\nenvlock:" + json.dumps([platform.python_version(), sys.prefix, user + sys.path]))"""
_TOOL_FOLDERS = re.compile(
    r"""(?x) [\\/] (
      uv [\\/] (tools | (archive|environments)-v\d+)  # ~/.cache/uv/archive-v0/
    | \.?pipx                                         # ~/.local/share/pipx/
    ) [\\/]"""
)
_TOOL_MARKS = ("uv-receipt.toml", "pipx_metadata.json")
_CONDA_RECORD = "conda-meta/python-[0-9]*.json"
_RELEASE = re.compile(r"python(\d\.\d+)")
_NOT_IN_PYENV = re.compile(r"pyenv: version `(.+?)' is not installed.*")


@dataclass(frozen=True)
class Distribution:
    name: str
    """The name is normalised."""
    version: str
    info: Path
    """The `.dist-info` or `.egg-info` lies beside the folders that the package installed."""


@dataclass(frozen=True)
class Target:
    python: Path
    prefix: Path
    kind: str
    """The kind is `venv`, `conda` or `system`."""
    version: Version | None
    path: tuple[Path, ...]
    """Packages are imported from these folders, in order."""
    fault: str = ""
    """A fault says why Python cannot start or see its packages. It has no version or path then."""
    wanted: str = ""
    """A faulty environment was made for this release, or pyenv is asked for it."""

    mapped: Mapping[str, Path] = field(default_factory=dict)
    """An editable install's finder imports each of these modules from this path, less its `.py`."""
    startup_code: tuple[Path, ...] = ()
    """These files run unknown code at start-up, which may add to what can be imported."""

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Return the packages by normalised name. The first on the path wins, as on import."""
        found: dict[str, Distribution] = {}
        for folder in self.path:
            for distribution in _distributions_in(folder):
                found.setdefault(distribution.name, distribution)
        return found


def find_target(context: ProbeContext) -> Target | None:
    """Return the target Python, or None if the machine has none."""
    return context.once(_choose)


def _choose(context: ProbeContext) -> Target | None:
    machine, request = context.machine, context.request
    if request.python is not None:
        return _named(context, request.python)
    active = [machine.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    for prefix in [Path(folder) for folder in active if folder]:
        if not _is_tool(prefix) and (python := _python_in(prefix.absolute())):
            return _read(context, python, may_run=prefix.is_absolute())
    if python := _python_in(request.root.absolute() / ".venv"):
        return _read(context, python, may_run=False)
    return _from_path(context)


def _from_path(context: ProbeContext) -> Target | None:
    """Choose from PATH. A failing `python` that nothing asks for gives way to `python3`."""
    failed: dict[str, Target] = {}
    for python in _on_path(context):
        if python.name in failed or _is_tool(python.parent.parent):
            continue
        target = _read(context, python, may_run=True)
        if target.wanted or not target.fault:
            return target
        # Windows comes with a `python.exe` that only offers to install one.
        if python.parent.name != "WindowsApps":
            failed[python.name] = target
    return next(iter(failed.values()), None)


def _named(context: ProbeContext, name: str) -> Target:
    path = Path(name).expanduser().absolute()
    python = _python_in(path) if path.is_dir() else path if os.path.lexists(path) else None
    if python is None and Path(name).name == name:
        python = context.machine.which(name)
    target = python and _read(context, python, may_run=True)
    if not target or (not (target.version or target.wanted) and context.seconds_left):
        fix = "give a Python executable, or the folder of a virtual or conda environment"
        raise InputError(f"`{name}` is not a Python that runs", where="--python", fix=fix)
    return target


def _on_path(context: ProbeContext) -> Iterator[Path]:
    names = ("python.exe",) if context.machine.system == "windows" else ("python", "python3")
    for folder in map(Path, context.machine.environ.get("PATH", "").split(os.pathsep)):
        if folder.is_absolute():
            yield from (folder / name for name in names if os.access(folder / name, os.X_OK))


def _is_tool(prefix: Path) -> bool:
    marked = any(os.access(prefix / mark, os.F_OK) for mark in _TOOL_MARKS)
    return marked or _TOOL_FOLDERS.search(f"{prefix}{os.sep}") is not None


def _python_in(prefix: Path) -> Path | None:
    """Return an environment's Python, or the place where it was if it has been lost."""
    for place in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"):
        if os.path.lexists(prefix / place):
            return prefix / place
    is_dangling = prefix.is_symlink() and not os.access(prefix, os.F_OK)
    if is_dangling or os.access(prefix / "pyvenv.cfg", os.F_OK):
        return prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if any(prefix.glob(_CONDA_RECORD)):
        return prefix / ("python.exe" if os.name == "nt" else "bin/python")
    return None


def _read(context: ProbeContext, python: Path, *, may_run: bool) -> Target:
    """Read an environment from its files, or ask any other Python, such as a shim."""
    entries = context.machine.environ.get("PYTHONPATH", "").split(os.pathsep)
    first = [Path(entry).absolute() for entry in entries if entry]
    for prefix in (python.parent.parent, python.parent):
        if (prefix / "pyvenv.cfg").is_file():
            kind, settings = "venv", _settings(prefix)
            version, path = _read_venv(context, prefix, settings)
        elif built := sorted(prefix.glob(_CONDA_RECORD)):
            kind, settings = "conda", {}
            version = Version.parse(built[-1].name.split("-")[1])
            path = [*_user_site(context, version), *_sites(prefix, version)]
        else:
            continue
        if fault := _link_fault(python, version) or _base_fault(context, python, version, settings):
            wanted = str(version.first(2)) if version else ""
            return Target(python, prefix, kind, None, (), fault, wanted)
        return Target(python, prefix, kind, version, (*first, *path))
    if may_run:
        return _ask(context, python, first)
    return Target(python, python.parent.parent, "system", None, (), _link_fault(python, None))


def _ask(context: ProbeContext, python: Path, first: list[Path]) -> Target:
    script = _ASK.format(user=not context.machine.environ.get("PYTHONNOUSERSITE"))
    output = context.run([str(python), "-I", "-B", "-c", script])
    if found := re.search(r"^envlock:(.*)", output.text, re.MULTILINE):
        version, prefix, path = json.loads(found[1])
        kind = "venv" if Path(prefix, "pyvenv.cfg").is_file() else "system"
        folders = (*first, *map(Path, path))
        return Target(python, Path(prefix), kind, Version.parse(version), folders)
    fault, wanted = _link_fault(python, None) or _exit_fault(output), ""
    if missing := _NOT_IN_PYENV.search(output.stderr):
        fault, wanted = missing[0], missing[1]
    return Target(python, python.parent.parent, "system", None, (), fault, wanted)


def _exit_fault(output: Output) -> str:
    """Describe a failing exit. A timeout, a signal or a failed start proves nothing."""
    if output.status is None or output.status <= 0:
        return ""
    first_line = [line[:300] for line in output.stderr.splitlines()[:1]]
    return ": ".join([f"it exited with status {output.status}", *first_line])


def _link_fault(python: Path, version: Version | None) -> str:
    """Say what is wrong with the file that an environment's executable leads to."""
    real = Path(os.path.realpath(python))
    if not os.path.lexists(python):
        return "it does not exist"
    if not os.access(real, os.F_OK):
        return f"it is a link to {real}, which cannot be found"
    if not (real.is_file() and os.access(real, os.X_OK)):
        return f"{real} is not executable"
    # A shell takes an empty file for a script that succeeds. Windows's own aliases are empty too.
    if os.name != "nt" and not real.stat().st_size:
        return f"{real} is empty"
    if version is None:
        return ""
    releases = _RELEASE.findall(real.name)
    if not releases and real.name in ("python", "python3"):
        libraries = sorted(real.parent.parent.glob("lib/python*/os.py"))
        releases = _RELEASE.findall(" ".join(path.parent.name for path in libraries))
    if releases and str(version.first(2)) not in releases:
        return f"it leads to {real}, which is Python {releases[0]} and does not see the packages"
    return ""


def _base_fault(
    context: ProbeContext, python: Path, version: Version | None, settings: dict[str, str]
) -> str:
    """Say if a venv's base is gone. Python looks above `home`, and then where it was built."""
    home, implementation = settings.get("home"), settings.get("implementation", "CPython")
    if version is None or not home or implementation != "CPython":
        return ""
    if context.machine.system == "windows":
        found = os.path.lexists(Path(home, "python.exe"))
    else:
        release = version.first(2)
        programs = [python, *(Path(home, f"python{end}") for end in ("", release.major, release))]
        places = [Path(home, "python"), *(Path(os.path.realpath(path)) for path in programs)]
        prefixes = [prefix for place in places for prefix in place.parents[:-1]]
        named = context.machine.environ.get("PYTHONHOME", "").split(os.pathsep)
        prefixes += [Path(prefix) for prefix in named if prefix]
        libraries = [f"python{release}", f"python{release}t", f"pypy{release}"]
        marks = [f"{library}/os.{ending}" for library in libraries for ending in ("py", "pyc")]
        marks.append(f"python{release.major}{release.minor}.zip")
        paths = product(prefixes, ("lib", "lib64"), marks)
        found = any(os.access(Path(*path), os.F_OK) for path in paths)
    return "" if found else f"its base installation is gone from {home}"


def _settings(prefix: Path) -> dict[str, str]:
    text = (prefix / "pyvenv.cfg").read_text(encoding="utf-8", errors="replace")
    return dict(re.findall(r"^[ \t]*([\w-]+)[ \t]*=[ \t]*(.*?)\s*$", text, re.MULTILINE))


def _read_venv(
    context: ProbeContext, prefix: Path, settings: dict[str, str]
) -> tuple[Version | None, list[Path]]:
    text = settings.get("version") or settings.get("version_info", "")
    stated = re.match(r"\d\.\d{1,3}(\.\d{1,3})?", text)
    version = Version.parse(stated[0]) if stated else None
    path = _sites(prefix, version)
    if settings.get("include-system-site-packages", "").lower() == "true" and version:
        home = Path(settings.get("home", ""))
        base = home if context.machine.system == "windows" else home.parent
        debian = [f"local/lib/python{version.first(2)}/dist-packages", "lib/python3/dist-packages"]
        path += [*_user_site(context, version), *_sites(base, version), *map(base.joinpath, debian)]
    return version, path


def _user_site(context: ProbeContext, version: Version) -> list[Path]:
    environ = context.machine.environ
    if environ.get("PYTHONNOUSERSITE"):
        return []
    if context.machine.system == "windows":
        folder = f"Python/Python{version.major}{version.minor}/site-packages"
        return [Path(environ["APPDATA"], folder)] if "APPDATA" in environ else []
    base = environ.get("PYTHONUSERBASE") or ("HOME" in environ and f"{environ['HOME']}/.local")
    return _sites(Path(base), version) if base else []


def _sites(prefix: Path, version: Version | None) -> list[Path]:
    """Return the prefix's site-packages, and the folders that its `.pth` files add."""
    python = f"python{version.first(2)}*" if version else "python*"
    patterns = (f"lib/{python}/site-packages", f"lib64/{python}/site-packages", "Lib/site-packages")
    sites = (site for pattern in reversed(patterns) for site in prefix.glob(pattern))
    found = {site.resolve(): site for site in sites}
    return [folder for site in found.values() for folder in (site, *_added_by_pth(site))]


def _added_by_pth(site: Path) -> Iterator[Path]:
    for name in sorted(name for name in names_in(site) if name.endswith(".pth")):
        for line in read_head(site / name).splitlines():
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield site / line.strip()


def _distributions_in(folder: Path) -> Iterator[Distribution]:
    for entry in sorted(names_in(folder)):
        stem, _, ending = entry.rpartition(".")
        if ending not in ("dist-info", "egg-info") or stem.startswith("~"):
            continue
        named = re.match(r"(.+?)-(\d[^-]*)", stem)
        if named:
            yield Distribution(package_name(named[1]), named[2], folder / entry)
        elif stated := re.search(r"^Version: *(\S+)", read_head(folder / entry / "PKG-INFO"), re.M):
            yield Distribution(package_name(stem), stated[1], folder / entry)


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []


def read_head(path: Path, size: int = 65536) -> str:
    """Read the start of a text file, or "" if it is missing, unreadable or no regular file."""
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except (OSError, ValueError):
        return ""
