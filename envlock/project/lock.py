"""`envlock.lock` is read into a `Lock`, and written from one."""

import re
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from envlock.model import codec
from envlock.model.errors import InputError, nearest
from envlock.model.facts import Level
from envlock.model.installs import PackageSource
from envlock.model.lock import Lock, check_machine_name
from envlock.model.privacy import without_credentials
from envlock.model.readings import ABSENT, IMPORT_PATH, ORIGINS, Precision, Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.project import lock_numerics
from envlock.project.files import TOML_ENCODINGS, read_text, shown
from envlock.project.syntax import check_version, format_toml, parse_toml

FORMAT = "envlock-lock"
VERSION = 2
"""Version 2 is for several machines. A lock of one machine stays in version 1."""
MEGABYTES = 10
HEADING = "# Written by `envlock lock`. Commit it; to change it, run that command again."
OR_REWRITE = ", or write it again with `envlock lock`"
_REWRITE = f"restore it from version control{OR_REWRITE}"
_RESOLVE = "run `envlock lock`, which keeps the named machines of both sides"
_PROVENANCE_KEYS = {f"origin-{word}": ("origin", word) for word in ORIGINS[1:]} | {
    f"precision-{word}": ("precision", word) for word in get_args(Precision)[1:]
}
"""Each of these keys lists facts. A fact that none lists is probed and exact."""
_MORE_FACTS, _MORE_ORIGINS = "more-facts", "more-origins"
"""The first release ignores these two tables. They hold what it reads otherwise on the same setup,
and would take for drift. The first, even when empty, stands for `IMPORT_PATH`."""
_TABLES = (
    "facts",
    "gpus",
    "opencl",
    "kernels",
    "numerics",
    "data",
    "origins",
    _MORE_FACTS,
    _MORE_ORIGINS,
)
_DIGEST_KEYS = ("backend", "device")
_DATA_KEYS = ("path", "kind", "fingerprint", "wide_fingerprint", "full_fingerprint")


def parse_level(text: object, *, where: str) -> Level:
    levels = {str(level): level for level in Level}
    if (level := levels.get(str(text).lower())) is None:
        fix = nearest(str(text), levels)
        raise InputError(f"`{text}` is not a match level", where=where, fix=fix)
    return level


def looks_like_lock(text: str) -> bool:
    stated = re.search(rf"""^format *= *["']{FORMAT}["']""", text[:4096], re.MULTILINE)
    return stated is not None or text[:4096].lstrip().startswith(HEADING[:27])


def is_newer(text: str) -> bool:
    stated = re.search(r"^version *= *(\d{1,9})", text[:4096], re.MULTILINE)
    return stated is not None and int(stated[1]) > VERSION


def load_machines(path: str | Path) -> tuple[Lock, ...]:
    text = read_text(path, megabytes=MEGABYTES, encodings=TOML_ENCODINGS)
    return parse_machines(text, shown(path))


def parse_machines(text: str, name: str) -> tuple[Lock, ...]:
    """Return a lock for each machine that the text holds."""
    document = read_document(text, name)
    match = parse_level(document.get("match", Lock.match), where=f"{name}, `match`")
    try:
        machines = _by_machine(document).items()
        return tuple(Lock(_snapshot(each), match, name, machine) for machine, each in machines)
    except ValueError as error:
        raise InputError(f"it is damaged: {error}", where=name, fix=_REWRITE) from None


def read_document(text: str, name: str) -> dict[str, Any]:
    """Parse a lock's TOML, and check that it is whole and of a version that is understood."""
    if len(text) > MEGABYTES * 10**6:
        raise InputError(f"it is over the limit of {MEGABYTES} MB", where=name, fix=_REWRITE)
    # Some stored locks have a byte that was not UTF-8 as an escape that TOML does not allow.
    text = re.sub(r"\\\\|\\(?=udc[89a-f])", r"\\\\", text)
    is_joinable = "\n<<<<<<<" in text and "\n[machines]" in text
    document = parse_toml(text, name, fix=_RESOLVE if is_joinable else _REWRITE)
    if document and document.get("format") != FORMAT:
        raise InputError("it is not an envlock lock", where=name, fix=_REWRITE)
    check_version(document, VERSION, name)
    if "end" not in document:
        where = f"{name}, line {len(text.splitlines()) or 1}"
        raise InputError("it is cut short: the closing [end] is missing", where=where, fix=_REWRITE)
    return document


def _by_machine(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if document.get("version", 1) == 1 and "machines" not in document:
        return {check_machine_name(document["machine"]) if "machine" in document else "": document}
    from envlock.project.lock_layout import Layout

    layout = Layout.read(document)
    return {machine: layout.document(machine) for machine in layout.own}


def _snapshot(document: dict[str, Any]) -> Snapshot:
    _check_spelling(document)
    snapshot = Snapshot.from_dict(_as_snapshot(document))
    # A token that a stored lock holds must not reach an export or a fix.
    snapshot.package_sources = [
        replace(source, location=without_credentials(source.location))
        if "://" in source.location
        else source
        for source in snapshot.package_sources
    ]
    return snapshot


def _check_spelling(document: dict[str, Any]) -> None:
    """A later release may add tables, which are ignored. A misspelt one would unpin its values."""
    for name in document.keys() - set(_TABLES):
        if meant := get_close_matches(name.lower(), _TABLES, 1, 0.85):
            raise ValueError(f"`{name}` should be `{meant[0]}`")


def format_lock(lock: Lock) -> str:
    snapshot = lock.snapshot
    head = {"format": FORMAT, "version": 1, "match": str(lock.match), "machine": lock.machine}
    digests: dict[tuple[str, int | None], dict[str, Any]] = {}
    for run in snapshot.kernels:
        place = {"backend": run.backend, "device": run.device}
        digests.setdefault((run.backend, run.device), place)[run.name] = run.digest
    stores = [{key: getattr(store, key) for key in _DATA_KEYS} for store in snapshot.data]
    facts, more = _split(snapshot.facts)
    tables = [
        (HEADING, head | {"complete": sorted(snapshot.facts.complete - {IMPORT_PATH})}),
        ("[facts]", _table(facts)),
        *([(f"[{_MORE_FACTS}]", _table(more))] if IMPORT_PATH in snapshot.facts.complete else []),
        *(("[[gpus]]", _table(gpu)) for gpu in snapshot.gpus),
        *(("[[opencl]]", _table(device)) for device in snapshot.opencl),
        *(("[[kernels]]", table) for table in digests.values()),
        *(("[[numerics]]", lock_numerics.as_table(each)) for each in snapshot.numerics),
        *(("[[data]]", store) for store in stores),
        *(
            (f"[[{_table_for(source, more)}]]", codec.encode(source))
            for source in snapshot.package_sources
        ),
        ("[end]", {}),
    ]
    return "\n".join(
        f"{title}\n" + format_toml({k: v for k, v in table.items() if _is_written(title, v)})
        for title, table in tables
    )


def _split(readings: Readings) -> tuple[Readings, Readings]:
    """Return the facts as the first release reads them, and those that are really otherwise."""
    facts, more = replace(readings, values=dict(readings.values)), Readings()
    for name, value in readings.values.items():
        if formerly := readings.formerly(name):
            more.values[name] = None if isinstance(value, Unknown) else value
            facts.values[name] = formerly
            if formerly == ABSENT:
                del facts.values[name]
    return facts, more


def _table_for(source: PackageSource, more: Readings) -> str:
    """The first release reads no source in an egg-link, nor in metadata that it passes over."""
    is_passed_over = more.values.get(f"package.{source.package}") is not None
    return _MORE_ORIGINS if source.kind == "develop" or is_passed_over else "origins"


def _joined(facts: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """Undo `_split`, on facts as a snapshot's JSON has them."""
    for name in more.keys() - {"sources"}:
        formerly = str(facts.get(name) or ABSENT)
        facts["sources"][name] = {"origin": "probed", "precision": "exact", "formerly": formerly}
        facts[name] = more[name]
    return facts


def _is_written(title: str, value: object) -> bool:
    """Say whether a value is written. Empty text is a default, unless it is a variable's."""
    return value is not None and (value != "" or title == "[facts]")


def _table(readings: Readings) -> dict[str, Any]:
    """Turn facts into a table. TOML has no null, so the absent ones are listed by name."""
    plain, _ = readings.encode()
    lists = {"absent": [name for name, value in plain.items() if value is None]}
    for key, (attribute, word) in _PROVENANCE_KEYS.items():
        records = sorted(readings.provenance.items())
        lists[key] = [name for name, record in records if getattr(record, attribute) == word]
    return plain | {key: names for key, names in lists.items() if names}


def _as_snapshot(document: dict[str, Any]) -> dict[str, Any]:
    def rows(key: str) -> list[Any]:
        return codec.decode(list[dict], document.get(key, []), key)  # type: ignore[type-arg]

    kernels = [
        {"backend": row.get("backend"), "device": row.get("device"), "name": name}
        | {"status": "ok", "digest": digest}
        for row in rows("kernels")
        for name, digest in row.items()
        if name not in _DIGEST_KEYS
    ]
    facts = _readings(codec.decode(dict, document.get("facts"), "facts"))
    more = _readings(codec.decode(dict, document.get(_MORE_FACTS, {}), _MORE_FACTS))
    complete = codec.decode(list[str], document.get("complete", []), "complete")
    sources = [*rows("origins"), *rows(_MORE_ORIGINS)]
    return {
        "facts": _joined(facts, more),
        "complete": [*complete, IMPORT_PATH] if _MORE_FACTS in document else complete,
        "gpus": [_readings(row) for row in rows("gpus")],
        "opencl": [_readings(row) for row in rows("opencl")],
        "kernels": kernels,
        "numerics": lock_numerics.from_tables(rows("numerics")),
        "data": rows("data"),
        "origins": sorted(sources, key=lambda row: str(row.get("package"))),
    }


def _readings(table: dict[str, Any]) -> dict[str, Any]:
    """Turn a table of a lock into facts as a snapshot's JSON has them."""

    def names(key: str) -> list[str]:
        return codec.decode(list[str], table.get(key, []), key)

    sources: dict[str, dict[str, str]] = {}
    for key, (attribute, word) in _PROVENANCE_KEYS.items():
        for name in names(key):
            sources.setdefault(name, {"precision": "exact"})[attribute] = word
    values = {k: v for k, v in table.items() if k != "absent" and k not in _PROVENANCE_KEYS}
    return dict.fromkeys(names("absent")) | values | {"sources": sources}
