"""The command of `run` gives its Python and its entry."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from envlock.model.script import Entry
from envlock.project.command import read_command
from tests.support.installs import pip_install, uv_install, uv_venv, wheel
from tests.support.packages import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

TORCH = "torch.distributed.run"
ACCELERATE = "accelerate.commands.launch"
DEEPSPEED = "deepspeed.launcher.runner"
PROGRAMS = ("torchrun", "accelerate", "accelerate-launch", "deepspeed", "fit")
SAY_PYTHON = "import sys\ndef main(): print(sys.executable)\n"


def tools(folder):
    scripts = "\n".join(f"{name} = tools:main" for name in PROGRAMS)
    return wheel(folder, "tools", "1", {"tools.py": SAY_PYTHON}, scripts=scripts)


def executable(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launchers")
    python = uv_venv(folder / "env")
    uv_install(python, tools(folder))
    return python


@pytest.fixture
def python(installed, monkeypatch):
    monkeypatch.setenv("PATH", f"{installed.parent}{os.pathsep}{os.defpath}")
    executable("train.py", "#!/usr/bin/env python\n")
    Path("app").mkdir()
    for name in ("app/__main__.py", "app.zip", "config.yaml"):
        Path(name).touch()
    return installed


TRAIN, MODULE = {"path": "train.py"}, {"module": "app.train"}
ENTRIES = {
    "python train.py -m x": TRAIN,
    "python -u -X dev -Wignore -W error -OO -- train.py": TRAIN,
    "python -uBX importtime --check-hash-based-pycs never train.py": TRAIN,
    "python -um app.train -c x": MODULE,
    "python -mapp.train": MODULE,
    "python -Ic 'import torch' train.py": {"code": "import torch", "has_safe_path": True},
    "python app": {"path": "app/__main__.py"},
    "python app.zip": {"path": "app.zip"},
    "./train.py --lr 1": TRAIN,
    "torchrun --standalone --nproc_per_node 2 train.py -m": TRAIN | {"launcher": TORCH},
    "torchrun --nproc-per-node=2 -t3 -r 3 --standa train.py": TRAIN | {"launcher": TORCH},
    "torchrun --a-later-flag train.py config.yaml": TRAIN | {"launcher": TORCH},
    "torchrun --nnodes 1 -m app.train": MODULE | {"launcher": TORCH},
    "torchrun --module --nnodes 1 app.train": MODULE | {"launcher": TORCH},
    "torchrun --no-python ./train.py": TRAIN | {"launcher": TORCH},
    "torchrun --no_python python -m app.train": MODULE | {"launcher": TORCH},
    "python -m torch.distributed.run --max-restarts 0 train.py": TRAIN | {"launcher": TORCH},
    "python -m torch.distributed.launch --use_env -m app.train": MODULE | {"launcher": TORCH},
    "accelerate launch --config_file config.yaml train.py": TRAIN | {"launcher": ACCELERATE},
    "accelerate launch --multi-gpu -qm app.train": MODULE | {"launcher": ACCELERATE},
    "accelerate-launch --cpu app.zip": {"path": "app.zip", "launcher": ACCELERATE},
    "python -m accelerate.commands.launch train.py": TRAIN | {"launcher": ACCELERATE},
    "deepspeed -H config.yaml --num_gpus -1 train.py": TRAIN | {"launcher": DEEPSPEED},
    "env A=1 B=x=y nohup nice -n 5 python train.py": TRAIN,
    "timeout -k 5 --preserve-status 2h setsid -w stdbuf -oL -e 0 python -m app.train": MODULE,
    "deepspeed --no_local_rank --module app.train": MODULE | {"launcher": DEEPSPEED},
}


@pytest.mark.parametrize("line", ENTRIES)
def test_the_entry(python, line):
    parts = ENTRIES[line]
    path = {"path": str(Path(parts["path"]).absolute())} if "path" in parts else {}
    assert read_command(shlex.split(line))[:2] == (
        str(python),
        Entry(**parts | path, folder=Path.cwd()),
    )


@pytest.mark.parametrize("line", ["fit --epochs 3 train.py", "accelerate env"])
def test_any_other_console_script_is_its_own_entry(python, line):
    argv = line.split()
    assert read_command(argv).entry == Entry(str(python.with_name(argv[0])), folder=Path.cwd())


@pytest.mark.parametrize(
    "line",
    [
        *("python", "python -", "python -V train.py", "python --help train.py", "python -m"),
        *("python -W", "python missing.py", "python .", "python fifo", "python ''"),
        *("torchrun", "torchrun -h train.py", "torchrun --nnodes", "torchrun missing.py"),
        *("torchrun --no-python sh train.py", "deepspeed --module train.py"),
        "torchrun" + " --no-python torchrun" * 2000,
    ],
    ids=lambda line: line[:40],
)
def test_a_python_with_no_entry(python, line):
    os.mkfifo("fifo")
    assert read_command(shlex.split(line)) == (str(python), None, None)


@pytest.mark.parametrize(
    "start", ["env PATH=/a", "env -i", "env -C app", "env LD_PRELOAD=a", "timeout"]
)
def test_a_wrapper_that_changes_what_python_gets_is_not_followed(python, start):
    assert read_command([*start.split(), "python", "train.py"]) == (None, None, None)


@pytest.mark.parametrize(
    "first_line",
    ["#!{}", "#! {} -u", "#!/usr/bin/env python", "#!/usr/bin/env -S A=1 python -u -X dev"],
)
def test_the_first_line_names_the_python_that_runs(python, first_line):
    script = executable("script", f"{first_line.format(python)}\n{SAY_PYTHON}main()\n")
    assert read_command([script]).python == run(script).strip()


@pytest.mark.parametrize(
    "text",
    [
        *("", "#!", "\x7fELF\0", "#!/bin/sh\npython train.py\n", "#!/gone/python", "#!/a\0/python"),
        *("#!/usr/bin/env", "#!/usr/bin/env -S 'python", "#!/usr/bin/env -S PATH=/a python"),
    ],
)
def test_a_program_that_shows_no_python(python, text):
    assert read_command([executable("torchrun", text), "train.py"]) == (None, None, None)


@pytest.mark.parametrize(
    ("install", "options"), [(pip_install, []), (uv_install, []), (uv_install, ["--relocatable"])]
)
def test_a_script_whose_python_has_too_long_a_path(install, options):
    python = uv_venv(Path("a name with spaces", "long" * 40), *options)
    install(python, tools("wheels"))
    script = python.with_name("fit")
    assert script.read_text().startswith("#!/bin/sh\n")
    assert read_command([str(script)]).python == run(script).strip()


def test_an_environment_managers_own_python_is_not_the_runs(python):
    poetry = executable("poetry", f"#!{python}\n")
    assert read_command([poetry, "run", "python", "train.py"]).python is None


def test_ranks_in_another_environment_are_judged_there(python):
    other = uv_venv("other")
    found = read_command(["torchrun", "--no-python", str(other), "train.py"])
    assert (found.python, found.entry.launcher) == (str(other), "")


def test_a_launchers_shim_lies_beside_its_pythons(python):
    Path("shims").mkdir()
    for name in ("python", "torchrun"):
        executable(f"shims/{name}", f'#!/bin/sh\nexec {python.with_name(name)} "$@"\n')
    found = read_command(["shims/torchrun", "train.py"])
    assert (found.python, found.entry.launcher) == (str(Path("shims/python").absolute()), TORCH)
