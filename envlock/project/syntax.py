"""TOML and JSON are parsed with errors that give the line and the fix. TOML is written here too."""

import json
import re
import sys
from typing import Any

from envlock.model.errors import InputError

MAX_DEPTH = 20
MAX_JSON_LENGTH = 10 * 10**6
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t[]*(?:(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)
_BARE_VALUE = re.compile(r"""\s*([\w."'-]+)\s*=\s*([^\s"'[{#][^#]{0,200}?)\s*(#.*)?""")


class SpelledFloat(float):
    """The number remembers its spelling, so that version 12.10 keeps its zero."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def parse_toml(text: str, name: str, *, fix: str = "") -> dict[str, Any]:
    """Parse TOML. A `fix` replaces the usual hints, for a file that people do not edit."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    _refuse_conflict(text, name, fix)
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        document: dict[str, Any] = tomllib.loads(text, parse_float=SpelledFloat)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        lines = text.rstrip("\n").split("\n")
        number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines)
        hint = fix or _hint(cause, lines[min(number, len(lines)) - 1][:300])
        message = f"it is not valid TOML: {cause[:1].lower()}{cause[1:200]}"
        raise InputError(message, where=f"{name}, line {number}", fix=hint) from None
    _refuse_depth(document, name)
    return document


def parse_json(text: str, start: int, name: str) -> Any:
    """Return the JSON value that begins at `start`, and ignore what follows it."""
    decoder = json.JSONDecoder(parse_float=SpelledFloat, parse_constant=str)
    try:
        # Reading a little past the limit tells a value that runs on from one that is damaged.
        document, end = decoder.raw_decode(text[: start + MAX_JSON_LENGTH + 100], start)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        reached = len(text) if "Unterminated" in str(error) else getattr(error, "pos", start)
        if reached - start > MAX_JSON_LENGTH:
            raise json_too_large(name) from None
        _refuse_conflict(text, name, "")
        place = f"{name}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else name
        cause = re.sub(r"( starting)? at$", "", getattr(error, "msg", "a number is too long"))
        raise InputError(
            f"its JSON is cut short or damaged: {cause}",
            where=place,
            fix="fix that line, or get the whole file again; `envlock report` makes a new one",
        ) from None
    if end - start > MAX_JSON_LENGTH:
        raise json_too_large(name)
    _refuse_depth(document, name)
    return document


def json_too_large(name: str) -> InputError:
    message = f"its JSON is over the limit of {MAX_JSON_LENGTH // 10**6} MB"
    return InputError(message, where=name, fix="check that it is the right file")


def check_version(document: dict[str, Any], newest: int, name: str) -> None:
    version = document.get("version", newest)
    if type(version) is not int or version < 1:
        raise InputError(
            "`version` must be a whole number from 1", where=name, fix=f"write {newest}"
        )
    if version > newest:
        raise InputError(
            f"it has format version {version}, and this envlock reads up to {newest}",
            where=name,
            fix="upgrade envlock",
        )


def _hint(cause: str, line: str) -> str:
    if cause.startswith(("Cannot overwrite", "Cannot declare", "Cannot mutate")):
        return "give each key once, and write rows with double brackets, as in [[tested]]"
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'use straight quotes (") in place of the curly ones'
    if "\xa0" in line:
        return "use a plain space in place of the non-breaking one"
    if "\\" in line:
        return "write a path with forward slashes, or in single quotes"
    if bare := _BARE_VALUE.fullmatch(line):
        if bare[2].lower() in ("true", "false"):
            return f"write it in lower case: {bare[1]} = {bare[2].lower()}"
        return f'put the value in quotes: {bare[1]} = "{bare[2]}"'
    if compared := re.match(r"\s*([\w.-]+)\s*([<>]=?|!=)\s*(.+)", line):
        return f'write {compared[1]} = "{compared[2]}{compared[3].strip(chr(34))}"'
    return 'write each line as key = "value", and close every quote and bracket'


def _refuse_conflict(text: str, name: str, fix: str) -> None:
    if found := _CONFLICT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        fix = fix or "keep one side of the conflict, and remove the marker lines"
        raise InputError(
            "it has an unresolved merge conflict", where=f"{name}, line {line}", fix=fix
        )


def _refuse_depth(document: Any, name: str) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (
            container.values() if isinstance(container, dict) else container for container in level
        )
        level = [item for items in members for item in items if type(item) in (dict, list)]
    if level:
        raise _too_deep(name)


def _too_deep(name: str) -> InputError:
    message = f"it nests deeper than the limit of {MAX_DEPTH} levels"
    return InputError(message, where=name, fix="check that it is the right file")


def format_toml(table: dict[str, Any]) -> str:
    """Write a table, and escape what an editor would not show, such as a change of direction."""
    import tomli_w

    def shown(found: re.Match[str]) -> str:
        letter, code = found[0], ord(found[0])
        if letter.isprintable():
            return letter
        # TOML has no escape for half a surrogate pair, so it is spelt out as text.
        if 0xD800 <= code <= 0xDFFF:
            return f"\\\\u{code:04x}"
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return re.sub(r"[^\x00-\x7e]", shown, tomli_w.dumps(table))
