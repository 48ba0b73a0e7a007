"""A file's format is told from its name, or else its text. Each format has a module here.

Such a module has `read(source, platform, selection)`. If its format has variants, it also has
`choices(source)`, which names the extras and the groups, or `environments(source)`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from itertools import islice

from envlock.model.declared import Declaration, Platform, Selection
from envlock.project.declared.draft import matters
from envlock.project.declared.source import Source, exists

MAX_VARIANTS = 100
_BY_NAME = {
    r"uv\.lock": "uv_lock",
    r"poetry\.lock": "poetry_lock",
    r"pixi\.lock": "pixi_lock",
    r"pylock(\.[^.]+)?\.toml": "pylock",
    r"pixi\.toml": "pixi",
    r"pyproject\.toml": "pyproject",
    r"setup\.(py|cfg)": "setuptools",
    r".*\.ya?ml": "conda",
    r"(docker|container)file([._-].*)?|.*\.dockerfile": "dockerfile",
}
_BY_TEXT = {
    r"^\[\[packages\]\]|^created-by ?=": "pylock",
    r"^content-hash ?=": "poetry_lock",
    r"^\[\[package\]\]": "uv_lock",
    r"^environments:": "pixi_lock",
    r"^\[(workspace|(pypi-)?dependencies)\]": "pixi",
    r"^\[(project|dependency-groups|tool)[].]": "pyproject",
    r"^(dependencies|channels) ?:": "conda",
    r"^FROM\s": "dockerfile",
}
_CONDA_HEADER = re.compile(r"^(@EXPLICIT|# \$ conda create)", re.MULTILINE)
_CONDA_PIN = re.compile(r"^[ \t]*[\w.:/-]+=\d[\w.*+!]*(=\S)?", re.MULTILINE)


def format_of(source: Source) -> str:
    name = source.path.name.lower()
    found = next((kind for key, kind in _BY_NAME.items() if re.fullmatch(key, name)), "")
    if not found:
        kinds = (
            kind for key, kind in _BY_TEXT.items() if re.search(key, source.text, re.MULTILINE)
        )
        found = next(kinds, "conda_list" if _is_conda_list(source.text) else "pip")
    if found == "pyproject":
        found = next((tool for tool in ("uv", "poetry", "pixi") if manages(tool, source)), found)
    return found


def _is_conda_list(text: str) -> bool:
    """Tell conda's pins, which have one `=`, from a slip in a file of pip's."""
    builds = _CONDA_PIN.findall(text)
    return bool(_CONDA_HEADER.search(text)) or any(builds) or len(builds) > text.count("==") + 1


def manages(tool: str, pyproject: Source) -> bool:
    has_lock = tool != "pixi" and exists(pyproject.path.with_name(f"{tool}.lock"))
    return has_lock or bool(pyproject.toml["tool"][tool])


def read(kind: str, source: Source, platform: Platform, selection: Selection) -> Declaration:
    module = import_module(f"{__package__}.{kind}")
    declaration: Declaration = module.read(source, platform, selection)
    return declaration


def read_variants(source: Source, platform: Platform) -> list[Declaration]:
    """Return a file's default declaration, then each variant that changes the ML stack."""
    kind = format_of(source)
    found = [default := read(kind, source, platform, Selection())]
    for option, selection in islice(_selections(kind, source), MAX_VARIANTS):
        variant = read(kind, source, platform, selection)
        if _stack(variant) and _stack(variant) != _stack(default):
            found.append(replace(variant, variant=option, files=default.files, selection=selection))
    return found


def selecting_options(
    manager: str, extras: Iterable[str], groups: Iterable[str]
) -> dict[tuple[str, ...], Selection]:
    """Return the manager's option for each extra and each group, with what it selects."""
    extra, group = ("--extras", "--with") if manager == "poetry" else ("--extra", "--group")
    return {
        **{(extra, name): Selection(extras=(name,)) for name in extras},
        **{(group, name): Selection(groups=(name,)) for name in groups},
    }


def _selections(kind: str, source: Source) -> Iterator[tuple[str, Selection]]:
    module = import_module(f"{__package__}.{kind}")
    for name in module.environments(source) if hasattr(module, "environments") else ():
        yield f"--environment {name}", Selection(environment=name)
    extras, groups = module.choices(source) if hasattr(module, "choices") else ((), ())
    for words, selection in selecting_options(kind.removesuffix("_lock"), extras, groups).items():
        option = " ".join(words)
        if kind in ("uv", "uv_lock"):
            from envlock.project.declared.uv import without_conflicts

            yield without_conflicts(source, option, selection)
        else:
            yield option, selection


def _stack(declaration: Declaration) -> set[object]:
    return {
        (
            each.name,
            each.specifier,
            each.extras,
            each.build,
            each.url,
            *(i.url for i in each.indexes),
        )
        for each in declaration.dependencies
        if matters(each.name)
    }
