"""Facts as lines, for scripts and for writing a matrix."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from envlock.model.facts import Fact, Scope
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.render.text import columns, plain

_MAX_LENGTH = 120


def listing(snapshot: Snapshot) -> str:
    """Every fact but the private ones: the host's first, then each device's."""
    sections = [("", snapshot.facts)]
    sections += [(f"GPU {n}", gpu) for n, gpu in enumerate(snapshot.gpus)]
    sections += [("a GPU that the job does not get", gpu) for gpu in snapshot.hidden_gpus]
    sections += [("an OpenCL device", device) for device in snapshot.opencl]
    blocks = [
        [f"# {title}"] * bool(title) + columns(list(_rows(section))) for title, section in sections
    ]
    installs = [
        (
            install.product,
            plain(install.version),
            plain(install.path + " (active)" * install.active),
        )
        for install in snapshot.installs
    ]
    blocks += [["# installations", *columns(installs)]] * bool(installs)
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def values_of(snapshot: Snapshot, fact: Fact[Any]) -> list[Any]:
    """One value for a fact of the host, and one for each device otherwise."""
    holders = {
        Scope.HOST: [snapshot.facts],
        Scope.GPU: snapshot.gpus,
        Scope.OPENCL: snapshot.opencl,
    }
    return [readings[fact] for readings in holders[fact.scope]]


def stored(fact: Fact[Any], value: Any) -> Any:
    return None if value is None or isinstance(value, Unknown) else fact.kind.write(value)


def for_script(fact: Fact[Any], value: Any) -> str:
    """Sizes are bytes. What is absent or unknown is empty."""
    raw = stored(fact, value)
    return "" if raw is None else str(raw) if type(raw) is int else plain(fact.show(value))


def _rows(readings: Readings) -> Iterator[tuple[str, str]]:
    def order(item: tuple[Fact[Any], Any]) -> tuple[bool, str]:
        return item[0].name.startswith("package."), item[0].name

    for fact, value in sorted(readings.items(), key=order):
        if not fact.private:
            reason = f" ({value.reason})" if isinstance(value, Unknown) and value.reason else ""
            text = plain(fact.show(value) + reason)
            yield plain(fact.name), text if len(text) <= _MAX_LENGTH else f"{text[:_MAX_LENGTH]}..."
