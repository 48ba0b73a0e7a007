"""Whether this machine meets the requirements of marked tests, from one probe for a session."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from envlock import api
from envlock.model.constraints import Requirement, parse_expression
from envlock.model.errors import InputError
from envlock.model.facts.env import PLACEMENT
from envlock.model.finding_kinds import DEVICE_HIDDEN, NO_GPU, REQUIREMENT_UNMET
from envlock.model.findings import Finding, Severity
from envlock.model.matrix import Matrix
from envlock.model.needs import GPU_FACTS, Needs
from envlock.model.request import DEFAULT_TIMEOUTS
from envlock.model.snapshot import Snapshot
from envlock.project.discovery import load_matrix
from envlock.project.files import write_atomically
from envlock.project.options import Options
from envlock.render.text import plain
from envlock.rules import topics
from envlock.rules.judge import judge
from envlock.rules.narrowing import narrowed

Asked = tuple[Requirement, ...]

_WHERE = "@pytest.mark.envlock"
_TIMEOUT = DEFAULT_TIMEOUTS["kernels"] + 15
"""Seconds that a worker of xdist waits for another's probe."""


def requirements(marks: Iterable[tuple[Sequence[object], Mapping[str, object]]]) -> Asked:
    """What a test's markers ask, from the arguments and keywords of each."""
    asked: list[Requirement] = []
    for arguments, keywords in marks:
        if keywords or not all(isinstance(argument, str) for argument in arguments):
            fix = 'give each requirement as a string, as in envlock("gpu.count>=2")'
            raise InputError("it takes only strings", where=_WHERE, fix=fix)
        asked += [
            parse_expression(str(argument), where=_WHERE) for argument in arguments
        ] or _of_project()
    return tuple(asked)


def reasons(tests: Iterable[Asked], shared: Path | None) -> list[str]:
    """Why each test cannot run here; empty for one that can.

    Processes that are given the same `shared` folder probe once between them.
    """
    keyed = [(" and ".join(map(str, asked)), asked) for asked in tests]
    distinct = dict(keyed)
    if shared and distinct:
        answers = _once(shared / _view(distinct), lambda: _answers(distinct))
    else:
        answers = _answers(distinct)
    return [answers[key] for key, _ in keyed]


def _of_project() -> Asked:
    if not (asked := load_matrix(None).require):
        fix = 'name a requirement, as in envlock("gpu.count>=1"), or add [require] to envlock.toml'
        raise InputError("it names no requirement, nor does a matrix", where=_WHERE, fix=fix)
    return asked


def _answers(distinct: Mapping[str, Asked]) -> dict[str, str]:
    if not distinct:
        return {}
    everything = tuple(requirement for asked in distinct.values() for requirement in asked)
    try:
        snapshot = api.observe(Options(python=sys.executable or None), _needs(everything))
        return {key: _reason(snapshot, _needs(asked)) for key, asked in distinct.items()}
    except Exception as error:
        # The tests without a marker must still run.
        cause = plain(f"{type(error).__name__}: {error}")
        return dict.fromkeys(distinct, f"the machine could not be judged: {cause}")


def _needs(asked: Asked) -> Needs:
    on_devices = any(requirement.fact.name.startswith(GPU_FACTS) for requirement in asked)
    return Needs(Matrix(require=asked), skip=frozenset(() if on_devices else ["gpu"]))


def _reason(snapshot: Snapshot, needs: Needs) -> str:
    result = judge(narrowed(snapshot, needs), needs)
    if found := [finding for finding in result.findings if _stops(finding, needs)]:
        return "; ".join(plain(f"{finding.summary} [{finding.id}]") for finding in found)
    return "; ".join(plain(": ".join(filter(None, [g.summary, g.reason]))) for g in result.gaps)


def _stops(finding: Finding, needs: Needs) -> bool:
    """A busy GPU does not: it may be the tests' own process that holds it."""
    if finding.severity is not Severity.ERROR:
        return False
    if REQUIREMENT_UNMET.id in (finding.id, *finding.explains):
        return True
    used = {topics.GPUS: needs.gpus > 0, topics.OPENCL: needs.opencl}
    broken = finding.fault == "machine" or finding.id in (NO_GPU.id, DEVICE_HIDDEN.id)
    return broken and used.get(finding.about.partition(":")[0], False)


def _view(keys: Iterable[str]) -> str:
    """Workers that a conftest.py has pinned to different GPUs cannot share an answer."""
    seen = [sorted(keys), [os.environ.get(name) for name in PLACEMENT]]
    return hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:16]


def _once(folder: Path, find: Callable[[], dict[str, str]]) -> dict[str, str]:
    """The process that makes the folder finds the answers, and the others wait for its file."""
    file = folder / "answers.json"
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        deadline = time.monotonic() + _TIMEOUT
        while not file.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        if file.exists():
            return dict(json.loads(file.read_bytes()))
    answers = find()
    write_atomically(file, json.dumps(answers))
    return answers
