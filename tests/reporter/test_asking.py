"""The text that is drafted for a reporter holds only commands that work as they stand."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.command import check, environment, envlock
from tests.support.needs import ROOT
from tests.support.packages import run

COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT = {"vcs": "git", "commit_id": COMMIT}
TOOLS = ["nvidia-smi", "python -m pip list", "python -m torch.utils.collect_env"]
PUBLIC = "https://git.example/ml/envlock.git"
INSTALLS = {
    "from a public repository": ({"url": PUBLIC, "vcs_info": GIT}, True),
    "from a wheel": (None, False),
    "from a folder": ({"url": "file:///src/envlock", "dir_info": {}}, False),
    "from a local clone": ({"url": "file:///src/envlock", "vcs_info": GIT}, False),
    "over SSH": ({"url": "ssh://git@git.example/envlock.git", "vcs_info": GIT}, False),
    "with a token": ({"url": "https://me:hush@git.example/envlock.git", "vcs_info": GIT}, False),
    "with a variable": ({"url": "https://${TOKEN}@git.example/e.git", "vcs_info": GIT}, False),
    "from a subfolder": ({"url": PUBLIC, "vcs_info": GIT, "subdirectory": "tools"}, False),
    "with a shell's marks": ({"url": f"{PUBLIC};reboot", "vcs_info": GIT}, False),
    "with a damaged record": ([], False),
}


def asked(*arguments, text="It does not work.", **options):
    ran = check("--from", "-", *arguments, stdin=text, **options)
    assert ran.code == 3, ran.err
    return [re.findall("`(.*?)`", gap["fix"]) for gap in ran.json["undetermined"] if gap["fix"]]


def installed(record):
    """Return variables under which envlock finds this record of where it came from."""
    info = Path("site/envlock_gpu-0.1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: envlock-gpu\nVersion: 0.1.0\n")
    if record is not None:
        (info / "direct_url.json").write_text(json.dumps(record))
    return {"PYTHONPATH": info.parent.absolute()}


@pytest.mark.parametrize("case", INSTALLS)
def test_uvx_is_offered_only_with_an_address_that_anyone_can_use(case):
    record, is_public = INSTALLS[case]
    uvx = [f"uvx --from git+{PUBLIC}@{COMMIT} envlock report"] if is_public else []
    assert asked(env=installed(record)) == [uvx + TOOLS]


def test_the_projects_own_reporter_comes_first_and_its_command_works():
    Path("envlock.toml").write_text("")
    envlock("export", "reporter")
    env = installed(INSTALLS["from a public repository"][0])
    ((file, command),) = asked(env=env, cwd="site")
    assert (file, command) == ("envlock-report.pyz", "python envlock-report.pyz")
    assert check("--from", "-", stdin=run(sys.executable, *command.split()[1:])).code == 0


def test_a_matrix_can_say_where_the_reporter_is():
    address = "https://git.example/ml/releases/download/v1.2/report.zip"
    Path("envlock.toml").write_text(f'reporter = "{address}"\n')
    assert asked() == [[address, "python report.zip"]]


@pytest.mark.parametrize(
    "value",
    ["''", "1", "'URL'", "'http://a.example/r.pyz'", "'https://a.example/$(id).pyz'",
     "'https://a.example/-c.pyz'", "'https://me:hush@a.example/r.pyz'", "'https://a.example/'"],
)  # fmt: skip
def test_an_address_that_would_not_work_is_refused(value):
    Path("envlock.toml").write_text(f"reporter = {value}\n")
    ran = check("--from", "-", stdin="It does not work.")
    assert ran.code == 2 and "`reporter`" in ran.err and "envlock.toml" in ran.err


def test_unknown_requirements_ask_once_and_not_for_an_envlock_that_is_not_there():
    required = ["--require", "gpu.memory>=8 GB", "--require", "torch.version>=2"]
    assert asked(*required, text="I use CUDA 11.8.", env=installed(None)) == [TOOLS]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("KeyError: 'lr'", ""),
        ("Ubuntu 22.04\nrejected: 1 error", ""),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", " --depth full"),
    ],
)
def test_a_failure_that_nothing_explains_asks_for_the_projects_reporter(text, options):
    address = "https://git.example/report.pyz"
    Path("envlock.toml").write_text(f'reporter = "{address}"\n')
    assert asked(text=text) == [[address, f"python report.pyz{options}"]]


def test_only_someone_who_has_run_envlock_is_asked_to_run_it():
    Path("envlock.toml").write_text("")
    envlock("export", "reporter")
    by_reporter, by_envlock = run(sys.executable, "envlock-report.pyz"), envlock("report").out
    assert asked(text=f"KeyError: 1\n{by_envlock}") == [["envlock report --depth full"]]
    assert asked(text=f"KeyError: 1\n{by_reporter}")[0][1].startswith("python envlock-report.pyz")


@pytest.mark.downloads
def test_the_uvx_command_reports_on_the_active_environment(tmp_path):
    """git is told that the public address is this checkout, so only the packages are fetched."""
    head = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    (commands,) = asked(env=installed({"url": PUBLIC, "vcs_info": GIT | {"commit_id": head}}))
    run(sys.executable, "-m", "venv", "--without-pip", "failing")
    env = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": f"url.{ROOT.as_uri()}.insteadOf"}
    env |= {"GIT_CONFIG_VALUE_0": PUBLIC, "VIRTUAL_ENV": tmp_path / "failing"}
    env |= {"UV_CACHE_DIR": tmp_path / "cache/uv", "UV_PYTHON": sys.executable}
    uvx, *arguments = commands[0].split()
    text = run(Path(sys.executable).with_name(uvx), *arguments, env=environment(env))
    facts = check("--from", "-", stdin=text).json["snapshot"]["facts"]
    assert facts["python.path"].endswith("/failing/bin/python")
