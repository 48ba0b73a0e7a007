"""Bytes become the right text, whatever a file was saved in."""

import gzip
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.errors import InputError
from envlock.project import drafting
from envlock.project.discovery import load_matrix
from envlock.project.files import TEXT_ENCODINGS, TOML_ENCODINGS, decode, read_text
from tests.pastes.samples import collect_env, smi
from tests.support.command import check
from tests.support.machines import machine

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\n"
CHINESE = f"显卡\uff1a3090\uff0c训练可以开始。\n警告: {NO_KERNEL}"
PROGRESS = "".join(f"{n}%|{'█' * (n // 5)}| {n}/100\n" for n in range(0, 100, 10))
COLOURED = "".join(f"\x1b[1;32mINFO\x1b[0m step {n} is done\n" for n in range(40))
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
TEXTS = {
    "GBK": (CHINESE, "gbk"),
    "GBK before a long table": (CHINESE + collect_env(), "gbk"),
    "GBK inside a long log": (collect_env() * 9 + CHINESE + collect_env() * 5, "gbk"),
    "cp1251": ("Обучение падает после обновления:\n" + NO_KERNEL, "cp1251"),
    "Shift-JIS": ("学習を始めるとエラーが表示されます。\n" + NO_KERNEL, "shift_jis"),
    "Windows-1252": ("Ça échoue après la mise à jour:\n" + NO_KERNEL, "cp1252"),
    "a no-break space": (f"Ubuntu 22.04\nRuntimeError:\xa0{NO_KERNEL}", "cp1252"),
    "no-break spaces in a long table": (collect_env().replace(": ", ":\xa0"), "cp1252"),
    "a times sign": ("Ubuntu 22.04\nGPU: 2\xd7RTX 3090\n", "cp1252"),
    "a times sign after a long table": (f"{collect_env()}GPU: 2\xd7RTX 3090\n", "cp1252"),
    "progress bars in GBK": (CHINESE + PROGRESS, "gbk"),
    "progress bars": (PROGRESS + CHINESE, "utf-8"),
    "a quoted encoding": (f"# coding: latin-1\n{CHINESE}", "utf-8"),
    "colour codes": (COLOURED, "ascii"),
    "colour codes and a tick": (f"{COLOURED}✓ done\n", "utf-8"),
    "colour codes in GBK": (COLOURED + CHINESE, "gbk"),
    "Keras's backspaces": (("\b" * 70 + "1/9 [==>...]") * 40, "ascii"),
    "a table's lines": ("│─┼ ✓→" * 500, "utf-8"),
    "a few capitals": ('path = "ÅÄÖ"\n', "utf-8"),
    "a NUL": (f"python\0train.py\n{NO_KERNEL}", "ascii"),
    "a run of NULs": (collect_env() + "\0" * 32 + NO_KERNEL, "ascii"),
    "one letter": ("a", "ascii"),
    "one word": ("café\n", "utf-8"),
    "empty": ("", "ascii"),
    "only a mark": ("", "utf-8-sig"),
    **{f"Chinese in {name}": (CHINESE + smi("Tesla T4"), name) for name in UNICODE},
    **{f"a short line in {name}": ("RTX 3090\n", name) for name in UNICODE},
}


@pytest.mark.parametrize("case", TEXTS)
def test_text_is_read_as_it_was_written(case):
    text, encoding = TEXTS[case]
    Path("saved").write_bytes(text.encode(encoding))
    assert read_text("saved", megabytes=1) == text


def test_a_chinese_report_in_gbk_keeps_its_gpu_and_its_warning():
    ran = check("--from", "-", stdin=CHINESE.encode("gbk"))
    assert ran.json["snapshot"]["gpus"][0]["gpu.name"] == "RTX 3090"
    assert ran.raised == ["warning[arch-not-built]"]


@pytest.mark.parametrize("stray", [b"\xff", b"\x9d", "█".encode()[:2]])
def test_a_stray_byte_in_utf8_changes_neither_the_verdict_nor_the_facts(stray):
    head = f"Ça échoue → 训练失败\n{smi('Tesla T4')}{PROGRESS}".encode()
    tail = f"\nRuntimeError: {NO_KERNEL}".encode()
    clean, damaged = (check("--from", "-", stdin=head + byte + tail) for byte in (b"", stray))
    assert damaged.raised == clean.raised == ["error[arch-not-built]"]
    for part in ("facts", "gpus"):
        assert damaged.json["snapshot"][part] == clean.json["snapshot"][part]


BINARY = {
    "random": random.Random(0).randbytes(4096),
    "zeros": bytes(100),
    "gzip": gzip.compress(NO_KERNEL.encode()),
    "pickle": pickle.dumps([n / 4 for n in range(500)]),
}


@pytest.mark.parametrize("kind", BINARY)
def test_a_binary_file_is_refused(kind):
    Path("saved").write_bytes(BINARY[kind])
    with pytest.raises(InputError, match="binary file"):
        read_text("saved", megabytes=1)


@pytest.mark.parametrize("encoding", ["cp1252", *UNICODE])
@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("word", ["café", "Größe", "5 € à 80 °C"])
def test_a_short_matrix_keeps_its_letters(word, end, encoding):
    Path("envlock.toml").write_bytes(f'description = "{word}"{end}'.encode(encoding))
    assert load_matrix(None).description == word


@pytest.mark.parametrize("encodings", [TOML_ENCODINGS, TEXT_ENCODINGS], ids=["toml", "text"])
@given(st.text(st.characters(min_codepoint=32, exclude_categories=["Cc", "Cs", "Cn", "Co"])))
def test_valid_utf8_is_never_misread(encodings, word):
    text = f'[[data]]\npath = "{word}"\n'
    assert decode(text.encode(), "saved", encodings) == (text, "utf_8")


def test_a_comment_in_another_encoding_spoils_no_matrix_and_is_kept():
    before = '# 学習、評価\nuntested = "reject"\n'.encode("shift_jis")
    Path("envlock.toml").write_bytes(before)
    drafting.append_row(Path("envlock.toml"), 'os.name = "A"\n')
    assert load_matrix(None).untested == "reject"
    assert Path("envlock.toml").read_bytes().startswith(before)


@pytest.mark.parametrize("encoding", ["cp1252", *UNICODE])
def test_any_name_stays_text_in_a_new_row(encoding):
    name = '麒麟 "x" \\n ] # \x7f 🚀'
    Path("envlock.toml").write_bytes('description = "café"\n'.encode(encoding))
    row = drafting.tested_row(machine({"os.name": name}), load_matrix(None), None)
    drafting.append_row(Path("envlock.toml"), row)
    matrix = load_matrix(None)
    assert (matrix.description, matrix.tested[0].requirements[0].text) == ("café", name)


def test_a_row_has_dotted_keys_and_one_line_for_each_fact():
    snapshot = machine()
    snapshot.gpus[0].values["gpu.name"], snapshot.gpus[1].values["gpu.name"] = "T4", "L4"
    assert (
        'gpu.name = ["T4", "L4"]'
        in drafting.tested_row(snapshot, load_matrix(None), None).splitlines()
    )


def test_plain_constraints_do_not_import_packaging():
    Path("inner").mkdir()
    Path("inner/pyproject.toml").write_text('authors = ["Zoë"]', encoding="utf-8")
    Path("envlock.toml").write_text('[require]\ntorch.version = ">=2.6"')
    code = """import sys; from envlock.project import drafting
from envlock.project.discovery import load_matrix
print(len(load_matrix(None).require), {"packaging"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd="inner").split() == [
        b"1",
        b"set()",
    ]
