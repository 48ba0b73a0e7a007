"""`uv run` and its like are read here, for the environment and the command that they start."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envlock.model.declared import Selection
from envlock.model.errors import InputError
from envlock.model.projects import Project, Sync
from envlock.project import environments
from envlock.project.environments import setting, toml_in
from envlock.project.files import PYPROJECT_FILE, read_text
from envlock.project.syntax import parse_toml

_UV_VALUES = """extra no-extra group no-group only-group no-editable-package env-file with=w
    with-editable with-requirements package python-platform index default-index index-url=i
    extra-index-url find-links=f index-strategy keyring-provider upgrade-package=P upgrade-group
    resolution prerelease prerelease-package fork-strategy exclude-newer exclude-newer-package
    no-sources-package reinstall-package link-mode config-setting=C config-settings-package
    no-build-isolation-package no-build-package no-binary-package cache-dir refresh-package
    python=p python-preference color allow-insecure-host directory project config-file"""
_PIXI_VALUES = """environment=e manifest-path=m workspace=w color auth-file concurrent-downloads
    concurrent-solves pinning-strategy pypi-keyring-provider tls-root-certs"""
_CONDA_VALUES = "name=n prefix=p cwd root-prefix=r attach=a env=e label relocate-prefix rc-file"
_VALUES = {"uv": _UV_VALUES, "pixi": _PIXI_VALUES, "poetry": "directory=C project=P"}
"""These options take a value, and some have a letter. Each of the others is a flag."""
_VARIABLES = {
    "uv": """project python no-sync frozen locked no-dev no-default-groups isolated no-project
        env-file""",
    "pixi": "frozen locked no-install",
}
"""A variable such as `UV_NO_SYNC` stands for each of these options."""
_UNFOLLOWED_SELECTIONS = """no-extra no-group only-group only-dev package all-packages with-editable
    upgrade-group python-platform no-sources resolution"""
_METADATA = re.compile(r"(?m)^# /// script\n((?:#(?: .*)?\n)+?)# ///$")
_SHELL_SYNTAX = re.compile(r"[|&;<>$`(){}*\n]|^\s*\w+=")

Given = dict[str, list[str]]
"""Each option that is given has its values, by its long name."""


class Start(NamedTuple):
    """A runner starts these words in this folder. There are none where they cannot be told."""

    argv: list[str]
    folder: Path
    project: Project
    python: str | None = None
    """Outside any project, uv takes this Python or environment."""


def read_runner(program: str, arguments: Sequence[str]) -> Start | None:
    """Return what a manager's command starts, or None if it is not its `run`."""
    tool = Path(program).stem
    given: Given = {}
    rest = _take_options(tool, list(arguments), given)
    if rest[:1] != ["run"] and (tool, rest[:1]) != ("pixi", ["r"]):
        return None
    argv = _take_options(tool, rest[1:], given)
    for name in _VARIABLES.get(tool, "").split():
        value = os.environ.get(f"{tool}_{name}".upper().replace("-", "_"), "")
        if value.lower() not in ("", "0", "false", "no", "off"):
            given.setdefault(name, [value])
    if not argv or "help" in given or "h" in given:
        return None
    if tool in _VALUES:
        start = {"uv": _uv, "pixi": _pixi, "poetry": _poetry}[tool](given, argv)
    else:
        start = _conda(given, argv, Path(program))
    return start._replace(project=start.project._replace(runner=f"{tool} run"))


def _take_options(tool: str, words: list[str], given: Given) -> list[str]:
    """Add the leading options to `given`, and return the words after them."""
    names = [word.partition("=") for word in _VALUES.get(tool, _CONDA_VALUES).split()]
    valued = {key: name for name, _, letter in names for key in (name, letter) if key}
    while words and words[0].startswith("-") and words[0] != "-":
        if (word := words.pop(0)) == "--":
            break
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        else:
            end = next((n for n, letter in enumerate(word) if letter in valued), len(word) - 1)
            given.update((letter, []) for letter in word[1:end])
            name, value = word[end], word[end + 1 :].removeprefix("=")
        if name in valued and not value and words:
            value = words.pop(0)
        given.setdefault(valued.get(name, name), []).append(value)
    return words


def _uv(given: Given, argv: list[str]) -> Start:
    folder = _folder(_last(given, "directory") or os.environ.get("UV_WORKING_DIR", ""))
    is_file = argv[0].endswith((".py", ".pyw")) or given.keys() & {"script", "s", "gui-script"}
    is_module = given.keys() & {"module", "m"}
    inline = _inline_requirements(folder / argv[0]) if is_file and not is_module else None
    argv = ["python", *(["-m"] if is_module else []), *argv] if is_file or is_module else argv
    added = [each for text in given.get("with", ()) for each in re.split(r",\s*(?=[A-Za-z])", text)]
    gaps = [
        f"`--{name}` is not followed" for name in _UNFOLLOWED_SELECTIONS.split() if name in given
    ]
    gaps += [f"the packages in {name} are not read" for name in given.get("with-requirements", ())]
    gaps += [f"the variables in {name} are not applied" for name in given.get("env-file", ())]
    python = _last(given, "python")
    release = re.fullmatch(r"(?:c?python[@-]?)?(\d\.\d{1,2}(?:\.\d{1,3})?)", python)
    extras = ["*"] if "all-extras" in given else ",".join(given.get("extra", ())).split(",")
    groups = (
        ["*"] if "all-groups" in given else given.get("group", []) + given.get("only-group", [])
    )
    has_defaults = not given.keys() & {"no-dev", "no-default-groups", "only-group"}
    upgrades = ["*"] if given.keys() & {"upgrade", "U"} else given.get("upgrade-package", [])
    sync = Sync(
        Selection(tuple(filter(None, extras)), tuple(groups), has_defaults),
        relocks=not given.keys() & {"frozen", "locked"},
        is_exact="exact" in given,
        upgrades=tuple(upgrades),
        python=release[1] if release else "",
    )
    start = _folder(folder / _last(given, "project"))
    root = None if "no-project" in given else _uv_root(start)
    if inline is not None or (root is None and (release or "isolated" in given)):
        project = Project("uv", None, None, sync=sync, added=tuple(inline or ()))
    elif root is None:
        venvs = (up / ".venv" for up in (folder, *folder.parents) if (up / ".venv").is_dir())
        found = python or _active_environment() or str(next(venvs, ""))
        project = Project("uv", None, None, added=tuple(added), gaps=tuple(gaps))
        return Start(argv, folder, project, found or "python3")
    else:
        project = environments.uv_project(root)
        if "isolated" in given:
            project = project._replace(prefix=None)
        elif "active" in given and (active := os.environ.get("VIRTUAL_ENV", "")):
            project = project._replace(prefix=Path(active).absolute())
        project = project._replace(sync=None if "no-sync" in given else sync)
        gaps += [f"`--python {python}` is not followed"] if python and not release else []
    return Start(argv, folder, project._replace(added=(*project.added, *added), gaps=tuple(gaps)))


def _uv_root(start: Path) -> Path | None:
    folder = _nearest(start, PYPROJECT_FILE)
    manifest = toml_in(folder / PYPROJECT_FILE) if folder else {}
    tables = ("project", "dependency-groups", "tool.uv.workspace")
    is_project = any(setting(manifest, key) for key in tables)
    return folder if is_project and setting(manifest, "tool.uv.managed") is not False else None


def _inline_requirements(script: Path) -> list[str] | None:
    """Return what a script's own metadata asks for (PEP 723), or None if it has none."""
    try:
        text = read_text(script, megabytes=10) if script.is_file() else ""
        if not (found := _METADATA.search(text)):
            return None
        listed = parse_toml(re.sub(r"(?m)^# ?", "", found[1]), script.name).get("dependencies")
    except (InputError, OSError):
        return None
    return [str(each) for each in listed] if isinstance(listed, list) else []


def _pixi(given: Given, argv: list[str]) -> Start:
    folder = Path.cwd()
    start = _folder(_last(given, "manifest-path"))
    name = _last(given, "environment")
    found = (environments.pixi_project(up) for up in (start, *start.parents))
    project = next(filter(None, found), None)
    if "workspace" in given or not (project and project.manifest):
        return Start(argv, folder, Project("pixi", None, None))
    root, manifest = project.manifest.parent, toml_in(project.manifest)
    manifest = setting(manifest, "tool.pixi") or manifest
    gaps = []
    tasks = {} if given.keys() & {"executable", "x"} else _tasks(manifest, argv[0])
    if tasks:
        feature, task = next(iter(tasks.items()))
        name = name or setting(task, "default-environment") or _environment_with(manifest, feature)
        line = setting(task, "cmd") if isinstance(task, dict) else task
        words = _plain_words(" ".join(map(str, line)) if isinstance(line, list) else str(line))
        if setting(task, "env"):
            gaps.append(f"the variables of the task {argv[0]} are not applied")
        is_plain = words and len(tasks) == 1
        argv, folder = [*words, *argv[1:]] if is_plain else [], root / str(setting(task, "cwd"))
    elif len(argv) == 1:
        argv = _plain_words(argv[0])
    if setting(manifest, "activation"):
        gaps.append("pixi's activation scripts and variables are not applied")
    if not name and os.environ.get("PIXI_PROJECT_ROOT") == str(root):
        name = os.environ.get("PIXI_ENVIRONMENT_NAME", "")
    name = str(name or "default")
    sync = Sync(Selection(environment=name), relocks=not given.keys() & {"frozen", "locked"})
    project = project._replace(prefix=environments.pixi_prefix(root, name), gaps=tuple(gaps))
    syncs = not given.keys() & {"no-install", "as-is"}
    return Start(argv, folder, project._replace(sync=sync if syncs else None))


def _tasks(manifest: object, name: str) -> dict[str, object]:
    """Return the tasks of a name by their feature, which is "" for the default one."""
    features = setting(manifest, "feature")
    tables = {"": manifest} | (features if isinstance(features, dict) else {})
    tasks = {feature: setting(table, "tasks") for feature, table in tables.items()}
    return {
        key: each[name] for key, each in tasks.items() if isinstance(each, dict) and name in each
    }


def _environment_with(manifest: object, feature: str) -> str:
    stated = setting(manifest, "environments")
    tables = stated.items() if feature and isinstance(stated, dict) else ()
    lists = ((name, setting(each, "features") or each) for name, each in tables)
    names = [name for name, each in lists if isinstance(each, list) and feature in each]
    return "" if "default" in names or not names else str(names[0])


def _plain_words(line: str) -> list[str]:
    """Split a shell line that is one plain command, and give nothing for any other."""
    try:
        return [] if _SHELL_SYNTAX.search(line) else shlex.split(line)
    except ValueError:
        return []


def _poetry(given: Given, argv: list[str]) -> Start:
    folder = _folder(_last(given, "directory"))
    root = _nearest(_folder(folder / _last(given, "project")), PYPROJECT_FILE)
    active = _active_environment()
    project = environments.poetry_project(root, active) if root else Project("poetry", None, None)
    return Start(argv, folder, project)


def _conda(given: Given, argv: list[str], program: Path) -> Start:
    roots = [_folder(each) for each in given.get("root-prefix", ())]
    roots += [] if program.stem == "micromamba" else [program.resolve().parent.parent]
    path, name = _last(given, "prefix"), _last(given, "name")
    path = path or ("" if name else os.environ.get("CONDA_PREFIX", ""))
    prefix = _folder(path) if path else environments.conda_prefix(name or "base", *roots)
    gaps = tuple(f"the variable {each} is not applied" for each in given.get("env", ()))
    return Start(argv, _folder(_last(given, "cwd")), Project("conda", None, prefix, gaps=gaps))


def _active_environment() -> str:
    """uv and Poetry take an active venv, or else an active conda environment other than base."""
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    return os.environ.get("VIRTUAL_ENV") or ("" if is_base else os.environ.get("CONDA_PREFIX", ""))


def _nearest(start: Path, name: str) -> Path | None:
    return next((up for up in (start, *start.parents) if os.path.lexists(up / name)), None)


def _folder(name: str | Path) -> Path:
    return Path(os.path.normpath(Path.cwd() / name))


def _last(given: Given, name: str) -> str:
    return (given.get(name) or [""])[-1]
