"""A project's dependency files are read into declarations. Nothing in them is run.

`packaging`, `tomllib` and PyYAML do the parsing. Other libraries do not fit: `packaging.pylock`
needs packaging 26, and frameworks pin older ones; poetry-core reads no lock, and refuses a project
over metadata that does not matter here; py-rattler is large and compiled, and gives neither lines
nor PEP 440 ranges; pip-requirements-parser is a copy of pip's parser from 2022.
"""

import os
import re
from pathlib import Path

from envlock.model.declared import Declaration, Manager, Platform, Selection
from envlock.model.errors import InputError
from envlock.project.declared import formats
from envlock.project.declared.source import exists, load
from envlock.project.files import shown

# Each manager that has a lock leads to its files and their formats, in the order of the search.
_MANAGED = {
    "uv": {"uv.lock": "uv_lock", "pyproject.toml": "uv"},
    "poetry": {"poetry.lock": "poetry_lock", "pyproject.toml": "poetry"},
    "pixi": {"pixi.lock": "pixi_lock", "pixi.toml": "pixi", "pyproject.toml": "pixi"},
    "pip": {"pylock.toml": "pylock", "requirements.txt": "pip", "pyproject.toml": "pyproject"},
}


def read_declarations(path: Path, platform: Platform, *, nested: bool = True) -> list[Declaration]:
    """Return each way to install the project in a folder, or by one file, the likeliest first.

    Without `nested`, subfolders are not searched.
    """
    if not os.path.isdir(path):  # noqa: PTH112
        return formats.read_variants(load(path), platform)
    from envlock.project.declared.search import candidates

    found: list[tuple[bool, Declaration]] = []
    errors: list[InputError] = []
    replaced: set[str] = set()
    for candidate in candidates(path, nested=nested):
        if (name := shown(candidate.path)) in replaced:
            continue
        try:
            declarations = _read_found(candidate.path, platform)
        except InputError as error:
            if candidate.is_usual:
                raise
            errors.append(error)
            gap = f"{error.where} cannot be read: {error.message}"
            declarations = [Declaration("pip", (name,), name, gaps=(gap,))]
        replaced |= {each.manifest for each in declarations if each.is_locked}
        found += [(candidate.is_usual, each) for each in declarations]
    if errors and len(errors) == len(found):
        raise errors[0]
    included = {name for _, each in found if each.manager != "docker" for name in each.files[1:]}
    return [each for is_usual, each in found if is_usual or each.files[0] not in included]


def read_managed(
    root: Path, manager: Manager, platform: Platform, selection: Selection, *, locked: bool = True
) -> Declaration | None:
    """Return what one manager would install: from its lock if `locked` and there is one."""
    for name, kind in _MANAGED.get(manager, {}).items():
        if exists(root / name) and (locked or not kind.endswith("lock")):
            source = load(root / name)
            if manager != "pixi" or name != "pyproject.toml" or formats.manages("pixi", source):
                return formats.read(kind, source, platform, selection)
    return None


def _read_found(path: Path, platform: Platform) -> list[Declaration]:
    """Read a file that the search found. One that declares nothing is no way to install."""
    source = load(path)
    is_yaml = path.suffix.lower() in (".yml", ".yaml")
    if is_yaml and not re.search(r"^ {0,8}[\"']?dependencies\b", source.text, re.MULTILINE):
        return []
    declarations = formats.read_variants(source, platform)
    has_content = any(each.dependencies or each.gaps or each.image for each in declarations)
    return declarations if has_content or declarations[0].is_locked else []
