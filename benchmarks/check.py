"""`check` beside PyTorch's collect_env, and its start-up beside a bare import of typer.

Usage: python -m benchmarks.check
"""

import compileall
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.measure import ENVLOCK, Command, import_typer, measure, once, target
from tests.support.downloads import torch_cpu
from tests.support.needs import ROOT
from tests.support.opencl import platforms
from tests.support.packages import list_packages, venv


def beside_collect_env(folder):
    python = torch_cpu()
    # An installer compiles these, and without that every import is slower.
    for tree in (ROOT / "envlock", sysconfig.get_path("purelib"), python.parents[1] / "lib"):
        compileall.compile_dir(tree, quiet=2, workers=0)
    env = {name: value for name, value in platforms("pocl").items() if value is not None}
    env |= {"VIRTUAL_ENV": python.parents[1], "XDG_CACHE_HOME": folder / "cache"}
    check = Command([ENVLOCK, "check"], env)
    cold = once(check)
    print(f"  {'check, the first time':58} {cold.seconds:8.3f} s {cold.megabytes:7.0f} MB")
    costs = measure(
        {
            "collect_env": Command([python, "-m", "torch.utils.collect_env"], env),
            "check": check,
            "check --depth facts": Command([ENVLOCK, "check", "--depth", "facts"], env),
        },
        rounds=11,
    )
    peer = costs["collect_env"].seconds
    print(f"       cold check / collect_env: {cold.seconds / peer:.3g}")
    target("warm check / collect_env", costs["check"].seconds / peer, at_most=0.2)
    target("--depth facts / collect_env", costs["check --depth facts"].seconds / peer, at_most=0.2)
    target("MB in check's largest process", costs["check"].megabytes, at_most=300)


def beside_typer():
    snapshot = ROOT / "tests/samples/snapshot-1.json"
    costs = measure(
        {
            "import typer": import_typer(),
            "check --from": Command([ENVLOCK, "check", "--from", snapshot], exits=(0, 1)),
            "--help": Command([ENVLOCK, "--help"]),
        },
        rounds=21,
    )
    for name in ("check --from", "--help"):
        target(
            f"{name} / import typer", costs[name].seconds / costs["import typer"].seconds, at_most=2
        )


def many_packages(folder):
    commands = {}
    for count in (200, 2000):
        python = venv(folder / str(count), pip=False)
        list_packages(python, **{f"package_{n}": f"1.{n}" for n in range(count)})
        lock = ["--python", python, "--lock", folder / f"{count}.lock"]
        once(Command([ENVLOCK, "lock", *lock]))
        commands[f"{count} packages"] = Command([ENVLOCK, "check", *lock])
    few, many = measure(commands).values()
    target("2,000 locked packages / 200", many.seconds / few.seconds, at_most=1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        beside_collect_env(Path(scratch))
        beside_typer()
        many_packages(Path(scratch))
