"""YAML is built from the parser's events, which keeps lines and spellings, and bounds the work."""

from typing import Any

import yaml

from envlock.model.errors import InputError
from envlock.project.declared.places import Place
from envlock.project.declared.source import Node, Source, error
from envlock.project.syntax import MAX_DEPTH

MAX_ALIASES = 50
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null")


def parse_yaml(source: Source, text: str | None = None) -> Node:
    """Parse the first document of a file, or of its opening `text`. Every scalar is a string."""
    try:
        return Node(_build(source, source.text if text is None else text), source)
    except yaml.YAMLError as cause:
        if mark := getattr(cause, "problem_mark", None):
            number = min(mark.line + 1, source.text.rstrip("\n").count("\n") + 1)
        else:
            number = source.text.encode().count(b"\n", 0, getattr(cause, "position", 0)) + 1
        problem = getattr(cause, "problem", None) or getattr(cause, "reason", "")
        fix = "indent with spaces, start each entry with `- `, and close every quote and bracket"
        # The parser stops up to a line after one.
        if "\xa0" in "".join(source.lines[max(0, number - 2) : number]):
            fix = "use a plain space in place of the non-breaking one"
        raise error(source.line(number), f"it is not valid YAML: {problem}", fix) from None


def _build(source: Source, text: str) -> Any:
    top: list[Any] = []
    parents: list[tuple[Any, Place]] = [(top, ())]
    anchors: dict[str, Any] = {}
    key, aliases = None, 0
    source.numbers = {(): 1}
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.DocumentEndEvent):
            break
        if isinstance(event, yaml.CollectionEndEvent):
            parents.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        number = event.start_mark.line + 1 if event.start_mark else 1
        value: Any = [] if isinstance(event, yaml.SequenceStartEvent) else {}
        if isinstance(event, yaml.AliasEvent):
            if (aliases := aliases + 1) > MAX_ALIASES:
                raise _refusal(source, number, f"it has over the limit of {MAX_ALIASES} aliases")
            if event.anchor not in anchors:
                raise _refusal(source, number, "an alias has no anchor before it")
            value = anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.value not in _NULLS else None
        if event.anchor:
            anchors[event.anchor] = value
        parent, place = parents[-1]
        if isinstance(parent, list):
            place = () if parent is top else (*place, len(parent))
            source.numbers[place] = number
            parent.append(value)
        elif key is not None:
            parent[key], place, key = value, (*place, key), None
        elif isinstance(value, list | dict):
            raise _refusal(source, number, "a key is a list or a table, as in a template")
        else:
            key = value or ""
            source.numbers[(*place, key)] = number
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append((value, place))
            if len(parents) > MAX_DEPTH:
                raise _refusal(source, number, f"it nests deeper than {MAX_DEPTH} levels")
    return top[0] if top else None


def _refusal(source: Source, number: int, message: str) -> InputError:
    line = source.line(min(number, len(source.lines)))
    return error(line, message, "write the values out, or check that it is the right file")
