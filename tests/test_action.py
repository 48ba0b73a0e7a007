"""The GitHub Action's steps, run as a runner runs them, and the example workflows."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests import standin
from tests.support.command import ENVLOCK, environment
from tests.support.junit import valid_junit
from tests.support.needs import ROOT, need_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs shell scripts")

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXAMPLES = ROOT / "examples"
BASH = ("bash", "--noprofile", "--norc", "-e", "-o", "pipefail", "-c")


@dataclass
class Job:
    code: int
    log: str
    outputs: dict
    summary: str


def run_action(temp, inputs=None, env=None, installed=sys.executable):
    """With `installed`, that Python stands for the one that the first step would set up."""
    assert set(inputs or {}) <= set(ACTION["inputs"])
    given = {name: field["default"] for name, field in ACTION["inputs"].items()} | (inputs or {})
    context = {f"inputs.{name}": value for name, value in given.items()}
    steps = ACTION["runs"]["steps"]
    if installed:
        context["steps.install.outputs.python"] = installed
        steps = steps[1:]

    def fill(text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda found: context.get(found[1], ""), text)

    temp.mkdir(exist_ok=True)
    summary, output, log = temp / "summary", temp / "output", ""
    summary.write_text("")
    runner = {"GITHUB_ACTION_PATH": ROOT, "RUNNER_TEMP": temp, "RUNNER_TOOL_CACHE": None}
    runner |= {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary}
    for step in steps:
        assert step["shell"] == "bash"
        output.write_text("")
        own = {name: fill(value) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            [*BASH, fill(step["run"])],
            cwd=fill(step.get("working-directory", ".")),
            env=environment(runner | (env or {}) | own),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        log += done.stdout
        for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{name}"] = value
        if done.returncode:
            break
    outputs = {name: fill(field["value"]) for name, field in ACTION["outputs"].items()}
    return Job(done.returncode, log, outputs, summary.read_text())


@pytest.fixture
def temp(tmp_path):
    return tmp_path / "runner temp"


@pytest.mark.downloads
def test_it_installs_itself_apart_and_judges_the_jobs_own_python(tmp_path, temp):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "job"], check=True)
    for name in ("venv.py", "pip.py", "envlock.py"):
        Path(name).write_text("open('ran', 'w').close()")
    env = {"VIRTUAL_ENV": None, "PATH": f"{tmp_path}/job/bin:/usr/bin:/bin"}
    env |= standin.machine(tmp_path, ["T4"])
    inputs = {"require": "gpu.count>=1\npackage.envlock-gpu=false"}
    job = run_action(temp, inputs, env, installed=None)
    assert (job.code, job.outputs["verdict"]) == (0, "pass"), job.log
    assert json.loads(job.outputs["facts"])["python.path"].endswith("/job/bin/python")
    assert not Path("ran").exists()
    again = run_action(temp, inputs, env | {"PIP_NO_INDEX": "1"}, installed=None)
    assert again.code == 0, again.log


def test_a_pass_gives_the_facts_and_a_summary(tmp_path, temp):
    inputs = {"require": "\n gpu.count >= 2\r\n\ngpu.name = Tesla T4\n"}
    job = run_action(temp, inputs, standin.machine(tmp_path, ["T4", "T4"]))
    assert (job.code, job.outputs["verdict"]) == (0, "pass"), job.log
    assert json.loads(job.outputs["facts"])["gpu.count"] == 2
    assert [gpu["gpu.name"] for gpu in json.loads(job.outputs["gpus"])] == ["Tesla T4"] * 2
    assert "2 requirements hold" in job.summary


ENDINGS = {
    "rejected": ({"require": "cpu.count>=99999"}, 1, "rejected"),
    "rejected, to skip": ({"require": "cpu.count>=99999", "on-reject": "skip"}, 0, "rejected"),
    "a warning": ({"working-directory": "a project"}, 0, "pass"),
    "strict": ({"matrix": "a project/envlock.toml", "strict": "True"}, 1, "rejected"),
    "ignored": (
        {"working-directory": "a project", "strict": "true", "ignore": "untested"},
        0,
        "pass",
    ),
    "a typo is no reason to skip": ({"require": "gpu.cuont>=1", "on-reject": "skip"}, 2, ""),
    "bad strict": ({"strict": "yes please"}, 2, ""),
    "bad on-reject": ({"on-reject": "warn"}, 2, ""),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_how_the_step_ends(temp, case):
    inputs, code, verdict = ENDINGS[case]
    Path("a project").mkdir()
    Path("a project/envlock.toml").write_text('[[tested]]\nos.name = "Plan 9"\n')
    job = run_action(temp, inputs | {"skip": "gpu", "depth": "facts"})
    assert (job.code, job.outputs["verdict"]) == (code, verdict), job.log


@pytest.mark.parametrize(("choice", "code"), [("fail", 3), ("skip", 0)])
def test_an_unknown_fact_is_not_a_pass(tmp_path, temp, choice, code):
    inputs = {"require": "gpu.gflops>=1", "on-reject": choice}
    job = run_action(temp, inputs, standin.machine(tmp_path))
    assert (job.code, job.outputs["verdict"]) == (code, "undetermined"), job.log


def test_a_failure_of_envlock_itself_is_no_reason_to_skip(temp):
    assert run_action(temp, {"on-reject": "skip"}, installed=shutil.which("false")).code == 1


@pytest.mark.parametrize("name", sorted(set(ACTION["inputs"]) - {"working-directory"}))
def test_inputs_reach_the_shell_as_data(temp, name):
    job = run_action(temp, {name: "$(touch ran) `touch ran` \"; touch ran; '; touch ran #"})
    assert job.code == 2, job.log
    assert not Path("ran").exists()


def test_actionlint_accepts_every_workflow_and_their_use_of_the_action():
    subprocess.run(["git", "init", "--quiet"], check=True)
    shutil.copy(ROOT / "action.yml", ".")
    shutil.copytree(ROOT / ".github/workflows", ".github/workflows")
    Path(".github/actionlint.yaml").write_text("self-hosted-runner:\n  labels: [cc-ge-8.0]\n")
    for example in (EXAMPLES / "github").glob("*.yml"):
        # As a local action, its inputs and outputs are checked too.
        local = example.read_text().replace("OWNER/envlock@main", "./")
        Path(".github/workflows", f"example-{example.name}").write_text(local)
    lint = [need_program("actionlint"), "-shellcheck", need_program("shellcheck")]
    done = subprocess.run(lint, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    gate = Path(".github/workflows/example-gate.yml")
    gate.write_text(gate.read_text().replace("require:", "requires:"))
    assert '"requires"' in subprocess.run(lint, capture_output=True, text=True).stdout


def test_shellcheck_accepts_the_scripts():
    scripts = [*ROOT.glob("scripts/action/*.sh"), *EXAMPLES.glob("*/*.sh")]
    done = subprocess.run([need_program("shellcheck"), *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("wrong", "code"), [(None, 0), ("matmul", 1)])
def test_the_job_started_hook_judges_the_gpu_and_not_the_last_jobs_files(tmp_path, wrong, code):
    Path("envlock.toml").write_text("not a matrix")
    env = standin.machine(tmp_path, [standin.card("T4", wrong=wrong)]) | {"ENVLOCK": ENVLOCK}
    hook = ["bash", "-e", EXAMPLES / "github/job-started.sh"]
    done = subprocess.run(hook, env=environment(env), capture_output=True, text=True)
    assert (done.returncode, "::error title=envlock kernel-wrong" in done.stdout) == (code, code)


def test_the_gitlab_job_leaves_the_report_that_it_names(tmp_path):
    job = yaml.safe_load((EXAMPLES / "gitlab/gitlab-ci.yml").read_text())["gpu-tests"]
    env = standin.machine(tmp_path, [standin.card("T4", wrong="matmul")])
    env["PATH"] = f"{Path(ENVLOCK).parent}:/usr/bin:/bin"
    done = subprocess.run([*BASH, "\n".join(job["script"])], env=environment(env))
    report = valid_junit(Path(job["artifacts"]["reports"]["junit"]).read_text())
    assert (done.returncode, report.get("failures")) == (1, "1")
