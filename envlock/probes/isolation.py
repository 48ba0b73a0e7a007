"""These changes to the environment keep a test in the user's Python apart from the job."""

from envlock.model.facts.gpu import GPU_SELECTOR, GPU_VENDOR
from envlock.model.snapshot import Snapshot

PRIVATE_NCCL: dict[str, str | None] = {
    # With these, a test could join the job's own group or write over its files.
    "NCCL_COMM_ID": None,
    "NCCL_DEBUG_FILE": None,
    "NCCL_TOPO_DUMP_FILE": None,
    "NCCL_GRAPH_DUMP_FILE": None,
    # NCCL's monitor would take a fixed port from a job that is starting.
    "NCCL_RAS_ENABLE": "0",
}


def showing_only(snapshot: Snapshot, gpus: list[int]) -> dict[str, str | None]:
    """Return the changes to the environment that leave a process only these of the job's GPUs."""
    if not gpus:
        return {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    selectors = ",".join(snapshot.gpus[n].get(GPU_SELECTOR) or str(n) for n in gpus)
    if any(snapshot.gpus[n].get(GPU_VENDOR) == "amd" for n in gpus):
        return {"HIP_VISIBLE_DEVICES": selectors, "CUDA_VISIBLE_DEVICES": None}
    return {"CUDA_VISIBLE_DEVICES": selectors}
