"""One probe for each session tells whether this machine meets the marked tests' requirements."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from envlock.model.constraints import Requirement, parse_expression
from envlock.model.errors import InputError
from envlock.model.facts.env import PLACEMENT
from envlock.model.matrix import Matrix
from envlock.model.needs import GPU_FACTS, Needs
from envlock.model.request import DEFAULT_TIMEOUTS
from envlock.model.snapshot import Snapshot
from envlock.project.discovery import load_matrix
from envlock.project.files import write_atomically
from envlock.project.options import Options
from envlock.render.text import joined, plain
from envlock.rules.fitness import blocks_tests
from envlock.rules.judge import judge
from envlock.rules.narrowing import narrowed
from envlock.sources import observe

Requirements = tuple[Requirement, ...]

_WHERE = "@pytest.mark.envlock"
_TIMEOUT = DEFAULT_TIMEOUTS["kernels"] + 15
"""A worker of xdist waits this many seconds for another's probe."""


def requirements(marks: Iterable[tuple[Sequence[object], Mapping[str, object]]]) -> Requirements:
    """Parse a test's markers, from the arguments and keywords of each."""
    required: list[Requirement] = []
    for arguments, keywords in marks:
        if keywords or not all(isinstance(argument, str) for argument in arguments):
            fix = 'give each requirement as a string, as in envlock("gpu.count>=2")'
            raise InputError("it takes only strings", where=_WHERE, fix=fix)
        required += [
            parse_expression(str(argument), where=_WHERE) for argument in arguments
        ] or _of_project()
    return tuple(required)


def reasons(tests: Iterable[Requirements], shared: Path | None) -> list[str]:
    """Return why each test cannot run here, or an empty reason for one that can.

    Processes that are given the same `shared` folder probe once between them.
    """
    keyed = [(" and ".join(map(str, required)), required) for required in tests]
    distinct = dict(keyed)
    if shared and distinct:
        answers = _once(shared / _cache_key(distinct), lambda: _answers(distinct))
    else:
        answers = _answers(distinct)
    return [answers[key] for key, _ in keyed]


def _of_project() -> Requirements:
    if not (required := load_matrix(None).require):
        fix = 'name a requirement, as in envlock("gpu.count>=1"), or add [require] to envlock.toml'
        raise InputError("it names no requirement, nor does a matrix", where=_WHERE, fix=fix)
    return required


def _answers(distinct: Mapping[str, Requirements]) -> dict[str, str]:
    if not distinct:
        return {}
    everything = tuple(requirement for required in distinct.values() for requirement in required)
    try:
        snapshot = observe(Options(python=sys.executable or None), _needs(everything))
        return {key: _reason(snapshot, _needs(required)) for key, required in distinct.items()}
    except Exception as error:
        # The tests without a marker must still run.
        cause = plain(f"{type(error).__name__}: {error}")
        return dict.fromkeys(distinct, f"the machine could not be judged: {cause}")


def _needs(required: Requirements) -> Needs:
    on_devices = any(requirement.fact.name.startswith(GPU_FACTS) for requirement in required)
    return Needs(Matrix(require=required), skip=frozenset(() if on_devices else ["gpu"]))


def _reason(snapshot: Snapshot, needs: Needs) -> str:
    result = judge(narrowed(snapshot, needs), needs)
    if found := [finding for finding in result.findings if blocks_tests(finding, needs)]:
        return "; ".join(plain(f"{finding.summary} [{finding.id}]") for finding in found)
    return "; ".join(plain(joined(unknown.summary, unknown.reason)) for unknown in result.gaps)


def _cache_key(keys: Iterable[str]) -> str:
    # Workers that a conftest.py has pinned to different GPUs cannot share an answer.
    seen = [sorted(keys), [os.environ.get(name) for name in PLACEMENT]]
    return hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:16]


def _once(folder: Path, find: Callable[[], dict[str, str]]) -> dict[str, str]:
    """Call `find` in the process that makes the folder, while the others wait for its file."""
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
