"""envlock's own snapshots, results and reports are read back as a `Snapshot`."""

import contextlib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from envlock.model import result, snapshot
from envlock.model.errors import InputError, nearest
from envlock.model.facts import FACTS, lookup
from envlock.model.packed import PACKED_MARK, unpack
from envlock.model.snapshot import ErrorLine, Snapshot
from envlock.project.syntax import MAX_JSON_LENGTH, check_version, json_too_large, parse_json

MEGABYTES = 100
"""The limit holds for anything that `--from` reads."""
MAX_DEVICES = 1024
_QUOTE = '["\u201c\u201d\u201e]'
_GAP = r"[\s>]{0,200}"
_DOCUMENT_START = re.compile(
    rf"\{{{_GAP}{_QUOTE}format{_QUOTE}:{_GAP}{_QUOTE}envlock-{_GAP}(result|snapshot)"
)
_REPORT_START = '{"format":"'
_SNAPSHOT_KEY = re.compile(r'"(facts|gpus|opencl|snapshot)"\s*:\s*[{[]|"envlock-(result|snapshot)"')
_FLEET_DOCUMENT = re.compile(rf'(?s)\s*\{{.{{0,100000}}?"format"\s*:\s*"{result.FLEET_FORMAT}"')
# Each branch starts with the same word, for a fast search.
_TRACE_OF_REPORT = re.compile(
    r"""(?x)envlock(
      (?<=\#\#\#\senvlock):                                # ### envlock:
    | :[\s>]+(pass|rejected|undetermined)[\s>]+\(\d        # envlock: rejected (1 error)
    | (?<=Data\sfor\s<code>envlock)                        # Data for <code>envlock
    | -packed-\d                                           # envlock-packed-1
    | -(result|snapshot)(["\u201c\u201d]|\\+"|&\S{3,10};)  # envlock-result", "version
      ,[\s>]*\S{1,12}(version|facts|gpus)
    )"""
)
_HEADING = re.compile(r"### envlock: (pass|rejected|undetermined)\b")
_REPORT = re.compile(r"(?s)### envlock: .*?(?:(?:<|&lt;)/details(?:>|&gt;)|\Z)")
_MAX_REPORTS = 1000
_HTML_ESCAPED = re.compile(r"&(quot|#34|#x22);envlock-(result|snapshot)|&lt;summary&gt;Data")
# A report's data is ASCII, so any of these in it came from an editor.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2018\u2019\u201a", "'")
    | {"\u2013": "--", "\u2014": "--", "\u2026": "...", "\xa0": " "}
)
_REMAKE = "fix that value, or make the file again with `envlock report`"


def parse_saved(text: str, name: str) -> Snapshot | None:
    """Return the snapshot in envlock's own output, which may lie inside other text, or None."""
    if (document := _find_document(text, name)) is not None:
        return _note_other_reports(text, snapshot_from(document, name))
    if _FLEET_DOCUMENT.match(text):
        fix = "judge one node's own report, or a folder of them with `envlock fleet --from`"
        raise InputError("it holds a fleet's verdicts, and no machine's facts", where=name, fix=fix)
    if not _TRACE_OF_REPORT.search(text):
        return None
    for field in _json_fields(text):
        if (document := _find_document(field.replace("\r\n", "\n"), name)) is not None:
            return _note_other_reports(text, snapshot_from(document, name))
    # Read as a paste, what is left of a rejected report could pass.
    raise _damaged(name)


def beside_reports(text: str) -> str:
    """Return what an issue holds around its Markdown reports, with every line in its place."""
    if not _HEADING.search(text):
        return ""
    if text.lstrip().startswith(("{", "[")):
        text = next(_json_fields(text), text)
    return _REPORT.sub(lambda report: "\n" * report[0].count("\n"), text)


def _note_other_reports(text: str, read: Snapshot) -> Snapshot:
    """One report's facts are judged, and another that did not pass keeps the text from passing."""
    headings = [*islice(_HEADING.finditer(text), _MAX_REPORTS)]
    documents = sum(found[1] == "result" for found in _DOCUMENT_START.finditer(text))
    if (reports := max(len(headings), documents)) > 1:
        remark = f"the text holds {reports} reports, and only one was read; judge each by itself"
        read.remarks.insert(0, remark)
    # A packed report is read before a plain one, wherever it stands.
    packed = text.find(PACKED_MARK)
    own = ([found for found in headings if found.start() < packed] or headings[:1])[-1:]
    if other := next((h for h in headings if h not in own and h[1] != "pass"), None):
        number = text.count("\n", 0, other.start()) + 1
        read.error_lines.append(ErrorLine(result.QUOTED_VERDICT, number, other[0]))
    return read


def _damaged(name: str) -> InputError:
    fix = "get the whole report again, as Markdown with its <details> part, or as a file"
    return InputError("the report's data is missing, cut short or damaged", where=name, fix=fix)


def _find_document(text: str, name: str) -> Any:
    """Return the JSON that the text holds, plain or packed, or None."""
    if _HTML_ESCAPED.search(text):
        import html

        text = html.unescape(text)
    try:
        text = unpack(text, MAX_JSON_LENGTH) or text
    except OverflowError:
        raise json_too_large(name) from None
    except ValueError:
        raise _damaged(name) from None
    if (opening := re.match(r"\s*\{", text)) and _SNAPSHOT_KEY.search(text, 0, MAX_JSON_LENGTH):
        start = opening.end() - 1
    elif embedded := _DOCUMENT_START.search(text):
        start = embedded.start()
    else:
        return None
    # A quoted reply puts `>` before each line. The blank lines keep errors' line numbers true.
    blank = "\n" * text.count("\n", 0, start)
    margin = re.match(r"[ >]{0,200}", text[text.rfind("\n", 0, start) + 1 : start])
    data = text[start : start + 2 * MAX_JSON_LENGTH]
    if margin and (depth := margin[0].count(">")):
        data = re.sub(rf"\n(?: *>){{1,{depth}}} ?", "\n", data)
    if not opening and data.startswith(_REPORT_START):
        data = data.translate(_TYPOGRAPHY)
    try:
        return parse_json(blank + data, len(blank), name)
    except InputError:
        with contextlib.suppress(InputError):
            document = parse_json(_unwrap(data.translate(_TYPOGRAPHY)), 0, name)
            if not _has_broken_key(document):
                return document
        raise


def _unwrap(data: str) -> str:
    """Join wrapped lines.

    Most programs break after a hyphen, or at a space, which they drop. `fold` drops nothing: each
    of its lines ends in a space or is full.
    """
    lines = re.split(r"\n *\n|```", data, maxsplit=1)[0].rstrip().split("\n")[1:-1]
    width = max(map(len, lines), default=0)
    is_folded = len(lines) > 2 and all(line.endswith(" ") or len(line) == width for line in lines)
    # A report has spaces only in its strings. Anywhere else, this escape makes the JSON invalid.
    space = r"\\u0020" if data.startswith(_REPORT_START) else " "
    data = re.sub(r'(?<=[\w-]-)\n(?=\w)|(?:(?<=:")|(?<=\\u0020))\n(?=--)', "", data)
    data = re.sub(r"(?<=\S)\n(?=\S)", "" if is_folded else space, data)
    return re.sub(r"(?<! ) *[\n\t]\s*", " ", data)


def _has_broken_key(value: Any) -> bool:
    """Say whether a line was broken inside a key, which would silently lose its fact."""
    if isinstance(value, dict):
        return any(" " in key or _has_broken_key(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_broken_key, value))


def _json_fields(text: str) -> Iterator[str]:
    """Yield the strings of a text that is JSON, such as an issue from a tracker's API."""
    try:
        pending = [parse_json(text.lstrip(), 0, "")]
    except InputError:
        return
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and _TRACE_OF_REPORT.search(value):
            yield value


def snapshot_from(document: dict[str, Any], name: str) -> Snapshot:
    """Return the snapshot in a result or a bare snapshot, as JSON gives it."""
    if document.get("format") == result.FORMAT or "snapshot" in document:
        check_version(document, result.VERSION, name)
        document = document.get("snapshot")  # type: ignore[assignment]
    if not isinstance(document, dict) or document.get("format", snapshot.FORMAT) != snapshot.FORMAT:
        raise InputError("it holds no envlock snapshot", where=name, fix=_REMAKE)
    check_version(document, snapshot.VERSION, name)
    try:
        read = Snapshot.from_dict(document)
        _check_devices(read)
    except ValueError as error:
        raise InputError(f"it is not a valid snapshot: {error}", where=name, fix=_REMAKE) from None
    for readings in (read.facts, *read.gpus, *read.opencl):
        for fact in readings.values.keys() - FACTS.keys():
            if lookup(fact) is None:
                hint = nearest(fact, FACTS, "it may come from a newer envlock")
                remark = f"`{fact}` is not a fact that this envlock knows: {hint}"
                if remark not in read.remarks:
                    read.remarks.append(remark)
                break
    return read


def _check_devices(read: Snapshot) -> None:
    if max(len(read.gpus), len(read.hidden_gpus), len(read.opencl)) > MAX_DEVICES:
        raise ValueError(f"it lists more than the limit of {MAX_DEVICES} devices")
    places = [run.place for run in read.kernels] + [plan.place for plan in read.plan]
    for place in dict.fromkeys(places + [failure.place for failure in read.failures]):
        if place.device is not None and not read.lists(place.ref):
            device = f"{place.backend} device {place.device}"
            raise ValueError(f"it refers to {device}, and lists no such device")
