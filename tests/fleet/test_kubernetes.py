"""`fleet --kubernetes` and the example manifests, against a real control plane."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import standin
from tests.standin.kubelet import MISSING_IMAGE
from tests.support.command import ENVLOCK, environment, envlock
from tests.support.fleets import groups_of
from tests.support.kubernetes import add_node, control_plane, kubectl, listed
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples/kubernetes"
IMAGE = ("--image", "registry.example/train:1")
QUICK = ("--depth", "facts", "--skip", "gpu")
NOT_SYSTEM = "metadata.namespace!=kube-system"
SOUND, BROKEN = ["H100"], [standin.card("H100", wrong="matmul")]


def machine(folder, cards):
    (vendors := folder / "vendors").mkdir(exist_ok=True)
    variables = standin.machine(folder, cards, "580.65.06") | {"OCL_ICD_VENDORS": vendors}
    return {name: value for name, value in variables.items() if value is not None}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    sound, broken = machine(folder, SOUND), machine(folder, BROKEN)
    served = {"sound1": sound, "sound2": sound, "wrong": broken, "hung": sound | {"HANG": "1"}}
    with control_plane(folder, served) as site:
        for name in served:
            add_node(site, name, gpus=1, labels={"role": name.rstrip("12")})
        other = [{"key": "team", "value": "other", "effect": "NoSchedule"}]
        add_node(site, "tainted", gpus=1, taints=other)
        add_node(site, "silent", gpus=1)
        add_node(site, "ailing", gpus=8)
        offer = json.dumps({"status": {"allocatable": {"nvidia.com/gpu": "7"}}})
        kubectl(site, "patch", "node", "ailing", "--subresource=status", "--patch", offer)
        add_node(site, "cordoned", unschedulable=True)
        add_node(site, "down", ready="False", taints=other)
        add_node(site, "control", labels={"node-role.kubernetes.io/control-plane": ""})
        yield site


@pytest.fixture
def site(running):
    yield running
    kubectl(running, "delete", "cronjobs,daemonsets,jobs", "--all", "--all-namespaces")
    kubectl(running, "delete", "pods", "--all", "--all-namespaces", "--force")


def fleet(site, *arguments):
    arguments = ("fleet", "--kubernetes", "--format", "json", *arguments)
    ran = envlock(*arguments, prefix=site.prefix, env=site.env)
    assert listed(site, "jobs", "--all-namespaces", "--field-selector", NOT_SYSTEM) == []
    return ran


def reason(ran, node):
    return ": ".join(ran.json["nodes"][node]["undetermined"][0].values())


def test_each_node_gets_its_state_and_no_job_remains(site):
    command = '[ -z "$HANG" ] || sleep 600; envlock'
    ran = fleet(site, *IMAGE, "--remote-command", command)
    states = {name: node["state"] for name, node in ran.json["nodes"].items()}
    silent = {
        "tainted": "cannot be scheduled",
        "silent": "kubelet did not take up",
        "hung": "did not answer",
        "cordoned": "cordoned",
        "ailing": "only 7 of its 8 nvidia.com/gpu",
        "down": "not ready",
    }
    answered = {"sound1": "pass", "sound2": "pass", "wrong": "rejected"}
    assert (ran.code, states) == (1, answered | dict.fromkeys(silent, "undetermined"))
    assert [node for node, words in silent.items() if words not in reason(ran, node)] == []
    assert "untolerated taint" in reason(ran, "tainted")
    assert ran.json["nodes"]["wrong"]["findings"][0]["id"] == "kernel-wrong"
    # Only a kubelet can confirm that a pod has ended.
    left = lambda: {pod["spec"].get("nodeName") for pod in listed(site, "pods")}  # noqa: E731
    site.wait_for(lambda: left() <= {"silent"}, "the pods to go")


def test_a_selector_chooses_nodes_and_a_pod_spec_reaches_the_pod(site):
    spec = "{containers: [{env: [{name: WORD, value: there}]}]}"
    command = "[ '$(WORD)' != there ] && envlock"  # The kubelet must leave the command alone.
    options = ("--selector", "role=sound", "--pod-spec", spec, "--remote-command", command)
    ran = fleet(site, *IMAGE, *QUICK, *options, "--require", "env.WORD=true")
    assert (ran.code, groups_of(ran)) == (0, {"sound[1-2]": "pass"})


def test_an_image_that_is_missing_or_lacks_envlock_is_named(site):
    ran = fleet(site, "--image", MISSING_IMAGE, "-w", "sound1,gone", *QUICK)
    assert "ImagePullBackOff" in reason(ran, "sound1") and "no such node" in reason(ran, "gone")
    ran = fleet(site, *IMAGE, "-w", "sound1", *QUICK, "--remote-command", "/opt/no/envlock")
    assert "envlock is not on this node" in reason(ran, "sound1")


def test_a_refusal_is_passed_on(site):
    kubectl(site, "create", "namespace", "strict")
    kubectl(site, "label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    ran = fleet(site, *IMAGE, "-w", "sound1", "--kubectl-options", "-n strict", "--timeout", 10)
    assert "violates PodSecurity" in reason(ran, "sound1")
    for options, words in {
        ("--kubectl-options", "--as nobody"): "forbidden",
        ("--kubectl-options", "-n absent"): '"absent" not found',
        ("--pod-spec", "{dnsPolcy: Default}"): "dnsPolcy",
        ("--selector", "role=none"): "no node matches",
        ("--selector", "role sound"): "write --selector as",
    }.items():
        ran = fleet(site, *IMAGE, *options)
        assert ran.code == 2 and words in ran.err, ran.err


RIGHTS = {"nodes": "list", "pods": "get,list", "pods/log": "get", "jobs": "create,list,delete"}
"""The manual names these."""


def acting_as(site, user, **changes):
    for resource, verbs in (RIGHTS | changes).items():
        name = f"{user}-{resource.replace('/', '-')}"
        kubectl(site, "create", "clusterrole", name, "--verb", verbs, "--resource", resource)
        kubectl(site, "create", "clusterrolebinding", name, "--clusterrole", name, "--user", user)
    return "--kubectl-options", f"--as {user}"


def test_the_stated_rights_are_enough_and_a_missing_one_is_named_once(site):
    options = (*IMAGE, *QUICK, "--selector", "role=sound")
    ran = fleet(site, *options, *acting_as(site, "least"))
    assert (ran.code, ran.err) == (0, "")
    ran = fleet(site, *options, *acting_as(site, "no-logs", pods="list"))
    assert groups_of(ran) == {"sound[1-2]": "undetermined"}
    assert "to get and list pods" in reason(ran, "sound1")
    ran = fleet(site, *options, *acting_as(site, "no-jobs", jobs="get"))
    assert ran.code == 2 and "cannot create" in ran.err and "may remain" not in ran.err


def test_jobs_that_cannot_be_removed_cost_no_verdict_and_the_fix_removes_them(site):
    user = acting_as(site, "no-removal", jobs="create,list")
    arguments = ("fleet", "--kubernetes", *IMAGE, *user, "-w", "sound1,wrong,cordoned")
    ran = envlock(*arguments, prefix=site.prefix, env=site.env)
    assert ran.code == 1 and ran.out.splitlines()[-2].endswith(": kubectl cordon wrong")
    assert "sbatch" not in ran.out and len(listed(site, "jobs")) == 2
    assert ran.err.startswith("warning: envlock's Jobs may remain") and "cannot delete" in ran.err
    removal = ran.err.partition("fix: run `kubectl --as no-removal ")[2].partition("`")[0]
    kubectl(site, *removal.split())
    assert listed(site, "jobs") == []

    argv = [*site.prefix, ENVLOCK, *arguments, "--remote-command", "sleep 600; :"]
    with subprocess.Popen(argv, env=environment(site.env), stderr=subprocess.PIPE) as process:
        site.wait_for(lambda: len(listed(site, "jobs")) == 2, "the Jobs")
        process.send_signal(signal.SIGINT)
        assert b"Jobs may remain" in process.stderr.read()
    assert process.returncode == 130


def test_answers_outlast_the_loss_of_the_server(site):
    options = ("-w", "sound1,hung", "--remote-command", '[ -z "$HANG" ] || sleep 600; envlock')
    options += (*acting_as(site, "revoked"), "--save", "saved", "--format", "json")
    argv = [*site.prefix, ENVLOCK, "fleet", "--kubernetes", *IMAGE, *QUICK, *options]
    with subprocess.Popen(argv, env=environment(site.env), stdout=subprocess.PIPE) as process:
        site.wait_for(Path("saved/sound1.json").exists, "the first answer")
        kubectl(site, "delete", "clusterrolebinding", "revoked-pods")
        nodes = json.load(process.stdout)["nodes"]
    assert (process.returncode, nodes["sound1"]["state"], listed(site, "jobs")) == (3, "pass", [])
    assert nodes["hung"]["undetermined"][0]["summary"] == "Kubernetes stopped answering"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_removes_the_jobs_which_asked_for_every_gpu(site, number):
    options = ("--selector", "role=sound", "--remote-command", "sleep 600; :")
    argv = [*site.prefix, ENVLOCK, "fleet", "--kubernetes", *IMAGE, *options]
    with subprocess.Popen(argv, env=environment(site.env)) as process:
        site.wait_for(lambda: len(listed(site, "pods")) == 2, "the pods")
        asked = [pod["spec"]["containers"][0]["resources"] for pod in listed(site, "pods")]
        process.send_signal(number)
    assert (process.returncode, listed(site, "jobs")) == (128 + number, [])
    assert [resources["limits"] for resources in asked] == [{"nvidia.com/gpu": "1"}] * 2
    site.wait_for(lambda: not listed(site, "pods"), "the pods to go")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "needs an image"),
        ((*IMAGE, "--network"), "--network goes only with --slurm or --ssh"),
        ((*IMAGE, "--pod-spec", "{a: ["), "not YAML"),
        ((*IMAGE, "--pod-spec", "spec.yaml"), "a table of fields"),
        ((*IMAGE, "--pod-spec", "{containers: []}"), "a table of fields"),
        ((*IMAGE, "--pod-spec", "{nodeName: a}"), "envlock sets `nodeName`"),
        ((*IMAGE, "--kubectl-options", "'"), "closing quotation"),
        (IMAGE, "`kubectl` is not on PATH"),
    ],
)
def test_bad_input_is_refused_before_kubectl_runs(options, words):
    ran = envlock("fleet", "--kubernetes", *options, env={"PATH": Path.cwd()})
    assert ran.code == 2 and words in ran.err


@pytest.mark.parametrize("example", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_the_server_accepts_each_example(site, example):
    ran = kubectl(site, "apply", "--dry-run=server", "--validate=strict", "--filename", example)
    assert ran.err == ""


def outcome(site, job, *where):
    def ended():
        status = kubectl(site, "get", "job", job, *where, "--output=json").json["status"]
        return [c for c in status.get("conditions", []) if c["type"] in ("Complete", "Failed")]

    site.wait_for(ended, "the Job to end")
    return ended()[0]["reason"]


@pytest.mark.parametrize(
    ("role", "matrix", "ending"),
    [
        ("sound", "", "CompletionsReached"),
        ("wrong", "", "BackoffLimitExceeded"),
        ("sound", "[require", "PodFailurePolicy"),
    ],
)
def test_the_init_container_lets_training_start_only_on_a_pass(site, role, matrix, ending):
    Path("train.py").write_text("open('trained', 'w').close()\n")
    Path("envlock.toml").write_text(matrix)
    job = yaml.safe_load((EXAMPLES / "init-container.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    job["spec"]["backoffLimit"], pod["nodeSelector"] = 0, {"role": role}
    for container in (*pod["initContainers"], *pod["containers"]):
        container["workingDir"] = str(Path.cwd())
    kubectl(site, "create", "--filename=-", stdin=json.dumps(job))
    assert outcome(site, "train") == ending
    assert Path("trained").exists() == (ending == "CompletionsReached")


@pytest.mark.parametrize(
    ("cards", "changes", "status", "words"),
    [
        (SOUND, {}, 0, "no fault"),
        (BROKEN, {}, 1, "kernel-wrong"),
        (SOUND, {"CUDA_VISIBLE_DEVICES": "-1"}, 2, "CUDA_VISIBLE_DEVICES"),
        ([standin.card("H100", held_by=1)], {}, 2, "in use"),
        (SOUND, {"PYTHONPATH": "."}, 2, "the check failed"),
    ],
)
def test_the_detectors_plugin_fails_only_on_a_machine_fault(cards, changes, status, words):
    files = next(yaml.safe_load_all((EXAMPLES / "node-problem-detector.yaml").read_text()))["data"]
    (rule,) = json.loads(files["monitor.json"])["rules"]
    Path("envlock.py").write_text("raise ImportError('a damaged install')\n")
    Path("config").mkdir()
    Path("config/plugin.py").write_text(files[Path(rule["path"]).name])
    env = environment(machine(Path.cwd(), cards) | changes)
    ran = subprocess.run([sys.executable, "config/plugin.py"], env=env, capture_output=True)
    assert (ran.returncode, words in ran.stdout.decode()) == (status, True), ran


def test_the_taint_keeps_to_its_limit_and_returns_a_sound_node(site):
    where = ("--namespace", "kube-system")
    documents = list(yaml.safe_load_all((EXAMPLES / "taint.yaml").read_text()))
    timer = documents[-1]["spec"]
    timer["suspend"] = True
    timer["jobTemplate"]["spec"]["template"]["spec"]["nodeSelector"] = {"role": "sound"}
    kubectl(site, "apply", "--filename=-", stdin=yaml.safe_dump_all(documents))

    def run(job, **faults):
        for node, status in faults.items():
            patch = {"status": {"conditions": [{"type": "EnvlockMachineFault", "status": status}]}}
            kubectl(site, "patch", "node", node, "--subresource=status", "-p", json.dumps(patch))
        kubectl(site, "create", "job", job, "--from=cronjob/envlock-taint", *where)
        ending, nodes = outcome(site, job, *where), listed(site, "nodes")
        tainted = (node for node in nodes if "envlock/unhealthy" in str(node["spec"]))
        return ending, [node["metadata"]["name"] for node in tainted]

    three = dict.fromkeys(("hung", "silent", "wrong"), "True")
    assert run("first", **three) == ("BackoffLimitExceeded", ["hung", "silent"])
    later = run("second", hung="False", silent="Unknown")
    assert later == ("CompletionsReached", ["silent", "wrong"])
    assert groups_of(fleet(site, *IMAGE, "-w", "wrong", *QUICK)) == {"wrong": "pass"}
    assert run("third", silent="False", wrong="False") == ("CompletionsReached", [])
