import base64
import json
import os
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from envlock.fleet.wire import ReplyParser, answer_lines, decode, encode
from envlock.model.errors import InputError
from envlock.model.request import Request
from envlock.project.options import Options

LONG = os.urandom(5000).hex()


def parse(lines):
    return next(filter(None, map(ReplyParser().feed, lines)), None)


def test_a_request_travels_as_one_plain_word():
    Path("envlock.toml").write_text(
        '[[tested]]\nenv.TOKEN = true\n[[binary]]\npath = "a b/*.so"\n'
        '[[data]]\npath = "~/d"\nkind = "lmdb"\nmin_entries = 5\n'
    )
    options = Options(depth="full", timeout=7, device="cuda:1,0", skip="data", python="env/")
    request = options.request(options.needs())
    word = encode(request, {"VIRTUAL_ENV": "/env"})
    assert word.replace("-", "").replace("_", "").rstrip("=").isalnum()
    there = replace(request, python=str(Path.cwd() / "env"))
    assert decode(word) == (there, {"VIRTUAL_ENV": "/env"}, None)
    assert there.facts == {"env.TOKEN"}


def test_a_request_has_the_keys_that_released_nodes_require():
    word = encode(Request(skip=frozenset(["gpu", "data"]), root=Path("/project")), {})
    document = json.loads(zlib.decompress(base64.urlsafe_b64decode(word)))
    assert document == {
        "depth": "kernels",
        "timeout": 45,
        "python": None,
        "skip": ["data", "gpu"],
        "device": {"cuda": None, "opencl": None},
        "root": str(Path("/project").absolute()),
        "facts": [],
        "binaries": [],
        "data": [],
        "entry": None,
        "environ": {},
        "uses_opencl": False,
        "projects": [],
        "is_for_plan": False,
        "repeats": False,
        "locked_numerics": [],
    }


def test_a_damaged_request_is_refused():
    with pytest.raises(InputError, match="request"):
        decode("AAAA")


def test_a_long_answer_survives_noise_and_srun():
    lines = answer_lines(LONG)
    assert len(lines) > 2
    assert max(map(len, lines)) < 1000
    assert parse(text for line in lines for text in ("noise", f"\x1b[0m{line}\r")) == LONG


def test_an_answer_that_lost_a_line_is_damaged_and_one_cut_short_is_none():
    lines = answer_lines(LONG)
    assert parse([lines[0], *lines[2:]]).summary == "its answer is damaged"
    assert parse(lines[:-1]) is None


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("bash: line 1: module: command not found", "does not find `module`"),
        ("sh: 1: module: not found", "does not find `module`"),
        ("zsh:1: command not found: conda", "does not find `conda`"),
        ("bash: line 1: envlock: command not found", "envlock is not on this node"),
        ("zsh:1: command not found: envlock", "envlock is not on this node"),
        ("sh: 1: /opt/venv/bin/gate: not found", "envlock is not on this node"),
    ],
)
def test_a_command_that_the_node_lacks_is_named(line, said):
    parser = ReplyParser()
    parser.feed(line)
    assert said in parser.ended(127).summary
