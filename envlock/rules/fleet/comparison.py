"""Nodes are judged one by one, a little of each is kept, and then they are compared."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from envlock.model.difference import Difference
from envlock.model.facts import Level
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.fleet import Fleet, Kind, Node, Shared
from envlock.model.needs import Needs
from envlock.model.nodesets import natural
from envlock.model.privacy import Mask, mask_for
from envlock.model.snapshot import Snapshot
from envlock.model.values import some_of
from envlock.rules.fitness import degrading
from envlock.rules.fleet.ages import aged
from envlock.rules.fleet.bits import vote
from envlock.rules.fleet.cards import Cards, faulty_gpus, usual_addresses
from envlock.rules.fleet.defects import Defect, DownPorts, down_ports, excused, slow_settings
from envlock.rules.fleet.groups import grouped
from envlock.rules.fleet.kinds import Hardware, kinds_of, title_of
from envlock.rules.fleet.measures import Yardsticks, measures_of, outdone, shortfalls, yardsticks_of
from envlock.rules.fleet.setups import Setup, Setups
from envlock.rules.judge import judge
from envlock.rules.nearest import with_nearest

Item = TypeVar("Item", Finding, Undetermined, StatusLine, Difference)
Value = TypeVar("Value", bound=Hashable)
_NO_GPU_FACTS = Undetermined("unlike the others, it does not say which GPUs it has")
_NO_KERNELS = Undetermined(
    "unlike its peers, it ran no kernels",
    fix="check it again with envlock itself, and without `--depth facts`",
)
_NO_CARDS = Cards()


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """Only this much is kept of a snapshot. Nodes that gave the same one share a record."""

    judged: Node
    hardware: Hardware | None = None
    """A node that gave no snapshot has no hardware, and none of what follows."""
    title: str = ""
    setup: bytes = b""
    defects: tuple[Defect, ...] = ()
    """The node shows these without a comparison."""
    cards: Cards = _NO_CARDS
    down_ports: tuple[DownPorts, ...] = ()
    shows_gpus: bool = False
    """The snapshot says which GPUs the node has, if only that it has none."""
    shows_kernels: bool = False
    """It has the kernels' runs, if only skipped ones, as on a busy GPU."""


@dataclass
class _Peers:
    """These are the nodes of one kind, each with its defects."""

    records: dict[str, NodeRecord]
    yardsticks: Yardsticks
    defects: dict[str, list[Defect]]
    ties: list[Shared]

    @property
    def witnesses(self) -> list[list[Defect]]:
        """List the defects of each node that passes, and shows as many GPUs as any."""
        most = max(len(record.cards.used) for record in self.records.values())
        return [
            self.defects[name]
            for name, record in self.records.items()
            if record.judged.verdict == "pass" and len(record.cards.used) == most
        ]


class FleetComparison:
    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._setups = Setups()
        self._interned: dict[Any, Any] = {}
        self._kept: dict[Any, Any] = {}
        self._mask = mask_for(Snapshot())

    def judge(self, snapshot: Snapshot) -> NodeRecord:
        result, mask = judge(snapshot, self._needs), mask_for(snapshot)
        opencl = with_nearest(snapshot, self._needs).opencl_used(snapshot, among=[snapshot])
        judged = Node(
            "",
            result.verdict,
            self._intern(result.findings, mask),
            self._intern(result.gaps, mask),
            self._intern(result.checked, mask),
            measures=tuple(measures_of(snapshot, opencl)),
            taken=None if snapshot.live else snapshot.taken,
            evidence=self._once(frozenset(_evidence(snapshot))),
        )
        faults = self._intern(degrading(result, self._needs), mask)
        return NodeRecord(
            judged,
            self._once(Hardware.of(snapshot, result.machine)),
            self._once(title_of(snapshot, result.machine)),
            self._setups.add(Setup.of(snapshot, opencl)),
            (*map(Defect.of, faults), *slow_settings(snapshot)),
            self._once(Cards.of(snapshot, result.findings)),
            self._once(tuple(down_ports(snapshot))),
            bool(snapshot.gpus) or snapshot.get(GPU_COUNT) is not None,
            bool(snapshot.runs()),
        )

    def silent(self, gap: Undetermined) -> NodeRecord:
        """Make the record of a node that gave no snapshot."""
        gaps = self._intern([gap], mask_for(Snapshot(), gap.reason))
        return NodeRecord(Node("", "undetermined", gaps=gaps))

    def fleet(
        self,
        entries: Mapping[str, NodeRecord],
        modified: Mapping[str, float] | None = None,
        now: float = 0,
    ) -> Fleet:
        """Compare the nodes. `modified` has the times of saved results' files."""
        ordered = {name: entries[name] for name in sorted(entries, key=natural)}
        kinds, compared = self._compare(ordered)
        most_show_gpus = 2 * sum(entry.shows_gpus for entry in ordered.values()) >= len(ordered)
        kernels_lead: Counter[int | None] = Counter()
        for name, node in compared.items():
            kernels_lead[node.kind] += 1 if ordered[name].shows_kernels else -1
        nodes = []
        for name, entry in ordered.items():
            node = compared.get(name) or replace(entry.judged, name=name)
            if entry.hardware and modified and name in modified:
                # A copy of an old file is new, and an older release does not record the time.
                taken = min(modified[name], node.taken or modified[name])
                node = replace(node, taken=max(0, int(taken)))
            if most_show_gpus and not entry.shows_gpus and node.verdict == "pass":
                node = replace(node, verdict="undetermined", gaps=(_NO_GPU_FACTS,))
            lags = kernels_lead[node.kind] >= 0 and not entry.shows_kernels
            if lags and node.verdict == "pass" and not node.is_degraded:
                node = replace(node, verdict="undetermined", gaps=(_NO_KERNELS,))
            nodes.append(node)
        nodes = [
            replace(node, verdict="rejected")
            if self._needs.strict and (node.shortfalls or node.differences)
            else node
            for node in aged(nodes, now)
        ]
        return Fleet(grouped(nodes), tuple(kinds))

    def _compare(self, records: dict[str, NodeRecord]) -> tuple[list[Kind], dict[str, Node]]:
        keys = kinds_of(Counter(record.hardware for record in records.values() if record.hardware))
        members: dict[Hashable, dict[str, NodeRecord]] = defaultdict(dict)
        for name, record in records.items():
            if record.hardware:
                members[keys[record.hardware]][name] = record
        ranked = [self._peers(each) for each in sorted(members.values(), key=_rank)]
        everywhere = _excused(ranked)
        largest: dict[str | None, NodeRecord] = {}
        kinds: list[Kind] = []
        nodes: dict[str, Node] = {}
        for peers in ranked:
            # A node that is alone of its kind is held to the whole fleet, and its largest kind.
            is_alone = len(peers.records) == 1
            common = everywhere if is_alone else _excused([peers])
            shared = tuple(_shared(peers, common))
            for own in peers.defects.values():
                own[:] = [defect for defect in own if defect.is_worse or defect.key not in common]
            typical = self._most_typical(peers)
            machine = typical.hardware.machine if typical.hardware else None
            first = largest.setdefault(machine, typical)
            nodes |= self._nodes(peers, first if is_alone else typical, len(kinds))
            kinds.append(Kind(self._mask(typical.title), (*peers.yardsticks.values(),), shared))
        return kinds, nodes

    def _peers(self, records: dict[str, NodeRecord]) -> _Peers:
        measures = [record.judged.measures for record in records.values()]
        yardsticks = yardsticks_of(measure for own in measures for measure in own)
        low = shortfalls(measures, yardsticks)
        bits, ties = vote(self._setups, Counter(record.setup for record in records.values()))
        defects = {
            name: [*record.defects, *bits.get(record.setup, ()), *own]
            for (name, record), own in zip(records.items(), low, strict=True)
        }
        return _Peers(records, yardsticks, defects, ties)

    def _most_typical(self, peers: _Peers) -> NodeRecord:
        records = peers.records
        sound = [record for name, record in records.items() if not peers.defects[name]]
        candidates = {record.setup: record for record in sound or records.values()}
        counts = Counter(record.setup for record in records.values())
        passing = Counter(each.setup for each in records.values() if each.judged.verdict == "pass")
        return candidates[self._setups.most_typical(counts, candidates, passing.__getitem__)]

    def _nodes(self, peers: _Peers, standard: NodeRecord, kind: int) -> Iterator[tuple[str, Node]]:
        records, usual = peers.records.values(), self._setups[standard.setup]
        unlike = {
            key: self._intern(self._setups[key].differences_from(usual), self._mask)
            for key in {record.setup for record in records}
        }
        addresses = usual_addresses(record.cards for record in records)
        hidden = statistics.median_low(
            [len(r.cards.hidden) for r in records if r.shows_gpus] or [0]
        )
        for name, record in peers.records.items():
            evidence = [defect.evidence for defect in peers.defects[name]]
            worse = tuple(each for each in evidence if isinstance(each, Difference))
            told = {shortfall.name for shortfall in worse}
            different = tuple(each for each in unlike[record.setup] if each.name not in told)
            if record.shows_gpus and len(record.cards.hidden) != hidden:
                different += (_hidden_gpus(hidden, len(record.cards.hidden)),)
            blamed = (gpu for defect in peers.defects[name] for gpu in defect.gpus)
            node = replace(
                record.judged,
                name=name,
                kind=kind,
                faults=tuple(each for each in evidence if isinstance(each, Finding)),
                shortfalls=worse,
                differences=different,
                faulty_gpus=faulty_gpus(record.cards, blamed, addresses),
            )
            yield name, node

    def _once(self, value: Value) -> Value:
        kept: Value = self._kept.setdefault(value, value)
        return kept

    def _intern(self, items: Iterable[Item], mask: Mask) -> tuple[Item, ...]:
        """Mask the judgements, and keep one copy of each, however many nodes have it."""
        kept = []
        for judgement in items:
            if judgement not in self._interned:
                self._interned[judgement] = _masked(judgement, mask)
            kept.append(self._interned[judgement])
        return tuple(kept)


def _evidence(snapshot: Snapshot) -> Iterator[str]:
    """Name what gave a result. The back end is left out, since it follows from the hardware."""
    yield from (run.name for run in snapshot.kernels if run.status != "skipped")
    parts = {
        "the packages": snapshot.package_scans,
        "the script": snapshot.scripts,
        "the trials": snapshot.trials,
        "the numerics": snapshot.numerics,
        "the data": snapshot.data,
        "the network": snapshot.exchanges,
    }
    yield from (name for name, records in parts.items() if records)


def _masked(item: Item, mask: Mask) -> Item:
    values = {field.name: getattr(item, field.name) for field in fields(item)}
    changes: dict[str, Any] = {k: mask(v) for k, v in values.items() if type(v) is str}
    if isinstance(item, Finding):
        changes["evidence"] = tuple(map(mask, item.evidence))
    return replace(item, **changes)


def _rank(records: dict[str, NodeRecord]) -> tuple[int, int]:
    """Put the largest kind first, and of two that are as large, the one with more GPUs."""
    return -len(records), -sum(len(record.cards.used) for record in records.values())


def _excused(kinds: list[_Peers]) -> Counter[Hashable]:
    nodes = [own for peers in kinds for own in peers.defects.values()]
    return excused(nodes, [own for peers in kinds for own in peers.witnesses])


def _hidden_gpus(usual: int, count: int) -> Difference:
    why = "the machine has them, and the job does not get them"
    return Difference("the count of hidden GPUs", str(usual), str(count), Level.EXACT, why)


def _shared(peers: _Peers, common: Counter[Hashable]) -> Iterator[Shared]:
    """Say what most of a kind's nodes have wrong, since no comparison would."""
    ports = [each for record in peers.records.values() for each in record.down_ports]
    for text, count in Counter(each.text for each in ports).items():
        if 2 * count > len(peers.records):
            names = some_of(name for each in ports if each.text == text for name in each.names)
            yield Shared(f"{text} ({names})" if names else text, count)
    alike = defaultdict(list)
    for own in peers.defects.values():
        for defect in own:
            if defect.key in common and not defect.is_worse:
                alike[defect.key].append(defect)
    # A figure below its floor and the GPU's own warning of it are one trouble.
    measured = {
        first.gpus for first, *_ in alike.values() if isinstance(first.evidence, Difference)
    }
    for first, *others in alike.values():
        if isinstance(found := first.evidence, Difference):
            yield Shared(f"{found.subject} is {found.new}: {found.why}", 1 + len(others))
        elif first.is_of_test or not (first.gpus and first.gpus in measured):
            yield Shared(found.summary, 1 + len(others))
    yield from outdone(
        {name: record.judged.measures for name, record in peers.records.items()}, peers.yardsticks
    )
    yield from peers.ties
