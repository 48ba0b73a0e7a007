"""Fixes, syncs and `fit` read a specifier alike, with any release of `packaging`."""

import pytest

from envlock.model.pep440 import allows, exact_version
from envlock.model.values import Version
from envlock.rules.analysis.wanted import Wanted
from envlock.rules.fit.resolver import pinned_release

PINS = {
    "==2.1.0": "2.1.0",
    "==2.1.0+cu118": "2.1.0+cu118",
    "== v2.1.0": "2.1.0",
    "===2.1.0": "2.1.0",
    ">=2, ==2.1.0, <3": "2.1.0",
    "==2.*,==2.1.0": "2.1.0",
    "===1.1.1w": "1.1.1w",
    "===custom": "custom",
    "==2.1.*": "",
    "!=2.1.0": "",
    ">=2.1.0": "",
    "~=2.1.0": "",
    "": "",
}


@pytest.mark.parametrize("specifier", PINS)
def test_exact_version(specifier):
    assert exact_version(specifier) == PINS[specifier]


@pytest.mark.parametrize("specifier", ["==2.1.0", "===2.1.0", ">=2,==2.1.0"])
def test_a_fix_knows_each_spelling_of_a_pin(specifier):
    assert Wanted.parse(f"torch{specifier}").exactly == Version.parse("2.1.0")


def test_a_pin_of_mere_text_is_no_release():
    assert Wanted.parse("torch===custom").exactly is None
    assert pinned_release("===custom") == ""
    assert pinned_release("==2.1.0+cu118") == "2.1.0"


@pytest.mark.parametrize("if_unreadable", [False, True])
@pytest.mark.parametrize(
    ("specifier", "version", "expected"),
    [
        (">=2", "2.2.0a0", True),
        ("==2.1.0", "2.1.0+cu118", True),
        ("==2.1.0+cu121", "2.1.0+cu118", False),
        ("", "1.1.1w", True),
        ("===1.1.1w", "1.1.1w", True),
        ("", "", False),
        (">=1", "1.1.1w", None),
        ("=>1", "1.0", None),
    ],
)
def test_allows(specifier, version, expected, if_unreadable):
    found = allows(specifier, version, if_unreadable=if_unreadable)
    assert found is (if_unreadable if expected is None else expected)
