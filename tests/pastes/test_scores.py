"""The measures of the scoring script, on its model-labelled reports."""

import runpy

import pytest

from tests.pastes.reading import judged
from tests.support.needs import need_shared

MINIMUM = {
    "healthy, not rejected": 1,
    "read facts right": 1,
    "cause first": 0.9,
    "facts read": 0.95,
    "cause without the error lines": 0.7,
}


def test_sampled_reports_get_their_cause_and_no_failed_run_passes():
    tomllib = pytest.importorskip("tomllib", reason="the scoring script needs Python 3.11")
    score = runpy.run_path(str(need_shared("score_cases.py")))["score"]
    score.__globals__["judge"] = lambda _, text: judged(text).to_dict()
    shares = score(need_shared("cases-2"), None)
    assert shares["cause first"] >= 0.75
    assert shares["healthy, not rejected"] == shares["read facts right"] == 1
    for path in need_shared("cases-2").glob("*/case.toml"):
        case = tomllib.loads(path.read_text())
        # Some excerpts end before the error of a run that the setup did not fail.
        if case["finding"] != "none" or "before the error" not in case["cause"]:
            assert not judged(path.with_name("paste.txt").read_text()).ok, path.parent.name


def test_scores():
    pytest.importorskip("tomllib", reason="the scoring script needs Python 3.11")
    score = runpy.run_path(str(need_shared("score_cases.py")))["score"]
    # In this process, since a hundred starts of the command would take a minute.
    score.__globals__["judge"] = lambda _, text: judged(text).to_dict()
    shares = score(need_shared("cases"), None)
    assert {name: shares[name] for name, least in MINIMUM.items() if shares[name] < least} == {}
