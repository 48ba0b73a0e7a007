"""Each reader's limits of size, nesting and includes hold under a cap on memory and time."""

import json
import sys
from pathlib import Path

import pytest

from tests.project.declared.samples import write
from tests.support.command import envlock
from tests.support.needs import ROOT, need_program

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="prlimit")]
MB = 10**6
FIT = ("fit", "--gpu", "H100")
FROM = ("check", "--from", "input")
SCRIPT = ("check", "--skip", "gpu", "--python", "env", "--script")
FLEET = ("fleet", "--from", ".")
SPEC = ("fleet", "--kubernetes", "--image", "a", "--nodes", "a", "--pod-spec")
RECORD = (ROOT / "tests/samples/record-1.json").read_text()
LOCK = (ROOT / "tests/samples/lock-2.toml").read_text()
PROJECT = '[project]\nname = "a"\nversion = "1"\n'
IMAGE = "FROM python:3.11\n"
UV = {"pyproject.toml": PROJECT}
ENV = {"env/pyvenv.cfg": "version = {}.{}\n".format(*sys.version_info)}


def lines(pattern, count):
    return "".join(pattern.format(n=n, next=n + 1) + "\n" for n in range(count))


def doubling(depth):
    """Each alias stands for two of the one before."""
    return "a0: &a0 [x]\n" + lines("a{next}: &a{next} [*a{n}, *a{n}]", depth)


def requirements(text):
    return {"requirements.txt": text}


def with_machines(text):
    return {"input": LOCK.replace("[machines]\n", f"[machines]\n{text}")}


def notebook(cells, source):
    return {"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": source}] * cells})}


# Each case has a command, a function that gives its files, and words of its output.
CASES = {
    "requirements: size": (FIT, lambda: requirements("#\n" * MB), "limit of 1 MB"),
    "requirements: entries": (FIT, lambda: requirements(lines("p{n}", 10_001)), "10,000 entries"),
    "requirements: most entries": (FIT, lambda: requirements(lines("torch>0.{n}", 9999)), "torch"),
    "requirements: one line": (FIT, lambda: requirements("a" + ",>1" * 9000), "10,000 characters"),
    "requirements: spaces": (FIT, lambda: requirements("torch" + " " * 900_000 + "#"), "torch"),
    "requirements: blank lines": (FIT, lambda: requirements("\n" * 900_000 + "torch"), "torch"),
    "requirements: nested marker": (
        FIT,
        lambda: requirements(f"a; {'(' * 4000}os_name=='a'{')' * 4000}"),
        "not a valid requirement",
    ),
    "requirements: long number": (FIT, lambda: requirements("torch>" + "9" * 5000), "4,000 digits"),
    "requirements: chain": (
        FIT,
        lambda: requirements("-r 0") | {str(n): f"-r {n + 1}" for n in range(40)},
        "limit of 30 files",
    ),
    "requirements: each included twice": (
        FIT,
        lambda: (
            requirements("-r 0")
            | {str(n): f"-r {n + 1}\n-r {n + 1}" for n in range(28)}
            | {"28": "torch"}
        ),
        "torch",
    ),
    "requirements: many includes": (
        FIT,
        lambda: (
            requirements(lines("-r {n}", 300))
            | {str(n): lines(f"p{n}x{{n}}", 9000) for n in range(300)}
        ),
        "10,000 entries",
    ),
    "conda: nesting": (FIT, lambda: {"env.yml": "dependencies: " + "[" * 900_000}, "nest"),
    "conda: aliases": (FIT, lambda: {"env.yml": doubling(40) + "dependencies: *a40"}, "50 aliases"),
    "pyproject: nesting": (FIT, lambda: {"pyproject.toml": "a = " + "[" * 900_000}, "20 levels"),
    "pyproject: dotted key": (FIT, lambda: {"pyproject.toml": "a." * 400_000 + "a=1"}, "20 levels"),
    "pyproject: chain of groups": (
        FIT,
        lambda: {
            "pyproject.toml": f"{PROJECT}[tool.uv]\n[dependency-groups]\ng3000 = ['torch']\n"
            + lines("g{n} = [{{include-group = 'g{next}'}}, {{include-group = 'g{next}'}}]", 3000)
        },
        "",
    ),
    "pyproject: chain of extras": (
        FIT,
        lambda: {
            "pyproject.toml": f"{PROJECT}[project.optional-dependencies]\ne600 = ['torch']\n"
            + lines("e{n} = ['a[e{next}]', 'a[e{next}]']", 600)
        },
        "",
    ),
    "poetry: ranges": (
        FIT,
        lambda: {"pyproject.toml": f"[tool.poetry.dependencies]\ntorch = '{'^1 || ' * 99_999}^2'"},
        "",
    ),
    "uv.lock: size": (FIT, lambda: UV | {"uv.lock": "#\n" * 11 * MB}, "limit of 20 MB"),
    "uv.lock: chain": (
        FIT,
        lambda: (
            UV
            | {
                "uv.lock": "version = 1\n[[package]]\nname = 'a'\nsource = {virtual = '.'}\n"
                "dependencies = [{name = 'p0'}]\n"
                + lines(
                    "[[package]]\nname = 'p{n}'\nversion = '1'\nsource = {{registry = 'r'}}\n"
                    "dependencies = [{{name = 'p{next}'}}]",
                    9000,
                )
            }
        ),
        "",
    ),
    "setup.py: nesting": (FIT, lambda: {"setup.py": "setup(a=" + "1+" * 400_000 + "1)"}, ""),
    "setup.py: doubling": (
        FIT,
        lambda: {
            "setup.py": "a0 = ['torch']\n"
            + lines("a{next} = a{n} + a{n}", 60)
            + "setup(install_requires=a60)"
        },
        "",
    ),
    "Dockerfile: instructions": (FIT, lambda: {"Dockerfile": IMAGE * 1001}, "1,000 instructions"),
    "Dockerfile: doubling": (
        FIT,
        lambda: {
            "Dockerfile": f"{IMAGE}ENV A=ab\n" + "ENV A=$A$A\n" * 900 + "RUN pip install torch"
        },
        "torch",
    ),
    "Dockerfile: installs": (
        FIT,
        lambda: {
            "Dockerfile": IMAGE + f"RUN {'pip install -r r.txt; ' * 40}\n" * 900,
            "r.txt": lines("p{n}", 9000),
        },
        "300 installs",
    ),
    "record: size": (
        FROM,
        lambda: {"input": RECORD.rstrip()[:-1] + " " * 11 * MB + "}"},
        "10 MB",
    ),
    "record: nesting": (FROM, lambda: {"input": '{"snapshot": ' + "[" * MB}, "20 levels"),
    "record: long command": (
        ("diff", "input", ROOT / "tests/samples/record-1.json"),
        lambda: {"input": RECORD.replace('"command":[', '"command":[' + '"a",' * MB)},
        "command",
    ),
    "lock: size": (FROM, lambda: with_machines("#\n" * 6 * MB), "limit of 10 MB"),
    "lock: machines": (
        ("check", "--lock", "input", "--from", ROOT / "tests/samples/record-1.json"),
        lambda: with_machines(lines('m{n}.facts."cpu.count" = {n}', 20_000)),
        "limit of 256 machines",
    ),
    "lock: shared by all": (
        FROM,
        lambda: {
            "input": with_machines(lines('m{n}.facts."cpu.count" = 1', 200))["input"].replace(
                "[shared]\n", "[shared]\n" + lines('facts."package.p{n}" = "1"', 20_000)
            )
        },
        "500,000 shared values",
    ),
    "lock: a far device": (
        FROM,
        lambda: with_machines('m.gpus.999999999999."gpu.name" = "a"\n'),
        "",
    ),
    "lock: conflicts": (
        ("lock", "--skip", "gpu", "--depth", "facts", "--machine", "a"),
        lambda: {"envlock.lock": with_machines("<<<<<<< a\n=======\n" * 100_000)["input"]},
        "merge conflict",
    ),
    "fleet: size": (FLEET, lambda: {"a.json": RECORD + " " * 11 * MB}, "limit of 10 MB"),
    "fleet: nesting": (
        FLEET,
        lambda: {"a.json": '{"format": "envlock-silent-node", "a": ' + "[" * MB},
        "nests too deep",
    ),
    "pod spec: aliases": ((*SPEC, doubling(40)), dict, "10 aliases"),
    "pod spec: nesting": ((*SPEC, "- " * 5000), dict, "--pod-spec"),
    "pod spec: size": ((*SPEC, "[" * 100_000), dict, "20,000 characters"),
    "W&B: nesting": (FROM, lambda: {"input/wandb-metadata.json": "[" * 900_000}, "20 levels"),
    "W&B: size": (FROM, lambda: {"input/wandb-metadata.json": " " * 2 * MB}, "limit of 1 MB"),
    "MLflow: aliases": (FROM, lambda: {"input/MLmodel": doubling(40)}, "50 aliases"),
    "script: size": ((*SCRIPT, "a.py"), lambda: ENV | {"a.py": "#" * 65 * MB}, "limit of 64 MB"),
    "script: nesting": ((*SCRIPT, "a.py"), lambda: ENV | {"a.py": "a" + ".b()" * 2500}, "pass"),
    "script: deep test": (
        (*SCRIPT, "a.py"),
        lambda: ENV | {"a.py": f"if {'1+' * 900}1 == 2: pass"},
        "pass",
    ),
    "script: open strings": (
        (*SCRIPT, "a.py"),
        lambda: ENV | {"a.py": "from a import (b\n" * 200_000 + '"""'},
        "pass",
    ),
    "script: modules": (
        (*SCRIPT, "m0.py"),
        lambda: ENV | {f"m{n}.py": f"import m{n + 1}" for n in range(2100)},
        "limit of 2,000 files",
    ),
    "notebook: nesting": ((*SCRIPT, "a.ipynb"), lambda: ENV | {"a.ipynb": "[" * MB}, "notebook"),
    "notebook: code": (
        (*SCRIPT, "a.ipynb"),
        lambda: ENV | notebook(60, "a=1\n" * 200_000),
        "limit of 2 MB",
    ),
    "notebook: spaces": ((*SCRIPT, "a.ipynb"), lambda: ENV | notebook(1, " " * MB + "a"), "pass"),
}


@pytest.mark.parametrize("case", CASES)
def test_under_a_cap(case):
    command, files, words = CASES[case]
    write(made := files())
    if ENV.keys() <= made.keys():
        Path("env/bin").mkdir()
        Path("env/bin/python").symlink_to(sys.executable)
    cap = [need_program("prlimit"), f"--data={10**9}", "--cpu=20"]
    # With no PATH there is no kubectl, so a pod's spec that is wrongly taken reaches no cluster.
    ran = envlock(*command, prefix=cap, env={"PATH": ""})
    shown = ran.out + ran.err
    assert 0 <= ran.code <= 3 and "itself failed" not in shown and "probe-failed" not in shown, (
        shown
    )
    assert words in shown, shown
