"""Nodes vote on each kernel's digest, among those whose software would give the same bits."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from envlock.model.backends import CUDA
from envlock.model.facts import Level, Scope
from envlock.model.facts.driver import DRIVER_VERSION
from envlock.model.facts.gpu import GPU_COUNT, GPU_MULTIPROCESSORS
from envlock.model.facts.host import CPU_NAME
from envlock.model.fleet import Shared
from envlock.model.runs import KernelRun
from envlock.model.values import some_of
from envlock.rules.analysis.siblings import digest_version
from envlock.rules.differences import kernel_differences
from envlock.rules.fleet.defects import Defect
from envlock.rules.fleet.kinds import model_name
from envlock.rules.fleet.setups import Setup, Setups

_WHY = "nothing in its setup explains that, so suspect the device itself"


def vote(setups: Setups, nodes: Counter[bytes]) -> tuple[dict[bytes, list[Defect]], list[Shared]]:
    """Return the defects of each setup whose bits are not most nodes', and a note of any tie."""
    votes: dict[Hashable, Counter[str | None]] = defaultdict(Counter)
    for key, count in nodes.items():
        for ballot, digest in {(ballot, run.digest) for ballot, run in _ballots(setups[key])}:
            votes[ballot][digest] += count
    winners, tied = {}, set()
    for ballot, digests in votes.items():
        (usual, most), *others = digests.most_common(2)
        if others and others[0][1] < most:
            winners[ballot] = usual
        elif others:
            tied.add(ballot)
    losses = {key: list(_losses(setups[key], winners)) for key in nodes if winners}
    return losses, list(_ties(setups, nodes, tied)) if tied else []


def _ties(setups: Setups, nodes: Counter[bytes], tied: set[Hashable]) -> Iterator[Shared]:
    names, count = set[str](), 0
    for key in nodes:
        runs = [run for ballot, run in _ballots(setups[key]) if ballot in tied]
        digests = Counter(name for name, _ in {(run.name, run.digest) for run in runs})
        # A node whose own GPUs disagree has a finding that says so.
        if own := {name for name, kinds in digests.items() if kinds == 1}:
            names, count = names | own, count + nodes[key]
    if names:
        text = f"the bits of {some_of(sorted(names))} differ, and no majority says whose are right"
        yield Shared(f"{text}; check them beside another such node", count)


def _losses(setup: Setup, winners: dict[Hashable, str | None]) -> Iterator[Defect]:
    pairs = [
        (KernelRun(run.backend, run.device, run.name, "ok", winners[ballot]), run)
        for ballot, run in _ballots(setup)
        if winners.get(ballot, run.digest) != run.digest
    ]
    for found in kernel_differences(pairs):
        runs = [run for _, run in pairs if found.name == f"kernels.{run.backend}"]
        gpus = {run.device or 0 for run in runs if run.place.ref.scope is Scope.GPU}
        yield Defect(replace(found, why=_WHY), tuple(sorted(gpus)))


def _ballots(setup: Setup) -> Iterator[tuple[Hashable, KernelRun]]:
    """Yield each run with all that can change its bits on a sound device."""
    locked = setup.locked
    # Only the driver takes part in envlock's own CUDA kernels, by compiling them.
    driver = str(locked.get(DRIVER_VERSION))
    facts = [
        f"{fact.name} {value}"
        for fact, value in locked.facts.items()
        if fact is not GPU_COUNT and (fact.lock or Level.EXACT) <= Level.RESULTS
    ]
    stack = repr((driver, sorted(facts), sorted(setup.libraries.items()), locked.package_sources))
    gpus = [(model_name(gpu), gpu.get(GPU_MULTIPROCESSORS)) for gpu in locked.gpus]
    for run in locked.kernels:
        ref = run.place.ref
        device: Hashable = locked.get(CPU_NAME)
        if locked.lists(ref):
            is_gpu = ref.scope is Scope.GPU
            device = gpus[run.device or 0] if is_gpu else repr(locked.device(ref).encode())
        software = driver if run.backend == CUDA.name else stack
        yield (run.backend, run.name, digest_version(run), device, software), run
