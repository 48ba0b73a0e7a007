"""What NVML's answers and failures make of a GPU, through the stand-in driver."""

import json
import re
import subprocess
import sys

import pytest

from envlock.model.facts import driver
from envlock.model.facts.host import OS_CONTAINER
from envlock.model.gpu_use import may_be_in_use, why_broken
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed
from tests.support.command import environment
from tests.support.needs import ROOT
from tests.support.snapshots import raised

GIB = 2**30
ONE, TWO = "gpu.count>=1", "gpu.count>=2"
UNHEALTHY = ["error[gpu-unhealthy]"]


def listed(tmp_path, gpus, changes=None, **options):
    return probed(standin.machine(tmp_path, gpus, **options) | (changes or {}), depth="facts")


def not_read(result):
    return [line.text for line in result.checked if line.subject == "GPUs" and not line.ran]


def known_facts(gpu):
    return gpu.encode()[0]


@pytest.mark.parametrize("version", ["580.65.06", "550.54.14"])
def test_a_gpu_that_cuda_leaves_out_until_a_reset(tmp_path, version):
    snapshot = listed(tmp_path, [card("H100", needs_reset=True), "H100"], driver=version)
    assert list(map(why_broken, snapshot.gpus)) == [None, "the GPU needs a reset"]
    for requirements in ([], [TWO]):
        result = judged(snapshot, *requirements)
        assert (raised(result), not_read(result)) == (UNHEALTHY, [])
        assert result.findings[0].summary.endswith("needs a reset")
        assert "nvidia-smi --gpu-reset -i 0" in result.findings[0].fix


@pytest.mark.parametrize("status", [100, 999])
def test_a_containers_only_gpu_needs_a_reset(tmp_path, status):
    snapshot = listed(tmp_path, [card("H100", needs_reset=True)], faults={"cuInit": status})
    snapshot.facts[OS_CONTAINER] = "docker"
    assert raised(judged(snapshot, ONE)) == UNHEALTHY


def test_a_reset_that_keeps_nvml_from_starting(tmp_path):
    snapshot = listed(tmp_path, ["H100"], faults={"nvmlInitWithFlags": 16, "cuInit": 100})
    result = judged(snapshot, ONE)
    assert raised(result) == UNHEALTHY
    assert "needs a reset" in result.findings[0].summary


@pytest.mark.parametrize("fault", [{"needs_reset": True}, {"recovery_action": 1}])
def test_a_broken_card_in_mig_mode_counts_once(tmp_path, fault):
    snapshot = listed(tmp_path, [card("MIG", **fault)])
    assert (len(snapshot.gpus), len(snapshot.hidden_gpus)) == (1, 6)
    assert raised(judged(snapshot, ONE)) == UNHEALTHY


# The card, the driver, and the finding's severity before and after kernels have run.
ECC = {
    "the driver asks for nothing": (card("H100", ecc_errors=1), "580.65.06", "warning", "warning"),
    "the driver asks for a reset": (
        card("H100", ecc_errors=1, remap_pending=True, recovery_action=1),
        "580.65.06",
        "error",
        "error",
    ),
    "an older driver, and the row is set aside": (
        card("H100", ecc_errors=1, remap_pending=True),
        "550.54.14",
        "warning",
        "warning",
    ),
    "an older driver, and no row": (card("H100", ecc_errors=1), "550.54.14", "error", "warning"),
    "an older driver, and a wrong kernel": (
        card("H100", ecc_errors=1, wrong="reduce"),
        "550.54.14",
        "error",
        "error",
    ),
    "before Ampere": (card("T4", ecc_errors=1, remap_pending=True), "580.65.06", "error", "error"),
}


@pytest.mark.parametrize("case", ECC)
def test_whether_an_ecc_error_is_contained(tmp_path, case):
    gpu, version, *severities = ECC[case]
    env = standin.machine(tmp_path, [gpu], version)
    for depth, severity in zip(["facts", "kernels"], severities, strict=True):
        assert raised(judged(probed(env, depth=depth), ONE)) == [f"{severity}[gpu-unhealthy]"]


def test_a_remap_that_mig_hides_is_said_to_be_unread(tmp_path):
    result = judged(listed(tmp_path, [card("MIG", remap_failed=True)]), ONE)
    assert result.verdict == "pass"
    assert not_read(result) == ["the remapped rows of GPU 0 (NVML does not give it in MIG mode)"]


def test_a_failed_remap_rejects_where_its_field_answers_under_mig(tmp_path):
    result = judged(listed(tmp_path, [card("MIG", remap_failed=True, mig_remap_fields=True)]), ONE)
    assert (raised(result), not_read(result)) == (UNHEALTHY, [])


@pytest.mark.parametrize("version", ["580.65.06", "470.256.02"])
def test_a_counter_that_a_card_lacks_is_not_unread(tmp_path, version):
    assert not_read(judged(listed(tmp_path, ["H100", "T4", "GTX 1080"], driver=version))) == []


def test_health_is_said_to_be_unread_without_nvml(tmp_path):
    result = judged(listed(tmp_path, ["T4", "T4"], faults={"nvmlInitWithFlags": 999}))
    assert not_read(result) == ["the health of GPUs 0, 1 (NVML does not describe this GPU)"]


CACHED = card("GH200", memory_used=94 * GIB)
# The card, the driver, whether it may be in use, and the findings.
MEMORY = {
    "page cache": (CACHED, "580.65.06", False, []),
    "a driver without the query": (CACHED, "535.104.05", False, []),
    "a model that only the query shows": (
        card("GH200", name="NVIDIA Graphics Device", memory_used=94 * GIB),
        "580.65.06",
        False,
        [],
    ),
    "a small process too": (card("GH200", memory_used=94 * GIB, held_by=1), "580.65.06", True, []),
    "a process of unknown size": (
        card("GH200", memory_used=94 * GIB, held_by=1, process_memory=-1),
        "580.65.06",
        True,
        [],
    ),
    "a process that fills it": (
        card("GH200", memory_used=94 * GIB, held_by=1, process_memory=94 * GIB),
        "580.65.06",
        True,
        ["error[gpu-busy]"],
    ),
    "no NUMA node": (card("H100", memory_used=79 * GIB), "580.65.06", True, ["error[gpu-busy]"]),
}


@pytest.mark.parametrize("case", MEMORY)
def test_the_systems_cache_is_not_anothers_use(tmp_path, case):
    gpu, version, in_use, findings = MEMORY[case]
    snapshot = listed(tmp_path, [gpu], driver=version)
    assert (may_be_in_use(snapshot.gpus[0]), raised(judged(snapshot, ONE))) == (in_use, findings)


HEALTH = {"recovery_action", "ecc_errors", "remap_pending", "remap_failed", "slowdown", "lost"}
OF_A_HANDLE = HEALTH | {"link_width", "max_link_width", "memory", "memory_free", "processes"}
OF_A_HANDLE |= {"used_by_job", "nvlinks", "nvlinks_up"}
# By the library's name of each call, the facts of a whole GPU that nothing else can give.
CALLS = {
    "nvmlInitWithFlags": OF_A_HANDLE | {"index"},
    "nvmlSystemGetDriverVersion": set(),
    "nvmlDeviceGetCount_v2": set(),
    "nvmlDeviceGetHandleByIndex_v2": OF_A_HANDLE,
    "nvmlDeviceGetPciInfo_v3": set(),
    "nvmlDeviceGetCudaComputeCapability": set(),
    "nvmlDeviceGetComputeMode": set(),
    "nvmlDeviceGetFieldValues": {"recovery_action"},
    "nvmlDeviceGetTotalEccErrors": {"ecc_errors"},
    "nvmlDeviceGetPerformanceState": {"link_width"},
    "nvmlDeviceGetCurrentClocksEventReasons": set(),
    "nvmlDeviceGetCurrentClocksThrottleReasons": set(),
    "nvmlDeviceGetVirtualizationMode": set(),
    "nvmlDeviceGetCurrPcieLinkWidth": {"link_width"},
    "nvmlDeviceGetMaxPcieLinkWidth": {"max_link_width"},
    "nvmlDeviceGetMigMode": set(),
    "nvmlDeviceGetMaxMigDeviceCount": set(),
    "nvmlDeviceGetMigDeviceHandleByIndex": set(),
    "nvmlDeviceGetRemappedRows": set(),
    "nvmlDeviceGetRetiredPagesPendingStatus": set(),
    "nvmlDeviceGetUUID": set(),
    "nvmlDeviceGetName": set(),
    "nvmlDeviceGetComputeRunningProcesses_v3": set(),
    "nvmlDeviceGetComputeRunningProcesses_v2": set(),
    "nvmlDeviceGetMemoryInfo": {"memory", "memory_free"},
    "nvmlDeviceGetNumaNodeId": set(),
}
OF_A_SLICE = {"uuid", "selector", "memory", "memory_free", "processes", "used_by_job"}
# What a slice, and a card that retires pages, lose beside that.
ALSO_LOST = {
    "nvmlInitWithFlags": (OF_A_SLICE, set()),
    "nvmlDeviceGetHandleByIndex_v2": (OF_A_SLICE, set()),
    "nvmlDeviceGetMigDeviceHandleByIndex": (OF_A_SLICE, set()),
    "nvmlDeviceGetUUID": (OF_A_SLICE, set()),
    "nvmlDeviceGetRetiredPagesPendingStatus": (set(), {"remap_pending"}),
}
# The stand-in's CUDA numbers these as its NVML does.
EVERY_KIND = [card("H100", remap_failed=True), "MIG", "T4"]
LISTING = "".join(path.read_text() for path in (ROOT / "envlock/probes/gpus").glob("nvml*.py"))
IN_PYNVML = re.findall(r'"(nvml\w+)"', LISTING)


def pynvml_name(call):
    return call if call in IN_PYNVML else re.sub(r"_v\d$|WithFlags$", "", call)


def test_the_table_has_every_call_of_the_probe():
    assert set(map(pynvml_name, CALLS)) == set(IN_PYNVML)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return listed(tmp_path_factory.mktemp("sound"), EVERY_KIND)


@pytest.mark.parametrize("how", ["fails", "is not in the library"])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
def test_one_call_loses_only_its_own_facts(tmp_path, sound, call, how):
    options = {"faults": {call: 999}} if how == "fails" else {"without": [call]}
    snapshot = listed(tmp_path, EVERY_KIND, **options)
    assert snapshot.failures == []
    also_lost = (set(), *ALSO_LOST.get(call, (set(), set())))
    for before, after, also in zip(sound.gpus, snapshot.gpus, also_lost, strict=True):
        old, new = known_facts(before), known_facts(after)
        changed = {name[4:] for name in old if name not in new or old[name] != new[name]}
        assert changed == {name for name in CALLS[call] | also if f"gpu.{name}" in old}
        # CUDA has its own figure for memory, and its own names for a slice.
        assert not {f"gpu.{name}" for name in changed - {"memory", "uuid", "selector"}} & set(new)
    result = judged(snapshot, "gpu.count=3")
    assert raised(result) == ([] if "remap_failed" in CALLS[call] else UNHEALTHY)
    if (CALLS[call] | also_lost[2]) & HEALTH:
        assert not_read(result) != not_read(judged(sound))


LIST_WITHOUT = """
import json, sys, pynvml
for name in sys.argv[1:]:
    vars(pynvml).pop(name, None)
from envlock.model.readings import Readings
from envlock.probes.gpus import nvml
units = [record.encode() for record in nvml.list_gpus() if isinstance(record, Readings)]
print(json.dumps(sorted(units, key=lambda unit: unit[0]["gpu.index"])))
"""


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
def test_a_name_that_pynvml_lacks_is_like_one_that_the_library_lacks(tmp_path, call):
    def units(env, *names):
        command = [sys.executable, "-I", "-c", LIST_WITHOUT, *names]
        return json.loads(subprocess.check_output(command, env=environment(env)))

    expected = units(standin.machine(tmp_path, EVERY_KIND, without=[call]))
    assert units(standin.machine(tmp_path, EVERY_KIND), pynvml_name(call)) == expected


def test_each_form_of_a_query_stands_in_for_the_other(tmp_path):
    hot = [card("H100", throttle=0x40)]
    forms = [call for call in CALLS if call.endswith("Reasons")]
    for form in forms:
        assert column(listed(tmp_path, hot, without=[form]).gpus, "gpu.slowdown") != [None]
    result = judged(listed(tmp_path, hot, without=forms))
    assert not_read(result) == ["the clock limits of GPU 0 (NVML says: Function Not Found)"]


# The older form of a query is tried only when the newer one fails.
AFTER_A_FAILURE = {
    "nvmlDeviceGetCurrentClocksThrottleReasons": "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetComputeRunningProcesses_v2": "nvmlDeviceGetComputeRunningProcesses_v3",
}
QUERIES = [call for call in CALLS if re.match("nvmlDeviceGet(?!Count)", call)]


@pytest.mark.parametrize("query", [*QUERIES, "field230", "field144", "field145"])
def test_any_query_can_show_a_fault(tmp_path, query):
    model = "H100" if "Numa" in query else "MIG"
    before = {AFTER_A_FAILURE[query]: 3} if query in AFTER_A_FAILURE else {}
    gpus = [card(model, faults=before | {query: status}) for status in (15, 16)]
    snapshot = listed(tmp_path, [*gpus, model])
    assert list(map(why_broken, snapshot.gpus)) == [
        "the GPU is lost",
        "the GPU needs a reset",
        None,
    ]
    assert raised(judged(snapshot)) == UNHEALTHY * 2
    assert snapshot[driver.DRIVER_NVML_STATUS] == 0


@pytest.mark.parametrize(
    ("version", "findings"), [("580.65.06", ["error[gpu-busy]"]), ("535.104.05", [])]
)
def test_an_mps_control_file_counts_only_where_the_driver_cannot_say(tmp_path, version, findings):
    (tmp_path / "control").touch()
    held = card("T4", mode="exclusive", held_by=2**22 + 1)
    snapshot = listed(tmp_path, [held], {"CUDA_MPS_PIPE_DIRECTORY": tmp_path}, driver=version)
    assert raised(judged(snapshot, ONE)) == findings


@pytest.mark.parametrize(("is_client", "findings"), [(True, []), (False, ["error[gpu-busy]"])])
def test_an_mps_server_shares_a_gpu_only_with_its_clients(tmp_path, is_client, findings):
    command = ["nvidia-cuda-mps-server"]
    with subprocess.Popen(command, executable="cat", stdin=subprocess.PIPE) as server:
        held = card("T4", mode="exclusive", held_by=server.pid, mps=is_client)
        assert raised(judged(listed(tmp_path, [held]), ONE)) == findings


@pytest.mark.parametrize("without", [[], ["libnvidia-ml"]])
def test_an_unlicensed_vgpu(tmp_path, without):
    snapshot = listed(tmp_path, [card("A100", virtual=2)], faults={"cuInit": 102}, without=without)
    result = judged(snapshot, ONE)
    assert raised(result) == ["error[driver-missing]"]
    assert "no license" in result.findings[0].summary
    assert "nvidia-gridd" in result.findings[0].fix
