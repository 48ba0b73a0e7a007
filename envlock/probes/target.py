"""The target is the Python that the user will train in. It is read, and never imported from."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from envlock.model.frozen import frozen
from envlock.model.values import Version
from envlock.probes.context import Output, ProbeContext
from envlock.probes.distributions import Distribution, current_of, distributions_in, is_plain
from envlock.probes.listing import exists, names_in, read_head
from envlock.probes.patch_release import present_version
from envlock.probes.sites import ImportPath

# With `-S`, importing `site` runs no `.pth` file and no `sitecustomize`.
_ASK = """import json, platform, site, sys, sysconfig
folders = [site.getusersitepackages(), site.getsitepackages()]
folders.append([sysconfig.get_path("platlib"), sysconfig.get_path("purelib")])
about = [platform.python_version(), sys.executable, sys.prefix, sys.path]
print("\\nenvlock:" + json.dumps(about + folders))"""
_DEBIAN_SITES = (
    "local/lib/python{}/dist-packages",
    "lib/python3/dist-packages",
    "lib/python{}/dist-packages",
)
_CONDA_RECORD = "conda-meta/python-[0-9]*.json"
_RELEASE = re.compile(r"python(\d\.\d+)")
_NOT_IN_PYENV = re.compile(r"pyenv: version `(.+?)' is not installed.*")


@frozen
class Target:
    python: Path
    prefix: Path
    kind: str
    """The kind is `venv`, `conda` or `system`."""
    version: Version | None
    path: tuple[Path, ...]
    """Packages are imported from these folders and zip files, in order. Only a Python outside any
    environment has its standard library among them."""
    fault: str = ""
    """A fault says why Python cannot start or see its packages. It has no version or path then."""
    wanted: str = ""
    """A faulty environment was made for this release, or pyenv is asked for it."""
    is_fallback: bool = False
    """No environment was named, active or found, so it comes from PATH."""
    stated: Version | None = None
    """A venv was made with this version, which the first release of envlock takes for its own."""

    mapped: Mapping[str, Path] = field(default_factory=dict)
    """An editable install's finder imports each of these modules from this path, less its `.py`."""
    startup_code: tuple[Path, ...] = ()
    """These files run unknown code at start-up, which may add to what can be imported."""
    overlooked: frozenset[Path] = frozenset()
    """The first release of envlock does not look in these parts of the path."""
    library: Path | None = None
    """The source of the standard library lies in this folder."""

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Return the packages by normalised name. The first on the path wins, as on import."""
        found: dict[str, Distribution] = {}
        for name, current, _ in self._rivals:
            found.setdefault(name, current)
        return found

    @cached_property
    def stale(self) -> tuple[Distribution, ...]:
        """Return the metadata that lost to other metadata of its name in the same folder."""
        rivals = (row for row in self._rivals if len(row[2]) > 1)
        return tuple(each for _, current, found in rivals for each in found if each is not current)

    @cached_property
    def former_distributions(self) -> dict[str, Distribution]:
        """Return the packages as the first release of envlock reads them, and locks them."""
        found: dict[str, Distribution] = {}
        for folder, listed in self._metadata.items():
            if folder not in self.overlooked and listed and names_in(folder):
                for distribution in filter(is_plain, listed):
                    found.setdefault(distribution.name, distribution)
        return found

    def folder_of(self, name: str) -> Path | None:
        """Return the folder on the path that `import NAME` would load."""
        folders = (folder / name for folder in self.path)
        # An uninstall can leave a folder behind, but not this file.
        return next((f for f in folders if os.access(f / "__init__.py", os.F_OK)), None)

    @cached_property
    def _metadata(self) -> dict[Path, list[Distribution]]:
        return {folder: distributions_in(folder) for folder in self.path}

    @cached_property
    def _rivals(self) -> list[tuple[str, Distribution, list[Distribution]]]:
        """List each name in each folder, with its current metadata and all that it has there."""
        rows = []
        for listed in self._metadata.values():
            by_name: dict[str, list[Distribution]] = {}
            for distribution in listed:
                by_name.setdefault(distribution.name, []).append(distribution)
            for name, found in by_name.items():
                rows.append((name, current_of(found) if found[1:] else found[0], found))
        return rows


def python_in(prefix: Path) -> Path | None:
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


def read_target(context: ProbeContext, python: Path, *, may_run: bool) -> Target:
    """Read an environment from its files, or ask any other Python, such as a shim."""
    for prefix in (python.parent.parent, python.parent):
        if (prefix / "pyvenv.cfg").is_file():
            kind, settings = "venv", venv_settings(prefix)
            version = _venv_version(settings)
        elif built := sorted(prefix.glob(_CONDA_RECORD)):
            kind, settings = "conda", {}
            version = Version.parse(built[-1].name.split("-")[1])
        else:
            continue
        if fault := _link_fault(python, version) or _base_fault(context, python, version, settings):
            wanted = str(version.first(2)) if version else ""
            return Target(python, prefix, kind, None, (), fault, wanted)
        found = Target(python, prefix, kind, version, ())
        if version and (base := _base_of(context, python, version, settings)):
            found = replace(found, version=present_version(python, base, version), stated=version)
        return _with_path(found, _environment_path(context, found, settings))
    if may_run:
        return _ask(context, python)
    return Target(python, python.parent.parent, "system", None, (), _link_fault(python, None))


def _with_path(target: Target, path: ImportPath) -> Target:
    return replace(
        target,
        path=tuple(path.folders),
        mapped=path.mapped,
        startup_code=tuple(path.startup_code),
        overlooked=frozenset(path.overlooked),
        library=next((f for f in path.library if exists(f / "os.py")), None),
    )


def _python_path(context: ProbeContext) -> ImportPath:
    """Start a path with PYTHONPATH, in which an empty entry is the current folder."""
    path, entries = ImportPath(), context.machine.environ.get("PYTHONPATH")
    for entry in entries.split(os.pathsep) if entries else ():
        path.add(entry, overlooked=not entry)
    return path


def _environment_path(
    context: ProbeContext, target: Target, settings: dict[str, str], reach: int = 2
) -> ImportPath:
    """Build the path of a venv or a conda environment. `ImportPath.add_site` explains `reach`."""
    path, version = _python_path(context), target.version
    own = _sites(target.prefix, version)
    user = _user_site(context, version) if version else []
    if target.kind == "conda":
        base, sites = target.prefix, [*user, *own]
    else:
        base = _base_of(context, target.python, version, settings) or target.prefix
        is_open = settings.get("include-system-site-packages", "").lower() == "true" and version
        user = user if is_open else []
        sites = [*own, *user, *(_sites(base, version) if is_open else [])]
        release = version.first(2) if version else ""
        sites += [base / folder.format(release) for folder in _DEBIAN_SITES if is_open]
    for site in sites:
        path.add_site(site, 1 if site.name == "dist-packages" and reach == 2 else reach)
    path.library = [base / "Lib", *(base.glob(f"lib*/python{version.first(2)}") if version else ())]
    path.add_customizers(path.library, user=bool(user))
    return path


def _answered(context: ProbeContext, python: Path, answer: list[Any]) -> Target:
    stated, executable, prefix, library, user, sites, install_to = answer
    version = Version.parse(stated)
    # With `-S`, a Python that a shim starts does not say that it is in a venv.
    for folder in Path(executable).parents[:2]:
        if (folder / "pyvenv.cfg").is_file():
            found = Target(python, folder, "venv", version, ())
            inner = replace(found, python=Path(executable))
            return _with_path(
                found, _environment_path(context, inner, venv_settings(folder), reach=3)
            )
    path, has_user = _python_path(context), not context.machine.environ.get("PYTHONNOUSERSITE")
    path.library = list(map(Path, library))
    for folder in library:
        path.add(folder)
    if has_user:
        path.add_site(Path(user), reach=1)
        # Fedora and RHEL add pip's folders as they start, unless the user's site is turned off.
        for folder in install_to if prefix == "/usr" else ():
            if folder.startswith("/usr/local/") and folder not in sites:
                path.add_site(Path(folder), reach=0)
    for folder in sites:
        path.add_site(Path(folder), reach=3)
    path.add_customizers((), user=has_user)
    return _with_path(Target(python, Path(prefix), "system", version, ()), path)


def _ask(context: ProbeContext, python: Path) -> Target:
    output = context.run([str(python), "-I", "-S", "-B", "-c", _ASK])
    if context.request.python is not None and "Unknown option: -I" in output.stderr:
        # Python 2 is described only where it is named. It puts the current folder on its path.
        code = f"import sys; del sys.path[0]\n{_ASK}"
        output = context.run([str(python), "-E", "-S", "-B", "-c", code])
    if found := re.search(r"^envlock:(.*)", output.text, re.MULTILINE):
        return _answered(context, python, json.loads(found[1]))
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
    home, implementation = settings.get("home"), settings.get("implementation", "CPython")
    if version is None or not home or implementation != "CPython":
        return ""
    found = _base_of(context, python, version, settings)
    return "" if found else f"its base installation is gone from {home}"


def _base_of(
    context: ProbeContext, python: Path, version: Version | None, settings: dict[str, str]
) -> Path | None:
    """Find a venv's base installation. Python looks above `home`, and then where it was built."""
    if version is None or not (home := settings.get("home")) or "\0" in home:
        return None
    if context.machine.system == "windows":
        return Path(home) if os.path.lexists(Path(home, "python.exe")) else None
    release = version.first(2)
    programs = [python, *(Path(home, f"python{end}") for end in ("", release.major, release))]
    places = [Path(home, "python"), *(Path(os.path.realpath(path)) for path in programs)]
    named = context.machine.environ.get("PYTHONHOME", "").split(os.pathsep)
    prefixes = [prefix for place in places for prefix in place.parents[:-1]]
    prefixes += [Path(prefix) for prefix in named if prefix]
    libraries = [f"python{release}", f"python{release}t", f"pypy{release}"]
    marks = [f"{library}/os.{ending}" for library in libraries for ending in ("py", "pyc")]
    marks.append(f"python{release.major}{release.minor}.zip")
    paths = product(prefixes, ("lib", "lib64"), marks)
    return next((path[0] for path in paths if os.access(Path(*path), os.F_OK)), None)


def venv_settings(prefix: Path) -> dict[str, str]:
    lines = (line.partition("=") for line in read_head(prefix / "pyvenv.cfg").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def _venv_version(settings: dict[str, str]) -> Version | None:
    text = settings.get("version") or settings.get("version_info", "")
    stated = re.match(r"\d\.\d{1,3}(\.\d{1,3})?", text)
    return Version.parse(stated[0]) if stated else None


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
    python = f"python{version.first(2)}*" if version else "python*"
    patterns = (f"lib/{python}/site-packages", f"lib64/{python}/site-packages", "Lib/site-packages")
    sites = (site for pattern in reversed(patterns) for site in prefix.glob(pattern))
    return list({os.path.realpath(site): site for site in sites}.values())
