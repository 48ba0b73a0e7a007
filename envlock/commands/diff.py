"""`envlock diff` compares two setups."""

from collections.abc import Sequence
from dataclasses import replace

from envlock import sources
from envlock.commands import Reply
from envlock.model.errors import InputError
from envlock.model.lock import Lock, locked_part, select_machine
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.project.files import shown
from envlock.project.lock import parse_level
from envlock.project.options import Options
from envlock.render import comparison as render
from envlock.render.text import as_json
from envlock.rules.analysis import tracked
from envlock.rules.analysis.runs import with_runs
from envlock.rules.differences import compare
from envlock.rules.nearest import nearest


def run_diff(
    options: Options, a: str, b: str | None, format: str, machines: Sequence[str] = ()
) -> Reply:
    """Compare the input `a` with the input `b`, or else with this machine."""
    needs = replace(options, no_lock=True).needs()
    old, new = _named(_as_locks(a), _as_locks(b) if b else (), machines)
    match = old[0].match if options.match is None else parse_level(options.match, where="--match")
    # Binaries are not compared, so the project's need not be read.
    prepare = sources.preparer(options, replace(needs, matrix=replace(needs.matrix, binaries=())))
    repeating = replace(options, repeats=True)
    here = () if new else (Lock(sources.observe(repeating, needs), name="this machine"),)
    if len(new) > 1:
        first = select_machine(old, None)
        second = nearest(new, prepare(first.snapshot), needs)
    else:
        (second,) = new or here
        first = nearest(old, second.snapshot, needs)
    sides = [prepare(first.snapshot), prepare(second.snapshot) if new else second.snapshot]
    sides = tracked.comparable(*sides)
    comparison = compare(
        *(locked_part(side, needs.opencl_used(side, among=sides), wrong_too=True) for side in sides)
    )
    comparison = comparison._replace(unrecorded=tracked.unrecorded(*sides))
    comparison = with_runs(comparison, first.snapshot.run, second.snapshot.run)
    same = not any(difference.level <= match for difference in comparison.differences)
    if format == "json":
        text = as_json(render.as_document(comparison, match, same) | _machines(first, second))
    else:
        write = render.as_text if format == "text" else render.as_markdown
        text = write(comparison, first.title, second.title)
    return Reply(text, 0 if same else 1)


def _machines(first: Lock, second: Lock) -> dict[str, dict[str, str]]:
    names = {side: lock.machine for side, lock in (("a", first), ("b", second)) if lock.machine}
    return {"machines": names} if names else {}


def _named(
    old: Sequence[Lock], new: Sequence[Lock], names: Sequence[str]
) -> tuple[Sequence[Lock], Sequence[Lock]]:
    """Apply `--machine`. One name chooses in each side that offers a choice, and two in turn."""
    if len(names) > 2:
        raise InputError("`diff` compares two setups", where="--machine", fix="give one or two")
    if len(names) == 2:
        return [select_machine(old, names[0])], [select_machine(new or old, names[1])]
    if not names:
        return old, new
    if len(new) > 1:
        new = [select_machine(new, names[0])]
        if len(old) == 1:
            return old, new
    return [select_machine(old, names[0])], new


def _as_locks(path: str) -> Sequence[Lock]:
    """Read an input's machines. One that is no lock gets the default match level."""
    if not isinstance(loaded := sources.load(path), Snapshot):
        return loaded
    known = any(not isinstance(value, Unknown) for value in loaded.facts.values.values())
    if not (known or loaded.gpus or loaded.opencl):
        fix = "give a lock, a report, or the output of tools such as nvidia-smi and `pip list`"
        raise InputError("it states no fact to compare", where=shown(path), fix=fix)
    return [Lock(loaded, name=shown(path))]
