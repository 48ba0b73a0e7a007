"""`check --script` on a real environment beside collect_env, and how its cost grows.

Usage: python -m benchmarks.packages
"""

import compileall
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.measure import ENVLOCK, Command, measure, target
from tests.support import downloads
from tests.support.needs import ROOT
from tests.support.opencl import platforms
from tests.support.sites import Site

SCRIPT = """\
import datasets
import lightning
import numpy as np
import torch
from sklearn.metrics import f1_score
from transformers import AutoModel, AutoTokenizer
"""


def beside_collect_env(folder):
    python = downloads.training()
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    # An installer compiles these, and without that every import is slower.
    for tree in (ROOT / "envlock", sysconfig.get_path("purelib"), site):
        compileall.compile_dir(tree, quiet=2, workers=0)
    (folder / "train.py").write_text(SCRIPT)
    env = {name: value for name, value in platforms("pocl").items() if value is not None}
    env |= {"VIRTUAL_ENV": python.parents[1], "XDG_CACHE_HOME": folder / "cache"}
    print(f"  {len(list(site.glob('*.dist-info')))} packages")
    commands = {
        "collect_env": Command([python, "-m", "torch.utils.collect_env"], env),
        "check --script": Command([ENVLOCK, "check", "--script", folder / "train.py"], env),
        "check": Command([ENVLOCK, "check"], env),
        "check --depth facts": Command([ENVLOCK, "check", "--depth", "facts"], env),
    }
    peer, with_script, without, _ = measure(commands, rounds=11).values()
    target("check --script / collect_env", with_script.seconds / peer.seconds, at_most=0.25)
    print(f"       check, with no script / collect_env: {without.seconds / peer.seconds:.3g}")


def growth(folder):
    """Each package has 100 files and needs the one before, so the script uses them all."""
    commands = {}
    for count in (200, 2000):
        site = Site(folder / str(count))
        for n in range(count):
            files = {f"p{n}/{name}.py": "" for name in ["__init__", *range(99)]}
            site.install(f"p{n}", "1.0", files, requires=[f"p{n - 1}>=1"] if n else [], pure=True)
        (script := site.prefix / "train.py").write_text(f"import p{count - 1}\n")
        options = ["--skip", "gpu", "--python", site.prefix, "--script", script]
        commands[f"{count} packages"] = Command([ENVLOCK, "check", *options])
    few, many = measure(commands).values()
    target("2,000 packages of 100 files / 200", many.seconds / few.seconds, at_most=10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        beside_collect_env(Path(scratch))
        growth(Path(scratch))
