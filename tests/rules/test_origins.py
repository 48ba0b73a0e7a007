"""One set of rules judges every origin. The few that ask for a fact's origin are listed here."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envlock import pastes
from envlock.model.facts import lookup
from envlock.model.findings import Finding
from envlock.model.lock import Lock, locked_part
from envlock.model.readings import ALL_PACKAGES, ORIGINS, Provenance
from envlock.model.snapshot import ErrorLine, Snapshot
from envlock.project.lock import format_lock, parse_machines
from envlock.rules.judge import all_rules, judge
from tests.support.builds import binary
from tests.support.snapshots import GTX_1080, H100, needing, raised, snapshot_of

GIB = 2**30
CLOVER = {"opencl.platform": "Clover", "opencl.type": "gpu"}
FULL = {"gpu.index": 0, "gpu.memory_free": GIB // 4}
HELD = {"gpu.index": 0, "gpu.compute_mode": "exclusive", "gpu.memory_free": 4 * GIB}
TORCH = {"torch.version": "2.5.1", "torch.cuda": "12.4"}
VISIBLE = "env.CUDA_VISIBLE_DEVICES"


def having(origin, facts, *, binaries=(), **parts):
    """Make a snapshot whose facts and files all have this origin, and are exact."""
    files = [replace(file, origin=origin) for file in binaries]
    snapshot = snapshot_of(facts, origin=origin, binaries=files, **parts)
    for readings in snapshot.readings:
        readings.provenance = dict.fromkeys(readings.provenance, Provenance(0, "", origin, "exact"))
    return snapshot


def findings(rule, snapshot, needs):
    return [result for result in rule(snapshot, needs) if isinstance(result, Finding)]


# For each rule that asks: the facts, the other parts, and its findings if probed and from a tool.
ASKING = {
    "driver_too_old": (
        TORCH | {"driver.cuda": "11.8"},
        {"gpus": [H100]},
        "error[driver-too-old]",
        "warning[driver-too-old]",
    ),
    "missing_architectures": (
        {"driver.cuda": "11.8"},
        {"gpus": [H100], "binaries": [binary("compute_80", isa="8.4")]},
        "error[ptx-too-new]",
        "warning[ptx-too-new]",
    ),
    "toolkit_fits": (
        {"driver.cuda": "11.8", "toolkit.version": "12.4"},
        {"gpus": [H100]},
        "error[driver-too-old]",
        "warning[driver-too-old]",
    ),
    "matlab_fits": (
        {"driver.cuda": "10.2", "matlab.release": "R2021a"},
        {"gpus": [H100 | {"gpu.compute_capability": "7.0"}]},
        "error[driver-too-old]",
        "warning[driver-too-old]",
    ),
    "cudnn_fits": (
        TORCH | {"torch.cudnn": "9.1", "cudnn.version": "8.9"},
        {"gpus": [H100]},
        "error[cudnn-mismatch]",
        "warning[cudnn-mismatch]",
    ),
    "missing_machine_code": (
        {},
        {"gpus": [GTX_1080], "binaries": [binary("sm_80", opaque=True)]},
        "",
        "error[arch-not-built]",
    ),
    "cpu_only_files": (
        {},
        {"gpus": [H100], "binaries": [replace(binary(""), uses_gpu=False)]},
        "",
        "warning[cpu-only-build]",
    ),
    "framework_found_none": (
        TORCH | {"torch.cuda_available": False},
        {"gpus": [H100]},
        "",
        "warning[no-gpu]",
    ),
    "tensorflow_lacks_its_cuda": (
        {"tensorflow.version": "2.10.0", "toolkit.version": "12.4"},
        {},
        "",
        "warning[library-missing]",
    ),
    "variable_hides_all": ({VISIBLE: ""}, {"gpus": [H100]}, "", "warning[device-hidden]"),
    "not_as_selected": (
        {"job.scheduler": "slurm", "job.has_gpus": False},
        {"gpus": [H100]},
        "warning[device-hidden]",
        "",
    ),
    "gpu_busy": ({}, {"gpus": [H100 | FULL]}, "warning[gpu-busy]", ""),
    "maybe_busy": ({}, {"gpus": [H100 | HELD]}, "", "warning[gpu-busy]"),
    "gpu_unhealthy": (
        {VISIBLE: "1"},
        {"gpus": [H100 | {"gpu.lost": True}]},
        "error[gpu-unhealthy]",
        "warning[gpu-unhealthy]",
    ),
    "shm_too_small": ({"shm.size": "64 MiB"}, {}, "note[shm-too-small]", "warning[shm-too-small]"),
    "relative_library_path": (
        {"os.system": "linux", "env.LD_LIBRARY_PATH": "$HOME/lib"},
        {},
        "note[library-shadowed]",
        "",
    ),
    "unasked_device": ({}, {"opencl": [CLOVER]}, "", "warning[opencl-broken-platform]"),
}
RULES = {rule.__name__: rule for rule in all_rules()}


@pytest.mark.parametrize("name", ASKING)
def test_a_rule_that_asks_for_the_origin(name):
    facts, parts, *expected = ASKING[name]
    needs = needing("toolkit.version>=1")
    found = [RULES[name](having(origin, facts, **parts), needs) for origin in ("probed", "tool")]
    assert [" ".join(raised(results)) for results in found] == expected


def some_of(choices):
    optional = {name: st.sampled_from(values) for name, values in choices.items()}
    return st.fixed_dictionaries({}, optional=optional)


HOST = some_of(
    {
        "os.system": ["linux", "windows"],
        "os.container": [None, "docker"],
        "driver.version": ["470.57", "570.86.10"],
        "driver.library": ["550.54", "570.86.10"],
        "driver.cuda": [None, "10.2", "11.4", "12.8"],
        "driver.cuda_status": [0, 34, 100, 102, 802, 803, 999],
        "driver.nvml_status": [0, 9, 15, 18],
        "torch.version": ["1.7.1+cu110", "2.5.1", "2.5.1+cpu", "2.5.1+rocm6.2"],
        "torch.cuda": [None, "11.0", "12.4"],
        "torch.cudnn": ["9.1"],
        "torch.cuda_available": [True, False],
        "package.torchvision": ["0.20.1+cu118", "0.20.1+cpu"],
        "tensorflow.version": ["2.10.0", "2.16.1"],
        "cudnn.version": ["8.9.2", "9.1.0"],
        "toolkit.version": ["10.1", "12.4"],
        "gcc.version": ["9.4", "14.2"],
        "matlab.release": ["R2014b", "R2021a"],
        "python.fault": ["its interpreter is gone"],
        "shm.size": ["64 MiB", "8 GiB"],
        "limit.open_files": [256, 4096],
        "limit.address_space": [None, "1 GiB"],
        "job.scheduler": ["slurm"],
        "job.has_gpus": [True, False],
        VISIBLE: ["", "0", "2"],
        "env.LD_LIBRARY_PATH": ["/usr/lib", "lib:"],
    }
)
MI210 = {"gpu.name": "Instinct MI210", "gpu.vendor": "amd", "gpu.gfx": "gfx90a"}
STATES = [{}, FULL, HELD, {"gpu.lost": True}, {"gpu.ecc_errors": 2}]
GPUS = st.sampled_from([card | state for card in (H100, GTX_1080, MI210) for state in STATES])
FILES = [binary("sm_80"), binary("compute_80", isa="8.4"), binary("sm_80", opaque=True)]
LINES = [ErrorLine("out-of-memory", 3, "CUDA out of memory")]
PARTS = st.fixed_dictionaries(
    {
        "gpus": st.none() | st.lists(GPUS, max_size=2),
        "opencl": st.sampled_from([None, [], [CLOVER]]),
        "hidden_gpus": st.sampled_from([[], [H100 | {"gpu.hidden_by": "driver"}]]),
        "binaries": st.lists(st.sampled_from(FILES), max_size=1),
        "error_lines": st.sampled_from([[], LINES]),
    }
)
REQUIREMENTS = ["gpu.count>=1", "opencl.count>=1", "toolkit.version>=12", "gpu.memory>=16 GB"]
NEEDS = st.lists(st.sampled_from(REQUIREMENTS), max_size=2).map(lambda asked: needing(*asked))


@settings(max_examples=300)
@given(HOST, PARTS, NEEDS)
def test_the_same_facts_give_the_same_findings_under_every_origin(facts, parts, needs):
    probed, *others = (having(origin, facts, **parts) for origin in ORIGINS)
    for name in RULES.keys() - ASKING.keys():
        expected = findings(RULES[name], probed, needs)
        for origin, other in zip(ORIGINS[1:], others, strict=True):
            found = findings(RULES[name], other, needs)
            if origin == "planned" and len(found) == len(expected):
                # A planned build is changed in the project's files, and not by an install.
                found = [replace(a, fix=b.fix) for a, b in zip(found, expected, strict=True)]
            assert found == expected, name


@settings(max_examples=100)
@given(HOST, PARTS, st.data())
def test_json_and_locks_keep_each_facts_origin_and_precision(facts, parts, data):
    snapshot = snapshot_of(facts, **parts)
    records = st.builds(
        Provenance,
        origin=st.sampled_from(ORIGINS[1:]),
        precision=st.sampled_from(["exact", "prefix"]),
    )
    for readings in snapshot.readings:
        drawn = {name: data.draw(st.none() | records) for name in readings.values}
        readings.provenance = {name: record for name, record in drawn.items() if record}
    read = Snapshot.from_dict(snapshot.to_dict())
    assert (read.readings, read.binaries) == (snapshot.readings, snapshot.binaries)
    locked = parse_machines(format_lock(Lock(locked_part(snapshot, None))), "lock")[0].snapshot
    for kept, whole in zip([locked.facts, *locked.gpus], snapshot.readings, strict=False):
        for fact, _ in kept.items():
            assert kept.origin(fact) == whole.origin(fact), fact.name
            assert kept.precision(fact) == whole.precision(fact), fact.name


LOG = """\
PyTorch version: 2.1.0
GCC version: (Ubuntu 11.4.0) 11.4.0
GPU 0: Tesla T4
Nvidia driver version: 470.57.02
numpy==1.26.4
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""


def test_a_live_machine_takes_a_logs_error_lines_and_keeps_its_own_facts():
    snapshot = snapshot_of({"driver.version": "570.86.10"}, gpus=[H100])
    snapshot.facts.complete.add(ALL_PACKAGES)
    assert judge(snapshot, needing()).ok
    snapshot.merge(pastes.read(LOG))
    for mixed in (snapshot, Snapshot.from_dict(snapshot.to_dict())):
        origins = {fact.name: mixed.origin(fact) for fact, _ in mixed.facts.items()}
        assert (origins["driver.version"], origins["gcc.version"]) == ("probed", "tool")
        assert str(mixed.get(lookup("driver.version"))) == "570.86.10"
        assert mixed[lookup("package.numpy")] is None
        assert mixed.gpu_models() == ["1 x NVIDIA H100 80GB HBM3"]
        result = judge(mixed, needing())
        assert raised(result) == ["error[arch-not-built]"]
        assert "9.0" in result.findings[0].fix
