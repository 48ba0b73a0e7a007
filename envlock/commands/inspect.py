"""`envlock inspect` lists what compiled files hold."""

from collections.abc import Sequence

from envlock.commands import Reply
from envlock.model.errors import InputError
from envlock.probes.inspection import inspect_file
from envlock.render import inspection
from envlock.render.text import as_json, error_text


def run_inspect(files: Sequence[str], format: str) -> Reply:
    found, errors = [], []
    for name in files:
        try:
            found += inspect_file(name)
        except InputError as error:
            errors.append(error_text(error))
    text = as_json({"files": found}) if format == "json" else inspection.render(found)
    return Reply(text if found else None, 2 if errors else 0, before=errors)
