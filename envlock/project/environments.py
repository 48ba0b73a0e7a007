"""A project of uv, Poetry, pixi or conda is found from its files, with its environment's place."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from envlock.model.errors import InputError
from envlock.model.facts.python import package_name
from envlock.model.programs import which
from envlock.model.projects import Project
from envlock.project.files import PYPROJECT_FILE, TOML_ENCODINGS, read_text
from envlock.project.syntax import parse_toml

_CONDA_FILES = ("environment.yml", "environment.yaml")
_CONDA_ROOTS = ("miniconda3", "miniforge3", "anaconda3", "micromamba", ".local/share/mamba")


def find_projects(root: Path, python: str | None) -> tuple[Project, ...]:
    """Return the projects around the current folder, or else around the named or active Python."""
    try:
        here = Path.cwd()
    except OSError:
        return ()
    start = here if here.is_relative_to(root) else root.absolute()
    found = [*projects_at(start), *filter(None, map(_conda_project, dict.fromkeys([start, root])))]
    named = Path(python or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or "")
    for folder in (named, *named.parents):
        if not found and folder.name in (".venv", ".pixi"):
            return projects_at(folder.absolute().parent)
    return tuple(found)


def projects_at(start: Path) -> tuple[Project, ...]:
    """Return the nearest project at or above a folder, once for each manager that it has."""
    for folder in (start, *start.parents):
        text = _text(folder / PYPROJECT_FILE)
        found = []
        if text and (_has(text, "uv") or os.path.lexists(workspace_of(folder) / "uv.lock")):
            found.append(uv_project(folder))
        if text and (_has(text, "poetry") or os.path.lexists(folder / "poetry.lock")):
            found.append(poetry_project(folder))
        if pixi := pixi_project(folder):
            found.append(pixi)
        if found or text:
            return tuple(sorted(found, key=lambda project: project.lock is None))
    return ()


def uv_project(folder: Path) -> Project:
    root = workspace_of(folder)
    prefix = root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    return Project("uv", folder / PYPROJECT_FILE, prefix, _present(root / "uv.lock"))


def workspace_of(folder: Path) -> Path:
    """Return the root of the uv workspace that a project is a member of, or else its own folder."""
    texts = ((up, _text(up / PYPROJECT_FILE)) for up in folder.parents)
    root, text = next((found for found in texts if found[1]), (folder, ""))
    if "workspace" not in text:
        return folder
    workspace = setting(toml_in(root / PYPROJECT_FILE), "tool.uv.workspace")

    def matches(key: str) -> bool:
        patterns = listed if isinstance(listed := setting(workspace, key), list) else []
        return any(folder.match(os.path.normpath(root / str(each))) for each in patterns)

    return root if workspace and matches("members") and not matches("exclude") else folder


def pixi_project(folder: Path) -> Project | None:
    manifest = folder / "pixi.toml"
    if not os.path.lexists(manifest):
        manifest = folder / PYPROJECT_FILE
        if not _has(_text(manifest), "pixi"):
            return None
    return Project("pixi", manifest, pixi_prefix(folder, "default"), _present(folder / "pixi.lock"))


def pixi_prefix(folder: Path, environment: str) -> Path:
    return folder / ".pixi" / "envs" / environment


def poetry_project(folder: Path, active: str = "") -> Project:
    """Follow Poetry's own search. It takes the `active` environment until `env use` names one."""
    configs = [toml_in(folder / "poetry.toml"), toml_in(_poetry_folder("CONFIG") / "config.toml")]

    def configured(key: str) -> str:
        values = [os.environ.get("POETRY_" + re.sub(r"\W", "_", key).upper(), "")]
        values += [str(setting(config, key)) for config in configs]
        return next(filter(None, values), "")

    def is_off(key: str) -> bool:
        return configured(key).lower() in ("false", "0")

    cache = configured("cache-dir") or str(_poetry_folder("CACHE"))
    stated = configured("virtualenvs.path") or "{cache-dir}/virtualenvs"
    home = folder / os.path.expanduser(stated.replace("{cache-dir}", cache))  # noqa: PTH111
    name = _poetry_name(folder)
    chosen = setting(toml_in(home / "envs.toml").get(name), "minor")
    prefix: Path | None
    if active and not chosen:
        prefix = Path(active)
    elif os.path.isdir(folder / ".venv") and not is_off("virtualenvs.in-project"):  # noqa: PTH112
        prefix = folder / ".venv"
    elif is_off("virtualenvs.create"):
        prefix = _python_on_path().parent.parent
    elif chosen:
        prefix = home / f"{name}-py{chosen}"
    else:
        usual = "-py" + _python_on_path().name.removeprefix("python")
        made = sorted(
            Path(home, each) for each in _folders_in(home) if each.startswith(f"{name}-py")
        )
        prefix = max(reversed(made), key=lambda each: each.name.endswith(usual), default=None)
    return Project("poetry", folder / PYPROJECT_FILE, prefix, _present(folder / "poetry.lock"))


def conda_prefix(name: str, *roots: Path) -> Path | None:
    """Return the known conda environment of a name. These `roots` are searched first."""
    environ, home = os.environ, Path(os.path.expanduser("~"))  # noqa: PTH111
    known = [Path(line) for line in _text(home / ".conda" / "environments.txt").splitlines()]
    bases = [*roots, *(Path(environ[key]) for key in ["MAMBA_ROOT_PREFIX"] if environ.get(key))]
    bases += [Path(environ[key]).parent.parent for key in ["CONDA_EXE"] if environ.get(key)]
    bases += [home / each for each in _CONDA_ROOTS]
    listed = os.pathsep.join(environ.get(f"CONDA_ENVS_{end}", "") for end in ("PATH", "DIRS"))
    folders = [Path(each) for each in listed.split(os.pathsep) if each]
    folders += [base / "envs" for base in (*bases, home / ".conda")]
    places = [*(folder / name for folder in folders), *(p for p in known if p.name == name)]
    return next(filter(_is_conda, bases if name == "base" else places), None)


def toml_in(path: Path) -> dict[str, Any]:
    """Parse a manager's own file. What is wrong with it is for that manager to say."""
    try:
        return parse_toml(text, path.name) if (text := _text(path)) else {}
    except InputError:
        return {}


def setting(table: Any, key: str) -> Any:
    """Return the value at a dotted key, or "" if there is none."""
    for part in key.split("."):
        table = table.get(part, "") if isinstance(table, dict) else ""
    return table


def project_name(manifest: object) -> str:
    """Return the normalised name in a parsed `pyproject.toml`, or "" if it has none."""
    stated = setting(manifest, "project.name") or setting(manifest, "tool.poetry.name")
    return package_name(str(stated))


def _conda_project(folder: Path) -> Project | None:
    for manifest in (folder.absolute() / name for name in _CONDA_FILES):
        stated = dict(re.findall(r"""(?m)^(name|prefix): *["']?([^\s"'#]+)""", _text(manifest)))
        if stated:
            # An exported file has its author's prefix, which conda ignores beside a name.
            by_name = conda_prefix(stated["name"]) if "name" in stated else None
            by_path = filter(_is_conda, [folder / stated["prefix"]] if "prefix" in stated else [])
            return Project("conda", manifest, by_name or next(by_path, None))
    return None


def _poetry_name(folder: Path) -> str:
    import base64
    import hashlib

    name = project_name(toml_in(folder / PYPROJECT_FILE)) or "non-package-mode"
    digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).digest()
    return f"{name.replace(' ', '_')[:42]}-{base64.urlsafe_b64encode(digest).decode()[:8]}"


def _poetry_folder(kind: str) -> Path:
    """Return Poetry's folder of a kind, which is `CONFIG` or `CACHE`."""
    is_cache, environ = kind == "CACHE", os.environ
    if sys.platform == "win32":
        usual = r"%LOCALAPPDATA%\pypoetry\Cache" if is_cache else r"%APPDATA%\pypoetry"
    elif sys.platform == "darwin":
        usual = f"~/Library/{'Caches' if is_cache else 'Application Support'}/pypoetry"
    else:
        usual = f"{environ.get(f'XDG_{kind}_HOME') or f'~/.{kind.lower()}'}/pypoetry"
    folder = environ.get(f"POETRY_{kind}_DIR") or os.path.expandvars(usual)
    return Path(os.path.expanduser(folder))  # noqa: PTH111


def _python_on_path() -> Path:
    return Path(os.path.realpath(which("python") or which("python3") or "/"))


def _has(pyproject: str, tool: str) -> bool:
    return f"[tool.{tool}]" in pyproject or f"[tool.{tool}." in pyproject


def _is_conda(prefix: Path) -> bool:
    return os.path.lexists(prefix / "conda-meta")


def _present(path: Path) -> Path | None:
    return path if os.path.lexists(path) else None


def _folders_in(folder: Path) -> list[str]:
    return next((names for _, names, _ in os.walk(folder)), [])


def _text(path: Path) -> str:
    try:
        is_file = os.path.isfile(path)  # noqa: PTH113
        return read_text(path, megabytes=1, encodings=TOML_ENCODINGS) if is_file else ""
    except InputError:
        return ""
