import json
import pickle
import sys

import pytest

import envlock
from tests import standin
from tests.support.command import environment
from tests.support.packages import run

QUICK = {"depth": "facts", "skip": "gpu"}
FIRST_LINE = """
import envlock
result = envlock.require(require="gpu.count>=1")
print("once", sum(run.backend == "cuda" for run in result.snapshot.kernels))
import sys
maps = open("/proc/self/maps").read()
print([name for name in ("libcuda", "libnvidia", "libOpenCL") if name in maps])
print([name for name in ("numpy", "pynvml", "cuda", "pyopencl") if name in sys.modules])
"""


def test_the_public_surface():
    assert sorted(envlock.__all__) == [
        "Finding", "InputError", "Rejected", "Result", "__version__", "check", "require",
    ]  # fmt: skip
    assert all(getattr(envlock, name) for name in envlock.__all__)


def test_check_returns_a_result_that_reads_back(tmp_path):
    result = envlock.check(require=["os.name=Plan 9"], **QUICK)
    assert (result.verdict, result.ok, bool(result)) == ("rejected", False, False)
    assert (result.findings[0].id, result.findings[0].severity) == ("requirement-unmet", "error")
    (tmp_path / "saved.json").write_text(json.dumps(result.to_dict()))
    assert envlock.check(source=tmp_path / "saved.json", require="cpu.count>=1").ok


def test_require_raises_unless_it_only_warns(monkeypatch, capsys):
    assert envlock.require(**QUICK).ok
    with pytest.raises(envlock.Rejected, match="Plan 9") as caught:
        envlock.require(require="os.name=Plan 9", **QUICK)
    assert pickle.loads(pickle.dumps(caught.value)).result.verdict == "rejected"
    monkeypatch.setenv("ENVLOCK_WARN_ONLY", "1")
    assert not envlock.require(require="os.name=Plan 9", **QUICK).ok
    assert "Plan 9" in capsys.readouterr().err


def test_bad_input_raises_input_error():
    with pytest.raises(envlock.InputError, match=r"did you mean `gpu\.count`"):
        envlock.check(require="gpu.cuont>=1")


@pytest.mark.parametrize("option", [{"lock": False}, {"device": 0}, {"timeout": "1"}])
def test_a_wrong_type_raises_input_error(option):
    with pytest.raises(envlock.InputError):
        envlock.check(**option)


def test_it_is_safe_as_a_scripts_first_line(tmp_path):
    (tmp_path / "train.py").write_text(FIRST_LINE)
    said = run(sys.executable, "train.py", env=environment(standin.machine(tmp_path)))
    assert said.splitlines() == ["once 13", "[]", "[]"]


def test_it_runs_in_a_notebook_kernel():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(startup_timeout=120)
    try:
        asked = {"verdict": "__import__('envlock').require().verdict"}
        reply = client.execute("", user_expressions=asked, reply=True, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["user_expressions"]["verdict"]["data"]["text/plain"] == "'pass'"
