"""Trackers' folders are read in the forms that their releases have had, and with damage."""

import io
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from envlock import sources
from envlock.formats.wandb import read_log
from envlock.model.facts import lookup
from envlock.model.installs import PackageSource
from envlock.model.lock import locked_part
from envlock.model.values import Unknown
from envlock.rules.analysis import tracked
from envlock.rules.differences import compare
from tests.support.command import ENVLOCK, check, envlock
from tests.support.needs import ROOT, need_shared
from tests.support.snapshots import snapshot_of

LOG = (ROOT / "tests/samples/run-0.32.wandb").read_bytes()
UNKNOWN = "unknown"
PYTHON = {"python": "3.9.7", "executable": "/opt/envs/lab/bin/python"}
CONDA = """\
channels: [pytorch, "https://me:hunter2@example.org/lab", defaults]
dependencies:
  - cudatoolkit=11.3.1=h2b_2
  - numpy=1.21.2=py39_0
  - python=3.9.7=h12_1
  - pytorch=1.10.1=py3.9_cuda11.3_cudnn8.2.0_0
  - pip: [tqdm==4.62.3]
prefix: /opt/envs/lab
"""
MODEL = "flavors:\n  python_function: {python_version: 3.11.4}\n"


def folder(files, name="run"):
    for file, content in files.items():
        path = Path(name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def wandb_run(metadata=PYTHON, packages="", name="run", **more):
    files = {"wandb-metadata.json": json.dumps(metadata)}
    files |= {"requirements.txt": packages.replace(" ", "\n")} if packages else {}
    files |= {"conda-environment.yaml": more["conda"]} if "conda" in more else {}
    files |= {"output.log": more["output"]} if "output" in more else {}
    return folder({f"files/{file}": text for file, text in files.items()}, name)


def shown(readings, names):
    values = {name: readings[lookup(name)] for name in names}
    return {
        name: UNKNOWN if isinstance(value, Unknown) else value and str(value)
        for name, value in values.items()
    }


def assert_reads(path, expected):
    snapshot = sources.load(path)
    assert shown(snapshot.facts, expected) == expected
    assert not snapshot.is_probed
    return snapshot


METADATA = {
    "Linux": (
        {"os": "Linux-5.14.0-362.el9.x86_64-x86_64-with-glibc2.34", "python": "CPython 3.10.1"},
        {"os.kernel": "5.14.0-362.el9.x86_64", "glibc.version": "2.34", "python.version": "3.10.1"},
    ),
    "an old Python names the glibc of its build": (
        {"os": "Linux-5.4.0-aarch64-with-glibc2.17", "python": "3.8.20"},
        {"cpu.arch": "aarch64", "glibc.version": UNKNOWN},
    ),
    "WSL": ({"os": "Linux-6.6.1-microsoft-standard-WSL2-x86_64-with-glibc2.35"}, {"os.wsl": "2"}),
    "Windows 11 as 10": ({"os": "Windows-10-10.0.22631-SP0"}, {"os.version": "11"}),
    "macOS": ({"os": "macOS-14.5-arm64-arm-64bit"}, {"os.version": "14.5", "cpu.arch": "aarch64"}),
    "macOS under another number": ({"os": "macOS-10.16-x86_64-i386"}, {"os.version": UNKNOWN}),
    "two kinds of CUDA": (
        {"cuda": "11.8.89", "cudaVersion": "12.4"},
        {"toolkit.version": "11.8.89", "driver.cuda": "12.4"},
    ),
    "no GPU key is no count": ({"cuda": None, "python": "3.9.1"}, {"gpu.count": UNKNOWN}),
    "memory in GiB": ({"memory": {"total": 1.5}}, {"memory.total": str(3 * 2**29)}),
    "memory in bytes": ({"memory": {"total": "8000000000"}}, {"memory.total": "8000000000"}),
    "values of other types": (
        {"os": 7, "python": "3.9.1", "gpu_nvidia": "x", "memory": [], "args": 1, "gpu_count": -1},
        {"os.system": UNKNOWN, "gpu.count": UNKNOWN, "memory.total": UNKNOWN},
    ),
}


@pytest.mark.parametrize("case", METADATA)
def test_metadata(case):
    metadata, expected = METADATA[case]
    assert_reads(wandb_run(metadata), expected)


GPUS = {
    "all in one string": ({"gpu": "[Tesla T4, TITAN V]", "gpu_count": 2}, ["Tesla T4", "TITAN V"]),
    "only the first is named": ({"gpu": "Tesla T4", "gpu_count": 2}, ["Tesla T4", UNKNOWN]),
    "a list outranks the name": ({"gpu": "x", "gpu_devices": [{"name": "TITAN V"}]}, ["TITAN V"]),
    "AMD": ({"gpu_amd": [{"series": "AMD Instinct MI210"}]}, ["AMD Instinct MI210"]),
    "Apple": ({"apple": {"name": "Apple M2"}}, ["Apple M2"]),
}


@pytest.mark.parametrize("case", GPUS)
def test_gpus(case):
    metadata, names = GPUS[case]
    snapshot = assert_reads(wandb_run(metadata), {"gpu.count": str(len(names))})
    assert [shown(gpu, ["gpu.name"])["gpu.name"] for gpu in snapshot.gpus] == names


PACKAGES = {
    "no tag, no build": ("torch==2.5.1", {"torch.version": "2.5.1", "torch.cuda": UNKNOWN}),
    "a tag": ("torch==2.5.1+cu118", {"torch.cuda": "11.8", "torch.hip": None}),
    "the list is whole": ("six==1.0", {"torch.version": None, "package.tqdm": None}),
    "first on the path": ("torch==2.4.0 six==1.0 torch==2.5.0", {"torch.version": "2.4.0"}),
    "twice in a folder": ("torch==2.5.0 torch==2.4.0 six==1.0", {"torch.version": UNKNOWN}),
    "sorted, in two spellings": (
        "Pillow==9.0 numpy==1.0 pillow==10.0",
        {"package.pillow": UNKNOWN},
    ),
    "twice alike": ("six==1.0 six==1.0", {"package.six": "1.0"}),
    "pip's leftovers": ("-orch==2.0.0 == six==1.0", {"torch.version": None, "package.six": "1.0"}),
    "setuptools' own copies": (
        "zipp==3.0 six==1.0 wheel==0.4 jaraco.text==3.1 autocommand==2.2 zipp==3.1",
        {"package.wheel": None, "package.zipp": "3.0"},
    ),
    "a real jaraco": ("six==1.0 wheel==0.4 jaraco.text==3.1", {"package.wheel": "0.4"}),
}


@pytest.mark.parametrize("case", PACKAGES)
def test_packages(case):
    packages, expected = PACKAGES[case]
    assert_reads(wandb_run(packages=packages), expected)


def test_a_conda_build_is_judged_and_rebuilt_as_conda_s():
    metadata = PYTHON | {"gpu": "NVIDIA GeForce RTX 3090", "gpu_count": 1}
    run = wandb_run(metadata, "numpy==1.22.0 torch==1.10.1 tqdm==4.62.3", conda=CONDA)
    assert_reads(run, {"torch.cuda": "11.3", "package.cudatoolkit": "11.3.1"})
    assert check("--from", run, "--strict").code == 0
    exported = yaml.safe_load(envlock("export", "conda", "--from", run).out)
    assert exported["channels"] == ["pytorch", "https://example.org/lab", "defaults"]
    assert "pytorch=1.10.1=py3.9_cuda11.3_cudnn8.2.0_0" in exported["dependencies"]
    assert exported["dependencies"][-1] == {"pip": ["numpy==1.22.0", "tqdm==4.62.3"]}


def test_conda_s_list_serves_where_it_is_the_only_one():
    expected = {"torch.cuda": "11.3", "package.tqdm": "4.62.3", "package.six": UNKNOWN}
    assert_reads(wandb_run(conda=CONDA), expected)


@pytest.mark.parametrize(
    "conda", [CONDA.replace("envs/lab", "base"), CONDA.replace("3.9.7", "3.8.1"), "", CONDA[:20]]
)
def test_another_environment_s_conda_list_is_not_read(conda):
    run = wandb_run(packages="torch==1.10.1", conda=conda)
    snapshot = assert_reads(run, {"torch.cuda": UNKNOWN, "package.cudatoolkit": None})
    assert "not read" in snapshot.remarks[0]


def test_conda_s_libraries_are_no_change_from_a_list_that_cannot_hold_them():
    run = sources.load(wandb_run(packages="numpy==2.0.0 six==1.0"))
    here = snapshot_of({"package.mkl": "2023.1", "package.numpy": "2.1.0", "package.six": "1.0"})
    here.package_sources = [PackageSource(name, "conda") for name in ("mkl", "numpy")]
    found = compare(*(locked_part(side, None) for side in tracked.comparable(run, here)))
    assert [each.name for each in found.differences] == ["package.numpy"]
    assert "conda's own packages" in tracked.unrecorded(run, here)


def test_diff_and_export_say_what_the_run_leaves_open():
    run = wandb_run(packages="six==1.0 torch==2.1.2 torch==2.2.1")
    compared = envlock("diff", run, wandb_run(name="bare"))
    assert "left no record: the version of torch; the GPUs" in compared.out
    assert "the packages" in compared.out
    assert compared.out.endswith("No differences in what was compared.\n")
    exported = envlock("export", "requirements", "--from", run).out
    assert "torch, whose version is not known: requirements.txt lists it as 2.1.2 and" in exported
    assert exported.endswith("--no-deps -r FILE\nsix==1.0\n")


@pytest.mark.parametrize(
    ("ending", "raised"), [({}, 1), ({"exitcode": 1}, 1), ({"exitcode": 0}, 0)]
)
def test_the_output_explains_a_run_that_did_not_end_well(ending, raised):
    error = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
    ran = check("--from", wandb_run(PYTHON | ending, output="step\n\n" * 50_000 + error))
    assert ran.raised == ["error[arch-not-built]"][:raised]
    assert ("line 100001:" in ran.out) == (not ending)


def test_a_failed_import_is_blamed_on_the_setup():
    output = 'Traceback (most recent call last):\nFile "a.py", line 9, in f\n'
    output += "ModuleNotFoundError: No module named 'lmdb'\n"
    ran = check("--from", wandb_run(PYTHON | {"exitcode": 1}, "six==1.0", output=output))
    assert (ran.raised, ran.json["blame"]) == (["error[package-missing]"], "setup")


def test_two_runs_differ_in_their_code_and_command():
    old = PYTHON | {"codePath": "a.py", "args": ["--lr", "0.1"], "git": {"commit": "a" * 40}}
    new = old | {"args": ["--lr", "0.3"], "git": {"commit": "b" * 40}}
    ran = envlock("diff", wandb_run(old), wandb_run(new, name="new"), "--format", "json")
    assert ran.code == 1
    assert [each["name"] for each in ran.json["differences"]] == ["command", "code.commit"]


def test_names_and_secrets_stay_out_of_what_is_shared():
    metadata = {"host": "gpu-box7", "username": "alice", "email": "alice@example.org"}
    metadata |= {"executable": "/scratch/alice/env/bin/python", "program": "/scratch/alice/a.py"}
    metadata |= {"python": "3.9.1", "args": ["--api-key", "hunter2", "password=hunter2"]}
    output = "RuntimeError: CUDA error: out of memory, with hunter2 in /scratch/alice/data\n"
    ran = check("--from", wandb_run(metadata, output=output))
    assert "a.py" in ran.out and "out of memory, with" in ran.out
    assert not any(word in ran.out for word in ("alice", "gpu-box7", "hunter2"))


@pytest.mark.parametrize("part", ["", "files", "files/wandb-metadata.json", "run-a.wandb"])
def test_any_part_of_a_run_names_it(part):
    folder({"run-a.wandb": LOG}, wandb_run({"python": "3.9.1"}, "six==1.0"))
    expected = {"python.version": "3.9.1", "package.six": "1.0"}
    assert assert_reads(Path("run", part), expected).run.ending.status == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_again(encoding):
    files = {
        "wandb-metadata.json": json.dumps(PYTHON, indent=1),
        "requirements.txt": "a==1\nb==2\n",
    }
    saved = {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    assert_reads(folder(saved), {"python.version": "3.9.7", "package.a": "1", "package.b": "2"})


def test_fit_takes_a_run_as_one_machine_and_another_folder_as_many():
    metadata = {
        "os": "Linux-6.8.0-x86_64-with-glibc2.39",
        "python": "3.11.1",
        "cudaVersion": "13.0",
    }
    run = wandb_run(metadata | {"gpu": "NVIDIA GeForce RTX 5090", "gpu_count": 1}, "six==1.0")
    Path("requirements.txt").write_text("torch==2.5.1\n")
    assert "error[arch-not-built]" in envlock("fit", "--from", run, "--format", "json").raised
    folder({"a.json": check("--from", run).out, "b.json": check("--from", run).out}, "nodes")
    assert len(envlock("fit", "--from", "nodes", "--format", "json").json["machines"]) == 2


def test_a_model_s_requirements():
    lines = ["mlflow<3,>=2.2", "torch==2.5.1", "scipy>=1", "Pillow[x]==10.0  # images", "six"]
    lines += ["pywin32==306 ; os_name == 'nt'", "own @ git+https://me:hunter2@example.org/own"]
    model = MODEL + "  pytorch: {pytorch_version: 2.5.1+cu118}\nmlflow_version: 2.20\n"
    files = {"MLmodel": model, "constraints.txt": "six==1.16\nunused==1"}
    name = folder(files | {"requirements.txt": "\n".join([*lines, "-c constraints.txt"])})
    assert_reads(name, {"python.version": "3.11.4", "torch.cuda": "11.8", "package.a": UNKNOWN})
    exported = envlock("export", "requirements", "--from", name).out
    heading, _, pins = exported.partition("pip install -r FILE\n")
    assert (
        pins.split("/")[-1] == "cu118\nmlflow==2.20\npillow==10.0\nsix==1.16\ntorch==2.5.1+cu118\n"
    )
    assert all(f"- {name}, whose version" in heading for name in ("own", "pywin32", "scipy"))
    assert "hunter2" not in exported
    assert "--no-deps" not in envlock("export", "dockerfile", "--from", name).out


def test_an_old_model_has_only_conda_s_file():
    conda = "dependencies:\n- python=3.7.1\n- pytorch=1.4.0\n- pip\n- pip: [six==1.0]\n"
    name = folder({"artifacts/model/MLmodel": MODEL, "artifacts/model/conda.yaml": conda})
    assert_reads(name, {"torch.version": "1.4.0", "package.six": "1.0"})


BAD = {
    "cut JSON": ({"wandb-metadata.json": '{"os": "Li'}, "wandb-metadata.json, line 1", "cut short"),
    "a list": ({"wandb-metadata.json": "[]"}, "wandb-metadata.json", "not a table"),
    "nothing": ({"wandb-metadata.json": "{}"}, "wandb", "no machine and no package"),
    "no log": ({"run-a.wandb": "some other file"}, "run-a.wandb", "does not start as"),
    "a bad log": ({"run-a.wandb": LOG[:20] + b"\0" + LOG[21:]}, "run-a.wandb", "checksum"),
    "another folder": ({"notes.txt": ""}, "wandb", "not a folder of a Weights & Biases run"),
    "no model": ({"MLmodel": "a: b"}, "MLmodel", "no flavor"),
    "bad YAML": ({"MLmodel": "flavors: ["}, "MLmodel, line 1", "not valid YAML"),
    "many runs": (
        {"run-20260101_0-a/x": "", "offline-run-20260102_0-b/x": ""},
        "name one of wandb/offline-run-20260102_0-b and",
        "2 runs",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_names_its_file_and_cause(case):
    files, *words = BAD[case]
    ran = envlock("check", "--from", folder(files, "wandb"))
    assert ran.code == 2
    assert all(word in ran.err.replace("\\", "/") for word in (*words, "fix:")), ran.err


def test_the_log_of_a_killed_run_gives_what_it_holds():
    snapshot = assert_reads(folder({"run-a.wandb": LOG[:-20]}), {"python.version": "3.11.7"})
    assert (snapshot.run.command, snapshot.run.ending) == (("train.py",), None)


@given(st.integers(0, len(LOG) - 1), st.integers(1, 255))
def test_a_damaged_log_never_gives_other_values(place, change):
    whole = read_log(io.BytesIO(LOG))
    log = read_log(io.BytesIO(LOG[:place] + bytes([LOG[place] ^ change]) + LOG[place + 1 :]))
    assert all(whole.metadata[key] == value for key, value in log.metadata.items())
    assert log.exit_code is None


@pytest.mark.slow
def test_the_real_runs(monkeypatch):
    monkeypatch.syspath_prepend(need_shared("runs").parent)
    pytest.importorskip("tomllib")
    from score_projects import score

    shares = score(need_shared("runs").parent, ENVLOCK, kinds=["runs"])
    assert shares["runs that trained pass"] == 1
    assert shares["run facts read"] >= 0.95


@pytest.mark.parametrize("time", ["07:01:13.5Z", "07:01:13.5", "12:31:13.5+05:30"])
def test_the_start_is_read_in_utc(time):
    Path("wandb-metadata.json").write_text(json.dumps(PYTHON | {"startedAt": f"2025-02-25T{time}"}))
    assert sources.load(".").run.started == "2025-02-25T07:01:13Z"
