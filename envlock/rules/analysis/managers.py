"""These functions spell the commands that change a project through uv, Poetry or pixi.

No command of uv can keep an index to the packages that name it, none of pixi gives a package an
index, and none of the three changes `requires-python`. Those steps edit the manifest's text.
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from envlock.model.facts.python import package_name
from envlock.model.projects import ProjectState

SED = "sed -i -z -E"
"""An edit sees the whole file, and keeps to the patterns that Perl and PowerShell read alike."""
_PYPROJECT = "pyproject.toml"
_PARTS = re.compile(r"([\w.-]*)\s*(?:\[(.*?)\])?\s*([^;]*)")


def add(
    manager: str,
    requirements: Sequence[str],
    *,
    index: str = "",
    from_index: Sequence[str] = (),
    in_place_of: Sequence[str] = (),
    extra: str = "",
    old_index: str = "",
    manifest: str = "",
) -> str:
    """Return the shell line that records PyPI requirements in the manifest, and installs them.

    The packages named in `from_index` come from `index`. pixi first drops the conda packages in
    `in_place_of`. With an `extra`, they are recorded in that optional group.

    The `old_index` is where the manifest sends the framework now. Without it, uv and Poetry cannot
    go back to PyPI, and uv drops the other extras' indexes. The line runs in the folder of the
    `manifest`, which pixi also needs unless it is `pixi.toml`.
    """
    named = [text for text in requirements if package_name(_parts(text)[0]) in from_index]
    others = [text for text in requirements if not (index and text in named)]
    if manager == "uv":
        steps = _uv_add(named, others, index, extra, old_index)
    elif manager == "poetry":
        steps = _poetry_add(named, others, index, extra, old_index)
    else:
        file = PurePath(manifest).name or "pixi.toml"
        steps = _pixi_add(named, others, index, extra, in_place_of, file)
    return beside(manifest, steps)


def use_python(manager: str, python: str, *, manifest: str = "") -> str:
    """Return the shell line that moves a project to a Python, such as `3.10`.

    It installs nothing, since the old pins may not fit that Python, so `add` should follow. uv and
    Poetry solve for every Python that a project allows: they also need it where a new release
    drops the oldest of those.
    """
    allowed = f'">={python},<3.{int(python.split(".")[1]) + 1}"'
    edit = r"(\nrequires-python) *=[^\r\n]*", rf"\1 = {allowed}"
    if manager == "uv":
        steps = [_sed(edit), f"uv python pin {python}"]
    elif manager == "poetry":
        table = r"\[tool.poetry.dependencies]([^\n]|\n+[^\n[])*"
        own = rf"({table}\n+python) *=[^\r\n]*", rf"\1 = {allowed}"
        steps = [_sed(edit, own), f"poetry env use {python}"]
    else:
        steps = [_sed(edit)] if manifest.endswith(_PYPROJECT) else []
        steps.append(f"pixi add --frozen python={python}")
    return beside(manifest, steps)


def sync(project: ProjectState, *more: str, is_exact: bool = False) -> str:
    """Return the shell line that brings the environment in step with the project's lock.

    Unless it `is_exact`, what has been installed besides stays.
    """
    words = [*project.options, *more]
    if project.manager == "uv":
        words = ["sync", *words, *(["--inexact"] if project.unlocked and not is_exact else [])]
    elif project.manager == "conda":
        words = ["env", "create", "--file", PurePath(project.manifest).name]
    else:
        words = ["sync" if is_exact and project.manager == "poetry" else "install", *words]
    return beside(project.manifest, [step(project.manager, words)])


def reinstall(project: ProjectState, names: Sequence[str]) -> str:
    """Return the shell line with which uv or pixi installs these locked packages afresh."""
    if project.manager == "uv":
        return sync(project, *(f"--reinstall-package={name}" for name in names))
    return beside(project.manifest, [step("pixi", ["reinstall", *project.options, *names])])


def joined(*lines: str) -> str:
    return " && ".join(filter(None, lines))


def beside(manifest: str, steps: Iterable[str]) -> str:
    """Join shell commands, which are to run in the manifest's folder."""
    line, folder = joined(*steps), str(PurePath(manifest).parent)
    return line if folder == "." or not line else f"(cd {shlex.quote(folder)} && {line})"


def step(start: str, arguments: Sequence[str]) -> str:
    """Return a command with quoted arguments, which is empty if it has none."""
    return f"{start} {shlex.join(arguments)}" if arguments else ""


def _uv_add(
    named: list[str], others: list[str], index: str, extra: str, old_index: str
) -> list[str]:
    group = f" --optional {shlex.quote(extra)}" if extra else ""
    if old_index and not index:
        # Only a removal takes a package's entry out of `tool.uv.sources`.
        names = [_parts(text)[0] for text in named or others]
        steps = [step(f"uv {verb} --frozen{group}", names) for verb in ("add", "remove")]
        return [*steps, step(f"uv add{group}", others)]
    if not (index and named):
        return [step(f"uv add{group}", others)]
    if old_index == index or (old_index and extra):
        # `uv add --index` would put one source in place of those of all the extras.
        old = re.sub(r"[^\w:/-]", ".", old_index)
        moved = "" if old_index == index else _sed((rf"""{old}/?(["'])""", rf"{index}\1"))
        return [moved, step(f"uv add{group}", [*named, *others])]
    name = _index_name(index)
    line = rf'\nname *= *"{name}"'
    sync = f"uv sync --extra {shlex.quote(extra)}" if extra else "uv sync"
    return [
        step(f"uv add --frozen{group}", ["--index", f"{name}={index}", *named]),
        # Otherwise uv takes every package that the index has from there alone, in its few versions.
        _sed((rf"({line}[^[]*)\nexplicit[^\n]*", r"\1"), (f"({line})", r"\1\nexplicit = true")),
        step(f"uv add{group}", others) or sync,
    ]


def _poetry_add(
    named: list[str], others: list[str], index: str, extra: str, old_index: str
) -> list[str]:
    start = f"poetry add --optional {shlex.quote(extra)}" if extra else "poetry add"
    # Poetry solves at each step, and gives one source to all that a step adds. So what may hold
    # the old release or name the old source leaves first, if the manifest has it.
    leaving = [name for name, _, _ in map(_parts, others) if name != "numpy"]
    steps = [f"(poetry remove -q --lock {name} || true)" for name in leaving if index or old_index]
    if index and named:
        name = _index_name(index)
        steps.append(step("poetry source add --priority=explicit", [name, index]))
        steps.append(step(start, ["--source", name, *named]))
    return [*steps, step(start, others)]


def _pixi_add(
    named: list[str],
    others: list[str],
    index: str,
    extra: str,
    in_place_of: Sequence[str],
    file: str,
) -> list[str]:
    feature = f" --feature {shlex.quote(extra)}" if extra else ""
    named = named if index else []
    # In a pyproject.toml, `pixi add` leaves an entry in pixi's own table beside the new one. pixi
    # refuses to remove what is not there.
    names = [_parts(text)[0] for text in (*named, *(others if file == _PYPROJECT else ()))]
    steps = [step(f"pixi remove --frozen{feature}", in_place_of)]
    steps += [step(f"pixi {verb} --frozen --pypi{feature}", names) for verb in ("add", "remove")]
    table = "tool.pixi." if file == _PYPROJECT else ""
    if extra:
        table += f"feature.{extra}."
    text = ""
    for name, extras, specifier in map(_parts, named):
        text += rf'\n[{table}pypi-dependencies.{name}]\nversion = "{specifier or "*"}"\n'
        text += rf'index = "{index}"\n' + (rf"extras = {extras.split(',')}\n" if extras else "")
    steps.append(text and f"printf {shlex.quote(text.replace('%', '%%'))} >> {file}")
    return [*steps, step(f"pixi add --pypi{feature}", others) or "pixi install"]


def _parts(requirement: str) -> tuple[str, str, str]:
    """Split a requirement into its name, its extras and its specifier."""
    found = _PARTS.match(requirement)
    assert found is not None
    return found[1], found[2] or "", found[3].strip()


def _index_name(index: str) -> str:
    """Name an index as the managers' manuals do, such as `pytorch-cu128`."""
    variant = re.split("/whl/|/(?=[^/]*$)", index.rstrip("/"), maxsplit=1)[-1]
    return "pytorch-" + re.sub(r"\W", "-", variant)


def _sed(*edits: tuple[str, str]) -> str:
    script = "; ".join(f"s#{pattern}#{replacement}#g" for pattern, replacement in edits)
    return step(SED, [script, _PYPROJECT])
