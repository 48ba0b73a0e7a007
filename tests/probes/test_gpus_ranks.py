"""Ranks that all check at once must not take one another for strangers."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from envlock.probes.gpus.processes import LocalRank, local_rank
from tests import standin
from tests.standin import card
from tests.standin.probing import judged, probed, statuses
from tests.support.command import environment, envlock
from tests.support.downloads import torch_cpu
from tests.support.packages import run
from tests.support.snapshots import raised

OUTSIDE_THE_CONTAINER = 2**22
TRAINING = """
import ctypes, json, os, sys, envlock
result = envlock.check(require=["gpu.count>=8"], timeout=280)
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
status = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(context, int(os.environ["LOCAL_RANK"]))
ran = {run.device for run in result.snapshot.kernels if (run.backend, run.status) == ("cuda", "ok")}
print(json.dumps([result.verdict, [each.id for each in result.findings], list(ran), status]))
sys.stdout.flush()
sys.stdin.read()
"""


def torchrun(rank, port=29500):
    job = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return job | {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": 8, "WORLD_SIZE": 8}


@pytest.mark.slow
def test_eight_ranks_on_exclusive_gpus(tmp_path):
    """Each makes its own context as soon as its check ends, while the others still check."""
    env = standin.machine(tmp_path, [card("H100", mode="exclusive", context_seconds=0.2)] * 8)
    command, pipes = [sys.executable, "-c", TRAINING], {"stdin": -1, "stdout": -1}
    ranks = [
        subprocess.Popen(command, env=environment(env | torchrun(n)), **pipes) for n in range(8)
    ]
    try:
        answers = [json.loads(rank.stdout.readline()) for rank in ranks]
    finally:
        for rank in ranks:
            rank.communicate()
    for number, (verdict, findings, ran, status) in enumerate(answers):
        assert (verdict, ran, status) == ("pass", [number], 0)
        assert "gpu-busy" not in findings


@pytest.mark.downloads
def test_eight_ranks_of_the_real_torchrun_against_a_lock(tmp_path):
    env = standin.machine(tmp_path, [card("H100", mode="exclusive")] * 8) | {"OMP_NUM_THREADS": 1}
    assert envlock("lock", env=env).code == 0
    script = "import envlock; print('findings:', len(envlock.require(timeout=280).findings))"
    launcher = [torch_cpu(), "-m", "torch.distributed.run", "--nproc-per-node=8", "--no-python"]
    said = run(*launcher, sys.executable, "-c", script, env=environment(env))
    assert said.count("findings:") == said.count("0") == 8


@pytest.mark.parametrize("pid_offset", [0, OUTSIDE_THE_CONTAINER])
@pytest.mark.parametrize("state", [{"mode": "exclusive"}, {"memory_used": 80 * 10**9 + 2**32}])
def test_a_sibling_that_has_started_is_not_a_stranger(tmp_path, state, pid_offset):
    env = standin.machine(tmp_path, [card("H100", **state), "H100"], pid_offset=pid_offset)
    with standin.holding(env | torchrun(0)):
        snapshot = probed(env | torchrun(1))
    assert raised(judged(snapshot, "gpu.count>=2")) == []
    assert [set(gpu.values()) for gpu in statuses(snapshot)] == [{"skipped"}, {"ok"}]


@pytest.mark.parametrize("theirs", [{}, torchrun(0, port=29501)])
def test_a_rank_still_sees_another_job(tmp_path, theirs):
    env = standin.machine(tmp_path, [card("H100", mode="exclusive"), "H100"])
    with standin.holding(env | theirs):
        assert raised(judged(probed(env | torchrun(1)), "gpu.count>=2")) == ["error[gpu-busy]"]


def test_checks_at_once_take_turns_on_an_exclusive_gpu(tmp_path):
    env = standin.machine(tmp_path, [card("T4", mode="exclusive", context_seconds=0.3)])
    with ThreadPoolExecutor(4) as pool:
        snapshots = list(pool.map(probed, [env] * 4))
    assert [raised(judged(snapshot, "gpu.count>=1")) for snapshot in snapshots] == [[]] * 4
    assert sum(set(statuses(snapshot)[0].values()) == {"ok"} for snapshot in snapshots) > 1


def test_the_callers_own_memory_is_not_a_strangers(tmp_path):
    """As in a notebook that has trained once already."""
    script = (
        "import ctypes, envlock; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0);"
        "assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0;"
        "print(envlock.check(require=['gpu.count>=1'], depth='facts').verdict)"
    )
    env = environment(standin.machine(tmp_path, [card("T4", memory_used=14 * 2**30)]))
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "pass\n", done.stderr


@pytest.mark.parametrize(
    ("environ", "rank"),
    [
        ({"LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "8"}, LocalRank(3, 8)),
        ({"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, LocalRank(1, 4)),
        ({"SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "8"}, None),
        ({"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "WORLD_SIZE": "4"}, None),
        ({"LOCAL_RANK": "-1", "LOCAL_WORLD_SIZE": "8"}, None),
    ],
)
def test_local_rank(environ, rank):
    assert local_rank(environ) == rank


@pytest.mark.parametrize(("ranks", "gpus"), [(8, 8), (2, 8), (8, 2), (3, 4), (8, 1)])
def test_every_gpu_has_a_rank_and_every_rank_a_gpu(ranks, gpus):
    owned = [
        {gpu for gpu in range(gpus) if LocalRank(n, ranks).owns(gpu, gpus)} for n in range(ranks)
    ]
    assert all(owned)
    assert set().union(*owned) == set(range(gpus))
    assert sum(map(len, owned)) == max(ranks, gpus)
