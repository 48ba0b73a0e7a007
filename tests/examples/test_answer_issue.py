"""The workflow that answers an issue. Its own steps run in bash, and post to a local server."""

import json
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from envlock.render import markdown
from envlock.rules.judge import judge
from tests.support.command import check, environment
from tests.support.needs import ROOT, need_program
from tests.support.snapshots import H100, needing, snapshot_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs shell scripts")

TEXT = (ROOT / "examples/github/answer-issue.yml").read_text()
STEPS = [step for step in yaml.safe_load(TEXT)["jobs"]["answer"]["steps"] if "run" in step]
CONTEXT = {"github.token": "the-token", "github.event.issue.number": "7"}
FAILURE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
MARK = "zq9"
"""Each hostile text holds this word, which must never reach the log."""


@dataclass
class Job:
    code: int
    log: str
    posts: list

    @property
    def comment(self):
        assert self.code == 0, self.log
        ((path, authorization, document),) = self.posts
        assert (path, authorization) == ("/repos/ml/trainer/issues/7/comments", "Bearer the-token")
        assert list(document) == ["body"] and len(document["body"]) <= 65_536
        return document["body"]


@pytest.fixture
def answer(tmp_path):
    for name in ("jq", "curl"):
        need_program(name)
    posts = []

    class Comments(BaseHTTPRequestHandler):
        def do_POST(self):
            document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append((self.path, self.headers["Authorization"], document))
            self.send_response(self.server.status)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Comments)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    temp = tmp_path / "runner temp"
    temp.mkdir()

    def run(body, title="It fails", *, install=None, status=201):
        """Without `install`, the tests' environment stands for the first step's."""
        server.status = status
        (temp / "event.json").write_text(json.dumps({"issue": {"title": title, "body": body}}))
        runner = {
            "RUNNER_TEMP": temp,
            "GITHUB_EVENT_PATH": temp / "event.json",
            "no_proxy": "127.0.0.1",
        }
        runner |= {"GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}"}
        runner |= {"GITHUB_REPOSITORY": "ml/trainer"}
        context = CONTEXT | {"vars.ENVLOCK_URL": install}
        if install is None:
            (temp / "envlock").symlink_to(sys.prefix)
        log = ""
        for step in STEPS[1:] if install is None else STEPS:
            own = {
                name: context[value.strip("${} ")] for name, value in step.get("env", {}).items()
            }
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                env=environment(runner | own),
                capture_output=True,
                text=True,
            )
            log += done.stdout + done.stderr
            if done.returncode:
                break
        return Job(done.returncode, log, posts)

    yield run
    server.shutdown()
    server.server_close()


def report_of(name):
    snapshot = snapshot_of({"os.name": name}, gpus=[H100 | {"gpu.name": name}])
    return markdown.render(judge(snapshot, needing()))


def test_no_expression_holds_the_issues_text_and_only_the_last_step_has_the_token():
    assert set(re.findall(r"\$\{\{ (.*?) }}", TEXT)) == {*CONTEXT, "vars.ENVLOCK_URL"}
    assert not [step for step in STEPS if "${{" in step["run"]]
    assert [step for step in STEPS if "github.token" in str(step)] == STEPS[-1:]
    assert "persist-credentials: false" in TEXT


def test_an_issue_gets_its_cause_under_the_projects_matrix(answer):
    Path("envlock.toml").write_text('[require]\ngpu.compute_capability = ">=7.0"\n')
    comment = answer(f"It stops at once:\r\n{FAILURE}", "Crash on my GTX 980 Ti").comment
    assert re.findall(r"\*\*Error `(.*?)`", comment) == ["arch-not-built", "requirement-unmet"]
    assert "line 2: RuntimeError" in comment and "sm_52" in comment


def test_a_later_report_is_read_and_not_the_answer_above_it(answer):
    comment = answer(f"I use a GTX 980 Ti.\n{FAILURE}").comment
    assert check("--from", "-", stdin=comment).code != 2
    read = check("--from", "-", stdin=comment + report_of("Tesla T4")).json["snapshot"]
    assert [gpu["gpu.name"] for gpu in read["gpus"]] == ["Tesla T4"]


@pytest.mark.parametrize("body", [None, "", "Please add a dark theme."])
def test_an_issue_that_shows_no_machine_is_asked_for_the_projects_reporter(answer, body):
    Path("envlock-report.pyz").touch()
    assert "run `python envlock-report.pyz`" in answer(body).comment


SHELL = f"$(touch {MARK}) `touch {MARK}` \"; touch {MARK}; ' ; touch {MARK} #\nEOF\ntouch {MARK}\n"
MARKUP = (
    f"@{MARK} `` ` @{MARK} #12 <img src=x onerror={MARK}> [{MARK}](https://x.example) "
    f"![a](https://x.example/{MARK}) https://x.example www.x.example <!-- ``` </details>"
)
HOSTILE = {
    "shell": f"{FAILURE} {SHELL}",
    "expressions": f"{FAILURE} ${{{{ github.token }}}} $TOKEN ${{{MARK}}} %s%n",
    "runner commands": f"::add-mask::{MARK}\n::error::{MARK}\n{FAILURE} ##[error]{MARK}",
    "markup": f"{FAILURE} {MARKUP}",
    "JSON": f'{FAILURE} "}}, "{MARK}": {{"\\',
    "control codes": f"{FAILURE} \x1b[2J\r\u202e\u2028{MARK}\0",
    "a binary file": f"\x7fELF\0\1\2{MARK}",
    "an option": f"--matrix=/{MARK}",
    "the longest text": f"{MARK} " + "\N{COLLISION SYMBOL}" * 65_000 + f"\n{FAILURE}",
    "a forged report": report_of(f"{MARKUP}\n# {SHELL}"),
    "a cut report": report_of(MARK)[:-200],
    "an error's text": json.dumps({"facts": {"gpu.count": f"##[error]{MARK}"}}),
    "a lock": f'format = "envlock-lock"\nversion = 1\n[facts]\n"os.name" = "@{MARK}"\n',
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_text_stays_data(answer, tmp_path, case):
    job = answer(HOSTILE[case], HOSTILE[case][:256])
    page = MarkdownIt("commonmark").enable("table").render(job.comment)
    assert "<h3>Verdict: " in page
    tags = set(re.findall(r"<([!\w]+)", page))
    assert tags <= {
        "p",
        "h3",
        "strong",
        "code",
        "ul",
        "li",
        "br",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    # GitHub would make these a mention or a reference, and an unescaped address a link.
    prose = re.sub(r"<code>.*?</code>", "", page)
    assert not re.search(r"@\w|#\d", prose)
    assert not re.search(r"https?://|www\.\w", re.sub(r"(?<![\\`])`[^`]+`", "", job.comment))
    assert "the-token" not in job.comment and not re.search("[\0\x1b\r\u202e]", job.comment)
    assert MARK not in job.log and not list(tmp_path.glob(f"*{MARK}*"))


def test_a_bad_matrix_fails_the_job_and_blames_no_reporter(answer):
    Path("envlock.toml").write_text("[require]\ngpu.cuont = 1\n")
    job = answer(FAILURE)
    assert (job.code, job.posts) == (2, []) and "gpu.cuont" in job.log


def test_a_refused_comment_fails_the_job(answer):
    assert answer(FAILURE, status=403).code == 22


def test_an_unset_address_is_named_and_nothing_is_installed(answer):
    job = answer(FAILURE, install="")
    assert (job.code != 0, job.posts) == (True, []) and "ENVLOCK_URL: set this" in job.log


@pytest.mark.downloads
def test_it_installs_envlock_from_git_and_runs_no_file_of_the_project(answer):
    for name in ("venv.py", "pip.py", "envlock.py"):
        Path(name).write_text("open('ran', 'w').close()")
    assert "arch-not-built" in answer(FAILURE, install=ROOT.as_uri()).comment
    assert not Path("ran").exists()
