"""No output holds a secret, and no text from a file or a machine leaves its place in one."""

import json
from pathlib import Path

import pytest

from envlock import pastes
from envlock.commands.diff import run_diff
from envlock.commands.fit import run_fit
from envlock.commands.fleet import judge_fleet
from envlock.fleet.folder import SavedFleet
from envlock.fleet.wire import ReplyParser
from envlock.model.lock import Lock, locked_part
from envlock.model.matrix import Matrix
from envlock.model.privacy import escape_bytes, mask_for
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial
from envlock.model.values import Unknown
from envlock.project import drafting
from envlock.project.lock import format_lock
from envlock.project.options import Options
from envlock.project.syntax import parse_toml
from envlock.render import FLEET_RENDERERS, RESULT_RENDERERS, Style
from envlock.rules.fleet.comparison import FleetComparison
from tests.project.declared.samples import write
from tests.support import fleets
from tests.support.needs import ROOT
from tests.support.outputs import HOSTILE, assert_contained
from tests.support.snapshots import judge_saved, needing, snapshot_of

SECRET = "Zx81Qw7Lm2Kp9Rt4Vb6N"
FORMATS = [name for name in RESULT_RENDERERS if name != "blame"]
ADDRESSES = [
    f"https://me:{SECRET}@index.example/whl",
    f"https://me:a@{SECRET}@index.example/whl",
    f"https://index.example/whl?X-Amz-Signature={SECRET}",
    f"https://index.example/whl?auth={SECRET}",
    f"https://dl.cloudsmith.io/{SECRET}/lab/python/simple",
    f"https://pypi.fury.io/{SECRET}/lab",
    f"https://conda.example/t/{SECRET}/lab",
]
PROJECTS = {
    "an index": ("requirements.txt", "--index-url URL\ntorch==1.12.1\n"),
    "a wheel": ("requirements.txt", "torch @ URL/torch-1.12.1+cu113-cp39-cp39-linux_x86_64.whl\n"),
    "an include": ("requirements.txt", "-r URL\ntorch==1.12.1\n"),
    "a bad line": ("dev/requirements-a.txt", "torch = URL\n"),
    "a channel": ("environment.yml", "channels: ['URL']\ndependencies: [pytorch=1.12.1]\n"),
    "an install": ("Dockerfile", "FROM python:3.9\nRUN pip install torch==1.12.1 -f URL\n"),
    "a source": (
        "pyproject.toml",
        "[project]\ndependencies = ['torch==1.12.1']\n[[tool.uv.index]]\nurl = 'URL'\n",
    ),
}


def fitted(path="."):
    return {
        name: run_fit(Options(), path, [], ["RTX 5090"], name, Style()).text for name in FORMATS
    }


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("case", PROJECTS)
def test_fit_shows_no_token_of_a_dependency_file(case, address):
    name, text = PROJECTS[case]
    write({"requirements.txt": "torch==1.12.1\n"} if "/" in name else {})
    write({name: text.replace("URL", address)})
    outputs = fitted()
    assert "torch" in outputs["text"]
    assert [name for name, shown in outputs.items() if SECRET in shown] == []


def test_a_dependency_files_name_and_lines_stay_text():
    name = f"{HOSTILE}.txt"
    write({name: f"torch==1.12.1  # {HOSTILE.splitlines()[0]}x\n-r https://<intruder>\n"})
    for format, text in fitted(name).items():
        assert_contained(format, text)


def test_a_records_command_stays_text_in_a_reply():
    sample = ROOT / "tests/samples/record-1.json"
    record = json.loads(sample.read_text())
    record["snapshot"]["run"] |= {"command": [HOSTILE], "modified": {HOSTILE: HOSTILE}}
    Path("run.json").write_text(json.dumps(record))
    for format in ("text", "markdown", "json"):
        assert_contained(format, text := run_diff(Options(), str(sample), "run.json", format).text)
        assert "intruder" in text


def odd_node(text):
    facts = {"env.NCCL_SOCKET_IFNAME": text, "env.XLA_FLAGS": text, "cpu.name": text}
    failed = {"status": "failed", "detail": text}
    node = fleets.changed(fleets.measured(), facts, gpus={"gpu.slowdown": text}, on=[1])
    return fleets.changed(node, kernel=failed, on=[2])


def fleet_outputs(node, name="odd"):
    nodes = {name: node} | {f"gpu{seed}": fleets.measured(seed) for seed in range(4)}
    write({f"nodes/{each}.json": json.dumps(nodes[each]) for each in nodes})
    fleet = judge_fleet(Options(), {"--from": "nodes"})
    return {format: render(fleet, Style()) for format, render in FLEET_RENDERERS.items()}


def test_a_nodes_name_and_facts_stay_text():
    for format, text in fleet_outputs(odd_node(HOSTILE), HOSTILE).items():
        assert_contained(format, text)
        assert "intruder" in text


def test_a_fleet_shows_and_saves_no_token_of_a_node():
    node = odd_node(f"https://me:{SECRET}@proxy.example token={SECRET} hf_{SECRET}")
    assert [name for name, text in fleet_outputs(node).items() if SECRET in text] == []
    SavedFleet("saved").write("odd", Snapshot.from_dict(node))
    assert SECRET not in Path("saved/odd.json").read_text()


@pytest.mark.parametrize("mark", ["\u202e", "\x9b", "\u200b", "\U000e0041", "\udcff", "\xe9"])
def test_a_matrix_and_a_lock_show_every_letter_of_a_name(mark):
    snapshot = snapshot_of({"os.name": f"Odd{mark}OS"}, gpus=[{"gpu.name": f"Odd{mark}GPU"}])
    row = drafting.tested_row(snapshot, Matrix(), None)
    for text in (row, format_lock(Lock(locked_part(snapshot, None)))):
        assert text.replace("\n", "").isprintable() and (mark in text) == mark.isprintable()
        assert parse_toml(text, "file")
    assert parse_toml(row, "row")["os"]["name"] == escape_bytes(f"Odd{mark}OS")


PASSWORD = "hunter2pw"
KEY = "0123456789abcdef" * 2 + "01234567"
LEAKS = [
    f"WANDB_API_KEY={KEY}",
    f"AWS_SECRET_ACCESS_KEY={SECRET}/{SECRET}",
    f"DB_PASSWORD={PASSWORD}",
    f"HF_TOKEN={SECRET}",
    f"--password {PASSWORD}",
    f"Authorization: Bearer {PASSWORD}",
    f"{{'api_key': '{PASSWORD}'}}",
    f"sshpass -p {PASSWORD} ssh store",
    f"curl -u me:{PASSWORD}",
    f"key for login, {KEY}",
]


def leaking(outputs):
    secrets = (SECRET, PASSWORD, KEY)
    return [name for name, text in outputs.items() if any(each in text for each in secrets)]


def shared(snapshot):
    result = judge_saved(snapshot, needing())
    return {name: RESULT_RENDERERS[name](result, Style()) for name in FORMATS if name != "text"}


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("error", ["ValueError: bad", "CUDA error: invalid device function;"])
def test_a_pasted_line_is_quoted_without_its_secret(error, leak):
    outputs = shared(pastes.read(f"Ubuntu 22.04\n{error} {leak}\n"))
    assert error in outputs["json"] and leaking(outputs) == []


@pytest.mark.parametrize("leak", LEAKS)
def test_a_programs_error_is_quoted_without_its_secret(leak):
    failed = {"status": "failed", "detail": f"refused {leak}"}
    snapshot = Snapshot.from_dict(fleets.changed(fleets.measured(), kernel=failed, on=[2]))
    snapshot.trials.append(Trial("import", "import own", "own", "used", **failed))
    snapshot.facts.values["driver.version"] = Unknown(f"cannot ask: {leak}")
    outputs = shared(snapshot)
    assert "refused" in outputs["junit"] and leaking(outputs) == []


@pytest.mark.parametrize("leak", LEAKS)
def test_a_failing_nodes_errors_are_shown_and_saved_without_their_secret(leak):
    parser, comparison = ReplyParser(), FleetComparison(needing())
    parser.feed(f"refused {leak}")
    fleet = comparison.fleet({"odd": comparison.silent(parser.ended(1))})
    SavedFleet("saved").write("odd", parser.ended(1))
    outputs = {format: render(fleet, Style()) for format, render in FLEET_RENDERERS.items()}
    outputs["saved"] = Path("saved/odd.json").read_text()
    assert "refused" in outputs["html"] and "refused" in outputs["saved"]
    assert leaking(outputs) == []


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        f"its SHA-256 is {KEY}{KEY[:24]}",
        "pass: 2 warnings",
        "pass `--shm-size=8g` to docker",
        "run `ldconfig -p | grep cuda`, then `mkdir -p data`",
        "google-auth 2.23.4 needs google-auth==2.1",
        "/opt/auth:/usr/lib",
        "env.HF_TOKEN=<set>",
    ],
)
def test_envlocks_own_digests_and_fixes_are_no_secrets(text):
    assert mask_for(Snapshot())(text) == text


@pytest.mark.parametrize(
    "line",
    [
        "ImportError: a.so: undefined symbol: PyUnicodeUCS4_AsUTF8String",
        "ImportError: 'google.auth' is not a package",
    ],
)
def test_a_quoted_line_keeps_what_is_no_secret(line):
    assert pastes.read(line).failure.text == line
