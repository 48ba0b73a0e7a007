#!/opt/envlock/bin/python -I
"""Drain this node while it is broken for every project, and return it once it is sound.

The first line must name a Python that has envlock. In slurm.conf:

    HealthCheckProgram=/opt/envlock/health_check.py
    HealthCheckInterval=300
"""

import os
import re
import socket
import subprocess
import sys
import syslog
from typing import NamedTuple

import envlock

REQUIRE: list[str] = []
"""What this site's jobs use, such as `opencl.count>=1`. Faults in unused parts only warn."""
IGNORE: list[str] = []
"""Ids of findings that must not drain a node at this site."""
MARK = "envlock:"
"""A reason that starts with this is ours. Any other is someone else's, and is left alone."""

# Slurm kills a health check at 60 s. There is one probe, and scontrol runs at most three times.
PROBE_SECONDS = 40
SCONTROL_SECONDS = 5


class Node(NamedTuple):
    has_gpus: bool
    has_jobs: bool
    in_service: bool
    reason: str

    @property
    def drained_by_us(self) -> bool:
        return not self.in_service and self.reason.startswith(MARK)


def main() -> None:
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    before = read_node(name)
    if not (before.in_service or before.drained_by_us):
        return
    result = envlock.check(
        # A driver that does not start is an error only where a GPU is needed.
        require=[*REQUIRE, "gpu.count>=1"] if before.has_gpus else REQUIRE,
        # A kernel would take memory and time from the job that holds the GPU.
        depth="facts" if before.has_jobs else "kernels",
        ignore=IGNORE,
        no_lock=True,
        timeout=PROBE_SECONDS,
    )
    faults = [f for f in result.findings if f.severity == "error" and f.fault == "machine"]
    # An administrator may have taken the node out of service meanwhile.
    node = read_node(name)
    if faults:
        reason = one_line(f"{MARK} {faults[0].id}: {faults[0].summary}")
        if node.in_service or (node.drained_by_us and node.reason != reason):
            update(name, "State=DRAIN", f"Reason={reason}")
    elif node.drained_by_us and not before.has_jobs and proves_sound(result):
        # Unlike RESUME, this leaves a node down if it is also down.
        update(name, "State=UNDRAIN")
    elif node.drained_by_us or not result.ok:
        causes = [finding.summary for finding in result.findings] + [
            gap.summary for gap in result.gaps
        ]
        log(f"{name} is left as it is; {result.verdict}: {'; '.join(causes)}")


def proves_sound(result: envlock.Result) -> bool:
    """A busy GPU, or a probe that failed, may hide the fault that drained the node."""
    runs = [run for run in result.snapshot.kernels if run.backend == "cuda"]
    # A driver older than 550 cannot compile the 8-bit floats' tests, which hides nothing.
    runs = [
        run for run in runs if not (run.name.startswith("tensor-") and run.cause == "unsupported")
    ]
    ran = all(run.status == "ok" for run in runs)
    return result.ok and ran and not result.snapshot.failures


def read_node(name: str) -> Node:
    text = scontrol("show", "node", name)

    def field(pattern: str) -> str:
        found = re.search(rf"^\s*{pattern}", text, re.MULTILINE)
        return found[1] if found else ""

    state = field(r"State=(\S+)")
    return Node(
        has_gpus=re.search(r"(^|,)gpu\b", field(r"Gres=(\S+)")) is not None,
        has_jobs=field(r"CPUAlloc=(\d+)") != "0" or "COMPLETING" in state,
        in_service=not re.search(r"\b(DOWN|DRAIN|FAIL|REBOOT)", state),
        reason=field(r"Reason=(.*?)(?: \[[^][]*@[^][]*\])?$"),
    )


def update(name: str, *changes: str) -> None:
    scontrol("update", f"NodeName={name}", *changes)
    log(f"{name}: {' '.join(changes)}")


def scontrol(*arguments: str) -> str:
    done = subprocess.run(
        ["scontrol", *arguments],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=SCONTROL_SECONDS,
    )
    if done.returncode:
        raise OSError(f"scontrol {arguments[0]} failed: {done.stderr or done.stdout}")
    return done.stdout


def one_line(text: str) -> str:
    """Without quotes, which scontrol strips, or bars, which split Slurm's own listings."""
    return re.sub(r'[^!-~]+|["|]', " ", text)[:200].strip()


def log(message: str) -> None:
    """slurmd throws a health check's output away."""
    syslog.syslog(f"{MARK} {message}")
    print(f"{MARK} {message}", file=sys.stderr)


if __name__ == "__main__":
    # slurmd gives no PATH. From /, no project's matrix is found.
    os.environ.setdefault("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    os.chdir("/")
    try:
        main()
    except Exception as error:
        # This still exits 0: as a Prolog or an Epilog, any other status would drain the node.
        log(f"nothing is changed, since the check failed: {one_line(repr(error))}")
