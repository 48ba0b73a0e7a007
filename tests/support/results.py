"""Results for the tests of output formats."""

from envlock.model.finding_kinds import KINDS
from envlock.model.findings import Severity, StatusLine, Undetermined
from envlock.model.result import Result
from envlock.model.runs import KernelRun
from tests.support.snapshots import H100, snapshot_of

HOSTILE = '<script>alert("x")</script> ]]> & \\n %0A\n::error::a\r##[error]b\x00\x1b[2J\ud800 é'
PRIVATE = {"host.name": "quokka7", "user.name": "wombat", "user.home": "/srv/people/wombat"}
PRIVATE_TEXT = "/srv/people/wombat/a /mnt/quokka7/b GPU-5c1f09ab-1 https://me:hunter2@example.org/c"
PRIVATE_WORDS = ("wombat", "quokka7", "5c1f09ab", "hunter2")


def finding(id, severity, text="something"):
    return KINDS[id].finding(Severity(severity), text, about="gpu:0", evidence=[text], fix=text)


def saying(text, facts=None):
    """A rejected machine, with `text` in each place that other people's words can reach."""
    snapshot = snapshot_of(
        {"os.name": text} | (facts or {}),
        gpus=[H100 | {"gpu.name": text}],
        kernels=[KernelRun("cuda", 0, text, "wrong", detail=text)],
    )
    findings = (finding("kernel-wrong", "error", text), finding("untested", "warning", text))
    checked = (StatusLine("GPUs", text), StatusLine("data", text, ran=False))
    return Result("rejected", findings, snapshot, checked, (Undetermined(text, text, text),))
