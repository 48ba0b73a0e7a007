"""A result for GitHub Actions is annotations, a log and a step's outputs."""

import json
import re

from envlock.model.findings import Severity
from envlock.model.privacy import mask_for
from envlock.model.result import Result
from envlock.render import terminal
from envlock.render.text import plain

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}


def render(result: Result) -> str:
    mask = mask_for(result.snapshot)

    def annotation(command: str, title: str, summary: str, *details: str) -> str:
        message = "\n".join(_inert(mask(line)) for line in (plain(summary), *details))
        message = message.replace("%", "%25").replace("\n", "%0A")
        return f"::{command} title=envlock {title}::{message}"

    lines = [
        annotation(_COMMANDS[f.severity], f.id, f.summary, *terminal.finding_details(f))
        for f in result.findings
    ]
    lines += [
        annotation("error", "undetermined", unknown.summary, *terminal.unknown_details(unknown))
        for unknown in result.gaps
    ]
    # The whole result follows the annotations, since a step shows only ten of each kind.
    return "\n".join(lines + [_inert(mask(line)) for line in terminal.render(result).split("\n")])


def outputs(result: Result) -> str:
    """Return the lines for the file that GITHUB_OUTPUT names. JSON keeps a value on one line."""
    document = result.to_dict()
    values = {
        "verdict": result.verdict,
        "findings": json.dumps(list(dict.fromkeys(finding.id for finding in result.findings))),
        "facts": json.dumps(document["snapshot"]["facts"]),
        "gpus": json.dumps(document["snapshot"]["gpus"]),
    }
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _inert(line: str) -> str:
    # A runner obeys `::` at the start of a line, and its older `##[` anywhere.
    return re.sub(r"^(\s*:)(?=:)", r"\1 ", line).replace("##[", "## [")
