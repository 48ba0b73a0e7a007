import json

import pytest

from envlock.project.lock import format_lock
from tests.support.command import envlock
from tests.support.machines import lock_of, machine


@pytest.fixture
def diff(tmp_path):
    (tmp_path / "a.lock").write_text(format_lock(lock_of(machine())))

    def run(other, *arguments):
        text = other if isinstance(other, str) else json.dumps(other.to_dict())
        return envlock("diff", "a.lock", "-", *arguments, stdin=text)

    return run


CHANGED = machine(
    {"cpu.arch": "aarch64", "package.numpy": "2.2.0", "os.name": "<b>x</b>"}, digest="1:bbbb"
)


def test_differences_are_sorted_by_what_they_can_do(diff):
    ran = diff(CHANGED, "--format", "json")
    assert [(item["name"], item["level"]) for item in ran.json["differences"]] == [
        ("cpu.arch", "runs"),
        ("package.numpy", "results"),
        ("kernels.cuda", "results"),
        ("os.name", "exact"),
    ]
    assert all(item["why"] for item in ran.json["differences"])
    assert (ran.code, ran.json["same_bits"]) == (1, False)
    text, markdown = diff(CHANGED).out, diff(CHANGED, "--format", "markdown").out
    assert text.index("stop the run") < text.index("change the numbers") < text.index("Not known")
    assert "cpu.arch: x86_64 -> aarch64" in text
    assert "| `cpu.arch` | x86_64 | aarch64 |" in markdown and "<b>" not in markdown


def test_the_exit_status_follows_match(diff):
    lesser = machine({"os.kernel": "6.9"})
    assert (diff(lesser).code, diff(lesser, "--match", "exact").code) == (0, 1)
    assert "the same bits" in diff(lesser).out


def test_what_a_paste_leaves_out_or_cuts_short_is_no_difference(diff):
    same = diff("I use an H100 80GB HBM3 with Python 3.12 on Ubuntu 24.04.", "--match", "exact")
    assert same.code == 0 and "Not compared" in same.out
    assert diff("numpy==1.26.4\ntorch==2.7.0\ntqdm==4.67.1\n").code == 1
    assert diff("nothing here").code == 2


def test_one_side_against_this_machine():
    envlock("report", "-o", "mine.md")
    assert envlock("diff", "mine.md", "--match", "exact").code == 0
    changed = envlock("diff", "mine.md", env={"OMP_NUM_THREADS": "3"})
    assert changed.code == 1 and "env.OMP_NUM_THREADS" in changed.out
