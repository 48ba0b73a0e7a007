"""Each class of Xid gives its verdict: during the check, in the kernel's log, and pasted."""

import os
import shutil
import subprocess

import pytest

from envlock.knowledge.tables import read_table
from envlock.knowledge.xids import entry_of
from envlock.model.facts.driver import DRIVER_LOGGED_XIDS
from envlock.model.health import LoggedXid
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext
from envlock.probes.gpus import kernel_log
from envlock.probes.machine import Machine
from tests import standin
from tests.pastes import reading
from tests.standin import card
from tests.standin.probing import column, judged, probed
from tests.support.command import check, envlock
from tests.support.files import write
from tests.support.needs import need, need_program
from tests.support.snapshots import H100, judge_saved, needing, raised, snapshot_of

ILL, LINK = "gpu-unhealthy", "interconnect-broken"
RESETS = [46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158]
# NVIDIA's Xids, and their finding during the check, in the log of a GPU that passes, and pasted.
CLASSES = {
    "restart the machine": ([79], f"warning[{ILL}]", f"warning[{ILL}]", f"error[{ILL}]"),
    "reset the GPU": (RESETS, f"warning[{ILL}]", f"warning[{ILL}]", f"error[{ILL}]"),
    "a double-bit error": ([48], f"warning[{ILL}]", f"warning[{ILL}]", f"error[{ILL}]"),
    "a power cable": ([54], f"warning[{ILL}]", f"warning[{ILL}]", f"error[{ILL}]"),
    "NVLink": ([74, *range(144, 151)], f"warning[{LINK}]", f"warning[{LINK}]", f"error[{LINK}]"),
    "a contained error": ([94], f"warning[{ILL}]", f"warning[{ILL}]", f"warning[{ILL}]"),
    "restart the application": ([13, 31, 32, 68, 69], f"warning[{ILL}]", "", ""),
    "ignore": ([43, 63, 92, 93, 121, 137, 157, 160], "", "", ""),
    "describes another": ([45, 154, 171, 172], "", "", ""),
    "newer than the table": ([999], f"warning[{ILL}]", "", ""),
}
MODULE = {"/proc/driver/nvidia/version": "580.65.06\n", "/proc/uptime": "10800.50 1.00\n"}
FIRST, SECOND = "0000:1a:00", "0000:1e:00"


def line(number, address=FIRST, rest="pid=7, name=python"):
    return f"NVRM: Xid (PCI:{address}): {number}, {rest}"


def logging(root, *messages, priority=4):
    """A machine's files, with a log whose messages are two hours old."""
    records = [f"{priority},{n},3600000000,-;{text}\n" for n, text in enumerate(messages, 1)]
    return write(root, MODULE | {"/dev/kmsg": "".join(["6,0,0,-;Linux version 6.8\n", *records])})


def in_log(root, environ=None):
    snapshot, context = Snapshot(), ProbeContext(Request(), Machine(root, environ or {}, "linux"))
    try:
        kernel_log.read(context, snapshot)
    finally:
        context.close()
    return snapshot


def said(result):
    return " ".join(part for each in result.findings for part in (each.summary, *each.evidence))


def status(result):
    return [(each.ran, each.text) for each in result.checked if each.subject == "Xids"]


@pytest.mark.parametrize("case", CLASSES)
def test_a_class_during_the_check(tmp_path, case):
    numbers, finding, _, _ = CLASSES[case]
    env = standin.machine(tmp_path, ["T4", card("T4", xids=" ".join(map(str, numbers)))])
    snapshot = probed(env)
    assert column(snapshot.gpus, "gpu.xids") == [[], list(map(str, numbers))]
    result = judged(snapshot, "gpu.count=2")
    assert (" ".join(raised(result)), result.verdict) == (finding, "pass")
    named = said(result) if finding else status(result)[0][1]
    assert all(str(number) in named for number in numbers[: None if finding else 2])
    assert not finding or result.findings[0].summary.startswith("GPU 1 ")


@pytest.mark.parametrize("case", CLASSES)
def test_a_class_in_the_log_of_a_gpu_that_passes(tmp_path, case):
    numbers, _, finding, _ = CLASSES[case]
    root = logging(tmp_path / "root", *(line(number, SECOND) for number in numbers))
    snapshot = probed(standin.machine(tmp_path, ["T4", "T4"]), root=root)
    assert snapshot[DRIVER_LOGGED_XIDS] == len(numbers)
    result = judged(Snapshot.from_dict(snapshot.to_dict()), "gpu.count=2")
    assert (" ".join(raised(result)), result.verdict) == (finding, "pass")
    if finding:
        assert all(f"logged Xid {number} " in said(result) for number in numbers)
        assert result.findings[0].summary.startswith("GPU 1 ")
        assert result.findings[0].summary.endswith(" 2 hours ago")


@pytest.mark.parametrize("case", CLASSES)
def test_a_class_in_a_paste(case):
    numbers, _, _, finding = CLASSES[case]
    for number in numbers:
        assert " ".join(reading.faults(f"[ 812.113] {line(number)}\n")) == finding


@pytest.mark.parametrize(
    ("number", "words"),
    [(31, "a fault in the program"), (45, "only follows"), (4, "not in"), (480, "not in")],
)
def test_a_pasted_xid_that_makes_no_finding_is_still_named(number, words):
    (text,) = (e.text for e in reading.judged(line(number)).checked if e.subject == "cause")
    assert f"Xid {number}" in text and words in text


@pytest.mark.parametrize(
    ("query", "title", "words"),
    [
        ("Xid 79", "Xid 79: fallen off the bus", "fix: reboot"),
        ("xid:043", "Xid 43: a program stopped by its own fault", "no action"),
        ("XID 999", "Xid 999: an error that envlock does not know", "catalogue"),
    ],
)
def test_a_bare_xid_is_explained(query, title, words):
    first, *rest = envlock("explain", *query.split()).out.splitlines()
    assert first == title and words in " ".join(" ".join(rest).split())


def test_an_xid_that_envlocks_kernel_may_have_caused_asks_for_no_reset():
    (finding,) = judged(snapshot_of(gpus=[H100 | {"gpu.xids": ["13"]}])).findings
    assert finding.fix.startswith("check again")


@pytest.mark.parametrize(
    ("fact", "words"), [("driver.logged_xids", "a reboot"), ("efa.ports_up", "/dev/infiniband")]
)
def test_an_unmet_requirement_of_health_is_not_fixed_by_installing(fact, words):
    (finding,) = judged(snapshot_of({fact: 3}), f"{fact}=0").findings
    assert finding.fix.startswith("use a machine with") and words in finding.fix


def test_each_xid_has_one_row():
    numbers = [number for row in read_table("xids") for number in row["xids"].split()]
    assert len(numbers) == len(set(numbers))
    assert entry_of("7").action == "unlisted"


ASKS = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
CURED = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
PASTES = {
    "an old driver": ("NVRM: Xid (0000:03:00): 48, An ECC error", [f"error[{ILL}]"]),
    "MIG": (line(95, f"{FIRST} GPU-I:05"), [f"error[{ILL}]"]),
    "the journal": (f"Apr  2 10:00:00 n1 kernel: {line(119)}", [f"error[{ILL}]"]),
    "a longer number": (line(480), []),
    "nonfatal": (line(145, rest="RLW_REMAP Nonfatal XC0 i0 Link 02"), []),
    "fatal, then nonfatal": (
        f"{line(145, rest='RLW Fatal XC0')}\n{line(145, rest='RLW Nonfatal XC0')}",
        [f"error[{LINK}]"],
    ),
    "the driver asks for a reset": (line(154, rest=ASKS), [f"warning[{ILL}]"]),
    "the driver asks for none": (line(154, rest=CURED), []),
    "a cause and what follows": (f"{line(48)}\n{line(154, rest=ASKS)}", [f"error[{ILL}]"]),
    "one among many": ("\n".join([line(48), *[line(31), line(43)] * 60]), [f"error[{ILL}]"]),
    "two on one line": (f"{line(63)} {line(48)}", [f"error[{ILL}]"]),
    "training went on": (f"{line(119)}\nepoch 3: loss = 0.412", [f"warning[{ILL}]"]),
}


@pytest.mark.parametrize("case", PASTES)
def test_a_pasted_form(case):
    text, expected = PASTES[case]
    assert reading.faults(text + "\n") == expected


def test_a_pasted_nvlink_xid_is_the_machines_fault_and_keeps_its_old_id():
    assert check("--from", "-", stdin=line(74)).json["findings"][0]["fault"] == "machine"
    assert check("--from", "-", "--ignore", ILL, stdin=line(74)).raised == []


# The card, the driver, and its findings.
DURING = {
    "the driver then asks for a reset": (
        card("H100", xids="95 154", under_load={"recovery_action": 1}),
        "error[gpu-unhealthy]",
    ),
    "and for an NVLink's": (
        card("H100", xids="74", under_load={"recovery_action": 1}),
        "error[gpu-unhealthy]",
    ),
    "a kernel fails": (card("T4", xids="48", faults_in="convolution"), "error[gpu-unhealthy]"),
    "another program's fault": (card("T4", xids="31", held_by=1), ""),
    "a MIG slice": (card("MIG", xids="48"), "warning[gpu-unhealthy]"),
}


@pytest.mark.parametrize("case", DURING)
def test_what_makes_an_xid_of_the_check_graver_or_milder(tmp_path, case):
    gpu, expected = DURING[case]
    result = judged(probed(standin.machine(tmp_path, [gpu])))
    assert " ".join(raised(result)) == expected
    assert not expected or f"raised Xid {gpu.xids.split()[0]} " in said(result)


def test_an_xid_is_kept_when_a_kernel_hangs(tmp_path):
    stuck = card("T4", xids="119", faults={"cuLaunchKernel": "hang"})
    snapshot = probed(standin.machine(tmp_path, [stuck]), timeout=8)
    assert column(snapshot.gpus, "gpu.xids") == [["119"]]


# The card that has logged Xid 79, and its findings.
LOGGED = {
    "it is lost, and has no address": (card("H100", lost=15), [f"error[{ILL}]"]),
    "a kernel is wrong": (card("T4", wrong="reduce"), [f"error[{ILL}]"]),
    "a kernel is wrong, after the cure": (
        card("H100", wrong="reduce"),
        ["error[kernel-wrong]", f"warning[{ILL}]"],
    ),
}


@pytest.mark.parametrize("case", LOGGED)
def test_a_logged_xid_on_a_gpu_that_fails(tmp_path, case):
    gpu, expected = LOGGED[case]
    root = logging(tmp_path / "root", line(79))
    result = judged(probed(standin.machine(tmp_path, [gpu]), root=root))
    assert raised(result) == expected
    assert "logged Xid 79 (fallen off the bus)" in said(result)


@pytest.mark.parametrize(
    ("hidden_by", "severity"),
    [("CUDA_VISIBLE_DEVICES", "note"), ("driver", "warning"), (None, "warning")],
)
def test_a_logged_xid_of_a_card_that_the_job_does_not_get(hidden_by, severity):
    other = H100 | {"gpu.pci_address": f"{SECOND}.0", "gpu.hidden_by": hidden_by}
    snapshot = snapshot_of(
        gpus=[H100 | {"gpu.pci_address": f"{FIRST}.0"}],
        hidden_gpus=[other] if hidden_by else [],
        logged_xids=[LoggedXid(SECOND, 79)],
    )
    result = judged(snapshot)
    assert raised(result) == [f"{severity}[{ILL}]"]
    assert SECOND in said(result)
    assert raised(judge_saved(snapshot, needing(skip=frozenset(["gpu"])))) == []


def test_the_forms_of_the_log(tmp_path):
    root = logging(
        tmp_path,
        "NVRM: Xid (0000:1A:00): 13, Graphics Exception",
        line(13),
        line(95, f"{FIRST} GPU-I:05"),
        line(145, rest="RLW_REMAP Nonfatal XC0 i0 Link 02"),
        line(79, SECOND, "GPU has fallen off the bus."),
        f"NVRM: GPU {SECOND}.0: GPU has fallen off the bus.",
        r"NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: (PCI ID: 10de:26b5) installed in this system "
        r"has\x0aNVRM: fallen off the bus and is not responding to commands.",
        f"NVRM: GPU at PCI:{FIRST}: GPU-b850f46d\n SUBSYSTEM=pci",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal",
    )
    assert in_log(root).logged_xids == [
        LoggedXid(FIRST, 13, 2, 7200),
        LoggedXid(FIRST, 95, 1, 7200),
        LoggedXid(FIRST, 145, 1, 7200, nonfatal=True),
        LoggedXid(SECOND, 79, 1, 7200),
        LoggedXid("0000:b3:00", 79, 1, 7200),
    ]


def test_a_programs_record_is_not_the_kernels(tmp_path):
    assert in_log(logging(tmp_path, line(79), priority=12))[DRIVER_LOGGED_XIDS] == 0


def test_a_record_with_an_impossible_time_is_passed_over(tmp_path):
    root = write(tmp_path, MODULE | {"/dev/kmsg": f"4,1,{'9' * 400},-;{line(48)}\n"})
    assert in_log(root).logged_xids == []


def test_a_log_is_read_to_where_it_would_block(tmp_path):
    (tmp_path / "dev").mkdir()
    os.mkfifo(tmp_path / "dev/kmsg")
    with open(tmp_path / "dev/kmsg", "r+b", buffering=0) as kernel:  # noqa: PTH123
        kernel.write(f"4,1,5,-;{line(48)}\n".encode())
        assert in_log(tmp_path).logged_xids == [LoggedXid(FIRST, 48)]


@pytest.mark.parametrize("files", [{}, {"/dev/kmsg": ""}, {"/dev/kmsg/folder": ""}])
def test_a_log_that_cannot_be_read_is_unknown(tmp_path, files):
    root = write(tmp_path / "root", MODULE | files)
    snapshot = probed(standin.machine(tmp_path), root=root, depth="facts")
    assert isinstance(snapshot[DRIVER_LOGGED_XIDS], Unknown)
    result = judged(snapshot)
    assert (result.verdict, [ran for ran, _ in status(result)]) == ("pass", [False])


def test_a_pass_says_where_it_looked(tmp_path):
    result = judged(probed(standin.machine(tmp_path), root=logging(tmp_path / "root")))
    assert status(result) == [(True, "none during the check or in the kernel's log")]


def test_the_journal_gives_this_boots_xids(tmp_path):
    folders = f"{os.environ['PATH']}:/usr/lib/systemd:/lib/systemd"
    writer = shutil.which("systemd-journal-remote", path=folders)
    need(writer, "needs systemd-journal-remote")
    now, earlier = "a" * 32, "b" * 32
    lost = "NVRM: The NVIDIA GPU 0000:b3:00.0\nNVRM: has\nNVRM: fallen off the bus and is not"
    entries = [(earlier, "kernel", line(48)), (now, "syslog", line(64))]
    entries += [(now, "kernel", line(119)), (now, "kernel", lost)]
    export = b"".join(
        f"__REALTIME_TIMESTAMP={10**15 + n}\n__MONOTONIC_TIMESTAMP={3600 * 10**6 + n}\n"
        f"_BOOT_ID={boot}\n_TRANSPORT={transport}\nSYSLOG_IDENTIFIER=kernel\nMESSAGE\n".encode()
        + len(text).to_bytes(8, "little")
        + f"{text}\n\n".encode()
        for n, (boot, transport, text) in enumerate(entries, 1)
    )
    write(tmp_path, MODULE | {"/proc/sys/kernel/random/boot_id": f"{now[:8]}-{now[8:]}\n"})
    (journal := tmp_path / "var/log/journal/1f/system.journal").parent.mkdir(parents=True)
    subprocess.run([writer, "-o", journal, "-"], input=export, check=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/journalctl").symlink_to(need_program("journalctl"))
    assert in_log(tmp_path, {"PATH": "/bin"}).logged_xids == [
        LoggedXid(FIRST, 119, 1, 7200),
        LoggedXid("0000:b3:00", 79, 1, 7200),
    ]
    journal.write_bytes(b"damaged")
    assert isinstance(in_log(tmp_path, {"PATH": "/bin"})[DRIVER_LOGGED_XIDS], Unknown)
