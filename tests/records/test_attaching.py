"""The manual's ways to attach a record work with the real packages, offline."""

import re
from pathlib import Path

import pytest

from tests.support import downloads
from tests.support.command import envlock
from tests.support.needs import ROOT
from tests.support.packages import run
from tests.support.records import QUICK, ending, record, recorded, script

pytestmark = pytest.mark.downloads

PAGE = (ROOT / "docs/crash.md").read_text()


def train(python, package):
    (block,) = (b for b in re.findall(r"(?s)```python\n(.*?)```", PAGE) if f"import {package}" in b)
    script(block)
    env = downloads.TRACKERS_OFFLINE | {"HOME": Path("home").absolute()}
    ran = recorded(python, "train.py", env=env | {"MLFLOW_TRACKING_URI": "mlruns"})
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize(
    "package, place", [("wandb", "wandb/latest-run/files"), ("mlflow", "mlruns/*/*/artifacts")]
)
def test_a_trackers_copy_reads_as_the_record(package, place):
    train(downloads.trackers(), package)
    (attached,) = Path().glob(f"{place}/run.json")
    assert envlock("diff", attached, "run.json").out.endswith("No differences.\n")


def test_a_trackers_own_folder_agrees_with_the_record_of_its_run():
    train(downloads.trackers(), "wandb")
    compared = envlock("diff", "wandb/latest-run", "run.json", "--format", "json").json
    assert compared["differences"] == [] and "command" not in compared["not_compared"]


def test_a_checkpoints_copy_is_compared_with_this_machine():
    python = downloads.torch_cpu()
    train(python, "torch")
    text = run(python, "-c", re.search(r"python -c '(.*?)' \| envlock diff -", PAGE)[1])
    ran = envlock("diff", "-", "--python", python, *QUICK, stdin=text)
    assert ran.out.endswith("No differences.\n")


def test_torchrun_around_and_inside():
    torchrun = Path(downloads.torch_cpu()).with_name("torchrun")
    launch = torchrun, "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29611"
    script("import os\nif os.environ['RANK'] == '1':\n    import no_such_module")
    recorded(*launch, "train.py")
    assert (record()["blame"], ending()["missing_module"]) == ("setup", "no_such_module")
    recorded("true", prefix=(*launch, "--no-python"))
    assert [record(f"run.rank{n}.json")["blame"] for n in (0, 1)] == ["none", "none"]
