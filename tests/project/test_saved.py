import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.errors import InputError
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.frameworks import CUDNN_VERSION
from envlock.model.facts.host import MATLAB_RELEASE, ROCM_VERSION
from envlock.model.values import Unknown
from envlock.project.saved import parse_saved
from envlock.render import markdown, terminal
from envlock.rules.judge import judge
from tests.support.machines import machine
from tests.support.snapshots import judge_saved, needing

RESULT = judge(machine(), needing("gpu.count>=3"))
DOCUMENT = RESULT.to_dict()
REPORT = markdown.render(RESULT)
FORMS = {
    "result": json.dumps(DOCUMENT, indent=2),
    "result with sorted keys": json.dumps(DOCUMENT, sort_keys=True),
    "snapshot": json.dumps(DOCUMENT["snapshot"]),
    "report": REPORT,
    "report inside an issue": f"It fails on my {{machine}}.\n\n{REPORT}\nThanks!",
    "quoted report": "".join(f"> {line}\n" for line in REPORT.splitlines()),
    "quoted JSON": "".join(f"> {line}\n" for line in json.dumps(DOCUMENT, indent=1).split("\n")),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_snapshot(form):
    assert parse_saved(FORMS[form], "in").to_dict() == DOCUMENT["snapshot"]


def test_a_snapshot_written_by_hand():
    text = """{"facts": {"driver.cuda": 12.10, "matlab.release": null, "gpu.cuont": 1},
               "unknown": {"cudnn.version": "not stated"}}"""
    snapshot = parse_saved(text, "in")
    assert str(snapshot[DRIVER_CUDA]) == "12.10"
    assert snapshot[MATLAB_RELEASE] is None
    assert snapshot[CUDNN_VERSION] == Unknown("not stated")
    assert isinstance(snapshot[ROCM_VERSION], Unknown)
    assert "did you mean `gpu.count`?" in snapshot.remarks[0]


def test_other_text_is_left_to_the_paste_reader():
    assert parse_saved('{"loss": 0.5}\nCUDA error: out of memory', "in") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REPORT[:-200], "cut short"),
        ('{"facts": {"gpu.count": "many"}}', "`gpu.count`"),
        ('{"facts": [], "gpus": []}', "`facts` must be a table"),
        ('{"gpus": [], "kernels": [{"backend": "cuda"}]}', "lacks `device`"),
        (
            '{"gpus": [], "failures": [{"probe": "cuda", "kind": "crash", "device": 2}]}',
            "no such device",
        ),
        ('{"format": "envlock-snapshot", "version": 2}', "upgrade envlock"),
        ('{"counts": {}, "format": "envlock-fleet", "version": 1}', "a fleet's verdicts"),
        ('{"facts": {"a": ' + "[" * 100_000, "nests deeper"),
        ('{"facts": {"a": ' + "1" * 5000 + "}", "damaged"),
        ('{"gpus": [], "taken": ' + "9" * 400 + "}", "taken` is too large"),
        (
            '{"gpus": [], "exchanges": [{"partner": "a", "status": "ok", "bandwidth": 1e999}]}',
            "bandwidth` is too large",
        ),
        (json.dumps({"gpus": [{}] * 2000}), "limit of 1024 devices"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_documents_are_refused(text, message):
    with pytest.raises(InputError) as caught:
        parse_saved(text, "in")
    assert message in str(caught.value)


JUNK = st.sampled_from([None, True, -1, 0, 1.5, "", "x", "0", [], [None], {}, {"a": {}}, 10**30])


@given(st.data())
def test_any_value_anywhere_is_judged_or_refused(data):
    document = holder = json.loads(json.dumps(DOCUMENT["snapshot"]))
    while True:
        key = data.draw(
            st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
        )
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.booleans())):
            break
        holder = holder[key]
    holder[key] = data.draw(JUNK)
    try:
        snapshot = parse_saved(json.dumps(document), "in")
    except InputError as error:
        assert error.fix
    else:
        result = judge_saved(snapshot, needing("gpu.memory>=1 GB"))
        assert result.verdict in terminal.render(result) and markdown.render(result)
