import os
from pathlib import Path

import pytest

from envlock.fleet.wire import Listener, Order, answer_lines
from envlock.model.errors import InputError
from envlock.project.options import Options

LONG = os.urandom(5000).hex()


def hear(lines):
    listener = Listener()
    return next(filter(None, map(listener.hear, lines)), None)


def test_an_order_carries_the_request_in_one_plain_word():
    Path("envlock.toml").write_text(
        '[[tested]]\nenv.TOKEN = true\n[[binary]]\npath = "a b/*.so"\n'
        '[[data]]\npath = "~/d"\nkind = "lmdb"\nmin_entries = 5\n'
    )
    options = Options(depth="full", timeout=7, device="cuda:1,0", skip="data", python="env/")
    request = options.request(options.needs())
    word = Order.of(request, {}).word()
    assert word.replace("-", "").replace("_", "").rstrip("=").isalnum()
    there = Order.read(word).request()
    assert there.python == str(Path.cwd() / "env")
    for name in ("depth", "timeout", "device", "skip", "root", "binaries", "data"):
        assert getattr(there, name) == getattr(request, name)
    assert there.facts == {"env.TOKEN"}


def test_a_damaged_order_is_refused():
    with pytest.raises(InputError, match="order"):
        Order.read("AAAA")


def test_a_long_answer_survives_noise_and_srun():
    lines = answer_lines(LONG)
    assert len(lines) > 2
    assert max(map(len, lines)) < 1000
    assert hear(each for line in lines for each in ("noise", f"\x1b[0m{line}\r")) == LONG


def test_an_answer_that_lost_a_line_is_damaged_and_one_cut_short_is_none():
    lines = answer_lines(LONG)
    assert hear([lines[0], *lines[2:]]).summary == "its answer is damaged"
    assert hear(lines[:-1]) is None
