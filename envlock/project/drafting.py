"""A matrix gets new text in two ways: a first file, and a machine as a `[[tested]]` row."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envlock.model.constraints import Requirement, parse_requirement
from envlock.model.declared import Declaration
from envlock.model.errors import InputError
from envlock.model.facts import Fact, Scope, find_fact
from envlock.model.facts.env import SET
from envlock.model.facts.frameworks import FRAMEWORK_NAMES, FRAMEWORKS
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.python import PYTHON_VERSION, in_stack, package, pypi_name
from envlock.model.facts.registry import NAME
from envlock.model.matrix import Matrix
from envlock.model.privacy import mask_for
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.project.discovery import MATRIX_MEGABYTES
from envlock.project.files import TOML_ENCODINGS, decode, read_bytes, shown, write_atomically
from envlock.project.matrix import embedded_table, parse_matrix
from envlock.project.syntax import format_toml, parse_toml

# A row states these facts, and each version to so many places that it outlives patch releases.
_ROW_FACTS = {
    "os.name": 0,
    "os.version": 2,
    "gpu.name": 0,
    "driver.version": 1,
    "toolkit.version": 2,
    "rocm.version": 2,
    "matlab.release": 0,
    "python.version": 2,
    "torch.version": 2,
    "torch.cuda": 2,
    "tensorflow.version": 2,
    "jax.version": 2,
}
_STACK = ("python", *FRAMEWORK_NAMES)
_OPENCL = {"opencl.platform": 0, "opencl.type": 0}

_TEMPLATE = """\
# What this project needs of a machine. `envlock check` reads it; `envlock facts` lists the names.

untested = "warn"  # or "reject", or "allow"

[require]  # all must hold
{count}gpu.count = ">=1"
# gpu.memory = ">=11 GB"
# gpu.compute_capability = ">=7.0"
{declared}
# [[broken]]  # matching a row rejects
# opencl.platform = "Clover"
# reason = "Clover is not supported"

# [[binary]]  # compiled files that the run loads
# path = "build/*.so"
# gpu = true

# [[data]]  # what the run reads, or with access = "write", writes
# path = "data/train-lmdb"
# min_entries = 50000
"""


def first_matrix(snapshot: Snapshot, row: str, declared: Sequence[Requirement]) -> str:
    lines = "".join(
        f"{each.fact.name} = {each.text if each.text == 'true' else json.dumps(each.text)}\n"
        for each in declared
    )
    text = _TEMPLATE.format(count="" if snapshot.get(GPU_COUNT) else "# ", declared=lines)
    return f"{text}\n[[tested]]  # `envlock init --add-tested` adds more\n{row}" if row else text


def declared_requirements(declaration: Declaration) -> list[Requirement]:
    """Return the ranges that a project declares for its Python and its ML stack."""
    specifiers = {PYTHON_VERSION.name: declaration.requires_python}
    frameworks = {framework.name: framework.version for framework in FRAMEWORKS}
    for each in declaration.dependencies:
        name = pypi_name(each.name)
        if in_stack(name):
            fact = frameworks.get(name) or package(name)
            specifiers[fact.name] = f"{specifiers.get(fact.name, '')},{each.specifier}"
    found = []
    for name, specifier in specifiers.items():
        clauses = set(filter(None, map(_clause, specifier.split(","))))
        text = ", ".join(sorted(clauses, key=lambda clause: (clause[0] != ">", clause)))
        try:
            found.append(parse_requirement(name, text or True, where=declaration.manifest))
        except InputError:
            found.append(parse_requirement(name, True, where=declaration.manifest))
    return [each for each in found if each.fact is not PYTHON_VERSION or each.text != "true"]


def _clause(text: str) -> str:
    """Translate a clause of PEP 440, so that it takes all that pip would.

    A matrix compares only the places that are written, and leaves the build to each machine.
    """
    if not (found := re.fullmatch(r"\s*([=!<>~]+)\s*(\d+(?:\.\d+)*)(\S*)\s*", text)):
        return ""
    operator, release, rest = found.groups()
    if operator == "!=":
        return f"!={release}" if rest == ".*" else ""
    if operator == "<" and rest:
        return f"<={release}"
    return {"==": "", "===": "", ">": ">="}.get(operator, operator) + release


def tested_row(
    snapshot: Snapshot, matrix: Matrix, opencl: int | None, *, with_stack: bool = True
) -> str:
    """Return a machine as a row, one fact a line, with the facts that other rows state too."""
    stated = {
        requirement.fact.name: 2
        for row in matrix.tested
        for requirement in row.requirements
        if not (requirement.fact is GPU_COUNT and requirement.text == "0")
    }
    # A row that said nothing of GPUs would match a machine with any.
    if snapshot.get(GPU_COUNT) == 0:
        stated[GPU_COUNT.name] = 0
    mask = mask_for(snapshot)
    lines = []
    for name, places in (_ROW_FACTS | _OPENCL | stated | _ROW_FACTS).items():
        if not with_stack and name.partition(".")[0] in _STACK:
            continue
        fact = find_fact(name)
        devices = {
            Scope.HOST: [snapshot.facts],
            Scope.GPU: snapshot.gpus,
            Scope.OPENCL: [] if opencl is None else [snapshot.opencl[opencl]],
        }[fact.scope]
        values = [device.get(fact) for device in devices]
        if values and None not in values and "" not in values and not fact.private:
            texts = list(dict.fromkeys(mask(_constraint(fact, value, places)) for value in values))
            lines.append(_toml_line(name, int(texts[0]) if fact is GPU_COUNT else texts))
    # As a constraint, the count would make the same machine untested with one GPU less.
    if lines and len(snapshot.gpus) > 1 and GPU_COUNT.name not in stated:
        lines.append(note_lines({"reason": f"ran on {len(snapshot.gpus)} GPUs"}))
    return "".join(lines)


def note_lines(notes: dict[str, str]) -> str:
    return format_toml(notes)


def _toml_line(name: str, value: int | list[str]) -> str:
    """Write a fact as people do: with a dotted key, and a list on one line."""
    subject, _, member = name.partition(".")
    line = format_toml({member: value if isinstance(value, int) or value[1:] else value[0]})
    return f"{subject}." + re.sub(r"(?<=\[)\n +|,\n(?=\])", "", line).replace(",\n    ", ", ")


def append_row(path: Path, row: str) -> None:
    """Add a tested row to a matrix file, which keeps its comments, line ends and encoding."""
    name = shown(path)
    text, encoding = decode(read_bytes(path, megabytes=MATRIX_MEGABYTES), name, TOML_ENCODINGS)
    is_embedded = embedded_table(parse_toml(text, name)) is not None
    title = "[[tool.envlock.tested]]" if is_embedded else "[[tested]]"
    added = f"\n{title}\n{row}" if text.endswith("\n") else f"\n\n{title}\n{row}"
    added = added.replace("\n", "\r\n") if "\r\n" in text else added
    # A letter that the encoding lacks becomes an escape, which TOML reads as that letter.
    data = (text + added).encode(encoding, errors="backslashreplace")
    try:
        parse_matrix(data.decode(encoding), name, path.parent)
    except InputError as error:
        fix = f"write the tested rows as {title} tables, or add this one by hand: {row}"
        raise InputError(f"cannot add a row: {error.message}", where=name, fix=fix) from None
    write_atomically(path, data)


def _constraint(fact: Fact[Any], value: Any, places: int) -> str:
    if isinstance(value, Version):
        return str(value.first(places))
    if value == SET:
        return "true"
    if isinstance(value, tuple):
        return " ".join(value[:1]) or "true"
    if fact.kind is NAME:
        return " ".join(re.sub(r"[,|]", " ", value).split())
    return str(value) if type(value) is int and not fact.slack else fact.show(value)
