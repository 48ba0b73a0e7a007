import json

import pytest

from envlock.model.installs import PackageSource
from envlock.model.lock import Lock, locked_part
from envlock.model.privacy import mask_for, unmasked
from envlock.project.lock import format_lock
from envlock.render import markdown
from envlock.rules.judge import judge
from tests.support.snapshots import H100, needing, snapshot_of

UUID = "GPU-0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
NAMES = {"host.name": "vm.lab.example", "user.name": "jdoe", "user.home": "/nfs/u/jdoe"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/nfs/u/jdoe/env/bin/python", "~/env/bin/python"),
        ("/nfs/u/jdoe2/env", "/nfs/u/jdoe2/env"),
        ("/scratch/JDoe/run_jdoe.log", "/scratch/<user>/run_<user>.log"),
        ("/opt/vm/nvml/libnvml.so", "/opt/<host>/nvml/libnvml.so"),
        ("jdoe@vm.lab.example:~$", "<user>@<host>:~$"),
        ("/home/other/lib:/usr/lib", "/home/<user>/lib:/usr/lib"),
        (r"C:\Users\other\env", r"C:\Users\<user>\env"),
        ("https://me:secret@git.example/x.git", "https://git.example/x.git"),
        ("ssh://git@git.example/x.git", "ssh://git@git.example/x.git"),
        ("https://x.example/a?token=abc&b=1", "https://x.example/a"),
        ("a?token=abc&b=1", "a?token=<secret>&b=1"),
        ("see https://vm.org/jdoe, /opt/jdoe", "see https://vm.org/jdoe, /opt/<user>"),
        ("tcp://vm.lab.example:29500", "tcp://<host>:29500"),
        (f"{UUID},GPU-0b1c2d3e", "GPU-<uuid>,GPU-<uuid>"),
        ("a vm with nvml", "a vm with nvml"),
    ],
)
def test_mask(text, expected):
    mask = mask_for(snapshot_of(NAMES))
    assert mask(text) == expected
    assert mask(expected) == expected


def test_a_host_named_after_the_system_costs_no_fact():
    snapshot = snapshot_of({"host.name": "ubuntu", "user.name": "ubuntu", "os.name": "Ubuntu"})
    assert judge(snapshot, needing()).to_dict()["snapshot"]["facts"] == {"os.name": "Ubuntu"}


def test_a_home_that_is_no_path_masks_nothing():
    assert mask_for(snapshot_of({"user.home": "13.0"}))("13.0") == "13.0"


def test_nothing_shared_names_a_person_a_host_or_a_card():
    facts = {
        "python.version": "3.12.1",
        "python.path": "/nfs/u/jdoe/env/bin/python",
        "env.CUDA_VISIBLE_DEVICES": UUID,
        "env.XLA_FLAGS": "--xla_dump_to=/scratch/jdoe",
        "package.mine": "1.0",
    }
    snapshot = snapshot_of(
        NAMES | facts,
        gpus=[H100 | {"gpu.uuid": UUID, "gpu.selector": UUID}],
        package_sources=[PackageSource("mine", "editable", "/nfs/u/jdoe/src")],
    )
    result = judge(snapshot, needing("package.mine>=2"))
    lock = format_lock(Lock(locked_part(snapshot, None)))
    for shared in (json.dumps(result.to_dict()), markdown.render(result), lock):
        assert "H100" in shared
        assert not [secret for secret in ("jdoe", "vm.lab", "0b1c2d3e") if secret in shared]
    assert "~/src" in lock


def test_reports_list_the_stack_and_named_packages_without_package_sources():
    packages = {"package.torch": "2.5.1", "package.named": "1", "package.in-house": "1"}
    snapshot = snapshot_of(
        packages, package_sources=[PackageSource("torch", "git", "https://x.example/t", "ab")]
    )
    snapshot.facts.complete = {"packages", "origins"}
    result = judge(snapshot, needing("package.named=1"))
    short, whole = (result.to_dict(all_packages=every)["snapshot"] for every in (False, True))
    assert set(short["facts"]) == {"package.torch", "package.named"}
    assert short["complete"] == ["stack-packages"]
    assert set(whole["facts"]) == set(packages)
    assert "origins" not in short | whole


def test_a_masked_path_becomes_the_next_users():
    assert unmasked("file://~/a/<user>", "/home/b", "b") == "file:///home/b/a/b"
