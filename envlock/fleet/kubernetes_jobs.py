"""A node's Job asks the scheduler for that node, with all of its GPUs."""

import json
from typing import Any

import yaml

from envlock.model.errors import InputError

Object = dict[str, Any]
"""An object of Kubernetes's API is plain data."""

RUN_LABEL = "envlock/run"
NODE_KEY = "envlock/node"
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_TOLERATED = (*GPU_RESOURCES, "envlock/unhealthy")
SECONDS_KEPT = 600
MAX_ALIASES = 10
MAX_SPEC_LENGTH = 20_000
_FIXED = ("affinity", "nodeName", "restartPolicy", "name", "image", "command", "args")


def read_pod_spec(text: str) -> Object:
    fix = "write a pod's spec, such as '{runtimeClassName: nvidia}' or \"$(cat FILE)\""
    if len(text) > MAX_SPEC_LENGTH:
        message = f"it is over the limit of {MAX_SPEC_LENGTH:,} characters"
        raise InputError(message, where="--pod-spec", fix=fix)
    try:
        if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > MAX_ALIASES:
            message = f"it is over the limit of {MAX_ALIASES} aliases"
            raise InputError(message, where="--pod-spec", fix="write the values out")
        # YAML has dates, and JSON has none.
        spec = json.loads(json.dumps(yaml.safe_load(text) or {}, default=str))
    except (yaml.YAMLError, RecursionError, ValueError, TypeError) as error:
        message = f"it is not YAML or JSON: {' '.join(str(error).split())[:200]}"
        raise InputError(message, where="--pod-spec", fix=fix) from None
    containers = spec.get("containers", [{}]) if isinstance(spec, dict) else None
    if not (isinstance(containers, list) and [type(item) for item in containers] == [dict]):
        message = "it must be a table of fields, with at most one container"
        raise InputError(message, where="--pod-spec", fix=fix)
    for field in _FIXED:
        if field in spec or field in containers[0]:
            raise InputError(f"envlock sets `{field}`", where="--pod-spec", fix="leave it out")
    return dict(spec)


def job_for(
    node: Object, run: str, number: int, image: str, command: str, lifetime: int, added: Object
) -> Object:
    name, offered = node["metadata"]["name"], node["status"].get("allocatable", {})
    gpus = {kind: offered[kind] for kind in GPU_RESOURCES if offered.get(kind, "0") != "0"}
    container = {
        "name": "envlock",
        "image": image,
        # The kubelet expands `$(NAME)`, and turns `$$` into `$`.
        "command": ["/bin/sh", "-c", command.replace("$", "$$")],
        "resources": {"limits": gpus},
        "volumeMounts": [{"name": "envlock-shm", "mountPath": "/dev/shm"}],
    }
    only_there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only_there]}
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 5,
        "affinity": {"nodeAffinity": required},
        "tolerations": [{"key": key, "operator": "Exists"} for key in _TOLERATED],
        "volumes": [{"name": "envlock-shm", "emptyDir": {"medium": "Memory"}}],
    }
    spec = _merged(spec, added)
    spec["containers"] = [_merged(container, added.get("containers", [{}])[0])]
    metadata = {"labels": {RUN_LABEL: run}, "annotations": {NODE_KEY: name}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"name": f"envlock-{run}-{number}"},
        "spec": {
            "backoffLimit": 0,
            # With these two, the cluster removes the Job even if envlock is killed.
            "activeDeadlineSeconds": lifetime,
            "ttlSecondsAfterFinished": SECONDS_KEPT,
            "template": {"metadata": metadata, "spec": spec},
        },
    }


def _merged(own: Any, added: Any) -> Any:
    """Merge tables, and join lists. A mount of the user's takes the place of one at its path."""
    if isinstance(own, dict) and isinstance(added, dict):
        return own | {key: _merged(own.get(key), value) for key, value in added.items()}
    if isinstance(own, list) and isinstance(added, list):
        taken = [item.get("mountPath") for item in added if isinstance(item, dict)]
        return [item for item in own if item.get("mountPath", "") not in taken] + added
    return added
