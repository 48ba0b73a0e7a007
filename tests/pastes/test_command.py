import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock import pastes
from envlock.knowledge.signatures import signatures
from envlock.model.snapshot import Snapshot
from tests.pastes.reading import faults, judged
from tests.pastes.samples import TOOLS, collect_env, smi
from tests.support.command import check, envlock

FAILURE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def test_a_text_with_nothing_recognised_is_undetermined():
    ran = envlock("check", "--from", "-", stdin="It does not work.")
    assert ran.code == 3
    assert "paste the output of `nvidia-smi`" in ran.out
    assert ran.out.endswith("undetermined: 1 unknown\n")


def test_a_pass_says_how_little_the_text_showed():
    ran = envlock("check", "--from", "-", stdin="I use CUDA 11.8, then CUDA 12.1.")
    assert ran.code == 0
    assert "shows only 1 fact; it does not state the GPU, the driver, the system" in ran.out
    assert "the first was taken" in ran.out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "issue.txt").write_bytes(smi("Tesla T4").replace("\n", "\r\n").encode(encoding))
    assert check("--from", "issue.txt").json["snapshot"]["gpus"][0]["gpu.name"] == "Tesla T4"


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        ("The laptop has one GPU.", ["warning[device-hidden]"]),
        ("GPU: 1x RTX 3090", ["warning[device-hidden]"]),
        ("Attached GPUs : 1\nProduct Name : Tesla T4", ["warning[device-hidden]"]),
        ("torch.cuda.device_count(): 1", []),
        ("GPU 2: Tesla T4 (UUID: GPU-1)\ntorch.cuda.device_count(): 1", []),
    ],
)
def test_only_a_count_of_the_machines_gpus_shows_that_a_variable_hides_them(count, expected):
    text = f"{count}\nCUDA_VISIBLE_DEVICES=2 python train.py\n"
    assert check("--from", "-", stdin=text).raised == expected


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("GPU: 1x RTX 3090, with torch 2.1.0+cu121", "prose"),
        (smi("Tesla T4") + "PyTorch version: 2.1.0+cu121", "tool"),
    ],
)
def test_a_derived_fact_has_the_origin_of_its_source(text, origin):
    snapshot = pastes.read(text)
    sources = snapshot.facts.provenance | snapshot.gpus[0].provenance
    derived = ("gpu.count", "gpu.vendor", "gpu.compute_capability", "torch.cuda")
    assert {name: sources[name].origin for name in derived} == dict.fromkeys(derived, origin)


def test_the_order_of_the_readers_changes_no_fact(monkeypatch):
    texts = [text for text, _ in TOOLS.values()]
    texts += ["\n".join(pair) for pair in itertools.pairwise(texts)]

    def read_all():
        snapshots = [pastes.read(text).to_dict() for text in texts]
        return [found | {"remarks": sorted(found.get("remarks", []))} for found in snapshots]

    expected = read_all()
    monkeypatch.setattr(pastes, "READERS", pastes.READERS[::-1])
    assert read_all() == expected


def test_control_codes_and_markdown_stay_text():
    text = f"\x1b]0;title\x07\x1b[2J\x9b{FAILURE} \u202e<img src=x> [a](http://b)"
    for format in ("text", "markdown"):
        out = envlock("check", "--from", "-", "--format", format, stdin=text).out
        assert "no kernel image" in out
        assert not set(out) & set("\x1b\x07\x9b\u202e")
    prose = out.partition("<details>")[0]
    assert "<img" not in prose.replace("\\<", "")
    assert "[a](" not in prose


def test_the_reporters_names_are_not_quoted():
    text = """(base) wanda@gpubox7:/scratch/wanda$ export LD_LIBRARY_PATH=/scratch/wanda/lib
Linux gpubox7 5.15.0-91-generic #101-Ubuntu SMP x86_64 GNU/Linux
GPU 0: Tesla T4 (UUID: GPU-1f2e3d4c-0000-1111-2222-333344445555)
GPU 1: Tesla C2050 (S/N: 0322716036227)
kernel driver does not appear to be running on this host (gpubox7): no such file
gpubox7:812:812 [0] init.cc:1 NCCL WARN Cuda failure 'invalid device function'
ImportError: /home/wanda/env/libx.so.1: cannot open shared object file
"""
    result = judged(text)
    shown = json.dumps([result.to_dict(), result.snapshot.to_dict()])
    assert len(result.snapshot.error_lines) == 3
    assert [word for word in ("wanda", "gpubox7", "1f2e3d4c", "0322716") if word in shown] == []


def test_both_ends_of_a_long_log_are_read():
    noise = "step 1 on cuda:0 with torch, loss = 0.5, no kernel was slow\n" * 30_000
    text = collect_env() + noise + FAILURE
    result = judged(text)
    assert result.snapshot.error_lines[0].line == text.count("\n") + 1
    assert str(result.snapshot.facts.values["torch.cuda"]) == "12.1"


def test_an_error_inside_a_huge_line_is_found_and_quoted_briefly():
    text = "50%|#####| 5/10\r" * 50_000 + f"\n{FAILURE} " + "x" * 1_000_000
    assert faults(text) == ["error[arch-not-built]"]
    assert len(pastes.read(text).error_lines[0].text) < 300


LINES = sorted(
    {line for text, _ in TOOLS.values() for line in text.splitlines()}
    | {each.example for each in signatures().values()}
)
PIECES = st.tuples(st.sampled_from(LINES), st.integers(0, 200), st.text(max_size=3))


@given(st.lists(PIECES, max_size=20))
def test_any_mixture_of_broken_lines_is_judged_and_can_be_saved(pieces):
    result = judged("\n".join(line[:cut] + extra for line, cut, extra in pieces))
    document = result.snapshot.to_dict()
    assert Snapshot.from_dict(json.loads(json.dumps(document))).to_dict() == document
