"""One constraint language serves matrices and `--require`."""

import contextlib
import fnmatch
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from envlock.model.errors import InputError, nearest
from envlock.model.facts import Fact, find_fact
from envlock.model.facts.env import RECORDED
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_COMPUTE_CAPABILITY
from envlock.model.facts.host import OS_NAME
from envlock.model.facts.registry import COUNT, FLAG, NAME, NAMES, RATE, SIZE, TEXT, VERSION
from envlock.model.frozen import frozen
from envlock.model.values import Unknown, Version

MAX_LENGTH = 500
_MIN_SIZE = 4096
_SAME_SIZE = 0.1
"""A card's name rounds its memory and mixes GB with GiB, so `=` on one takes 10% either way."""

_CLAUSE = re.compile(r"\s*(===|~=|==|!=|<=|>=|=|<|>)?\s*(.*?)\s*", re.DOTALL)
_EXPRESSION = re.compile(r"\s*([\w.-]+)\s*([=!<>~].*)", re.DOTALL)
_STAGE = r"[-.]?(a|b|rc|dev|post)\d"
_VERSION_SUFFIX = re.compile(
    rf"""(?x)( \+\w                        # 2.5.1+cu124
             | -(?!\d+\.\d+(\.\d+)?$)\w    # 6.8.0-49, but not the range 3.10-3.12
             | {_STAGE} )[\w.+-]*          # 2.6.0rc1, 2.7.4.post1"""
)
_MAX_CAPABILITY = 20
_WORD_KINDS = (NAME, NAMES, TEXT)
_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EXAMPLES = {
    "version": '`"12.4"` or `">=11.8, <13"`',
    "release": '`"R2014b"` or `">=R2014b"`',
    "size": '`">=24 GB"`',
    "rate": '`">=20 GB/s"`',
    "count": '`2` or `">=2"`',
    "flag": "`true` or `false`",
}


class Clause(NamedTuple):
    op: str
    """The operator is one of the six comparisons, `~=`, `===` or `present`."""
    operand: Any


@frozen
class Requirement:
    """A requirement constrains one fact: all the clauses of any one of `options` must hold."""

    fact: Fact[Any]
    options: tuple[tuple[Clause, ...], ...]
    text: str
    where: str = ""

    def holds(self, value: Any, *, cut_short: bool = False) -> bool | None:
        """Say whether a value passes, or None if unsure. With `cut_short`, 12 may be any 12.x."""
        if isinstance(value, Unknown):
            return None
        answers = [
            all_hold([_holds(self.fact, clause, value, cut_short) for clause in clauses])
            for clauses in self.options
        ]
        return True if True in answers else None if None in answers else False

    def pip_specifier(self) -> str:
        """Return a version's first option in pip's syntax, such as `>=2.1,!=2.3.*`."""
        return ",".join(_for_pip(clause) for clause in self.options[0] if clause.op != "present")

    def __str__(self) -> str:
        return f"{self.fact.name} {self.text if self.text[0] in '<>!=~' else '= ' + self.text}"


def all_hold(answers: list[bool | None]) -> bool | None:
    return False if False in answers else None if None in answers else True


def parse_expression(expression: str, *, where: str = "--require") -> Requirement:
    """Parse `FACT OP VALUE`, as in `gpu.memory >= 24 GB`."""
    found = _EXPRESSION.fullmatch(expression)
    if not found:
        fix = "write FACT OP VALUE in quotes, as in 'gpu.count>=1'"
        raise InputError(f"`{expression}` is not a requirement", where=where, fix=fix)
    value = re.sub(r"^==?\s*(?![=<>])", "", found[2])
    if listed := re.fullmatch(r"\[(.*)\]\s*", value):
        return parse_requirement(found[1], listed[1].split(","), where=where)
    return parse_requirement(found[1], value, where=where)


def parse_requirement(name: str, raw: Any, *, where: str) -> Requirement:
    fact = find_fact(name, where=where)
    items = raw if isinstance(raw, list) else [raw]
    try:
        if not items:
            raise ValueError("an empty list matches nothing")
        texts = [_as_text(item) for item in items]
        options = tuple(_clauses(fact, text) for text in texts)
        _refuse_always_true(options, texts)
    except ValueError as error:
        example = _EXAMPLES.get(fact.kind.name, 'a name such as `"A100"`, or a list of names')
        fix = error.fix if isinstance(error, InputError) else f"write it like {example}"
        cause = error.message if isinstance(error, InputError) else error
        raise InputError(f"bad constraint on `{name}`: {cause}", where=where, fix=fix) from None
    return Requirement(fact, options, " or ".join(texts), where)


def name_matches(pattern: str, name: str) -> bool:
    """Say whether the pattern's words stand together in the name, in any letter case."""
    # Drivers before 465 leave the maker out of a card's name.
    words = _words(pattern).removeprefix("nvidia ")
    return fnmatch.fnmatchcase(f" {_words(name)} ", f"* {words} *")


def _words(text: str) -> str:
    unmarked = re.sub(r"\((r|tm)\)", " ", text.casefold())
    return " ".join(re.findall(r"(?:[^\W_]|\*)+", unmarked))


def _refuse_always_true(options: tuple[tuple[Clause, ...], ...], texts: list[str]) -> None:
    alone = [clauses[0] for clauses in options if len(clauses) == 1]
    lows, highs = ([clause.operand for clause in alone if clause.op[0] == sign] for sign in "><")
    overlap = lows and highs and min(lows) < max(highs)
    if overlap or sum(clause.op == "!=" for clause in alone) > 1:
        fix = f'for all of them, join them with commas: "{", ".join(texts)}"'
        raise InputError("a list means `or`, so this one takes everything", fix=fix)


def _as_text(item: Any) -> str:
    if not isinstance(item, str | int | float):
        raise ValueError("it must be text, a number, true, false or a list of those")
    text = str(item).lower() if isinstance(item, bool) else _unquoted(str(item))
    if not text:
        raise ValueError("it is empty")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    return text


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _clauses(fact: Fact[Any], text: str) -> tuple[Clause, ...]:
    is_words = fact.kind in _WORD_KINDS
    pieces = re.split(r",(?=\s*[=!<>])" if is_words else ",", text)
    clauses = tuple(_clause(fact, piece) for piece in pieces)
    if not is_words and sum(clause.op == "=" for clause in clauses) > 1:
        raise InputError("a comma means `and`", fix='for either one, write a list: ["1", "2"]')
    return clauses


def _clause(fact: Fact[Any], text: str) -> Clause:
    found = _CLAUSE.fullmatch(text)
    assert found is not None
    op, operand = "=" if found[1] in (None, "==") else found[1], _unquoted(found[2])
    if not operand or operand[0] in "=<>!~^":
        raise ValueError(f"`{text.strip()}` is not one of = == != < <= > >= and then a value")
    if op in ("~=", "==="):
        return Clause(op, _specifier_operand(fact, op, operand))
    if operand.lower() in ("true", "false") and op in ("=", "!="):
        return Clause("present", (operand.lower() == "true") == (op == "="))
    if fact.kind in _WORD_KINDS:
        if op not in ("=", "!="):
            raise ValueError(f"names have no order, so `{op}` does not apply")
        return Clause(op, _pattern(fact, operand))
    if fact.kind is VERSION:
        return Clause(op, _version(fact, operand))
    value = fact.kind.read(operand)
    if fact.kind in (SIZE, RATE) and 0 < value < _MIN_SIZE and operand[-1].isdigit():
        raise ValueError(f"`{operand}` has no unit")
    return Clause(op, value)


def _version(fact: Fact[Any], operand: str) -> Version:
    version = Version.parse(operand.removesuffix(".*").removesuffix(".x"))
    if version.suffix and not _VERSION_SUFFIX.fullmatch(version.suffix):
        raise ValueError(f"`{operand}` is not a version")
    if fact is GPU_COMPUTE_CAPABILITY and version.major > _MAX_CAPABILITY:
        fix = f"write {version.major // 10}.{version.major % 10}"
        raise InputError("a compute capability has a point in it", fix=fix)
    return version


def _is_package(fact: Fact[Any]) -> bool:
    return fact.name.startswith("package.") or any(fact is known.version for known in FRAMEWORKS)


def _specifier_operand(fact: Fact[Any], op: str, operand: str) -> Version:
    from packaging.specifiers import Specifier

    if not _is_package(fact):
        raise ValueError(f"`{op}` is only for the version of a Python package")
    try:
        Specifier(op + operand)
    except ValueError:
        fix = 'write it like "~=2.1", "~=2.1.0" or "===2.1.0"'
        raise InputError(f"`{op}{operand}` is not a specifier that pip takes", fix=fix) from None
    if "*" in operand:
        raise InputError("`===` takes no wildcard", fix=f'write "{operand}"')
    return Version.parse(operand) if op == "===" else _version(fact, operand)


def _for_pip(clause: Clause) -> str:
    op, version = clause.op, clause.operand
    if op in ("=", "!="):
        return f"{op[0]}={version}" if version.suffix else f"{op[0]}={version}.*"
    if op == "===":
        return f"{op}{version}"
    if re.match(_STAGE, version.suffix):
        return op + str(version).partition("+")[0]
    numbers = version.text.removesuffix(version.suffix)
    # To pip, 2.1.1 is above 2.1.
    return f">{numbers},!={numbers}.*" if op == ">" else f"{op}{numbers}"


def _pattern(fact: Fact[Any], operand: str) -> str:
    family, _, member = fact.name.partition(".")
    if family == "env" and member not in RECORDED:
        raise InputError(
            "its value is not recorded, since it may be a secret",
            fix="require it to be set (`true`) or unset (`false`)",
        )
    if fact.kind is not TEXT and re.search(r"[,|]| or ", re.sub(r"\(.*\)", "", operand)):
        fix = 'for any of them write a list, ["A", "B"]; for none of them, "!=A, !=B"'
        raise InputError(f"`{operand}` would be taken as one name", fix=fix)
    if fact is OS_NAME and operand.lower() == "linux":
        raise InputError("it is the distribution's name", fix='write os.system = "linux"')
    operand = fact.usual_name(operand)
    if fact.choices and not any(name_matches(operand, choice) for choice in fact.choices):
        raise InputError(f"it is never `{operand}`", fix=nearest(operand, fact.choices))
    return operand


def _holds(fact: Fact[Any], clause: Clause, value: Any, cut_short: bool) -> bool | None:
    op, operand = clause.op, clause.operand
    if op == "present":
        return bool(operand == (bool(value) if fact.kind in (FLAG, COUNT) else value is not None))
    if value is None:
        return op == "!="
    if fact.kind is NAME:
        return name_matches(operand, fact.usual_name(value)) == (op == "=")
    if fact.kind in (NAMES, TEXT):
        pattern = re.sub(r"[?[]", r"[\g<0>]", operand.casefold())
        items = value if fact.kind is NAMES else [value]
        return any(fnmatch.fnmatchcase(item.casefold(), pattern) for item in items) == (op == "=")
    if fact.kind is VERSION:
        return _version_holds(fact, op, value, operand, cut_short)
    if fact.slack and op in ("=", "!="):
        return bool(abs(value - operand) <= _SAME_SIZE * operand) == (op == "=")
    return _ORDER[op](value, operand * (1 - fact.slack) if fact.slack and op == ">=" else operand)


def _version_holds(
    fact: Fact[Any], op: str, value: Version, operand: Version, cut_short: bool
) -> bool | None:
    places = len(operand.parts)
    if op == "~=":
        bounds = ((">=", operand), ("=", operand.first(places - 1)))
        return all_hold([_version_holds(fact, o, value, bound, cut_short) for o, bound in bounds])
    if op == "===":
        may_go_on = cut_short and re.match(rf"{re.escape(value.text)}\D", operand.text)
        return None if may_go_on else value.text.lower() == operand.text.lower()
    stage = re.match(_STAGE, operand.suffix) if op[0] in "<>" and _is_package(fact) else None
    suffix_is_unknown = cut_short and value == operand and not value.suffix
    if stage and stage[1] == "post" and suffix_is_unknown:
        return None
    if cut_short and len(value.parts) < places and operand.first(len(value.parts)) == value:
        settled = op in (">=", "<") and operand == value
        return op == ">=" if settled else None
    if operand.suffix and op in ("=", "!="):
        if operand.suffix[0] == "+" and suffix_is_unknown:
            return None
        tag = re.match(rf"{re.escape(operand.suffix)}(?![^\W_])", value.suffix, re.IGNORECASE)
        return (value == operand and tag is not None) == (op == "=")
    if stage:
        from packaging.version import InvalidVersion, parse

        # A version from conda may not follow PEP 440, and then its numbers decide.
        with contextlib.suppress(InvalidVersion):
            return _ORDER[op](*(parse(side.text.partition("+")[0]) for side in (value, operand)))
    return _ORDER[op](value.first(places), operand)
