"""A report is read whole or refused, whatever befell it on the way to a maintainer."""

import html
import json
import re
import textwrap

import pytest

from envlock.model.errors import InputError
from envlock.model.packed import pack
from envlock.model.result import QUOTED_VERDICT
from envlock.model.runs import KernelRun
from envlock.render import markdown, terminal
from envlock.rules.judge import judge
from envlock.sources import parse_source
from tests.support.command import check, envlock
from tests.support.machines import machine
from tests.support.needs import need_program
from tests.support.packages import run
from tests.support.snapshots import judge_saved, needing

FLAGS = "--xla_dump_to=/tmp/dump  --xla_dump_hlo_pass_re='a > b' --xla_gpu_autotune_level=0"
MACHINE = machine({"env.XLA_FLAGS": FLAGS, "package.nvidia-cublas-cu12": "12.6"})
MACHINE.kernels[0] = KernelRun("cuda", 0, "matmul", "wrong", None, "3 values differ")
RESULT = judge(MACHINE, needing())
SNAPSHOT = RESULT.to_dict()["snapshot"]
PLAIN = markdown.render(RESULT)
PACKED = re.sub(r"json\n(.*)", lambda data: f"text\n{pack(data[1])}", PLAIN)
REPORTS = pytest.mark.parametrize("report", [PLAIN, PACKED], ids=["plain", "packed"])
PREAMBLE = "Training stops on my Tesla T4, under Ubuntu 22.04.\n\n"


def read(text):
    """Return the snapshot as plain data, or None if the report is refused."""
    try:
        return parse_source(text, "issue.md").to_dict()
    except InputError as error:
        assert "damaged" in error.message and error.where.startswith("issue.md") and error.fix
        return None


def curly(text):
    opened = re.sub(r'(?<![^\s{\[(])"', "\u201c", text)
    return opened.replace('"', "\u201d").replace("'", "\u2019")


def quoted(text):
    return textwrap.indent(text, "> ", lambda _: True)


def wrapped(text, width, **options):
    return "\n".join(textwrap.fill(line, width, **options) for line in text.split("\n"))


def folded(text, option):
    return run(need_program("fold"), option, input=text.replace("\u00b7", "-"))


def at_spaces(text, width, **options):
    return wrapped(text, width, break_long_words=False, break_on_hyphens=False, **options)


@REPORTS
def test_a_report_that_is_cut_off_anywhere_is_whole_or_refused(report):
    end_of_data = report.rindex("\n```")
    for length in range(len("### envlock:"), len(report)):
        found = read(PREAMBLE + report[:length])
        assert found == (SNAPSHOT if length >= end_of_data else None), report[:length]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.partition("<details>")[0],
        re.sub(r"### |\*\*|`", "", PLAIN.partition("<details>")[0]),
        PLAIN[PLAIN.index("<details>") :][:90],
        json.dumps({"body": PLAIN})[:-300],
        json.dumps({"body": PLAIN[:-300]}),
        html.escape(html.escape(PLAIN)),
    ],
    ids=["no details", "as rendered", "no heading", "cut JSON", "cut body", "escaped twice"],
)
def test_a_damaged_report_is_refused_by_name(text, tmp_path):
    (tmp_path / "issue.md").write_text(text, encoding="utf-8")
    ran = envlock("check", "--from", "issue.md")
    assert (ran.code, ran.out) == (2, "")
    assert "cut short or damaged" in ran.err and "--> issue.md" in ran.err and "fix: " in ran.err


CHANGES = {
    "smart quotes": curly,
    "smart quotes and dashes": lambda text: curly(text).replace("--x", "\u2014x"),
    "dashes alone": lambda text: text.replace("--x", "\u2013x"),
    "non-breaking spaces": lambda text: text.replace(" ", "\xa0"),
    "&quot;": lambda text: text.replace('"', "&quot;"),
    "HTML": lambda text: f"<pre>{html.escape(quoted(text))}</pre>",
    "HTML but for the quotes": lambda text: html.escape(text, quote=False),
    "an issue's body": lambda text: json.dumps({"number": 7, "body": PREAMBLE + text}, indent=2),
    "a comment's body": lambda text: json.dumps([{"body": "Hello"}, {"body": text}]),
    "a body with CRLF": lambda text: json.dumps({"body": text.replace("\n", "\r\n")}),
    "a body alone": json.dumps,
}


@REPORTS
@pytest.mark.parametrize("change", CHANGES)
def test_a_report_that_was_escaped_or_typeset_is_read_whole(change, report):
    ran = check("--from", "-", stdin=CHANGES[change](report))
    assert (ran.code, ran.raised) == (1, ["error[kernel-wrong]"])
    assert ran.json["snapshot"] == SNAPSHOT


WRAPPINGS = {
    "at spaces": at_spaces,
    "at spaces and hyphens": lambda text, width: wrapped(text, width, break_long_words=False),
    "and quoted": lambda text, width: quoted(at_spaces(text, width)),
    "and indented": lambda text, width: at_spaces(text, width, subsequent_indent="  "),
    "by fold -s": lambda text, width: folded(text, f"-sw{width}"),
    "by fold": lambda text, width: folded(text, f"-w{width}"),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_wrapped_report_reads_as_the_unwrapped_one(wrapping):
    for width in range(30, 130):
        assert read(WRAPPINGS[wrapping](PLAIN, width)) == SNAPSHOT, width


def test_a_report_wrapped_inside_words_is_whole_or_refused():
    for width in range(30, 130):
        assert read(wrapped(PLAIN, width)) in (SNAPSHOT, None), width


@REPORTS
def test_diff_finds_no_change_in_a_wrapped_report(report, tmp_path):
    (tmp_path / "a.md").write_text(report, encoding="utf-8")
    (tmp_path / "b.md").write_text(at_spaces(report, 20), encoding="utf-8")
    ran = envlock("diff", "a.md", "b.md", "--match", "exact")
    assert (ran.code, ran.err) == (0, "")


def test_a_second_report_is_not_dropped_in_silence():
    report = markdown.render(RESULT)
    assert "2 reports" in envlock("check", "--from", "-", stdin=f"{report}\nLater:\n{report}").out
    assert "reports" not in envlock("check", "--from", "-", stdin=report).out


HEALTHY = markdown.render(judge(machine(), needing()))
LOGS = {
    "It is slow.": "pass",
    "ModuleNotFoundError: No module named 'einops'": "rejected",
    "Segmentation fault (core dumped)": "undetermined",
}


@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize("form", [str, quoted, lambda body: json.dumps({"body": body})])
def test_a_log_beside_a_report_is_read_too(log, form):
    for text in (f"{log}\n\n{HEALTHY}", f"{HEALTHY}\n{log}\n"):
        result = judge_saved(parse_source(form(text), "issue.md"), needing())
        assert (result.verdict, result.snapshot.is_probed) == (LOGS[log], True)
        if failure := result.snapshot.failure:
            assert text.split("\n")[failure.line - 1] == log


def test_a_healthy_report_does_not_pass_for_a_rejected_one_below_it():
    result = judge_saved(parse_source(HEALTHY + PLAIN, "issue.md"), needing())
    (gap,) = result.gaps
    assert gap.reason == f"line {HEALTHY.count(chr(10)) + 1}: ### envlock: rejected"
    assert judge_saved(parse_source(HEALTHY * 2, "issue.md"), needing()).ok


def test_several_results_in_json_are_counted():
    twice = f"{json.dumps(RESULT.to_dict())}\n" * 2
    assert "2 reports" in parse_source(f"Both nodes:\n{twice}", "issue.md").remarks[0]


def test_a_text_that_only_mentions_envlock_is_a_paste():
    text = f"{PREAMBLE}I ran envlock: it wrote envlock-result.json, which I have lost."
    text += "\nerror[E0425]: cannot find value\nrejected: 3 samples\npass: 1 note"
    ran = check("--from", "-", stdin=text)
    assert ran.code == 0 and "error_lines" not in ran.json["snapshot"]


TERMINAL = terminal.render(RESULT, colour=True)
OWN_OUTPUT = {
    "whole": TERMINAL,
    "the error alone": TERMINAL.splitlines()[0],
    "the verdict alone": TERMINAL.splitlines()[-1],
    "strict": "rejected: 1 warning, with --strict",
    "undetermined": "undetermined: 2 unknown",
    "an unknown alone": "unknown: some planned tests have no result for GPU 0",
    "a report with no heading and no data": "**Error `kernel-wrong`:** GPU 1 gives wrong results",
    "the same, as a browser shows it": "Error kernel-wrong: GPU 1 gives wrong results",
    "an undetermined one": "**Unknown:** cannot tell whether OpenCL works",
}


@pytest.mark.parametrize("output", OWN_OUTPUT)
def test_a_rejection_pasted_from_the_terminal_is_recognised(output):
    (line,) = parse_source(PREAMBLE + OWN_OUTPUT[output], "issue.md").error_lines
    assert (line.signature, line.line) == (QUOTED_VERDICT, 3)


@pytest.mark.parametrize("output", OWN_OUTPUT)
def test_a_rejection_pasted_from_the_terminal_is_undetermined(output):
    ran = envlock("check", "--from", "-", stdin=PREAMBLE + OWN_OUTPUT[output])
    assert ran.code == 3 and "envlock did not pass that machine" in ran.out


def test_explain_passes_over_envlocks_own_lines():
    ran = envlock("explain", "-", stdin=f"{TERMINAL}CUDA error: no kernel image is available")
    assert ran.code == 0 and "arch-not-built" in ran.out


def padded_json(length):
    empty = json.dumps({"facts": {"os.name": "Ubuntu"}, "padding": ""})
    return empty.replace('""', '"' + "x" * (length - len(empty)) + '"')


@pytest.mark.parametrize("wrap", [str, pack], ids=["plain", "packed"])
@pytest.mark.parametrize("excess", [1, 1000])
def test_json_past_10_mb_is_over_the_limit(wrap, excess):
    assert check("--from", "-", stdin=wrap(padded_json(10**7))).code == 0
    ran = check("--from", "-", stdin=wrap(padded_json(10**7 + excess)))
    assert ran.code == 2 and "over the limit of 10 MB" in ran.err


def test_a_lock_past_10_mb_is_over_the_limit():
    ran = check("--from", "-", stdin=f'format = "envlock-lock"\n#{"x" * 10**7}\n[end]\n')
    assert ran.code == 2 and "over the limit of 10 MB" in ran.err


def test_a_long_log_after_a_report_is_not_over_the_limit():
    log = "step 1\n" * 1_500_000
    assert read(PLAIN + log) == SNAPSHOT
    assert read(f"{PLAIN[:-300]}\n{log}") is None
