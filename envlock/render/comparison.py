"""The differences between two setups are grouped by what they can do."""

from collections.abc import Iterator
from typing import Any

from envlock.model.difference import Comparison, Difference
from envlock.model.facts import Level
from envlock.model.values import count_of, some_of
from envlock.render.markdown import escape, table
from envlock.render.text import first_of, plain

_GROUPS = {
    Level.RUNS: "Can stop the run",
    Level.RESULTS: "Can change the numbers",
    Level.EXACT: "Not known to do either",
}


def as_text(comparison: Comparison, old: str, new: str) -> str:
    blocks = [plain(f"{old} -> {new}")]
    for title, differences in _groups(comparison):
        lines = [f"{title}:"]
        for difference in differences:
            if difference.operations:
                first, *rest = map(plain, difference.why.split("; "))
                lines += [plain(f"  {difference.subject}: {first}"), *(f"    {s}" for s in rest)]
                continue
            lines.append(plain(f"  {difference.subject}: {difference.old} -> {difference.new}"))
            if reason := _reason(difference):
                lines.append(f"    {plain(reason)}")
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, "\n".join(map(plain, _closing(comparison, new)))]) + "\n"


def as_markdown(comparison: Comparison, old: str, new: str) -> str:
    blocks = []
    for title, differences in _groups(comparison):
        rows = [(f"`{d.subject}`", d.old, d.new or "", _reason(d)) for d in differences]
        blocks += [f"#### {title}", table(("", old, new, "why"), rows)]
    return "\n\n".join([*blocks, *map(escape, _closing(comparison, new))]) + "\n"


def as_document(comparison: Comparison, match: Level, same: bool) -> dict[str, Any]:
    return {
        "format": "envlock-diff",
        "version": 1,
        "match": str(match),
        "same": same,
        "same_bits": comparison.same_bits,
        "same_numerics": comparison.same_numerics,
        "compared": {"kernels": comparison.digests, "operations": comparison.operations},
        "differences": [
            {"name": d.name, "devices": d.devices, "a": d.old, "b": d.new}
            | {"level": str(d.level), "why": d.why}
            | ({"operations": dict(d.operations)} if d.operations else {})
            for d in comparison.differences
        ],
        "not_compared": [difference.subject for difference in comparison.unknown],
        "partly_compared": [f"data.{path}" for path in comparison.sampled],
    } | ({"not_recorded": list(comparison.unrecorded)} if comparison.unrecorded else {})


def _groups(comparison: Comparison) -> Iterator[tuple[str, list[Difference]]]:
    for level, title in _GROUPS.items():
        if differences := [d for d in comparison.differences if d.level is level]:
            yield title, differences


def _reason(difference: Difference) -> str:
    """Say why a difference matters. Nothing shows that the others do not."""
    return difference.why if difference.operations or difference.level < Level.EXACT else ""


def _closing(comparison: Comparison, new: str) -> Iterator[str]:
    if comparison.unknown:
        names = first_of([difference.subject for difference in comparison.unknown], 6)
        yield f"Not compared, since {new} does not state them: {', '.join(names)}."
    if comparison.unrecorded:
        yield f"Not compared, since the tracker left no record: {'; '.join(comparison.unrecorded)}."
    if comparison.sampled:
        yield f"Only a part was compared of {', '.join(first_of(comparison.sampled, 6))}."
    if comparison.same_kernels is None:
        yield "No kernel ran on a job's device on both sides, so their bits are not compared."
    else:
        runs = count_of(comparison.digests, "kernel run")
        yield f"envlock's own kernels gave {_bits(comparison.same_kernels)} ({runs} compared)."
        if comparison.unpaired:
            runs = count_of(comparison.unpaired, "kernel run")
            yield f"Not compared, since only one side has a result: {runs}."
    yield from _numerics(comparison)
    count = len(comparison.differences)
    unpaired = comparison.unpaired_operations or (comparison.digests and comparison.unpaired)
    in_part = comparison.sampled or unpaired or comparison.unrecorded
    none = "No differences in what was compared." if in_part else "No differences."
    yield f"{count_of(count, 'difference')}." if count else none


def _numerics(comparison: Comparison) -> Iterator[str]:
    if comparison.same_numerics is None:
        yield (
            "The frameworks' own bits are not compared; that takes `--depth full` on both sides, "
            "with one version of the operations."
        )
        return
    for same in (True, False):
        if alike := [each for each in comparison.numerics if same == (not each.changed)]:
            labels = some_of(each.new.label for each in alike)
            count = count_of(sum(each.compared for each in alike), "operation")
            yield f"{labels} gave {_bits(same)} ({count} compared)."
    if comparison.unpaired_operations:
        count = count_of(comparison.unpaired_operations, "operation")
        yield f"Not compared, since one side has no result that repeats: {count}."


def _bits(same: bool) -> str:
    return "the same bits" if same else "different bits"
