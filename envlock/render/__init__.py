"""Renderers turn results into text, and decide nothing.

The tables here are read for `--help`, so their functions import the renderers when called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from envlock.model.fleet import Fleet
    from envlock.model.matrix import Matrix
    from envlock.model.result import Result
    from envlock.render.exports.setup import LockedSetup


class Style(NamedTuple):
    colour: bool = False
    all_packages: bool = False


class Format(NamedTuple):
    suffixes: tuple[str, ...] = ()
    """An output file with one of these suffixes gets the format without `--format`."""
    result: Callable[[Result, Style], str] | None = None
    fleet: Callable[[Fleet, Style], str] | None = None
    appends: Callable[[Result], dict[str, str]] | None = None
    """The function gives more texts, each for the file that an environment variable names."""


def _text(result: Result, style: Style) -> str:
    from envlock.render import terminal

    return terminal.render(result, colour=style.colour)


def _json(result: Result, style: Style) -> str:
    from envlock.render.text import as_json

    return as_json(result.to_dict(all_packages=style.all_packages))


def _markdown(result: Result, style: Style) -> str:
    from envlock.render import markdown

    return markdown.render(result, all_packages=style.all_packages)


def _junit(result: Result, style: Style) -> str:
    from envlock.render import junit

    return junit.render(result)


def _github(result: Result, style: Style) -> str:
    from envlock.render import github

    return github.render(result)


def _github_files(result: Result) -> dict[str, str]:
    from envlock.render import github, markdown

    summary = f"\n{markdown.summary(result)}"
    return {"GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": github.outputs(result)}


def _prometheus(result: Result, style: Style) -> str:
    from envlock.render import prometheus

    return prometheus.render(result)


def _blame(result: Result, style: Style) -> str:
    from envlock.model.errors import InputError

    if result.answer is None:
        fix = "give `--from` a file that `envlock run --record` wrote"
        raise InputError("only a run's record has a blame", where="--format", fix=fix)
    return f"{result.answer.blame}\n"


def _fleet_text(fleet: Fleet, style: Style) -> str:
    from envlock.render.fleet import as_text

    return as_text(fleet, colour=style.colour)


def _fleet_json(fleet: Fleet, style: Style) -> str:
    from envlock.render.fleet_json import as_document
    from envlock.render.text import as_json

    return as_json(as_document(fleet))


def _fleet_junit(fleet: Fleet, style: Style) -> str:
    from envlock.render import junit

    return junit.render_fleet(fleet)


def _fleet_html(fleet: Fleet, style: Style) -> str:
    from envlock.render import fleet_html

    return fleet_html.render(fleet)


def _fleet_prometheus(fleet: Fleet, style: Style) -> str:
    from envlock.render import fleet_prometheus

    return fleet_prometheus.render(fleet)


def _fleet_exclude(fleet: Fleet, style: Style) -> str:
    from envlock.render.text import plain

    return plain(fleet.exclude) + "\n"


def _requirements(setup: LockedSetup) -> str:
    from envlock.render.exports import requirements

    return requirements.render(setup)


def _conda(setup: LockedSetup) -> str:
    from envlock.render.exports import conda

    return conda.render(setup)


def _dockerfile(setup: LockedSetup) -> str:
    from envlock.render.exports import dockerfile

    return dockerfile.render(setup)


def _slurm(setup: LockedSetup) -> str:
    from envlock.render.exports import slurm

    return slurm.render(setup)


def _table(matrix: Matrix) -> str:
    from envlock.render.exports import table

    return table.render(matrix)


FORMATS = {
    "text": Format((".txt",), _text, _fleet_text),
    "json": Format((".json",), _json, _fleet_json),
    "markdown": Format((".md",), _markdown),
    "junit": Format((".xml",), _junit, _fleet_junit),
    "github": Format(result=_github, appends=_github_files),
    "prometheus": Format((".prom",), _prometheus, _fleet_prometheus),
    "blame": Format(result=_blame),
    "html": Format((".html",), fleet=_fleet_html),
    "exclude": Format(fleet=_fleet_exclude),
}
RESULT_RENDERERS = {name: format.result for name, format in FORMATS.items() if format.result}
FLEET_RENDERERS = {name: format.fleet for name, format in FORMATS.items() if format.fleet}

LOCK_EXPORTS: dict[str, Callable[[LockedSetup], str]] = {
    "requirements": _requirements,
    "conda": _conda,
    "dockerfile": _dockerfile,
    "slurm": _slurm,
}
MATRIX_EXPORTS: dict[str, Callable[[Matrix], str]] = {"table": _table}
EXPORTS = [*LOCK_EXPORTS, *MATRIX_EXPORTS, "reporter"]
