"""A paste and a snapshot of the same machine get the same judgement."""

import json
from pathlib import Path

import pytest

from tests.support.command import check, envlock

PASTE = "PyTorch version: 2.1.0\ncuDNN 8.9\n"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"
UBUNTU = "OS: Ubuntu 22.04.3 LTS (x86_64)\n"


def saved(facts, name="machine.json", **rest):
    Path(name).write_text(json.dumps({"facts": facts, **rest}))
    return name


@pytest.mark.parametrize(
    ("torch", "cudnn", "code"),
    [("2.1.0+cu121", "8.9.2", 0), ("2.1.1+cu121", "8.9.2", 1), ("2.1.0+cu121", "8.8.1", 1)],
)
def test_a_lock_from_a_paste_agrees_with_diff(torch, cudnn, code):
    Path("paste.txt").write_text(PASTE)
    machine = saved({"torch.version": torch, "cudnn.version": cudnn})
    assert envlock("lock", "--from", "paste.txt").code == 0
    assert envlock("diff", "paste.txt", machine).code == code
    assert check("--from", machine, "--lock", "envlock.lock").code == code


def test_a_lock_from_a_machine_still_pins_every_place():
    assert envlock("lock", "--from", saved({"cudnn.version": "8.9"}, "old.json")).code == 0
    ran = check("--from", saved({"cudnn.version": "8.9.2"}), "--lock", "envlock.lock")
    assert ran.raised == ["error[lock-drift]"]


@pytest.mark.parametrize(
    "fault",
    [
        MISMATCH,
        "AssertionError: Torch not compiled with CUDA enabled\n",
        "RuntimeError: Not compiled with GPU support\n",
        "export CUDA_VISIBLE_DEVICES=-1\n",
        "RuntimeError: CUDA error: CUDA driver is a stub library\n",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device\n",
    ],
)
def test_skipping_gpus_skips_their_faults_in_a_paste(fault):
    assert check("--from", "-", stdin=UBUNTU + fault).raised
    ran = check("--skip", "gpu", "--from", "-", stdin=UBUNTU + fault)
    assert (ran.code, ran.raised) == (0, [])


def test_skipping_gpus_skips_the_same_fault_in_a_snapshot():
    machine = saved({"os.name": "Ubuntu", "driver.nvml_status": 18})
    assert check("--from", machine).raised == ["error[driver-mismatch]"]
    assert check("--skip", "gpu", "--from", machine).code == 0


def test_skipping_gpus_keeps_other_error_lines_and_says_what_it_left_out():
    full = "OSError: [Errno 28] No space left on device\n"
    ran = check("--skip", "gpu", "--from", "-", stdin=MISMATCH + full)
    assert ran.raised == ["error[disk-full]"]
    ran = envlock("check", "--skip", "gpu", "--from", "-", stdin=MISMATCH)
    assert ran.code == 0 and "some of its error lines (--skip gpu)" in ran.out
    assert check("--skip", "gpu", "--from", "-", stdin="It fails.\n").code == 3


def test_skipping_data_skips_its_faults_in_a_paste():
    paste = UBUNTU + "lmdb.CorruptedError: mdb_get: MDB_CORRUPTED: Located page was wrong type\n"
    assert check("--from", "-", stdin=paste).raised == ["error[data-unreadable]"]
    assert check("--skip", "data", "--from", "-", stdin=paste).code == 0


def test_the_fix_for_a_lock_from_a_paste_removes_no_package_that_the_paste_left_out():
    Path("paste.txt").write_text(PASTE)
    assert envlock("lock", "--from", "paste.txt").code == 0
    installed = {
        "torch.version": "2.2.0",
        "package.torch": "2.2.0",
        "package.torchvision": "0.17.0",
    }
    ran = check("--from", saved(installed | {"cudnn.version": "8.9.2"}), "--lock", "envlock.lock")
    assert [finding["fix"] for finding in ran.json["findings"]] == [
        "pip install --no-deps --force-reinstall torch==2.1.0"
    ]


@pytest.mark.parametrize(
    ("required", "expected"),
    [("shm.size>=32 MB", []), ("gpu.count>=0", ["warning[shm-too-small]"])],
)
def test_a_stated_need_of_shared_memory_judges_a_paste_too(required, expected):
    df = "Filesystem Size Used Avail Use% Mounted on\nshm 64M 0 64M 0% /dev/shm\n"
    Path("paste.txt").write_text(f"PyTorch version: 2.1.0\n{df}")
    for source in ("paste.txt", saved({"shm.size": 64 * 2**20, "torch.version": "2.1.0"})):
        assert check("--from", source, "--require", required).raised == expected


def test_a_stored_result_of_a_paste_keeps_its_meaning():
    """Format 1 said `pasted` once, for all of its facts."""
    facts = {"cudnn.version": "8.9", "gpu.count": 1, "env.CUDA_VISIBLE_DEVICES": "2"}
    sources = {"gpu.count": {"line": 1, "text": "has one GPU"}}
    ran = check(
        "--from", saved(facts, pasted=True, sources=sources), "--require=cudnn.version>=8.9.2"
    )
    assert (ran.json["verdict"], ran.raised) == ("undetermined", ["warning[device-hidden]"])
    assert ran.json["snapshot"]["pasted"] is True
    assert check("--from", saved(facts), "--require=cudnn.version>=8.9.2").code == 1
