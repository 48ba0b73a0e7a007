import pytest

from envlock.model.matrix import DataNeed
from envlock.model.values import UNKNOWN
from envlock.rules import launch, limits
from tests.support.command import check
from tests.support.mounts import private_mounts
from tests.support.snapshots import H100, needing, raised, snapshot_of

MIB = 2**20
TORCH = {"torch.version": "2.7.0"}
ORDINARY = {
    "os.system": "linux",
    "os.container": None,
    "shm.size": 8192 * MIB,
    "shm.free": 8000 * MIB,
    "limit.open_files": 1024,
    "limit.open_files_max": 524288,
    "limit.locked_memory": 8 * MIB,
    "infiniband.ports_up": 0,
}
DOCKER = {"os.container": "docker", "shm.size": 64 * MIB, "shm.free": 64 * MIB}
CLUSTER = {"nccl.version": "2.26.2", "infiniband.ports_up": 4}
SHM, LIMIT = "warning[shm-too-small]", "warning[limit-too-low]"

CASES = {
    "an ordinary machine": (TORCH | {"nccl.version": "2.26.2"}, None, ""),
    "a container": (DOCKER, SHM, "--shm-size"),
    "a pod": (DOCKER | {"os.container": "kubernetes"}, SHM, "emptyDir"),
    "a host": (DOCKER | {"os.container": None}, SHM, "remount"),
    "filled by ended runs": ({"shm.free": MIB}, SHM, "ls -lS /dev/shm"),
    "no /dev/shm": (TORCH | {"shm.size": None, "shm.free": None}, None, ""),
    "its size is unknown": (TORCH | {"shm.size": UNKNOWN, "shm.free": UNKNOWN}, None, ""),
    "few open files": (TORCH | {"limit.open_files": 256}, LIMIT, "ulimit -n 65536"),
    "a low hard limit": (
        TORCH | {"limit.open_files": 256, "limit.open_files_max": 256},
        LIMIT,
        "limits.conf",
    ),
    "few open files, and nothing that needs many": ({"limit.open_files": 256}, None, ""),
    "macOS as it comes": (TORCH | {"limit.open_files": 256, "os.system": "macos"}, None, ""),
    "InfiniBand": (CLUSTER, LIMIT, "ulimit -l unlimited"),
    "InfiniBand in a container": (CLUSTER | {"os.container": "docker"}, LIMIT, "memlock=-1"),
    "InfiniBand with no limit": (CLUSTER | {"limit.locked_memory": None}, None, ""),
    "InfiniBand turned off": (CLUSTER | {"env.NCCL_IB_DISABLE": "1"}, None, ""),
    "NCCL reads a word as 0": (CLUSTER | {"env.NCCL_IB_DISABLE": "false"}, LIMIT, "ulimit -l"),
    "InfiniBand without NCCL": ({"infiniband.ports_up": 4}, None, ""),
}


def judged(facts, needs=None, gpus=()):
    snapshot = snapshot_of(facts, gpus=gpus)
    return [
        finding
        for rule in launch.RULES + limits.RULES
        for finding in rule(snapshot, needs or needing())
    ]


@pytest.mark.parametrize("case", CASES)
def test_launch_conditions(case):
    facts, expected, fix = CASES[case]
    findings = judged(ORDINARY | facts, gpus=[H100])
    assert raised(findings) == ([expected] if expected else [])
    assert all(fix in finding.fix for finding in findings)


def test_a_small_shm_is_only_a_note_with_no_sign_of_training():
    assert raised(judged(DOCKER)) == ["note[shm-too-small]"]
    assert raised(judged(DOCKER | TORCH)) == [SHM]
    assert raised(judged(DOCKER, needing(data=[DataNeed("train")]))) == [SHM]


def test_the_projects_own_figure_takes_over():
    facts = ORDINARY | DOCKER | TORCH | {"limit.open_files": 256}
    assert judged(facts, needing("shm.size>=32MB", "limit.open_files>=100")) == []


def test_no_facts_no_findings():
    assert judged({}) == []


def test_a_real_small_shm():
    with private_mounts() as mounts:
        mounts.tmpfs("/dev/shm", "size=64m")
        ran = check("--depth", "facts", "--skip", "gpu", prefix=mounts.prefix)
    assert ran.code == 0
    assert "/dev/shm holds only 64 MiB" in [finding["summary"] for finding in ran.json["findings"]]


LIBRARY_PATHS = {
    "/a:/b": None,
    "": None,
    "~/lib:$ORIGIN/../lib": None,
    ":/a b": "export LD_LIBRARY_PATH='/a b'",
    "/a::/b": "export LD_LIBRARY_PATH=/a:/b",
    ":": "unset LD_LIBRARY_PATH",
    "/a;build/lib": "give each folder by its absolute path",
}


@pytest.mark.parametrize(("value", "fix"), LIBRARY_PATHS.items())
def test_a_library_path_that_leads_to_the_current_folder_is_a_note(value, fix):
    findings = judged(ORDINARY | {"env.LD_LIBRARY_PATH": value})
    assert [finding.fix for finding in findings] == ([fix] if fix else [])
    assert set(raised(findings)) <= {"note[library-shadowed]"}
