"""The job forms a process group of one rank, which meets in a file and calls no other host."""

import tempfile
from datetime import timedelta
from importlib import import_module
from pathlib import Path


def form(backend: str) -> None:
    torch, distributed = import_module("torch"), import_module("torch.distributed")
    if not (distributed.is_available() and getattr(distributed, f"is_{backend}_available")()):
        raise NotImplementedError("this build of torch lacks it")
    store = distributed.FileStore(str(Path(tempfile.mkdtemp(), "store")), 1)
    distributed.init_process_group(
        backend, store=store, rank=0, world_size=1, timeout=timedelta(seconds=30)
    )
    # NCCL starts only with the first collective.
    values = torch.ones(4, device="cuda" if backend == "nccl" else "cpu")
    distributed.all_reduce(values)
    if float(values.sum()) != 4:
        raise ArithmeticError("a sum over one rank changed its values")
