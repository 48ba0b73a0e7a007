"""A whole machine as a snapshot, with something in every part that a lock holds."""

from envlock.model.data import DataStore
from envlock.model.installs import PackageSource
from envlock.model.lock import Lock, locked_part
from envlock.model.runs import KernelRun
from tests.support.snapshots import H100, snapshot_of

FACTS = {
    "os.system": "linux",
    "os.name": "Ubuntu",
    "os.version": "24.04",
    "os.kernel": "6.8.0-49",
    "cpu.arch": "x86_64",
    "cpu.count": 16,
    "driver.version": "570.133.07",
    "driver.cuda": "12.8",
    "matlab.release": None,
    "toolkit.version": None,
    "python.version": "3.12.3",
    "torch.version": "2.7.0+cu126",
    "torch.cuda": "12.6",
    "package.torch": "2.7.0+cu126",
    "package.numpy": "2.1.3",
    "package.tqdm": "4.67.1",
    "package.trainer": "0.3",
    "env.CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}
TRAINER = PackageSource("trainer", "git", "https://git.example/trainer.git", "a" * 40)


def machine(
    changes=None, *, gpus=(H100, H100), digest="1:aaaa", data="f1", package_sources=(TRAINER,)
):
    snapshot = snapshot_of(
        FACTS | (changes or {}),
        gpus=list(gpus),
        kernels=[KernelRun("cuda", n, "matmul", "ok", digest) for n in range(len(gpus))],
        data=[DataStore("data/train", kind="lmdb", fingerprint=data)],
        package_sources=list(package_sources),
    )
    snapshot.facts.complete = {"packages", "origins", "variables"}
    return snapshot


def lock_of(snapshot, *match):
    return Lock(locked_part(snapshot, None), *match)
