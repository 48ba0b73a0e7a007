"""A matrix is exported as a Markdown table for a README."""

from __future__ import annotations

from collections.abc import Iterable

from envlock.model.constraints import Requirement
from envlock.model.matrix import Matrix
from envlock.render.markdown import table

_WORDS = {"true": "present", "false": "absent"}


def render(matrix: Matrix) -> str:
    rows = [("Required", matrix.require, "")] if matrix.require else []
    rows += [("Tested", row.requirements, row.reason) for row in matrix.tested]
    rows += [("Broken", row.requirements, row.reason) for row in matrix.broken]
    names = list(dict.fromkeys(requirement.fact.name for requirement in matrix.constraints()))
    titles = ["", *(f"`{name}`" for name in names), "note"]
    cells = [
        [label, *(_cell(name, requirements) for name in names), note]
        for label, requirements, note in rows
    ]
    width = len(titles) if any(note for _, _, note in rows) else len(titles) - 1
    return table(titles[:width], [row[:width] for row in cells]) + "\n"


def _cell(name: str, requirements: Iterable[Requirement]) -> str:
    texts = [requirement.text for requirement in requirements if requirement.fact.name == name]
    return ", ".join(_WORDS.get(text, f"`{text}`" if "`" not in text else text) for text in texts)
