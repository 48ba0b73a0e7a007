import os
import subprocess
import sys

import psutil
import pytest

from envlock.model.constraints import parse_expression
from envlock.model.facts import FACTS, host
from envlock.model.facts.env import SET, env
from envlock.model.facts.registry import Fact
from envlock.model.matrix import Matrix
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext
from envlock.probes.host import probe, system
from envlock.probes.machine import Machine
from tests.support.command import envlock
from tests.support.needs import need, need_program

GIB = 2**30
UNKNOWN = "unknown"
READ_ELSEWHERE = {
    "os.shell",
    "blas.libraries",
    "openmp.libraries",
    "network.bandwidth",
    "toolkit.version",
    "rocm.version",
    "gcc.version",
    "matlab.release",
    "octave.version",
}
SERVER = {
    "etc/os-release": 'NAME="Ubuntu"\nVERSION_ID="24.04"\nID=ubuntu\n',
    "proc/sys/kernel/osrelease": "6.8.0-52-generic\n",
    "proc/sys/kernel/hostname": "node7.cluster.test\n",
    "proc/cpuinfo": "processor\t: 0\nmodel name\t: AMD EPYC 7763   64-Core\n\nprocessor\t: 1\n",
    "proc/meminfo": f"MemTotal:       {512 * 2**20} kB\nMemFree:  1 kB\n",
    "proc/self/status": "Name:\tpython\nCapEff:\t0000000000000000\nCpus_allowed_list:\t0-127\n",
    "sys/devices/system/cpu/online": "0-63\n",
}
V2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def v1(root="/"):
    return "".join(
        f"3{n} 25 0:3{n} {root} /sys/fs/cgroup/{name} rw - cgroup cgroup rw,{name}\n"
        for n, name in enumerate(["cpuset", "cpu,cpuacct", "memory"])
    )


def look(machine, matrix=None):
    snapshot = Snapshot()
    probe(ProbeContext(Request(facts=(matrix or Matrix()).fact_names()), machine), snapshot)
    return snapshot


@pytest.fixture
def facts(tmp_path):
    """The facts of SERVER with some files changed, as JSON has them."""

    def facts(files=None, environ=None, system="linux", base=SERVER):
        for name, text in (base | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        plain, unknown = look(Machine(tmp_path, environ or {}, system)).facts.encode()
        return plain | dict.fromkeys(unknown, UNKNOWN)

    return facts


def holds(found, expected):
    assert {name: found[name] for name in expected} == expected


def test_this_machine_gives_every_fact_and_starts_no_process(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    snapshot = look(Machine())
    declared = {fact.name for fact in vars(host).values() if isinstance(fact, Fact)}
    assert declared <= FACTS.keys()
    assert declared - snapshot.facts.values.keys() == READ_ELSEWHERE
    assert 1 <= snapshot[host.CPU_COUNT] <= psutil.cpu_count()
    assert 0 < snapshot[host.MEMORY_TOTAL] <= psutil.virtual_memory().total


def test_a_plain_server(facts):
    expected = {
        "os.system": "linux",
        "os.name": "Ubuntu",
        "os.version": "24.04",
        "os.kernel": "6.8.0-52-generic",
        "os.wsl": None,
        "os.container": None,
        "cpu.name": "AMD EPYC 7763 64-Core",
        "cpu.count": 64,
        "memory.total": 512 * GIB,
        "shm.size": None,
        "infiniband.ports": 0,
        "job.scheduler": None,
        "host.name": "node7.cluster.test",
    }
    holds(facts(), expected)


RELEASES = {
    "debian": ('NAME="Debian GNU/Linux"\nVERSION_ID="12"', "Debian", "12"),
    "unquoted": ("NAME=Fedora\nVERSION_ID=40", "Fedora", "40"),
    "edited on Windows": (
        "\ufeffNAME='Rocky Linux'\r\n\r\nVERSION_ID='9.4'\r\n",
        "Rocky Linux",
        "9.4",
    ),
    "rolling": ('NAME="Arch Linux"\nBUILD_ID=rolling', "Arch Linux", UNKNOWN),
    "empty": ("", UNKNOWN, UNKNOWN),
}


@pytest.mark.parametrize("case", RELEASES)
def test_distribution(facts, case):
    text, name, version = RELEASES[case]
    holds(facts({"etc/os-release": text}), {"os.name": name, "os.version": version})


LIMITED = {
    "affinity": ({"proc/self/status": "Cpus_allowed_list:\t0-3,8,32-33\n"}, 7, 512),
    "v2, limited above the task's own group": (
        {
            "proc/self/mountinfo": V2,
            "proc/self/cgroup": "0::/slurm/job_7/step_0\n",
            "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max\n",
            "sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000\n",
            "sys/fs/cgroup/slurm/job_7/memory.max": f"{32 * GIB}\n",
            "sys/fs/cgroup/slurm/job_7/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/slurm/memory.max": f"{64 * GIB}\n",
            "sys/fs/cgroup/slurm/job_8/memory.max": f"{GIB}\n",
        },
        3,
        32,
    ),
    "v2 in a namespace": (
        {
            "proc/self/mountinfo": V2,
            "proc/self/cgroup": "0::/\n",
            "sys/fs/cgroup/memory.max": f"{8 * GIB}\n",
            "sys/fs/cgroup/cpu.max": "50000 100000\n",
        },
        1,
        8,
    ),
    "v1 in a container, limited where it cannot see": (
        {
            "proc/self/mountinfo": v1("/pod/c1"),
            "proc/self/cgroup": "5:memory:/pod/c1\n3:cpu,cpuacct:/pod/c1\n2:cpuset:/pod/c1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/memory/memory.stat": f"rss 9\nhierarchical_memory_limit {16 * GIB}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
        4,
        16,
    ),
    "v1 beside v2, with no limit": (
        {
            "proc/self/mountinfo": v1() + V2.replace("cgroup rw", "cgroup/unified rw"),
            "proc/self/cgroup": "5:memory:/user\n3:cpu,cpuacct:/user\n0::/user\n",
            "sys/fs/cgroup/memory/user/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/cpu,cpuacct/user/cpu.cfs_quota_us": "-1\n",
            "sys/fs/cgroup/cpu,cpuacct/user/cpu.cfs_period_us": "100000\n",
        },
        64,
        512,
    ),
}


@pytest.mark.parametrize("case", LIMITED)
def test_cpus_and_memory_are_the_jobs_own(facts, case):
    files, cpus, gibibytes = LIMITED[case]
    holds(facts(files), {"cpu.count": cpus, "memory.total": gibibytes * GIB})


def test_real_affinity_and_limits():
    need(sys.platform == "linux", "needs Linux")
    cpu = min(os.sched_getaffinity(0))
    prefix = [need_program("taskset"), "-c", cpu, need_program("prlimit"), "--nofile=300:900"]
    ran = envlock("check", "--format", "json", "--depth", "facts", prefix=prefix)
    expected = {"cpu.count": 1, "limit.open_files": 300, "limit.open_files_max": 900}
    holds(ran.json["snapshot"]["facts"], expected)


def test_the_right_to_lock_memory_lifts_its_limit(facts):
    assert facts({"proc/self/status": "CapEff:\t0000000000004000\n"})["limit.locked_memory"] is None


CONTAINERS = {
    "docker": ({".dockerenv": ""}, {}, "docker"),
    "podman": ({"run/.containerenv": ""}, {}, "podman"),
    "a pod": ({".dockerenv": ""}, {"KUBERNETES_SERVICE_HOST": "kube.test"}, "kubernetes"),
    "from a Docker image": ({".dockerenv": ""}, {"APPTAINER_CONTAINER": "/a.sif"}, "apptainer"),
    "by its group": ({"proc/self/cgroup": "4:memory:/docker/0123456789abcdef"}, {}, "docker"),
    "a host's service": ({"proc/self/cgroup": "0::/system.slice/docker.service"}, {}, None),
    "WSL is none": ({"run/systemd/container": "wsl\n"}, {}, None),
}


@pytest.mark.parametrize("case", CONTAINERS)
def test_container(facts, case):
    files, environ, expected = CONTAINERS[case]
    assert facts(files, environ)["os.container"] == expected


@pytest.mark.parametrize(
    ("kernel", "generation"),
    [
        ("4.4.0-19041-Microsoft", 1),
        ("5.15.167.4-microsoft-standard-WSL2", 2),
        ("6.8.0-azure", None),
    ],
)
def test_wsl(facts, kernel, generation):
    assert facts({"proc/sys/kernel/osrelease": kernel})["os.wsl"] == generation


JOBS = {
    "SLURM_JOB_ID=7 SLURM_JOB_GPUS=0": ("slurm", True),
    "SLURM_JOB_ID=7 SLURM_GPUS=a100:2": ("slurm", True),
    "SLURM_JOB_ID=7 SLURM_GPUS=a100:0": ("slurm", False),
    "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=10": ("slurm", True),
    "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1 PBS_JOBID=7": ("slurm", False),
    "SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=NoDevFiles": ("slurm", False),
    "SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0": ("slurm", UNKNOWN),
    "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1": ("slurm", UNKNOWN),
    "PBS_JOBID=7.head PBS_GPUFILE=/spool/one": ("pbs", True),
    "PBS_JOBID=7.head PBS_GPUFILE=/spool/none": ("pbs", False),
    "PBS_JOBID=7.head PBS_GPUFILE=/spool/missing": ("pbs", UNKNOWN),
    "PBS_JOBID=7.head PBS_NGPUS=0": ("pbs", False),
    "PBS_JOBID=7.head CUDA_VISIBLE_DEVICES=": ("pbs", False),
    "LSB_JOBID=7 CUDA_VISIBLE_DEVICES_ORIG=2": ("lsf", True),
    "LSB_JOBID=7 LSB_EFFECTIVE_RSRCREQ=rusage[ngpus_physical=2.00]": ("lsf", True),
    "LSB_JOBID=7 LSB_EFFECTIVE_RSRCREQ=rusage[ngpus_physical=0.00:mem=1]": ("lsf", False),
    "LSB_JOBID=7": ("lsf", UNKNOWN),
    "SLURM_CONF=/etc/slurm.conf": (None, None),
}


@pytest.mark.parametrize("variables", JOBS)
def test_job(facts, variables):
    environ = dict(pair.split("=", 1) for pair in variables.split())
    found = facts({"spool/one": "n1-gpu0\n", "spool/none": ""}, environ)
    assert (found["job.scheduler"], found["job.has_gpus"]) == JOBS[variables]


def test_infiniband_counts_ports_that_the_job_can_open(facts):
    ports = [("InfiniBand", "4: ACTIVE"), ("InfiniBand", "1: DOWN"), ("Ethernet", "4: ACTIVE")]
    files = {
        f"sys/class/infiniband/mlx5_{n}/ports/1/{name}": f"{text}\n"
        for n, port in enumerate(ports)
        for name, text in zip(("link_layer", "state"), port, strict=True)
    }
    assert facts(files)["infiniband.ports"] == 0
    holds(facts({"dev/infiniband/uverbs0": ""}), {"infiniband.ports": 2, "infiniband.ports_up": 1})


def test_only_listed_variables_have_values(tmp_path):
    named = tuple(parse_expression(f"env.{name}=true") for name in ("HF_TOKEN", "WANDB_KEY"))
    environ = {"HF_TOKEN": "secret", "OTHER": "secret", "CUDA_VISIBLE_DEVICES": ""}
    snapshot = look(Machine(tmp_path, environ), Matrix(require=named))
    assert snapshot[env("HF_TOKEN")] == SET
    assert snapshot[env("CUDA_VISIBLE_DEVICES")] == ""
    assert snapshot[env("WANDB_KEY")] is snapshot[env("OMP_NUM_THREADS")] is None
    assert isinstance(snapshot[env("OTHER")], Unknown)
    assert "secret" not in str(snapshot.to_dict())


def test_a_user_with_no_account_and_no_home(facts, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 1234567, raising=False)
    holds(facts(), {"user.name": None, "user.home": None})


def test_windows(facts):
    environ = {
        "PROCESSOR_ARCHITECTURE": "AMD64",
        "COMPUTERNAME": "DESK",
        "USERNAME": "me",
        "USERPROFILE": r"C:\Users\me",
    }
    expected = {"os.name": "Windows", "cpu.arch": "x86_64", "glibc.version": None}
    names = {"host.name": "DESK", "user.name": "me", "user.home": r"C:\Users\me"}
    holds(facts(environ=environ, system="windows", base={}), expected | names)


@pytest.mark.parametrize(("build", "sold_as"), [(19045, "10"), (22631, "11")])
def test_windows_versions(build, sold_as):
    versions = [str(reading.value) for reading in system.windows_versions(10, 0, build)]
    assert versions == [sold_as, f"10.0.{build}"]


def test_macos(facts):
    plist = "<dict>\n\t<key>ProductVersion</key>\n\t<string>15.1.1</string>\n</dict>"
    found = facts({"System/Library/CoreServices/SystemVersion.plist": plist}, {}, "macos", {})
    holds(found, {"os.name": "macOS", "os.version": "15.1.1", "shm.size": None})
