"""This rule judges a node by its all-reduces with other nodes, from `fleet --network`."""

from collections.abc import Iterator, Sequence

from envlock.model.facts.host import NETWORK_BANDWIDTH
from envlock.model.finding_kinds import INTERCONNECT_BROKEN
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.network import BETWEEN_NODES, Exchange, blame
from envlock.model.snapshot import Snapshot

_LINK_FIX = "have its cable, adapter, switch port, routes and firewall checked"
_UNPLACED_FIX = (
    "check the NCCL_ and GLOO_ variables, the firewall, and that the nodes' host names resolve; "
    "to place the blame, add two sound nodes"
)


def all_reduces(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    if not (exchanges := snapshot.exchanges):
        return
    completed = [exchange for exchange in exchanges if exchange.status == "ok"]
    faults = [exchange for exchange in exchanges if exchange.is_fault]
    if against := blame(exchanges):
        yield _blamed(against, has_completed=bool(completed))
    elif completed:
        best = max(completed, key=lambda exchange: exchange.bandwidth or 0)
        text = f"{best.library} sums correctly over {best.ranks} ranks on 2 nodes"
        yield StatusLine("network", f"{text}, at {_speed(best.bandwidth)}")
        yield from _unplaced(completed, faults)
    elif faults:
        summary = "its all-reduce fails, and too few nodes work to place the blame"
        yield Undetermined(summary, _describe(faults[-1]), _UNPLACED_FIX)
    elif exchanges[-1].status == "skipped":
        yield StatusLine("network", f"the all-reduce ({exchanges[-1].detail})", ran=False)
    else:
        yield Undetermined("its network was not tested", exchanges[-1].detail)


def _unplaced(completed: Sequence[Exchange], faults: Sequence[Exchange]) -> Iterator[Finding]:
    # A partner's own fault is the partner's finding.
    if unexplained := [fault for fault in faults if fault.has_sound_partner]:
        variant, summary = "path", "an all-reduce failed with a node that works with others"
    elif not any(exchange.is_good for exchange in completed):
        variant, summary = "unplaced", "its all-reduce is slow, and its partners may be the cause"
    else:
        return
    yield INTERCONNECT_BROKEN.finding(
        Severity.WARNING,
        summary,
        about=BETWEEN_NODES,
        evidence=map(_describe, unexplained or completed),
        fix="run it again; if the same pair does badly, have the path between them checked",
        variant=variant,
    )


def _blamed(against: Sequence[Exchange], *, has_completed: bool) -> Finding:
    library = against[0].library
    if any(exchange.status == "wrong" for exchange in against):
        variant, summary = "wrong", f"{library}'s all-reduce with sound nodes gives wrong sums"
    elif has_completed:
        variant, summary = "slow", f"{library}'s all-reduce with sound nodes is slow"
    else:
        variant, summary = "cut", f"{library}'s all-reduce with sound nodes fails"
    # A missed speed only warns, and so does NCCL's test until it has passed on real cards.
    return INTERCONNECT_BROKEN.finding(
        error_if(variant != "slow" and library == "Gloo"),
        summary,
        about=BETWEEN_NODES,
        evidence=[
            f"{_describe(exchange)}; {exchange.partner} reached "
            f"{_speed(exchange.partner_bandwidth)} with another node"
            for exchange in against
        ],
        fix=_LINK_FIX,
        fault="machine",
        variant=variant,
    )


def _describe(exchange: Exchange) -> str:
    outcome = _speed(exchange.bandwidth) if exchange.status == "ok" else exchange.detail
    return f"with {exchange.partner}: {outcome}"


def _speed(bandwidth: float | None) -> str:
    return NETWORK_BANDWIDTH.show(round(bandwidth or 0))


RULES = (all_reduces,)
