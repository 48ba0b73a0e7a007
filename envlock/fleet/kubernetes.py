"""The Kubernetes transport runs a Job on each node through kubectl, and then removes them."""

import contextlib
import json
import logging
import math
import secrets
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from envlock.fleet import split_options
from envlock.fleet.kubernetes_jobs import (
    GPU_RESOURCES,
    NODE_KEY,
    RUN_LABEL,
    SECONDS_KEPT,
    Object,
    job_for,
    read_pod_spec,
)
from envlock.fleet.wire import Deliver, ReplyParser, timed_out
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.programs import which

_SECONDS_IN_QUEUE = 30
_SECONDS_TO_PULL = 600
_QUERY_TIMEOUT = 60
_POLL_SECONDS = 1
_FAILED_POLLS = 3
_READERS = 8
_WORKERS = "!node-role.kubernetes.io/control-plane"
_CANNOT_START = (
    *("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"),
    *("CreateContainerConfigError", "CreateContainerError"),
)
_CONTEXT_FIX = "check kubectl's context, and --kubectl-options"
_FIXES = {
    "is forbidden: User": "get the rights to list nodes, to get and list pods, to get pods/log, "
    "and to create, list and delete Jobs",
    "label selector": "write --selector as in 'pool=gpu,zone in (a,b)'",
    "cannot be handled as a Job": "check --pod-spec",
    "error validating": "check --pod-spec",
    "is invalid": "check --image and --pod-spec",
}


class _Refused(InputError):
    """kubectl ended with an error, after it had printed this `output`."""

    output = b""


class Kubernetes:
    def __init__(self, nodes: Sequence[str] | None, flags: Mapping[str, str]) -> None:
        self._image = flags.get("--image", "").strip()
        if not self._image:
            fix = "add --image, with an image that holds envlock and your packages"
            raise InputError("--kubernetes needs an image", fix=fix)
        self._options = split_options(flags.get("--kubectl-options", ""), "--kubectl-options")
        self._added = read_pod_spec(flags.get("--pod-spec", ""))
        if not which("kubectl"):
            raise InputError("`kubectl` is not on PATH", where="--kubernetes", fix="install it")
        self._run = secrets.token_hex(5)
        self._ours = f"--selector={RUN_LABEL}={self._run}"
        selector = flags.get("--selector", "" if nodes else _WORKERS)
        listed = self._list("nodes", f"--selector={selector}")
        self._listed = {node["metadata"]["name"]: node for node in listed}
        self.nodes = list(nodes or self._listed)
        if not self.nodes:
            fix = "`kubectl get nodes --show-labels` lists them"
            raise InputError(f"no node matches `{selector}`", where="--selector", fix=fix)

    def ask(self, command: str, timeout: float, deliver: Deliver) -> None:
        jobs = {}
        lifetime = math.ceil(_SECONDS_IN_QUEUE + _SECONDS_TO_PULL + timeout) + _QUERY_TIMEOUT
        for number, name in enumerate(self.nodes):
            if obstacle := _obstacle(self._listed.get(name)):
                deliver(name, obstacle)
            else:
                what = self._image, command, lifetime, self._added
                jobs[name] = job_for(self._listed[name], self._run, number, *what)
        if not jobs:
            return
        listing = {"apiVersion": "v1", "kind": "List", "items": list(jobs.values())}
        may_remain = True
        try:
            try:
                self._kubectl("create", "--filename=-", stdin=json.dumps(listing))
            except _Refused as refusal:
                may_remain = bool(refusal.output)
                raise
            names = {node: job["metadata"]["name"] for node, job in jobs.items()}
            self._follow(names, timeout, deliver)
        finally:
            self._remove(lifetime if may_remain else None)

    def _remove(self, lifetime: int | None) -> None:
        """A failure only warns, so that it costs neither the verdict nor another error."""
        reason = "the removal was interrupted"
        try:
            self._kubectl("delete", "jobs", self._ours, "--wait=false")
            reason = ""
        except InputError as error:
            reason = error.message
        finally:
            if reason and lifetime:
                minutes = math.ceil((lifetime + SECONDS_KEPT) / 60)
                removal = shlex.join(["kubectl", *self._options, "delete", "jobs", self._ours])
                logging.getLogger(__name__).warning(
                    "warning: envlock's Jobs may remain: %s\n"
                    "  fix: run `%s`, or the cluster removes them within %d minutes",
                    *(reason, removal, minutes),
                )

    def _follow(self, jobs: dict[str, str], timeout: float, deliver: Deliver) -> None:
        stages: dict[str, tuple[str, float]] = {}
        while jobs:
            try:
                pods = {pod["metadata"]["annotations"][NODE_KEY]: pod for pod in self._pods()}
            except InputError as error:
                if not stages:
                    raise
                # The answers that have come still count.
                lost = Undetermined("Kubernetes stopped answering", error.message, "run it again")
                for node in jobs:
                    deliver(node, lost)
                return
            now, ended, absent = time.monotonic(), [], []
            for node in list(jobs):
                stage, limit, why = _stage(pods.get(node), timeout)
                if stages.get(node, ("",))[0] != stage:
                    stages[node] = stage, now
                if stage == "ended":
                    ended.append(node)
                elif now - stages[node][1] < limit:
                    continue
                elif stage == "absent":
                    absent.append(node)
                else:
                    del jobs[node]
                    deliver(node, why)
            refusals = self._refusals() if absent else {}
            for node in absent:
                deliver(node, Undetermined("its Job has no pod", refusals.get(jobs.pop(node), "")))
            with ThreadPoolExecutor(_READERS) as pool:
                answers = pool.map(self._answer, [pods[node] for node in ended])
                for node, answer in zip(ended, answers, strict=True):
                    del jobs[node]
                    deliver(node, answer)
            if jobs:
                time.sleep(_POLL_SECONDS)

    def _pods(self) -> list[Object]:
        for _ in range(_FAILED_POLLS):
            with contextlib.suppress(InputError):
                return self._list("pods", self._ours)
            time.sleep(_POLL_SECONDS)
        return self._list("pods", self._ours)

    def _refusals(self) -> dict[str, str]:
        """Say why each Job could make no pod, as under a quota or a security policy."""
        try:
            events = self._list("events", "--field-selector=reason=FailedCreate")
        except InputError:
            return {}
        return {event["involvedObject"]["name"]: event.get("message", "") for event in events}

    def _answer(self, pod: Object) -> str | Undetermined:
        status = pod["status"]
        if not (end := _container_state(pod).get("terminated")):
            reason = status.get("message") or status.get("reason", "")
            return Undetermined("its pod failed before envlock ran", reason)
        name = pod["metadata"]["name"]
        try:
            log = self._kubectl("logs", name, "--container=envlock")
        except InputError as error:
            # Without the pod's name, the nodes that have the same trouble are one group.
            reason = error.message.replace(name, "<pod>")
            return Undetermined("its pod's log cannot be read", reason, error.fix)
        parser = ReplyParser()
        for line in [end.get("reason", ""), end.get("message", ""), *log.splitlines()]:
            if answer := parser.feed(line):
                return answer
        return parser.ended(end["exitCode"])

    def _list(self, kind: str, *options: str) -> list[Object]:
        try:
            return list(json.loads(self._kubectl("get", kind, *options, "--output=json"))["items"])
        except (json.JSONDecodeError, KeyError):
            fix = "give only options that every command of kubectl takes"
            message = f"kubectl did not list the {kind}"
            raise InputError(message, where="--kubectl-options", fix=fix) from None

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        # kubectl makes and removes Jobs one at a time.
        is_bulk = arguments[0] in ("create", "delete")
        seconds = _QUERY_TIMEOUT + (len(self.nodes) if is_bulk else 0)
        argv = ["kubectl", *self._options, *arguments]
        # It keeps the terminal, for a login's prompts. Only the removal is out of Ctrl-C's reach.
        is_removal = arguments[0] == "delete"
        try:
            done = subprocess.run(
                argv,
                input=stdin.encode(),
                capture_output=True,
                timeout=seconds,
                start_new_session=is_removal,
            )
        except subprocess.TimeoutExpired:
            message = f"`kubectl {arguments[0]}` failed: it took more than {seconds} s"
            raise InputError(message, where="--kubernetes", fix=_CONTEXT_FIX) from None
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        plain = [line for line in lines if not line.startswith("See 'kubectl")]
        reason = "".join(filter(str.isprintable, "".join(plain[-1:])))[:500]
        fix = next((fix for cue, fix in _FIXES.items() if cue in reason), _CONTEXT_FIX)
        refusal = _Refused(
            f"`kubectl {arguments[0]}` failed: {reason}", where="--kubernetes", fix=fix
        )
        refusal.output = done.stdout
        raise refusal


def _obstacle(node: Object | None) -> Undetermined | None:
    if node is None:
        return Undetermined("Kubernetes lists no such node", fix="check its name and --selector")
    ready = _condition(node, "Ready")
    if ready.get("status") != "True":
        return Undetermined("Kubernetes lists it as not ready", ready.get("message", ""))
    if node["spec"].get("unschedulable"):
        return Undetermined("it is cordoned")
    # No pod is given a GPU that its plugin calls unhealthy, so a check would pass on the rest.
    for resource in GPU_RESOURCES:
        has, offers = (
            node["status"].get(key, {}).get(resource, "0") for key in ("capacity", "allocatable")
        )
        if has != offers:
            summary = f"Kubernetes offers only {offers} of its {has} {resource}"
            return Undetermined(
                summary,
                "its device plugin holds the rest to be unhealthy, or has stopped",
                "read that plugin's log",
            )
    return None


def _stage(pod: Object | None, timeout: float) -> tuple[str, float, Undetermined]:
    """Name a pod's stage, the seconds that it may stay there, and what it means if it does."""
    in_queue = min(timeout, _SECONDS_IN_QUEUE)
    if pod is None:
        return "absent", in_queue, timed_out(in_queue)
    state = _container_state(pod)
    if pod["status"].get("phase") in ("Succeeded", "Failed") or "terminated" in state:
        return "ended", 0, timed_out(timeout)
    if not pod["spec"].get("nodeName"):
        reason = _condition(pod, "PodScheduled").get("message", "")
        fix = "wait until its GPUs are free, or add a toleration with --pod-spec"
        return "queued", in_queue, Undetermined("its pod cannot be scheduled", reason, fix)
    if "waiting" in state:
        name, message = state["waiting"].get("reason", ""), state["waiting"].get("message")
        reason = ": ".join(filter(None, [name, message]))
        why = Undetermined("its container did not start", reason, "check --image and --pod-spec")
        return "starting", 0 if name in _CANNOT_START else _SECONDS_TO_PULL, why
    if "running" in state:
        return "running", timeout, timed_out(timeout)
    return "bound", timeout, Undetermined("its kubelet did not take up the pod", fix="read its log")


def _condition(subject: Object, kind: str) -> Object:
    conditions = subject.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _container_state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", [])
    return next((status.get("state", {}) for status in statuses if status["name"] == "envlock"), {})
