import ast
import math
from pathlib import Path

import numpy as np
import pytest

from envlock.model.facts.frameworks import TORCH
from envlock.model.request import Request
from envlock.probes import frameworks, stack, stack_script
from envlock.probes.context import ProbeContext
from envlock.rules.judge import judge
from tests.support import downloads
from tests.support.command import check
from tests.support.sites import Site
from tests.support.snapshots import H100, needing, snapshot_of

KERNELS = [
    f"{operation} {dtype}"
    for operation in ("matmul", "convolution", "backward")
    for dtype in ("float32", "float16", "bfloat16")
] + ["all-reduce"]


def run(python, gpus=(), timeout=300):
    snapshot = snapshot_of(gpus=gpus)
    context = ProbeContext(Request(depth="full", python=str(python), timeout=timeout))
    frameworks.probe(context, snapshot)
    stack.probe(context, snapshot)
    context.close()
    return snapshot


def torch_that(does, cuda=None):
    """An installation that is broken in the way that this code is."""
    site = Site("env")
    site.install_torch(cuda=cuda, files={"torch/__init__.py": does})
    return site.prefix


def array(name):
    return np.reshape(stack_script.values(name), stack_script._SHAPES[name])


def test_the_scripts_answers_are_numpys():
    images, filters, upstream = map(array, ("images", "filters", "upstream"))
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    by_filters = np.einsum("ncyxij,nfyx->fcij", windows, upstream).ravel().tolist()
    assert stack_script.expected("matmul") == (array("a") @ array("b")).ravel().tolist()
    convolved = np.einsum("ncyxij,fcij->nfyx", windows, filters)
    assert stack_script.expected("convolution") == convolved.ravel().tolist()
    assert stack_script.expected("backward")[images.size :] == by_filters


@pytest.mark.parametrize(
    "spoil", [lambda x: 0.0, lambda x: -x, lambda x: math.nan, lambda x: x * 1.1]
)
@pytest.mark.parametrize("operation", ["matmul", "convolution", "backward"])
def test_the_widest_tolerance_catches_wrong_numbers(operation, spoil):
    right, tolerance = stack_script.expected(operation), max(stack_script.TOLERANCES.values())
    assert not stack_script.fault(right, right, tolerance)
    assert "differ from the CPU's" in stack_script.fault(list(map(spoil, right)), right, tolerance)


def test_the_script_stands_alone_on_python_3_8():
    tree = ast.parse(Path(stack_script.__file__).read_text(), feature_version=(3, 8))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert "envlock" not in "".join(map(ast.unparse, imports))


def test_a_framework_that_does_not_import():
    (failed,) = run(torch_that("raise OSError('libcudnn.so.9: cannot open')")).kernels
    assert (failed.backend, failed.device, failed.name, failed.status) == (
        "torch",
        None,
        "import",
        "failed",
    )
    assert failed.detail == "OSError: libcudnn.so.9: cannot open"


def test_one_that_crashes_python():
    (failed,) = run(torch_that("import os; print('bad cpu', flush=True); os._exit(9)")).kernels
    assert (failed.status, failed.detail) == ("failed", "the process exited with status 9: bad cpu")


def test_one_that_is_killed_for_memory_proves_no_fault():
    snapshot = run(torch_that("import os; os.kill(os.getpid(), 9)"))
    outcomes = {(killed.status, killed.detail) for killed in snapshot.kernels}
    assert outcomes == {("skipped", "the process was killed by SIGKILL")}
    assert judge(snapshot, needing()).verdict == "undetermined"


def test_a_rank_keeps_it_off_its_siblings_gpus(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    python = torch_that("import os; raise OSError(os.environ['CUDA_VISIBLE_DEVICES'])", cuda="13.0")
    assert run(python, [H100] * 4).kernels[-1].detail == "OSError: 1,3"


def test_its_all_reduce_stays_out_of_the_jobs_group_and_files(monkeypatch):
    monkeypatch.setenv("NCCL_COMM_ID", "127.0.0.1:29500")
    monkeypatch.setenv("NCCL_DEBUG_FILE", "nccl.log")
    names = "NCCL_COMM_ID", "NCCL_DEBUG_FILE", "NCCL_RAS_ENABLE"
    python = torch_that(f"import os; raise OSError(list(map(os.environ.get, {names})))")
    assert run(python).kernels[-1].detail == "OSError: [None, None, '0']"


def test_one_that_hangs_proves_no_fault():
    snapshot = run(torch_that("import time; time.sleep(60)"), timeout=1)
    assert [(failure.probe, failure.kind, failure.step) for failure in snapshot.failures] == [
        ("torch", "timeout", "import")
    ]
    assert [(run.name, run.status) for run in snapshot.kernels] == [
        (name, "skipped") for name in KERNELS
    ]


def test_nothing_comes_from_the_current_folder():
    Path("torch.py").write_text("open('imported', 'w')")
    run(torch_that("raise ImportError"))
    assert not Path("imported").exists()


def test_busy_gpus_are_hidden_from_it_and_old_ones_skip_bfloat16():
    busy = H100 | {"gpu.memory_free": 2**20, "gpu.selector": "0"}
    t4 = H100 | {"gpu.compute_capability": "7.5", "gpu.selector": "3"}
    python = torch_that("import os; raise OSError(os.environ['CUDA_VISIBLE_DEVICES'])", cuda="13.0")
    *skipped, failed = run(python, [busy, t4]).kernels
    assert failed.detail == "OSError: 3"
    assert {each.status for each in skipped} == {"skipped"}
    assert [each.name for each in skipped if each.device == 0] == KERNELS
    assert [each.name for each in skipped if each.device == 1] == KERNELS[2:9:3]


@pytest.mark.downloads
def test_real_torch_and_jax_run_on_the_cpu():
    ran = check("--python", downloads.torch_cpu(), "--depth", "full", "--skip", "gpu")
    assert (ran.code, ran.raised) == (0, [])
    for backend in ("torch", "jax"):
        runs = [each for each in ran.json["snapshot"]["kernels"] if each["backend"] == backend]
        assert [(run["name"], run["status"]) for run in runs] == [(k, "ok") for k in KERNELS]


@pytest.mark.downloads
def test_real_tensorflow_runs_on_the_cpu():
    snapshot = run(downloads.tensorflow())
    assert [(run.name, run.status) for run in snapshot.kernels] == [(k, "ok") for k in KERNELS]
    fingerprint = snapshot.numerics[0]
    assert (fingerprint.framework, fingerprint.cause) == ("tensorflow", "")
    assert {operation.status for operation in fingerprint.operations} == {"ok"}


@pytest.mark.downloads
def test_real_torch_with_a_spoilt_convolution_and_no_way_to_the_gpu(monkeypatch):
    Path("sitecustomize.py").write_text(
        "import torch\n"
        "right = torch.nn.functional.conv2d\n"
        "torch.nn.functional.conv2d = lambda images, filters: right(images, filters.flip(3))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    snapshot = run(downloads.torch_cuda(), [H100 | {"gpu.selector": "-1"}])
    wrong = [run.name for run in snapshot.kernels if run.status == "wrong"]
    assert wrong == KERNELS[3:9]
    assert [(k.name, k.status) for k in snapshot.kernels if k.device == 0] == [("start", "failed")]
    assert snapshot[TORCH.cuda_available] is False
