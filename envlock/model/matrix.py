"""A matrix is what a project says about the machines that it runs on."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from envlock.model.constraints import Requirement
from envlock.model.frozen import frozen

REPORTER_FILE = "envlock-report.pyz"


class Row(NamedTuple):
    """A row is a `[[tested]]` or `[[broken]]` configuration."""

    requirements: tuple[Requirement, ...]
    number: int
    where: str = ""
    reason: str = ""
    fix: str = ""
    date: str = ""
    """The row was seen on this day, such as 2026-03-02. Like the link, it is only shown."""
    link: str = ""


@frozen
class BinaryNeed:
    path: str
    """The path is a glob, relative to the matrix's root."""
    gpu: bool = False
    where: str = ""


@frozen
class DataNeed:
    path: str
    """The path is relative to the matrix's root, and `~` is the home folder."""
    kind: str | None = None
    access: str = "read"
    min_entries: int | None = None
    sha256: str | None = None
    min_free: int | None = None
    where: str = ""


@frozen
class Matrix:
    name: str = ""
    """Messages call the matrix by this name, which is empty if the project has none."""
    root: Path = Path()
    description: str = ""
    source: str = ""
    untested: str = "warn"
    script: str = ""
    """The training script's path is relative to the root."""
    reporter: str = ""
    """The project offers its reporter at this address, or as `REPORTER_FILE` in its root."""
    ignore: Mapping[str, str] = field(default_factory=dict)
    require: tuple[Requirement, ...] = ()
    tested: tuple[Row, ...] = ()
    broken: tuple[Row, ...] = ()
    binaries: tuple[BinaryNeed, ...] = ()
    data: tuple[DataNeed, ...] = ()

    def constraints(self) -> Iterator[Requirement]:
        yield from self.require
        for row in self.tested + self.broken:
            yield from row.requirements

    def fact_names(self) -> frozenset[str]:
        return frozenset(requirement.fact.name for requirement in self.constraints())
