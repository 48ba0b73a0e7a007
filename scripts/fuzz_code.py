"""`scripts.fuzz` damages what a run is made of here: its command, code, packages and settings."""

import json
import os
import shlex
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

from envlock.fleet.kubernetes_jobs import job_for, read_pod_spec
from envlock.knowledge.variables import JUDGED
from envlock.model.errors import InputError
from envlock.model.facts.env import RECORDED
from envlock.model.needs import Needs
from envlock.model.request import Request
from envlock.model.script import Entry
from envlock.model.secrets import Secrets
from envlock.model.values import Version
from envlock.probes.checkouts import Checkout
from envlock.probes.context import ProbeContext
from envlock.probes.gpus import kernel_log
from envlock.probes.machine import Machine
from envlock.probes.packages import scan
from envlock.probes.sites import ImportPath
from envlock.probes.target import Target
from envlock.project.command import read_command
from envlock.render import terminal
from envlock.rules.judge import judge
from scripts.fuzz_damage import NUMBERS, damaged, with_one_damaged
from tests.project.declared import samples
from tests.project.declared.samples import write
from tests.records.test_secrets import COMMANDS, HARMLESS
from tests.rules import test_settings
from tests.support.outputs import assert_contained

SCRIPT = """\
# /// script
# dependencies = ["torch>=2"]
# ///
import os, sys
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ.update({"A": "1"}, B="2")
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
import alpha.core, beta
from own import (model, data as d)
try:
    import gamma
except ImportError:
    sys.exit(1)
if __name__ == "__main__":
    torch.compile(importlib.import_module("own.model")).to("cuda", dtype=torch.bfloat16)
"""
CELLS = [
    {"cell_type": "code", "source": ["%env A=1\n", "!pip install beta\n", "%cd lib\n"]},
    {"cell_type": "code", "source": SCRIPT.splitlines(keepends=True)},
]
CODE = {
    "train.py": SCRIPT,
    "train.ipynb": json.dumps({"cells": CELLS, "metadata": {"kernelspec": {"language": "python"}}}),
    "own/__init__.py": "from . import model\nfrom .model import *\ndata = 1\n",
    "own/model.py": "from ..own import data\nclass Model:\n    import alpha\n",
    "site/alpha/__init__.py": '"""Doc."""\nimport delta\ndef f():\n    pass\nfrom .core import a\n',
    "site/alpha/core.py": "a = 1\n",
    "site/alpha-1.0.dist-info/METADATA": "Name: alpha\nVersion: 1.0\nRequires-Python: >=3.8\n"
    "Requires-Dist: beta[x] (>=2.0) ; python_version > '3'\nRequires-Dist: delta==1.*\n",
    "site/alpha-1.0.dist-info/RECORD": "alpha/__init__.py,sha256=a,70\nalpha/core.py,sha256=d,6\n",
    "site/alpha-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: cp311-cp311-linux_x86_64\n",
    "site/alpha-0.9.dist-info/RECORD": "alpha/__init__.py,sha256=xyz,3\n",
    "site/beta.egg-info/PKG-INFO": "Name: beta\nVersion: 1.5\n",
    "site/beta.egg-info/requires.txt": "alpha<1\n[x:sys_platform == 'linux']\nzeta>=1\n",
    "site/beta.egg-info/top_level.txt": "beta\n",
    "site/a.pth": "../lib\nimport site; site.addsitedir('site')\nimport __editable___b_finder\n",
    "site/__editable___b_finder.py": "MAPPING: dict = {'beta': 'own', 'g\\x61mma': 'own/model'}\n",
    ".git/HEAD": "ref: refs/heads/main\n",
    ".git/commondir": ".\n",
    ".git/packed-refs": f"{'a' * 40} refs/heads/main\n",
    ".gitmodules": '[submodule "own"]\n\tpath = own\n',
}
LINES = [
    "python -uB -X dev -m torch.distributed.run --nproc_per_node 2 --standalone train.py",
    "env -u A B=1 nice -n 5 timeout -k 1 5s taskset -c 0 python -c 'import torch'",
    "uv run --extra cu128 --with 'torch>=2,<3' -p 3.11 --directory . --project . train.py",
    "uv run --no-sync env A=1 torchrun --no-python -m python train.py",
    "pixi run -e default -m pixi.toml train",
    "poetry -C . run accelerate launch --num_processes=2 train.py",
    "conda run -n lab -p env --cwd . numactl --membind 0 deepspeed --num_gpus 1 train.py",
    "./launch train.py",
]
LAUNCHING = {
    "launch": "#!/usr/bin/env -S A=1 python -u\n",
    "train.py": SCRIPT,
    "pyproject.toml": samples.SAMPLES["pyproject.toml"],
    "pixi.toml": samples.SAMPLES["pixi.toml"]
    + '\n[tasks]\ntrain = {cmd = "python train.py", cwd = ".", env = {A = "1"}}\n',
    "spec.yaml": "runtimeClassName: nvidia\ntolerations: [{key: a}]\n"
    "containers:\n  - resources: {limits: {memory: 8Gi}}\n    env: [{name: A, value: b}]\n",
}
# The command is only read, so these need only exist.
PROGRAMS = ("uv", "pixi", "poetry", "conda", "numactl", "torchrun")
NODE = {"metadata": {"name": "gpu1"}, "status": {"allocatable": {"nvidia.com/gpu": "8"}}}
STACK = test_settings.TORCH | test_settings.JAX | {"tensorflow.version": "2.19.0"}
SETTINGS = {
    "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128,garbage_collection_threshold:0.8,"
    "roundup_power2_divisions:[256:1,>:8],backend:native,expandable_segments:True",
    "CUDA_VISIBLE_DEVICES": "0,GPU-1a2b,MIG-3c",
    "NCCL_SOCKET_IFNAME": "^=lo,eth0",
    "JAX_PLATFORMS": "cuda,cpu",
    "TORCH_CUDA_ARCH_LIST": "8.0;9.0a+PTX",
}
KERNEL_LOG = """\
4,10,2000000,-;NVRM: Xid (PCI:0000:1a:00): 95, pid=1, Uncontained: FBHUB
4,11,3000000,-;NVRM: GPU 0000:1a:00.0: GPU has fallen off the bus.
"""


def script_and_packages(chance):
    """A script or notebook is followed through a project and the packages of its environment."""
    write(with_one_damaged(CODE, chance))
    here, path = Path.cwd(), ImportPath()
    Checkout(None, here, 0).submodules()
    path.add_site(here / "site", 3)
    version, folders = Version.parse("3.10.4"), tuple(path.folders)
    target = Target(here / "bin/python", here, "venv", version, folders, mapped=path.mapped)
    entry = Entry(str(here / chance.choice(["train.py", "train.ipynb"])), folder=here)
    records = list(scan.run(Request(root=here, entry=entry), target, Machine()))
    return isinstance(records[0], InputError)


def command_line(chance):
    """The command of `run` is read and masked, and `--pod-spec` goes into a Job."""
    line = f"{chance.choice(LINES)} {chance.choice(COMMANDS + HARMLESS)}"
    files = LAUNCHING | {"command": line}
    if chance.random() < 0.6:
        files["command"] = damaged(line[: chance.choice([100, None])], chance)
    else:
        files = with_one_damaged(files, chance)
    write(files | {f"bin/{name}": "" for name in PROGRAMS})
    for program in (Path("launch"), *Path("bin").iterdir()):
        program.chmod(0o755)
    # No argument holds a NUL, and a byte that is not UTF-8 arrives as an escape.
    line = os.fsdecode(Path("command").read_bytes().replace(b"\0", b""))
    try:
        argv = shlex.split(line[:20_000]) or ["python"]
    except ValueError:
        argv = line.split()
    folders = [str(Path("bin").absolute()), str(Path(sys.executable).parent), os.defpath]
    with mock.patch.dict(os.environ, PATH=os.pathsep.join(folders)):
        read_command(argv)
    Secrets(argv, {"A_TOKEN": argv[-1]}).mask_command(argv)
    json.dumps(job_for(NODE, "run", 0, "image", "true", 60, read_pod_spec(files["spec.yaml"])))


def settings_and_kernel_log(chance):
    """Each variable that a rule reads gets an odd value, and the kernel's log an odd record."""
    names = chance.sample([*JUDGED, *sorted(RECORDED)], 6) + chance.sample(list(SETTINGS), 2)
    values = {name: SETTINGS.get(name) or chance.choice(NUMBERS) for name in names}
    values = {name: "".join(damaged(value, chance).split()) for name, value in values.items()}
    settings = " ".join(f"{name}={value}" for name, value in values.items())
    write({"settings": settings, "dev/kmsg": damaged(KERNEL_LOG, chance), "proc/uptime": "99.5 1"})
    snapshot = test_settings.machine(settings, STACK, test_settings.GROUP)
    with closing(ProbeContext(Request(), Machine(Path.cwd()))) as context:
        kernel_log.read(context, snapshot)
    assert_contained("text", terminal.render(judge(snapshot, Needs())))
