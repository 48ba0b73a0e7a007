"""One lock holds several machines: stand-in drivers, each with its own build of the stack."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import envlock as api
from tests import standin
from tests.support.command import ENVLOCK, check, environment, envlock
from tests.support.needs import need_program
from tests.support.opencl import platforms
from tests.support.sites import Site

FACTS = ("--depth", "facts")
NAMES = ("laptop", "workstation", "cluster")
CARDS = {"workstation": ["RTX 4090"], "cluster": ["H100", "H100"], "fourth": ["A100", "A100"]}
LOCK = Path("envlock.lock")


class Machine:
    def __init__(self, name, folder):
        self.name, self.site = name, Site(folder / name)
        self.env = platforms() | {"VIRTUAL_ENV": self.site.prefix}
        self.install("transformers", "4.50.0")
        self.install("torchvision", "0.22.0+cu128" if name in CARDS else "0.22.0+cpu")
        if name in CARDS:
            self.env |= standin.machine(folder, gpus=CARDS[name])
            self.install("nvidia-cublas-cu12", "12.8.3.14")

    def install(self, name, version):
        for old in self.site.folder.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        self.site.install(name, version, {f"{name.replace('-', '_')}.py": ""})

    def run(self, *arguments):
        return envlock(*arguments, env=self.env)

    def lock(self, *arguments):
        ran = self.run("lock", "--machine", self.name, *(arguments or FACTS))
        assert ran.code == 0, ran.out + ran.err
        return ran.out

    def check(self, *arguments):
        return check(*(arguments or FACTS), env=self.env)


@pytest.fixture
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    return {name: Machine(name, folder) for name in (*NAMES, "fourth")}


@pytest.fixture
def locked(machines):
    for name in NAMES:
        machines[name].lock()
    return machines


def chosen(ran):
    (line,) = (each["text"] for each in ran.json["checked"] if "compared with `" in each["text"])
    return line.split("`")[1]


def lines_of(name):
    return [line for line in LOCK.read_text().splitlines() if line.startswith(f"{name}.")]


def test_three_machines_pass_a_fourth_is_rejected_and_so_is_a_changed_package(machines):
    for name in NAMES:
        machines[name].lock("--depth", "kernels")
    text = LOCK.read_text()
    assert "version = 2" in text and text.count("package.transformers") == 1
    assert "cluster.kernels.1.matmul" in text and "laptop.kernels" not in text
    for name in NAMES:
        ran = machines[name].check("--match", "exact")
        assert (ran.code, chosen(ran), ran.json["machine"]) == (0, name, name), ran.out
    ran = machines["fourth"].run("check", *FACTS)
    assert ran.code == 1 and "`cluster`, the nearest of its 3 machines" in ran.out
    assert "envlock.lock (cluster) has NVIDIA H100" in ran.out
    for name in NAMES:
        machines[name].install("transformers", "4.51.0")
        ran = machines[name].check()
        assert (ran.raised, chosen(ran)) == (["error[lock-drift]"], name)


def test_a_machine_can_be_chosen(locked):
    laptop = locked["laptop"]
    assert "error[no-gpu]" in laptop.check(*FACTS, "--machine", "cluster").raised
    assert laptop.run("run", *FACTS, "--machine", "cluster", "--", "true").code == 125
    assert laptop.run("run", *FACTS, "--", "true").code == 0
    ran = laptop.run("check", "--machine", "desk")
    assert ran.code == 2 and "`cluster`, `laptop`, `workstation`" in ran.err
    assert laptop.run("check", *FACTS, "--no-lock", "--machine", "laptop").code == 2
    options = {"python": laptop.site.prefix, "depth": "facts", "skip": "gpu"}
    assert api.check(**options).machine == "laptop"
    assert not api.check(machine="cluster", **options).ok


def test_a_server_that_lost_its_gpus_does_not_pass_for_the_laptop(machines):
    laptop, cluster = machines["laptop"], machines["cluster"]
    cluster.env["VIRTUAL_ENV"] = laptop.site.prefix
    laptop.lock(), cluster.lock()
    cluster.env["CUDA_VISIBLE_DEVICES"] = ""
    ran = cluster.check()
    assert (ran.raised, chosen(ran)) == (["error[device-hidden]"], "cluster")


def test_a_machine_that_states_no_hardware_is_no_match_for_any(locked):
    Path("paste.txt").write_text("Python 3.11.9\nPackage Version\n------- -------\nnumpy 2.1.0\n")
    assert envlock("lock", "--from", "paste.txt", "--machine", "paste", "--force").code == 0
    LOCK.write_text(re.sub(r'(?m)^paste.facts."(python|package).*\n', "", LOCK.read_text()))
    ran = locked["fourth"].check()
    assert (ran.code, chosen(ran)) == (1, "cluster")


def test_a_misspelt_table_is_refused_and_a_new_one_ignored(locked):
    text = LOCK.read_text()
    LOCK.write_text(text.replace("cluster.gpus.", "cluster.gpu."))
    ran = locked["cluster"].run("check", *FACTS)
    assert ran.code == 2 and "`gpu` should be `gpus`" in ran.err
    LOCK.write_text(text.replace("[machines]\n", "[machines]\ncluster.weather.wind = 3\n"))
    assert locked["cluster"].check().code == 0


def test_a_shared_package_moves_one_machine_at_a_time(locked):
    before = {name: lines_of(name) for name in NAMES}
    locked["laptop"].install("transformers", "4.51.0")
    assert "package.transformers is 4.51.0 here, and 4.50.0 on `cluster`" in locked["laptop"].lock()
    assert all(lines_of(name) == before[name] for name in NAMES[1:])
    assert [locked[name].check().code for name in NAMES] == [0, 0, 0]
    for name in NAMES[1:]:
        locked[name].install("transformers", "4.51.0")
        assert locked[name].check().code == 1
        said = locked[name].lock()
    assert "differ in more" not in said and "4.50.0" not in LOCK.read_text()


def test_a_plain_lock_replaces_only_the_machine_with_this_hardware(locked):
    before = LOCK.read_text()
    assert "wrote envlock.lock (workstation)" in locked["workstation"].run("lock", *FACTS).out
    for force in ((), ("--force",)):
        ran = locked["fourth"].run("lock", *FACTS, *force)
        assert ran.code == 2 and "--machine NAME" in ran.err
    assert LOCK.read_text() == before


def test_a_machine_without_a_name_is_named_or_kept(machines):
    laptop = machines["laptop"]
    laptop.run("lock", *FACTS)
    unnamed = LOCK.read_text()
    laptop.lock()
    assert LOCK.read_text().replace('machine = "laptop"\n', "") == unnamed
    LOCK.write_text(unnamed)
    assert "is kept as `default`" in machines["cluster"].lock()
    assert (laptop.check().code, chosen(laptop.check())) == (0, "default")


def test_a_damaged_lock_of_several_machines_is_replaced_only_by_force(locked):
    LOCK.write_text(cut := LOCK.read_text().removesuffix("[end]\n"))
    for named in ((), ("--machine", "laptop")):
        ran = locked["laptop"].run("lock", *FACTS, *named)
        assert ran.code == 2 and "--force" in ran.err and LOCK.read_text() == cut
    locked["laptop"].lock(*FACTS, "--force")


@pytest.mark.parametrize("name", ["", "a b", "-x", "a\nb", 'a"b', "büro", "x" * 64])
def test_a_bad_name_is_refused(name):
    ran = envlock("lock", f"--machine={name}")
    assert ran.code == 2 and "cannot be a machine's name" in ran.err and not LOCK.exists()


def test_machines_that_lock_at_once_are_all_kept(machines):
    running = [
        subprocess.Popen([ENVLOCK, "lock", *FACTS, "--machine", name], env=environment(each.env))
        for name, each in machines.items()
    ]
    assert [each.wait() for each in running] == [0] * len(machines)
    assert all(map(lines_of, machines))


def test_export_diff_and_from_take_a_machine(locked):
    assert "--machine from `cluster`" in envlock("export", "requirements").err
    assert "0.22.0+cpu" in envlock("export", "requirements", "--machine", "laptop").out
    assert "cublas" in envlock("export", "requirements", "--from", LOCK, "--machine", "cluster").out
    ran = locked["cluster"].run("diff", LOCK, *FACTS)
    assert ran.code == 0 and ran.out.startswith("envlock.lock (cluster) -> this machine")
    assert locked["cluster"].run("diff", LOCK, *FACTS, "--machine", "laptop").code == 1
    ran = envlock("diff", LOCK, "--machine", "laptop", "--machine", "cluster", "--format", "json")
    assert (ran.code, ran.json["machines"]) == (1, {"a": "laptop", "b": "cluster"})
    assert envlock("diff", LOCK, LOCK, "--machine", "laptop").code == 0
    assert "it holds 3 machines" in envlock("diff", LOCK, LOCK).err
    assert "it holds 3 machines" in envlock("check", "--from", LOCK).err
    assert envlock("facts", "gpu.count", "--from", LOCK, "--machine", "cluster").out == "2\n"
    Path("requirements.txt").write_text("torch==2.7.0\n")
    fitted = envlock("fit", "--from", LOCK, "--format", "json").json
    assert len(fitted["machines"]) == len(NAMES)


def test_each_node_of_a_fleet_is_held_to_its_nearest(locked):
    Path("nodes").mkdir()
    for name, machine in locked.items():
        machine.run("facts", "--format", "json", "-o", f"nodes/{name}.json")
    ran = envlock("fleet", "--from", "nodes", "--lock", LOCK, *FACTS, "--format", "exclude")
    assert ran.out.split() == ["fourth"]


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    unconfigured = environment({"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
    command = [need_program("git"), *identity, *arguments]
    return subprocess.run(command, env=unconfigured, capture_output=True).returncode


def merge(ours, theirs, style="merge"):
    """Make each change on a branch of its own, and say whether git merged the two."""

    def commit(change):
        change()
        assert git("add", "--all") == git("commit", "--allow-empty", "-m", "Change the lock") == 0

    git("init", "--initial-branch", "ours")
    commit(lambda: None)
    git("branch", "theirs")
    commit(ours)
    git("checkout", "theirs")
    commit(theirs)
    git("checkout", "ours")
    return git("-c", f"merge.conflictStyle={style}", "merge", "--no-edit", "theirs") == 0


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "style", "merges"),
    [
        (("fourth", "laptop"), "cluster", "workstation", "merge", True),
        (("laptop", "workstation"), "cluster", "fourth", "merge", False),
        (("laptop",), "cluster", "workstation", "merge", False),
        (("laptop",), "cluster", "workstation", "diff3", False),
        ((), "cluster", "laptop", "merge", False),
    ],
)
@pytest.mark.slow
def test_two_branches_each_add_a_machine(machines, base, ours, theirs, style, merges):
    for name in base:
        machines[name].lock()
    if merge(machines[ours].lock, machines[theirs].lock, style):
        assert merges
    else:
        ran = envlock("check")
        assert not merges and ran.code == 2 and "envlock lock" in ran.err
        assert "resolved the merge conflict" in envlock("lock").out
    for name in (*base, ours, theirs):
        ran = machines[name].check(*FACTS, "--match", "exact")
        assert (ran.code, chosen(ran)) == (0, name)


def upgrade(machine, version):
    return lambda: (machine.install("transformers", version), machine.lock())


def test_git_merges_changes_to_two_machines(locked):
    assert merge(upgrade(locked["laptop"], "4.51.0"), upgrade(locked["cluster"], "4.52.0"))
    assert [locked[name].check().code for name in NAMES] == [0, 0, 0]


def test_a_machine_that_both_branches_changed_must_be_locked_again(locked):
    laptop = locked["laptop"]
    assert not merge(upgrade(laptop, "4.51.0"), upgrade(laptop, "4.52.0"))
    ran = envlock("lock")
    assert ran.code == 2 and "envlock lock --machine laptop" in ran.err
    assert "the merge conflict is resolved" in laptop.lock()
    assert [locked[name].check().code for name in NAMES] == [0, 0, 0]
