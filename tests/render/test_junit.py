from pathlib import Path

import pytest
import xmlschema
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.result import Result
from envlock.model.snapshot import Snapshot
from envlock.render import junit
from envlock.render.text import plain
from tests.support.command import envlock
from tests.support.junit import valid_junit
from tests.support.results import HOSTILE, PRIVATE, PRIVATE_TEXT, PRIVATE_WORDS, finding, saying


def outcomes(root):
    return {case.get("name"): case[0].tag for case in root.iter("testcase")}


def test_the_schema_refuses_a_bad_report():
    with pytest.raises(xmlschema.XMLSchemaValidationError):
        valid_junit(
            junit.render(saying("x")).replace("failure ", "oops ").replace("/failure", "/oops")
        )


def test_each_judgement_is_a_case_and_the_counts_agree():
    root = valid_junit(junit.render(saying("x")))
    assert outcomes(root) == {
        "kernel-wrong": "failure",
        "untested": "system-out",
        "undetermined": "error",
        "GPUs": "system-out",
        "data": "skipped",
    }
    counts = {"name": "envlock", "tests": "5", "failures": "1", "errors": "1"}
    assert (root.attrib, root[0].attrib) == (counts, counts | {"skipped": "1"})


@pytest.mark.parametrize(("verdict", "outcome"), [("pass", "system-out"), ("rejected", "failure")])
def test_a_warning_fails_only_where_it_rejects(verdict, outcome):
    findings = (finding("untested", "warning"), finding("lock-drift", "note"))
    root = valid_junit(junit.render(Result(verdict, findings, Snapshot())))
    assert outcomes(root) == {"untested": outcome, "lock-drift": "system-out"}


def test_cases_have_distinct_names_and_no_suite_is_empty():
    twice = Result("rejected", (finding("gpu-busy", "error"),) * 2, Snapshot())
    root = valid_junit(junit.render_many([("n1", twice), ("n2", Result("pass", (), Snapshot()))]))
    named = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert named == [("n1", "gpu-busy"), ("n1", "gpu-busy (2)"), ("n2", "verdict")]
    assert (root.get("tests"), root.get("failures")) == ("3", "2")
    assert [item.get("value") for item in root.iter("property")] == ["rejected", "pass"]


def test_a_device_named_script_stays_text():
    text = junit.render_many([(HOSTILE, saying(HOSTILE))])
    root = valid_junit(text)
    assert "<script>" not in text
    assert text.isascii()
    assert root[0].get("name") == root.find(".//failure").get("message") == plain(HOSTILE)


@given(st.text(st.characters(), max_size=30))
def test_any_text_gives_a_valid_report(text):
    assert valid_junit(junit.render(saying(text))).get("tests") == "5"


def test_it_is_safe_to_share():
    text = junit.render(saying(PRIVATE_TEXT, PRIVATE))
    assert "~/a" in text
    assert [word for word in PRIVATE_WORDS if word in text] == []


def test_the_command_writes_it_for_a_file_named_xml():
    ran = envlock("check", "--skip=gpu", "--require", "cpu.count>=99999", "-o", "out.xml")
    root = valid_junit(Path("out.xml").read_text())
    assert (ran.code, outcomes(root)["requirement-unmet"]) == (1, "failure")
