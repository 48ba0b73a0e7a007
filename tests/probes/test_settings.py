"""Variables are judged as the real libraries take them."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from envlock.knowledge import allocator
from envlock.model.values import Version
from envlock.probes.host import network
from tests.support import downloads
from tests.support.command import check, environment, envlock
from tests.support.runs import findings, probed, really_runs, script
from tests.support.sites import Site
from tests.support.snapshots import raised

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="interfaces are read on Linux")

GROUP = script("torch.distributed.init_process_group")
ALLOCATOR_SETTINGS = [
    *("", "expandable_segments:True", "expandable_segments:True,", " expandable_segments : False"),
    *("expandable_segments:true", "expandable_segments=True", ",expandable_segments:True", "no:1"),
    *("expandable_segments:True;max_split_size_mb:128", "max_split_size_mb:128;backend:native"),
    *(f"max_split_size_mb:{size}" for size in ("20", "19", "128MB", "-1", "x", "")),
    *(f"garbage_collection_threshold:{share}" for share in ("1", ".6", "0", "80")),
    *(f"roundup_power2_divisions:{count}" for count in ("4", "3", "[256:1,512:2,>:4]")),
    *("backend:native", "backend:async", "'expandable_segments:True'", "max_split_size_mb"),
    *("large_segment_size_mb:12,max_split_size_mb:15", "backend:native,,max_split_size_mb:64"),
    *("per_process_memory_fraction:1", "per_process_memory_fraction:1.5"),
    *(
        "pinned_num_register_threads:8,pinned_use_cuda_host_register:True",
        "throw_on_cudamalloc_oom:1",
    ),
]
# Each `attempt` below is one library's own way to take a value.
EACH = """
import json, os, sys
def takes(value):
    try:
        attempt(value)
    except Exception:
        return False
    return True
print(json.dumps([takes(value) for value in json.loads(sys.argv[1])]))"""
ALLOCATOR = "import torch\nattempt = torch._C._accelerator_setAllocatorSettings"
GLOO = """import torch.distributed as ranks
def attempt(value):
    os.environ["GLOO_SOCKET_IFNAME"] = value
    ranks.init_process_group("gloo", store=ranks.HashStore(), rank=0, world_size=1)
    ranks.destroy_process_group()"""
NCCL = """import ctypes, sys
sys.exit(ctypes.CDLL({!r}).ncclGetUniqueId(ctypes.create_string_buffer(128)))"""


def taken(python, attempt, values):
    command = [python, "-B", "-c", attempt + EACH, json.dumps(values)]
    output = subprocess.run(command, env=environment(), capture_output=True, check=True).stdout
    return dict(zip(values, json.loads(output.splitlines()[-1]), strict=True))


def is_matched(variable, value):
    return not network.unmatched({variable: value}, network.interfaces())


@pytest.mark.downloads
def test_the_allocators_settings_are_parsed_as_torch_parses_them():
    torch = Version.parse("2.14.1")
    ours = {value: not allocator.refusals(value, torch) for value in ALLOCATOR_SETTINGS}
    assert ours == taken(downloads.torch_cuda(), ALLOCATOR, ALLOCATOR_SETTINGS)


@pytest.mark.downloads
def test_interfaces_are_chosen_as_gloo_chooses_them():
    values = ["lo", "lo,", "absent0", "lo,absent0", "=lo", "x", "", "lo "]
    ours = {value: is_matched("GLOO_SOCKET_IFNAME", value) for value in values}
    assert ours == taken(downloads.torch_cpu(), GLOO, values)


@pytest.mark.downloads
@pytest.mark.parametrize(
    "value", ["lo", "=lo", "=l", "l,", "absent0", "absent0,lo", '"lo"', "lo:1", "^absent", "^ALL"]
)
def test_interfaces_are_chosen_as_nccl_chooses_them(value):
    value = value.replace("ALL", ",".join(network.interfaces()))
    python = downloads.torch_cuda()
    (library,) = python.parents[1].glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2")
    starts = really_runs(python, NCCL.format(str(library)), {"NCCL_SOCKET_IFNAME": value})
    assert is_matched("NCCL_SOCKET_IFNAME", value) == starts


JAX_SETTINGS = [
    *(f"JAX_PLATFORMS={value}" for value in ("cpu", "cuda,cpu", "CPU", "gpu", "cuda", "cpu,")),
    *("JAX_PLATFORM_NAME=CPU", "JAX_PLATFORM_NAME=cuda", "JAX_ENABLE_X64=2", "JAX_ENABLE_X64=On"),
    "XLA_PYTHON_CLIENT_MEM_FRACTION=80%",
]


@pytest.mark.downloads
@pytest.mark.parametrize("setting", JAX_SETTINGS)
def test_a_jax_setting_is_an_error_exactly_when_jax_stops(setting):
    python, env = downloads.torch_cpu(), dict([setting.split("=")])
    starts = really_runs(python, "import jax; jax.devices()", env)
    found = raised(findings(probed(python, script("jax.jit", uses=("jax",)), env)))
    assert found == ([] if starts else ["error[setting-invalid]"])


@pytest.mark.downloads
def test_the_trial_proves_that_no_plugin_brings_a_platform():
    python, run, env = (
        downloads.torch_cpu(),
        script("jax.jit", uses=("jax",)),
        {"JAX_PLATFORMS": "nvidia"},
    )
    assert raised(findings(probed(python, run, env))) == ["warning[setting-invalid]"]
    assert raised(findings(probed(python, run, env, depth="full"))) == ["error[setting-invalid]"]


@pytest.mark.downloads
def test_a_group_forms_without_calling_the_jobs_master():
    with socket.create_server(("127.0.0.1", 0)) as master:
        master.setblocking(False)
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": master.getsockname()[1]}
        env |= {"RANK": "3", "WORLD_SIZE": "8", "GLOO_SOCKET_IFNAME": "lo"}
        snapshot = probed(downloads.torch_cpu(), GROUP, env, depth="full")
        with pytest.raises(BlockingIOError):
            master.accept()
    assert [(trial.name, trial.status) for trial in snapshot.trials] == [("Gloo", "ok")]


@pytest.mark.downloads
def test_a_bad_interface_and_the_trial_that_it_fails_are_one_finding():
    env = {"GLOO_SOCKET_IFNAME": "192.0.2.7"}
    snapshot = probed(downloads.torch_cpu(), GROUP, env, depth="full")
    (found,) = findings(snapshot)
    assert raised([found]) == ["error[setting-invalid]"]
    assert found.evidence[-1].endswith("Unable to find address for: <address>")


@pytest.mark.downloads
def test_a_group_that_fails_for_another_variable_is_named():
    env = {"GLOO_DEVICE_TRANSPORT": "PIGEON", "GLOO_SOCKET_IFNAME": "lo"}
    snapshot = probed(downloads.torch_cpu(), GROUP, env, depth="full")
    assert raised(findings(snapshot)) == ["error[interconnect-broken]"]


HIDDEN = {
    "10.1.2.3": "<address>",
    "to 10.1.2.3:29500.": "to <address>:29500.",
    "[fe80::1]:80": "[<address>]:80",
    "enx00e04c680001,eth0": "enx<address>,eth0",
    "node7 and node7.lab.example": "<host> and <host>",
    "c10::Error in device.cc:84 of 2.14.1, eth0:1": "c10::Error in device.cc:84 of 2.14.1, eth0:1",
}


@pytest.mark.parametrize("text", HIDDEN)
def test_addresses_are_hidden(text):
    assert network.without_addresses(text, "node7.lab.example") == HIDDEN[text]


def test_judged_variables_are_no_facts_and_no_drift_and_can_still_be_required():
    site = Site("env")
    site.install_torch(cuda=None)
    options = ("--python", site.prefix, "--skip", "gpu")
    assert envlock("lock", "--python", site.prefix).code == 0
    assert "run_setups" not in Path("envlock.lock").read_text()
    env = {"NCCL_SOCKET_IFNAME": "192.0.2.7", "PYTORCH_ALLOC_CONF": "backend:native"}
    ran = check(*options, "--match", "exact", "--require", "env.NCCL_SOCKET_IFNAME=true", env=env)
    assert (ran.code, ran.raised) == (0, [])
    assert "192.0.2.7" not in ran.out and "<address>" in ran.out
