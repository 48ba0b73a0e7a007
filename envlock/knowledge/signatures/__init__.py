"""The TOML files in this folder map error messages to what each shows.

A signature is a table named `[FINDING.ID]`. One that makes no finding is `[harmless.ID]`, where
healthy runs print it, or `[unclear.ID]`, where it has many causes or follows from another.

A wording's source is a public report, a file of a released package, or a key of `sources.csv`. It
confirms the fixed words and one form of the pattern. An `unverified` wording counts like any other,
since it matters only when a paste holds it. Examples use made-up paths and values.
"""

import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from envlock.knowledge.xids import pattern_for
from envlock.model.findings import Fault

Weight = Literal[
    "fatal",  # An error, unless it was logged as a warning or the run went on.
    "if-fatal",  # The same, but a line that stopped nothing makes no finding.
    "if-failed",  # A warning if the text shows a failed run, and else no finding.
    "certain",  # An error however it was logged.
    "logged",  # An error however it was logged, if the run then failed of no bug of its own.
    "fallback",  # The program goes on without the GPU: an error only where one is needed.
    "suspect",  # A warning.
    "unclear",
    "harmless",
]

PRECEDENCE = (
    *("harmless", "driver", "devices", "features", "builds", "loader", "libraries", "opencl"),
    *("compilers", "storage", "host", "network", "packages", "unclear"),
)
"""A line belongs to the first signature that matches it: by these files, then from the top."""

_PLACEHOLDER = r"\{(\w+)(?:\|([^}]*))?\}"
"""A placeholder is `{name}`, or `{name|words}` with words for a line that lacks the detail."""

# The `re` module's own parser is private, and several times slower than this.
_TOKEN = r"""(?x)
    ((?:(?:[^\\\[(){|.*+?^$]+|\\\W)(?![*?{]))+) # required text: `lib\.so`, but not the `s` of `s?`
    | \[(?:\\.|[^\]])+\] | \{[\d,]+\}           # a class or a count: `[\w.]`, `{1,40}`
    | (\\?.)                                    # any other symbol: `(`, `\d`, `?`
"""


class Wording(NamedTuple):
    """A wording is one message, as one program prints it."""

    pattern: str
    """Line breaks count as spaces, named groups are the details, and `|` belongs in a group.

    `<xid:reset>` stands for the start of any Xid's line whose action in `xids.csv` is `reset`.
    """
    example: str
    program: str
    source: str
    """The source is where the wording was seen, or `unverified`."""

    @property
    def cue(self) -> str:
        """Return the longest text outside the pattern's groups, which every match must hold."""
        depth, literals = 0, [""]
        for literal, symbol in re.findall(_TOKEN, self.pattern):
            if symbol == "|" and depth == 0:
                return ""
            if symbol in ("(", ")"):
                depth += 1 if symbol == "(" else -1
            elif literal and depth == 0:
                literals.append(literal.replace("\\", ""))
        return max(literals, key=len).lower()


class Signature(NamedTuple):
    """A signature is the wordings that show one thing. Reports store its id."""

    id: str
    summary: str
    wordings: tuple[Wording, ...] = ()
    examples: tuple[str, ...] = ()
    """A kind of exception has these in place of wordings, and `pastes/exceptions.py` finds it."""
    finding: str = ""
    weight: Weight = "fatal"
    fix: str = ""
    fix_by: str = ""
    """This function of `rules/analysis/line_fixes.py` gives a better fix, where it can."""
    decided_by: str = ""
    """The output of this command would show the cause."""
    is_echo: bool = False
    """The message only passes on another, so it makes no finding beside a line that names one."""
    names_package: bool = False
    """The line's paths or its frames give the detail `package`, whose compiled file failed."""
    names_feature: bool = False
    """The line may name a feature of `features.csv`, or the compute capability that it needs."""
    codes: tuple[int, ...] = ()
    """The codes are CUDA error numbers that mean the same in every numbering that has them."""
    earlier: str = ""
    """The groups of this pattern add details from the lines above."""
    only_after: str = ""
    """A line matches only if this pattern matches the lines above."""
    not_after: str = ""
    """A line does not match if this pattern matches the lines above."""
    only_if: str = ""
    """A line matches only if its details pass this test from `pastes/errors.py`."""
    needs_gpu: bool = False
    """Only a run on a GPU meets this fault, though other causes of its finding need none."""
    fault: Fault | None = None
    """The fault is this, and not the usual one of its finding."""
    formerly: str = ""
    """A release gave such lines this finding instead."""

    @property
    def example(self) -> str:
        return self.wordings[0].example if self.wordings else self.examples[0]

    def summary_with(self, details: Mapping[str, str]) -> str:
        return _filled(self.summary, details)

    def fix_with(self, details: Mapping[str, str]) -> str:
        """Return the fix, or nothing if it needs a detail that the line did not give."""
        is_complete = all(
            name in details for name, words in re.findall(_PLACEHOLDER, self.fix) if not words
        )
        return _filled(self.fix, details) if is_complete else ""


@cache
def signatures() -> dict[str, Signature]:
    """Return the signatures by id, in the order in which they claim lines."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    by_id = {}
    for subject in PRECEDENCE:
        text = Path(__file__).with_name(f"{subject}.toml").read_text(encoding="utf-8")
        parsed = tomllib.loads(text)
        # TOML gathers the tables of one heading, wherever they stand.
        for heading, id in re.findall(r"\n\[([\w-]+)\.([\w-]+)\]\n", text):
            table = parsed[heading][id]
            table["weight" if heading in ("harmless", "unclear") else "finding"] = heading
            table["wordings"] = tuple(map(_wording, table.get("wordings", ())))
            table["examples"] = tuple(table.get("examples", ()))
            table["codes"] = tuple(table.get("codes", ()))
            by_id[id] = Signature(id, **table)
    return by_id


def _wording(table: dict[str, str]) -> Wording:
    def xid_line(action: re.Match[str]) -> str:
        return rf"Xid \([\w:. -]{{1,40}}\): (?P<xid>{pattern_for(action[1])}),"

    return Wording(**table | {"pattern": re.sub(r"<xid:(\w+)>", xid_line, table["pattern"])})


def _filled(template: str, details: Mapping[str, str]) -> str:
    return re.sub(_PLACEHOLDER, lambda blank: details.get(blank[1]) or blank[2] or "", template)
