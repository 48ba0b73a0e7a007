"""`envlock check` and `envlock report` judge one machine."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from envlock.api import examine
from envlock.commands import Reply
from envlock.model.result import EXIT_CODES, Result
from envlock.project.options import Options
from envlock.render import FORMATS, RESULT_RENDERERS, Style
from envlock.render.text import plain


def run_check(options: Options, format: str, style: Style) -> Reply:
    """Where the text goes to a file, a job's log still gets the causes."""
    result = examine(options)
    summary = "\n".join([*map(plain, result.causes), result.verdict])
    return reply_with(result, format, style)._replace(summary=summary)


def run_report(options: Options, format: str, style: Style) -> Reply:
    return reply_with(examine(replace(options, repeats=True)), format, style)


def reply_with(result: Result, format: str, style: Style) -> Reply:
    text = RESULT_RENDERERS[format](result, style)
    appends = FORMATS[format].appends
    warnings = list(_append(appends(result))) if appends else []
    return Reply(text, EXIT_CODES[result.verdict], after=warnings, summary=result.verdict)


def _append(texts: Mapping[str, str]) -> Iterator[str]:
    """Add each text to the file that its variable names, and yield a warning for each failure."""
    for variable, text in texts.items():
        if not (path := os.environ.get(variable)):
            continue
        try:
            with Path(path).open("ab") as file:
                file.write(text.encode(errors="backslashreplace"))
        except OSError as error:
            # A container can get the variable without the file. The verdict stands.
            yield f"warning: cannot write to the file that {variable} names: {error.strerror}"
