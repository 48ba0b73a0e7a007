"""A node takes its side in one round of `fleet --network`, with a process for each rank."""

import json
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from envlock.model.network import Round, Side
from envlock.model.request import Request
from envlock.probes.children import Child
from envlock.probes.context import Changes, ProbeContext
from envlock.probes.isolation import PRIVATE_NCCL
from envlock.probes.network import rank_script
from envlock.probes.target_search import find_target
from envlock.probes.threads import in_parallel

_PORTS = 1000
_GRAVEST_FIRST = ("unready", "wrong", "failed", "timeout", "ok")
_CHANGES: Changes = {
    **PRIVATE_NCCL,
    # With these, the test could join the job's own store or write over its files.
    **dict.fromkeys(("TORCHELASTIC_USE_AGENT_STORE", "TORCH_FR_DUMP_TEMP_FILE")),
    "OMP_NUM_THREADS": "1",
}


def take_side(request: Request, order: Round, host: str) -> Side:
    mine = [(n, pair) for n, pair in enumerate(order.pairs) if host in (pair.first, pair.second)]
    if not mine:
        return Side("unready", detail="its host name has changed since it was probed")
    number, pair = mine[0]
    context = ProbeContext(replace(request, timeout=2 * order.seconds))
    try:
        if (target := find_target(context)) is None:
            return Side("unready", detail="it has no Python")
        variables = {k: v for k, v in order.variables.items() if k not in os.environ}
        start = partial(_start, context, target.python, {**variables, **_CHANGES}, order.seconds)
        shared = {
            "host": pair.first,
            "port": order.first_port + number % _PORTS,
            "backend": pair.library.lower(),
            "ranks": 2 * pair.ranks_each,
            "seconds": order.seconds,
        }
        first_rank = 0 if host == pair.first else pair.ranks_each
        devices = (request.device.cuda or range(pair.ranks_each))[: pair.ranks_each]
        plans = [shared | {"rank": first_rank + n, "device": d} for n, d in enumerate(devices)]
        return _join([start(plan) for plan in plans], order.seconds)
    except OSError as error:
        return Side("unready", detail=str(error))
    finally:
        context.close()


def _start(context: ProbeContext, python: Path, env: Changes, limit: float, plan: object) -> Child:
    return context.script(python, rank_script.__file__, json.dumps(plan), env=env, limit=limit)


def _join(ranks: list[Child], seconds: float) -> Side:
    sides: list[Side] = []
    ready_at: list[float] = []

    def follow(rank: Child) -> None:
        sides.append(_follow(rank, seconds, ready_at))

    in_parallel([partial(follow, rank) for rank in ranks], None)
    worst = min(sides, key=lambda side: (_GRAVEST_FIRST.index(side.status), side.bandwidth or 0))
    return replace(worst, seconds=time.monotonic() - max(ready_at) if ready_at else 0)


def _follow(rank: Child, seconds: float, ready_at: list[float]) -> Side:
    stage = rank_script.LOADING
    for status, bandwidth, detail in rank.json_records(rank_script.MARK):
        if status != "stage":
            return Side(status, bandwidth, detail)
        if stage == rank_script.LOADING:
            ready_at.append(time.monotonic())
            rank.deadline = time.monotonic() + seconds
        stage = detail
    if rank.timed_out:
        detail = f"{stage} took more than {seconds:.0f} s"
    else:
        detail = f"{stage}, {rank.failure('network').detail}"
    ended_early = Side("timeout" if rank.timed_out else "failed", detail=detail)
    return replace(ended_early, status="unready") if stage == rank_script.LOADING else ended_early
