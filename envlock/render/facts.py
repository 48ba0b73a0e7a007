"""Facts are printed as lines or JSON, for scripts and for writing a matrix."""

from collections.abc import Iterator, Mapping
from typing import Any

from envlock.model.facts import Fact, Scope
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.render.text import as_json, columns, plain

_MAX_LENGTH = 120


def listing(snapshot: Snapshot) -> str:
    """List every fact but the private ones: the host's first, then each device's."""
    devices = [(f"GPU {snapshot.gpu_number(n)}", gpu) for n, gpu in enumerate(snapshot.gpus)]
    devices += [("a GPU that the job does not get", gpu) for gpu in snapshot.hidden_gpus]
    devices += [("an OpenCL device", device) for device in snapshot.opencl]
    blocks = [columns(list(_rows(snapshot.facts)))]
    blocks += [[f"# {title}", *columns(list(_rows(device)))] for title, device in devices]
    installs = [
        (i.product, plain(i.version), plain(f"{i.path} (active)" if i.active else i.path))
        for i in snapshot.installs
    ]
    if installs:
        blocks.append(["# installations", *columns(installs)])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def values_of(snapshot: Snapshot, fact: Fact[Any]) -> list[Any]:
    """Return one value for a fact of the host, and otherwise one for each device."""
    holders = [snapshot.facts] if fact.scope is Scope.HOST else snapshot.devices(fact.scope)
    return [readings[fact] for readings in holders]


def named_json(found: Mapping[Fact[Any], list[Any]]) -> str:
    lists = {fact: [_stored(fact, value) for value in values] for fact, values in found.items()}
    return as_json({f.name: v[0] if f.scope is Scope.HOST else v for f, v in lists.items()})


def named_lines(found: Mapping[Fact[Any], list[Any]], *, with_names: bool) -> str:
    pairs = [(fact.name, _for_script(fact, value)) for fact in found for value in found[fact]]
    return "".join(f"{name}={text}\n" if with_names else f"{text}\n" for name, text in pairs)


def _stored(fact: Fact[Any], value: Any) -> Any:
    return None if value is None or isinstance(value, Unknown) else fact.kind.write(value)


def _for_script(fact: Fact[Any], value: Any) -> str:
    """Show a value for a script: a size in bytes, and nothing if it is absent or unknown."""
    raw = _stored(fact, value)
    return "" if raw is None else str(raw) if type(raw) is int else plain(fact.show(value))


def _rows(readings: Readings) -> Iterator[tuple[str, str]]:
    def order(item: tuple[Fact[Any], Any]) -> tuple[bool, str]:
        return item[0].name.startswith("package."), item[0].name

    for fact, value in sorted(readings.items(), key=order):
        if not fact.private:
            reason = f" ({value.reason})" if isinstance(value, Unknown) and value.reason else ""
            text = plain(fact.show(value) + reason)
            yield plain(fact.name), text if len(text) <= _MAX_LENGTH else f"{text[:_MAX_LENGTH]}..."
