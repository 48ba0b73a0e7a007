"""A sound machine passes, whatever surrounds the command."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import ENVLOCK, check, environment, envlock
from tests.support.needs import need, need_program
from tests.support.opencl import own_device, platforms

USES_OPENCL = ("--require", "opencl.count>=1")


def statuses(ran):
    assert (ran.code, ran.err) == (0, ""), ran.out
    return [each["status"] for each in ran.json["snapshot"]["kernels"]]


@pytest.mark.slow
def test_sixteen_at_once_in_one_folder_agree(tmp_path):
    (tmp_path / "envlock.toml").write_text(
        '[[data]]\npath = "out"\nkind = "lmdb"\naccess = "write"'
    )
    env = platforms("pocl")
    assert envlock("lock", *USES_OPENCL, env=env).code == 0
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda _: check(*USES_OPENCL, "--timeout", 250, env=env), range(16)))
    assert [statuses(ran) for ran in runs] == [["ok"] * 6] * 16
    assert len({str(ran.json["snapshot"]["kernels"]) for ran in runs}) == 1
    assert sorted(each.name for each in tmp_path.iterdir()) == ["envlock.lock", "envlock.toml"]


def as_stranger(*, writable_tmp):
    """An account with no name and no home, in a read-only folder.

    It keeps the right to read, since the tests' own Python may lie in root's home.
    """
    need(sys.platform == "linux" and os.getuid() == 0, "needs root, to become another user")
    seal = "for d in /tmp /var/tmp /dev/shm; do mount -R $d $d; mount -o remount,bind,ro $d; done;"
    script = f'{"" if writable_tmp else seal} cd /usr; exec "$@"'
    user = ["--reuid=54321", "--regid=54321", "--clear-groups"]
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    reading.append("--securebits=+no_setuid_fixup")  # Else access() sets that right aside.
    return [
        need_program("unshare"),
        "-m",
        "sh",
        "-ec",
        script,
        "sh",
        need_program("setpriv"),
        *user,
        *reading,
    ]


@pytest.mark.parametrize("device", [own_device, lambda: platforms("pocl")], ids=["own", "system"])
@pytest.mark.parametrize("writable_tmp", [True, False], ids=["tmp", "no tmp"])
def test_an_ordinary_user_with_no_home(device, writable_tmp):
    bare = dict.fromkeys(["HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "TMPDIR"])
    ran = check("--strict", env=device() | bare, prefix=as_stranger(writable_tmp=writable_tmp))
    assert set(statuses(ran)) == {"ok"} if writable_tmp else "wrong" not in statuses(ran)


@pytest.mark.parametrize(
    "changes",
    [
        {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        {"PATH": "", "VIRTUAL_ENV": None},
        {"PATH": None},
        {"COLUMNS": "40"},
    ],
    ids=["C locale", "empty PATH", "no PATH", "40 columns"],
)
def test_a_bare_environment(changes, tmp_path):
    (tmp_path / "envlock.toml").write_text('[[tested]]\nos.name = "caf\xe9"', encoding="utf-8")
    for command in ("check", "report", "facts", "--help"):
        ran = envlock(command, env=own_device() | changes)
        assert (ran.code, ran.err) == (0, "") and ran.out


def test_a_fix_is_never_wrapped():
    ran = envlock(
        "check", "--require", "package.a-package-with-a-long-name>=1.0", env={"COLUMNS": 40}
    )
    assert "pip install 'a-package-with-a-long-name>=1.0'\n" in ran.out


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["check"], 0),
        (["check", "--require", "cpu.count=0"], 1),
        (["facts"], 0),
        (["--help"], 0),
        (["fit", "--help"], 0),
    ],
)
def test_a_closed_pipe_keeps_the_exit_status(arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    with contextlib.closing(os.fdopen(writer)) as closed:
        done = subprocess.run([ENVLOCK, *arguments], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (code, b"")


def test_closed_standard_streams():
    assert subprocess.run(["sh", "-c", '"$0" check <&- >&- 2>&-', ENVLOCK]).returncode == 0


@pytest.mark.parametrize(
    "command", [[ENVLOCK], [sys.executable, "-m", "envlock"]], ids=["script", "-m"]
)
def test_a_folder_with_its_own_json_and_numpy(command, tmp_path):
    for name in ("json", "numpy", "click", "pickle"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close(); raise SystemExit(9)")
    done = subprocess.run([*command, "check"], env=environment(own_device()), capture_output=True)
    assert done.returncode == 0 and b"6 of 6" in done.stdout
    assert not (tmp_path / "ran").exists()
