"""No verdict depends on a sentence that a probe wrote into the snapshot."""

import pytest

from envlock.model.snapshot import Snapshot
from envlock.rules.judge import judge
from tests.support.snapshots import H100, needing, raised

# Each of these names something that only a typed field may decide.
WORDS = ["x", "SIGKILL", "SIGSEGV", "time ran out", "the RPATH of a", "has one", "unknown CPU"]


def situations(words):
    run = {"backend": "cuda", "device": 0, "name": "copy", "detail": words}
    failure = {"probe": "cuda", "kind": "crash", "device": 0, "step": words, "detail": words}
    plan = [{"backend": "cuda", "device": 0, "tests": ["copy"]}]
    store = {"path": "train", "problems": [{"cause": "damaged", "detail": words}]}
    library = {"name": "libm.so", "needed_by": "a", "path": "/l/libm.so", "error": words}
    return {
        "a crash": {"failures": [failure | {"signal": "SIGSEGV"}]},
        "a kill": {"failures": [failure | {"signal": "SIGKILL"}]},
        "a failed kernel": {"kernels": [run | {"status": "failed"}]},
        "a busy GPU": {"plan": plan, "kernels": [run | {"status": "skipped", "cause": "busy"}]},
        "a timeout": {"plan": plan, "kernels": [run | {"status": "skipped", "cause": "timeout"}]},
        "a driver's error": {"facts": {"driver.cuda_status": 803, "driver.error": words}},
        "an unknown": {"facts": {}, "gpus": [], "unknown": {"gpu.count": words}},
        "damaged data": {"data": [store]},
        "a bad library": {"libraries": [library | {"step": "cache", "better": "/m/libm.so"}]},
    }


EXPECTED = {
    "a crash": ("rejected", ["error[probe-failed]"]),
    "a kill": ("undetermined", ["warning[probe-failed]"]),
    "a failed kernel": ("rejected", ["error[kernel-failed]"]),
    "a busy GPU": ("pass", []),
    "a timeout": ("undetermined", []),
    "a driver's error": ("rejected", ["error[driver-mismatch]"]),
    "an unknown": ("undetermined", []),
    "damaged data": ("rejected", ["error[data-unreadable]"]),
    "a bad library": ("rejected", ["error[library-shadowed]"]),
}


@pytest.mark.parametrize("case", EXPECTED)
def test_the_verdict_and_the_fixes_outlive_any_wording(case):
    fixes = set()
    for words in WORDS:
        document = {"facts": {"gpu.count": 1}, "gpus": [H100]} | situations(words)[case]
        result = judge(Snapshot.from_dict(document), needing("gpu.count>=1"))
        assert (result.verdict, raised(result)) == EXPECTED[case], words
        fixes.add(tuple(finding.fix for finding in result.findings))
    assert len(fixes) == 1
