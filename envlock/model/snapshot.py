"""A snapshot is all that any rule reads about one machine, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from envlock.model import codec
from envlock.model.backends import DeviceRef, backend_named
from envlock.model.binaries import Binary, Library
from envlock.model.data import DataStore
from envlock.model.device_tests import DEVICE_TESTS, KERNEL_NAMES
from envlock.model.facts import Fact, Scope
from envlock.model.facts.gpu import (
    BY_CHOICE,
    GPU_COUNT,
    GPU_HIDDEN_BY,
    GPU_INDEX,
    GPU_NAME,
    GPU_NUMBER,
)
from envlock.model.facts.opencl import OPENCL_BUNDLED, OPENCL_COUNT, OPENCL_ID, OPENCL_TYPE
from envlock.model.frozen import frozen
from envlock.model.health import LoggedXid, RdmaPort
from envlock.model.installs import Install, PackageSource
from envlock.model.network import Exchange
from envlock.model.numerics import Fingerprint
from envlock.model.opencl import OpenCLVendor, cards_of
from envlock.model.packages import PackageScan
from envlock.model.projects import ProjectState
from envlock.model.readings import Origin, Provenance, Readings
from envlock.model.run import Ending, RunRecord
from envlock.model.run_setup import RunSetup
from envlock.model.runs import NOT_REPORTED, DevicePlan, KernelRun, Place, ProbeFailure
from envlock.model.script import Script, Use
from envlock.model.trials import Trial
from envlock.model.values import Unknown

T = TypeVar("T")
_Record = TypeVar("_Record", KernelRun, DevicePlan, ProbeFailure, Fingerprint)

FORMAT = "envlock-snapshot"
VERSION = 1
_ALWAYS_WRITTEN = ("gpus", "opencl", "kernels")


@frozen
class ErrorLine:
    """A line of a log matched this signature."""

    signature: str
    line: int
    text: str
    stopped: bool = True
    """A line did not stop the run if it was only logged as a warning, or the run visibly went
    on."""
    details: dict[str, str] = field(default_factory=dict)
    """The signature's pattern picked these out, such as a library's name."""
    raised: bool = False
    """The line is in the message of the exception that ended the run."""


@frozen
class Failure:
    """This line is the first real error of a failed run, whether or not its cause is known."""

    line: int
    text: str
    exception: str = ""
    signal: str = ""
    raised_by: str = ""
    """The innermost frame is in this installed package."""
    own_file: str = ""
    """It is in this file, which no package holds."""
    stage: str = ""
    """The stage is `import` or `build`, where the text shows one."""
    is_in_doubt: bool = False
    """The text also has signs that the program only logged the error, and went on."""


@dataclass
class Snapshot:
    facts: Readings = field(default_factory=Readings)
    gpus: list[Readings] = field(default_factory=list)
    """The job would get these GPUs, and number them in this order."""
    hidden_gpus: list[Readings] = field(default_factory=list)
    """The job would not get these GPUs, and `gpu.hidden_by` says why."""
    opencl: list[Readings] = field(default_factory=list)
    """The devices are in the system loader's order, and envlock's own comes last."""
    opencl_vendors: list[OpenCLVendor] = field(default_factory=list)
    kernels: list[KernelRun] = field(default_factory=list)
    plan: list[DevicePlan] = field(default_factory=list)
    """Each of these tests is owed a run. A snapshot with no plan owes none."""
    numerics: list[Fingerprint] = field(default_factory=list)
    failures: list[ProbeFailure] = field(default_factory=list)
    installs: list[Install] = field(default_factory=list)
    package_sources: list[PackageSource] = field(default_factory=list)
    projects: list[ProjectState] = field(default_factory=list)
    """The list holds the project of uv, Poetry, pixi or conda that the run lies in, if any."""
    scripts: list[Script] = field(default_factory=list)
    """The list holds the run's script, if one was named and read."""
    package_scans: list[PackageScan] = field(default_factory=list)
    """The list holds the one scan of the packages' files, if it was made."""
    trials: list[Trial] = field(default_factory=list)
    run_setups: list[RunSetup] = field(default_factory=list)
    binaries: list[Binary] = field(default_factory=list)
    libraries: list[Library] = field(default_factory=list)
    data: list[DataStore] = field(default_factory=list)
    logged_xids: list[LoggedXid] = field(default_factory=list)
    rdma_ports: list[RdmaPort] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    """`fleet --network` adds the node's all-reduces with other nodes."""
    error_lines: list[ErrorLine] = field(default_factory=list)
    failure: Failure | None = None
    """The text that the snapshot was read from shows that a run failed."""
    run: RunRecord | None = None
    """The snapshot was recorded for this run."""
    remarks: list[str] = field(default_factory=list)
    """Remarks tell a reader how the facts were learned."""
    not_run: dict[str, str] = field(default_factory=dict)
    """These subjects (`gpu`, `data`, `kernels`) were left out, each for its reason."""
    taken: int | None = field(default=None, compare=False)
    """The probes ran at this time, in seconds since 1970."""
    live: bool = field(default=True, compare=False)
    """The probes ran for this check, so whatever the project names is owed an answer. A snapshot
    that was read from a file was taken for other needs, and what it lacks was only not run."""

    def __getitem__(self, fact: Fact[T]) -> T | Unknown | None:
        return self.facts[fact]

    def get(self, fact: Fact[T]) -> T | None:
        """Return the value, for code that treats absent and unknown alike."""
        return self.facts.get(fact)

    def origin(self, fact: Fact[Any]) -> Origin | None:
        return self.facts.origin(fact)

    @property
    def readings(self) -> tuple[Readings, ...]:
        """Give the facts of the host and of every device."""
        return self.facts, *self.gpus, *self.hidden_gpus, *self.opencl

    @property
    def is_probed(self) -> bool:
        """Say whether envlock probed any fact in it."""
        return any(readings.is_probed for readings in self.readings)

    @property
    def script(self) -> Script | None:
        return self.scripts[0] if self.scripts else None

    @property
    def project(self) -> ProjectState | None:
        return self.projects[0] if self.projects else None

    @property
    def ending(self) -> Ending | None:
        return self.run.ending if self.run else None

    def place_of(self, line: ErrorLine) -> str:
        """Only the end of a run's errors is read, so their lines have no numbers."""
        return "the run's error" if self.ending else f"line {line.line}"

    def use_of(self, package: str) -> Use:
        """Say how the run uses one of the ML stack's packages. With no script, it may use any."""
        return self.script.use_of(package) if self.script else "maybe"

    def devices(self, scope: Scope) -> list[Readings]:
        if scope is Scope.HOST:
            return []
        return self.gpus if scope is Scope.GPU else self.opencl

    def lists(self, ref: DeviceRef) -> bool:
        """Say whether a device is listed. A snapshot written by hand may have runs without
        theirs."""
        return ref.position in range(len(self.devices(ref.scope)))

    def device(self, ref: DeviceRef) -> Readings:
        """Give a device's facts. They are empty for the host, and for one that is not listed."""
        return self.devices(ref.scope)[ref.position or 0] if self.lists(ref) else Readings()

    def cards(self, ref: DeviceRef) -> list[int]:
        """Give the positions of the job's GPUs that a device is, or could be."""
        if ref.scope is Scope.OPENCL:
            return cards_of(self.device(ref), self.gpus)
        return [ref.position or 0] if self.lists(ref) else []

    def is_fallback(self, place: Place) -> bool:
        """envlock's own OpenCL device and the host run the kernels, and no job runs on them."""
        return bool(
            backend_named(place.backend).fallback or self.device(place.ref).get(OPENCL_BUNDLED)
        )

    def unreported(self, plans: list[DevicePlan]) -> list[tuple[Place, str]]:
        """Give the planned tests that have neither a run nor, for a measurement, their fact."""
        reported = {(run.backend, run.device, run.name) for run in self.kernels} if plans else ()
        missing = []
        for plan in plans:
            for name in plan.tests:
                if (plan.backend, plan.device, name) in reported:
                    continue
                ref, test = plan.place.ref, DEVICE_TESTS.get(name)
                fact = test.fact(ref.scope) if test else None
                if fact is None or fact.name not in self.device(ref).values:
                    missing.append((plan.place, name))
        return missing

    def runs(self) -> list[KernelRun]:
        """Give the kernels' runs, and a skipped one for each planned test that has no record."""
        missing = self.unreported(self.plan)
        return self.kernels + [place.skipped(name, NOT_REPORTED) for place, name in missing]

    def has_computed(self) -> bool:
        """Say whether some device has run all of the kernels, or has shown a fault in one."""
        correct = Counter(
            run.place for run in self.kernels if run.status == "ok" and run.name in KERNEL_NAMES
        )
        return len(KERNEL_NAMES) in correct.values() or any(run.is_fault for run in self.kernels)

    def unreached(self, *, untried: bool = False) -> dict[Place, list[KernelRun]]:
        """Give the skipped runs of the planned tests that have no result.

        A pass does not wait for the untried tests, so `untried` asks for those instead.
        """
        unreached: dict[Place, list[KernelRun]] = {}
        for run in self.runs():
            is_missing = not run.is_result and run.is_untried == untried
            if is_missing and any(plan.holds(run) for plan in self.plan):
                unreached.setdefault(run.place, []).append(run)
        return unreached

    def opencl_in_use(self, chosen: str | None) -> int | None:
        """Return the position of device `chosen` (`P.D`), or of the one that programs get by
        default."""
        usable = [n for n, device in enumerate(self.opencl) if not device.get(OPENCL_BUNDLED)]
        if chosen is not None:
            return next((n for n in usable if self.opencl[n].get(OPENCL_ID) == chosen), None)
        gpus = [n for n in usable if self.opencl[n].get(OPENCL_TYPE) == "gpu"]
        return next(iter(gpus + usable), None)

    def gpu_models(self, *, count_one: bool = True) -> list[str]:
        """Name and count each model, as in `2 x Tesla T4`. A lone card may go without `1 x`."""
        names = Counter(gpu.get(GPU_NAME) or "GPU" for gpu in self.gpus)
        return [f"{n} x {name}" if n > 1 or count_one else name for name, n in names.items()]

    @property
    def opencl_cut_short(self) -> bool:
        """A vendor's driver did not answer, so the default device may be one that is not listed."""
        return any(vendor.state == "timeout" for vendor in self.opencl_vendors)

    def gpu_number(self, position: int) -> int:
        """Give the number that the user knows a GPU by, which `--device` does not change."""
        number = self.gpus[position].get(GPU_NUMBER) if position < len(self.gpus) else None
        return position if number is None else number

    def with_only_gpus(self, numbers: Sequence[int]) -> Snapshot:
        """Apply `--device cuda:…`: hide the other GPUs, and renumber the records of the rest."""
        if not self.gpus or any(gpu.get(GPU_HIDDEN_BY) == BY_CHOICE for gpu in self.hidden_gpus):
            return self
        chosen = [number for number in numbers if number < len(self.gpus)]
        others = [
            replace(gpu, values=gpu.values | {GPU_HIDDEN_BY.name: BY_CHOICE})
            for position, gpu in enumerate(self.gpus)
            if position not in chosen
        ]
        gpus = [self.gpus[number] for number in chosen]
        for position, number in enumerate(chosen):
            if position != number:
                values = gpus[position].values | {GPU_NUMBER.name: self.gpu_number(number)}
                gpus[position] = replace(gpus[position], values=values)
        return replace(
            self,
            facts=replace(self.facts, values=self.facts.values | {GPU_COUNT.name: len(chosen)}),
            gpus=gpus,
            hidden_gpus=self.hidden_gpus + others,
            kernels=_renumbered(self.kernels, chosen),
            plan=_renumbered(self.plan, chosen),
            numerics=_renumbered(self.numerics, chosen),
            failures=_renumbered(self.failures, chosen),
        )

    def merge(self, other: Snapshot) -> None:
        """Add what another probe or source found. Device numbers in `other` are kept."""
        for scope, count in ((Scope.GPU, GPU_COUNT), (Scope.OPENCL, OPENCL_COUNT)):
            # A text names again the devices that are listed or counted here.
            is_listed = self.devices(scope) or self.origin(count) == "probed"
            added = [d for d in other.devices(scope) if d.is_probed or not is_listed]
            self.devices(scope).extend(added)
        self.facts.merge(other.facts)
        self.not_run.update(other.not_run)
        self.run = self.run or other.run
        self.failure = self.failure or other.failure
        for name, mine in vars(self).items():
            if isinstance(mine, list) and name not in ("gpus", "opencl"):
                mine.extend(getattr(other, name))

    def to_dict(self) -> dict[str, Any]:
        """Give everything, private facts included: `privacy.masked` makes it safe to share."""
        rest = codec.encode(self)
        facts = rest.pop("facts")
        head = {"format": FORMAT, "version": VERSION, "facts": facts}
        head["unknown"] = facts.pop("unknown", {})
        del rest["live"]
        rest["origins"] = rest.pop("package_sources")
        # Releases without origins go by this key.
        has_files = any(file.origin == "probed" and not file.local for file in self.binaries)
        rest["pasted"] = not (self.is_probed or has_files)
        rest |= {"sources": facts.pop("sources", {}), "complete": sorted(self.facts.complete)}
        return head | {key: item for key, item in rest.items() if item or key in _ALWAYS_WRITTEN}

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Snapshot:
        """Raise ValueError, which names the place, if the document is not a snapshot."""
        facts = codec.decode(dict, document.get("facts", {}), "facts")
        extras = {key: document[key] for key in ("unknown", "sources") if key in document}
        stored = {"facts": facts | extras, "package_sources": [], "live": True}
        snapshot = codec.decode(cls, document | stored, "snapshot")
        sources = codec.decode(list[PackageSource], document.get("origins", []), "origins")
        complete = codec.decode(list[str], document.get("complete", []), "complete")
        snapshot.package_sources, snapshot.facts.complete = sources, set(complete)
        if codec.decode(bool, document.get("pasted", False), "pasted"):
            _add_text_origins(snapshot)
        return snapshot


def _add_text_origins(snapshot: Snapshot) -> None:
    """Migrate a snapshot that says only `pasted`, with no origin on each fact."""
    for readings in snapshot.readings:
        readings.provenance = dict.fromkeys(readings.values, Provenance()) | readings.provenance
    snapshot.binaries = [
        replace(file, origin="tool") if file.origin == "probed" and not file.local else file
        for file in snapshot.binaries
    ]
    count = snapshot.facts.provenance.get(GPU_COUNT.name)
    if count and count.precision == "prefix":
        # Only nvidia-smi numbers GPUs, and these words start a reporter's own count.
        is_listed = any(GPU_INDEX.name in gpu.values for gpu in snapshot.gpus)
        if is_listed or count.text.lower().startswith(("has ", "have ")):
            snapshot.facts.provenance[GPU_COUNT.name] = replace(count, precision="at-most")


def _renumbered(records: list[_Record], chosen: list[int]) -> list[_Record]:
    kept = []
    for record in records:
        if record.place.ref.scope is not Scope.GPU:
            kept.append(record)
        elif record.device in chosen:
            kept.append(replace(record, device=chosen.index(record.device)))
    return kept
