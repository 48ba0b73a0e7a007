"""`scripts.fuzz` damages a project's files and saved runs here, then judges and renders them."""

import json
import struct
import zlib
from functools import cache
from pathlib import Path

from envlock import sources
from envlock.commands.diff import run_diff
from envlock.commands.fleet import judge_fleet
from envlock.commands.labels import run_labels
from envlock.fitting import project_at
from envlock.managed import with_project
from envlock.model.lock import Lock, locked_part
from envlock.model.needs import Needs
from envlock.model.projects import ProjectState
from envlock.project.discovery import ready_matrices
from envlock.project.environments import projects_at
from envlock.project.lock import format_lock, parse_machines
from envlock.project.lock_edits import read_stored
from envlock.project.options import Options
from envlock.render import (
    FLEET_RENDERERS,
    LOCK_EXPORTS,
    MATRIX_EXPORTS,
    RESULT_RENDERERS,
    Style,
    facts,
)
from envlock.render.exports.setup import setup_of
from envlock.rules.fit.cards import machine_with
from envlock.rules.fit.verdict import judge_fit
from envlock.rules.judge import judge
from scripts.fuzz_damage import with_one_damaged
from scripts.fuzz_leveldb import damage
from tests.project.declared import samples
from tests.project.declared.samples import write
from tests.support import fleets
from tests.support.outputs import assert_contained
from tests.support.snapshots import snapshot_of
from tests.tracked.test_folders import CONDA, GPUS, LOG, METADATA

SAMPLES = Path(__file__).parents[1] / "tests/samples"
SYSTEMS = [("linux", "x86_64"), ("windows", "x86_64"), ("macos", "aarch64")]
MODEL = {
    "MLmodel": "run_id: a1\nmlflow_version: 2.9.0\nflavors:\n"
    "  pytorch: {pytorch_version: 2.5.1+cu124}\n  python_function: {python_version: 3.11.4}\n",
    "requirements.txt": "torch==2.5.1\nnumpy<2 ; python_version > '3'\n-c constraints.txt\n",
    "constraints.txt": "numpy==1.26.4\n",
    "python_env.yaml": "python: 3.11.4\n",
    "conda.yaml": CONDA,
    "a1/meta.yaml": "start_time: 1700000000000\nend_time: 1700000009000\n",
}


@cache
def _texts(pattern):
    return [path.read_text() for path in sorted(SAMPLES.glob(pattern))]


def _render(result):
    for format, render in RESULT_RENDERERS.items():
        if format != "blame" or result.answer:
            assert_contained(format, render(result, Style()))


def dependency_files(chance):
    """`fit` reads a damaged file, and so does `check` where it is a manager's."""
    name = chance.choice(list(samples.SAMPLES))
    manifest = "pixi.toml" if "pixi" in name else Path(name).with_name("pyproject.toml").as_posix()
    names = [name, manifest] if "lock" in name else [name]
    write(with_one_damaged({Path(each).name: samples.SAMPLES[each] for each in names}, chance))
    system, arch = chance.choice(SYSTEMS)
    stated = {"os.system": system, "cpu.arch": arch, "python.version": "3.11.4"}
    machine = snapshot_of(stated | {"package.torch": "2.5.1"})
    for project in projects_at(Path.cwd()):
        machine.projects = [ProjectState(project.manager, environment="target")]
        _render(judge(with_project(machine, project), Needs()))
    if system == "linux":
        machine = machine_with(chance.choice(["RTX 5090", "GTX 1080", "MI210"]))
    _render(judge_fit(project_at(Path(), chance.choice(["", "3.8"])), {"": machine}, Needs()))


def _node(chance):
    node = fleets.with_network(fleets.measured(model=chance.choice(["h100", "a100"])), 9e9)
    return fleets.changed(node, keep=2, on=())


def _with_conflict(lock, chance):
    lines = lock.splitlines(keepends=True)
    start, end = sorted(chance.choices(range(len(lines)), k=2))
    ours = "".join(lines[start:end])
    conflict = f"<<<<<<< ours\n{ours}=======\n{ours.replace('cluster', 'lab')}>>>>>>> theirs\n"
    return "".join([*lines[:start], conflict, *lines[end:]])


def saved_files(chance):
    """A matrix, a lock of one or several machines, and a snapshot, report or run record."""
    matrices = [*_texts("matrix-*"), *(path.read_text() for path in ready_matrices().values())]
    saved = [*_texts("*.json"), *_texts("record-*") * 2, *_texts("*.md"), json.dumps(_node(chance))]
    files = {"envlock.toml": matrices, "envlock.lock": _texts("lock-*"), "saved.txt": saved}
    files = {name: chance.choice(texts) for name, texts in files.items()}
    if chance.random() < 0.1:
        files["envlock.lock"] = _with_conflict(files["envlock.lock"], chance)
    write(files := with_one_damaged(files, chance))
    stored = read_stored(files["envlock.lock"], "envlock.lock")
    if stored.is_merged:
        write({"envlock.lock": stored.text()})
    snapshot = _judge_source("saved.txt")
    edited = stored.with_machine(Lock(locked_part(snapshot, None), machine="new"))
    parse_machines(edited.text(), "envlock.lock")
    for export in MATRIX_EXPORTS.values():
        assert_contained("markdown", export(Options().needs().matrix))
    for lock in stored.machines:
        for export in LOCK_EXPORTS.values():
            export(setup_of(lock.snapshot, "lock", "user"))
    run_diff(Options(), "envlock.lock", "saved.txt", "json")


def _judge_source(path):
    options = Options(source=path)
    snapshot = sources.observe(options, needs := options.needs())
    _render(judge(snapshot, needs))
    facts.listing(snapshot)
    format_lock(Lock(locked_part(snapshot, None)))
    assert_contained("text", run_labels(options, "nfd").text)
    for format in ("text", "markdown"):
        assert_contained(
            format, run_diff(options, str(SAMPLES / "record-1.json"), path, format).text
        )
    return snapshot


def saved_fleet(chance):
    nodes = {f"nodes/gpu{n}.json": json.dumps(_node(chance)) for n in range(4)}
    silence = {"format": "envlock-silent-node", "version": 1, "summary": "a", "reason": "b"}
    write(with_one_damaged(nodes | {"nodes/gpu9.json": json.dumps(silence)}, chance))
    fleet = judge_fleet(Options(), {"--from": "nodes"})
    for format, render in FLEET_RENDERERS.items():
        assert_contained(format, text := render(fleet, Style()))
        assert "envlock itself failed" not in text, text.partition("itself failed")[2]


def _with_damaged_record(log, chance):
    """Damage one record of a `.wandb` log, and give it a checksum that fits."""
    records, at = [], 7
    while at + 7 <= min(len(log), 2**15):
        _, length, kind = struct.unpack_from("<IHB", log, at)
        records.append((kind, log[at + 7 : at + 7 + length]))
        at += 7 + length
    (which,) = chance.choices(range(len(records)), [len(data) for _, data in records])
    records[which] = records[which][0], damage(records[which][1], chance)
    return log[:7] + b"".join(
        struct.pack("<IHB", zlib.crc32(bytes([kind]) + data), len(data), kind) + data
        for kind, data in records
    )


def tracker_folder(chance):
    if chance.random() < 0.3:
        write(with_one_damaged(MODEL, chance), "run")
    else:
        metadata = {"program": "a.py", "args": ["--lr", "1"], "startedAt": "2024-05-01T10:00:00Z"}
        metadata |= {"exitcode": 1, "git": {"commit": "a" * 40}, "executable": "/opt/envs/lab/py"}
        for table in (METADATA, METADATA, GPUS):
            metadata |= chance.choice(list(table.values()))[0]
        files = {
            "wandb-metadata.json": json.dumps(metadata),
            "requirements.txt": "numpy==1.21.2\ntorch==1.10.1+cu113\ntqdm==4.62.3\n",
            "conda-environment.yaml": CONDA,
            "output.log": "step 1\nRuntimeError: CUDA error: out of memory\n",
        }
        is_offline = chance.random() < 0.4
        write({} if is_offline else with_one_damaged(files, chance), "run/files")
        Path("run").mkdir(exist_ok=True)
        Path("run/run-a.wandb").write_bytes(_with_damaged_record(LOG, chance))
    snapshot = _judge_source("run")
    for export in LOCK_EXPORTS.values():
        export(setup_of(locked_part(snapshot, None), "run", "user"))
