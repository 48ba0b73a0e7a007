"""A message that asks for a package, or for another version of one, is read in any wording."""

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from envlock.knowledge.modules import is_well_known, provider_of

_MAX_NUMBERS = 12
_VERSION = r"\d{1,4}(?:\.\d{1,4}){1,3}(?:\.?(?:a|b|rc|dev|post)\d{1,8})?"
_NUMBER = re.compile(
    rf"""(?x) (?<![\w.])v?({_VERSION} | (?:(?<=[a-z,][<>])|(?<=[a-z,][<>]=))\d\d?(?!\.\d))
    (?![\d%]|e-?\d|\ ?[KMGT]i?B)"""
)
_WORD = re.compile(r"(?<![\w/\\.-])[A-Za-z][\w-]{0,60}\w(?![\w/\\])")
_ADDRESS = re.compile(r"https?://\S+|(?<!\S)\S{0,200}[/\\]\S{0,200}[/\\]\S+")
_INSTALL = re.compile(
    r"""(?x) \b(?:pip3?|conda|mamba)\ install\ (?P<options>(?:-[ic]\ \S+\ |-[\w-]+\ ){0,6})
    ['"]?(?P<name>[A-Za-z][\w-]{0,60})(?P<extras>\[[\w,-]{1,60}\])?(?![\w+:/])"""
)
_ASKS = re.compile(
    r"""(?ix) requir | \bneeds?\b | \bmust\b | \bexpect | at\ least | \bminimum\b | compatib
    | (?:up|down)grade | \bupdate\b | too\ (?:old|new|low) | only\ support | \binstall\b
    | (?:not|n't|un)\ ?support | mismatch | or\ (?:later|newer|higher|above|greater|less|lower)"""
)
_SHOWS_FOUND = re.compile(
    r"""(?ix) (?: found | \bhave | \bgot | installed | current\w* | detected | using | running
                | \bis | \byour | runtime )\b
    [^.,;<>]{0,45}$                                     # but found transformers==4.45.2"""
)
_IS_FOUND = re.compile(r"\S* (?:is|was) (?:used|installed|found|detected|in use)|\S* detected")
_NEEDS = re.compile(r"(?i)(?:requir|needs?\b|must|expect|least|minimum|install\b|grade)[^.,;]*$")
_AT_LEAST = re.compile(
    r"(?i)(?:least|minimum|upgrade|update|above|(?:later|greater|higher|newer) than)[^.,;]{0,50}$"
)
_OR_MORE = re.compile(r"(?i)\+|,? (?:or|and) (?:later|newer|higher|above|greater)")
_OR_LESS = re.compile(r"(?i)(?:\.x)?,? (?:or|and) (?:earlier|older|lower|below|less)")
_ABSENT = re.compile(
    r"""(?ix) (?:not|n't)\ (?:been\ |be\ )?installed | \binstall\b | no\ package\ metadata
    | \brequire[sd]?\b.{0,80}\bnot\ (?:found|available) | not\ found\ and\ is\ required
    | missing\ (?:optional\ )?dependenc | \b(?:have|has)\ \S+\ installed"""
)
_LACKS = re.compile(
    r"(?i)\brequire[sd]?\b|(?:not|n't|unable to) (?:be )?(?:import|find|found|available)|missing"
)
"""These words ask for a package only where they stand beside a known one's name."""
_NEWER = re.compile(
    r"(?i)\b(?:up|down)grade\b|\bupdate\b|(?:latest|newer|recent|older|incompatible) version"
)
_QUOTED = re.compile(r"(?:'|metadata was found for )([A-Za-z][\w-]{1,60})(?:'|$)")
_OTHER_SUBJECTS = re.compile(r"(?i)capability|\bsm_?\d\d|\bdriver\b|\bglibc|\bopset\b")
"""Other signatures judge these versions."""
_NOT_PACKAGES = re.compile(r"(?i)cuda|cudnn|rocm|nvcc|gcc|cmake|macos|openssl|checkpoint|format")
_REFUSED = re.compile(
    r"(?i)(?:not|n't) (?:yet )?(?:support|compatible|work)|unsupported|incompatible"
)


class Demand(NamedTuple):
    """A message asks for a package. Each part is empty where it does not say."""

    package: str
    wanted: str = ""
    """The versions that would do are written as for pip."""
    found: str = ""
    is_conflict: bool = False
    """It objects to the version that is there, and not to the lack of any."""


def demand_in(message: str, packages: Collection[str], *, is_import: bool) -> Demand | None:
    """Read an exception's message. `packages` are those in its frames.

    A message of an import can name any package. Another must name one that is known to be a
    package, since `lr must be >= 0.0, found -0.1` has the same shape.
    """
    worded = _ADDRESS.sub("", message)
    if _OTHER_SUBJECTS.search(worded):
        return None
    command = _INSTALL.search(message)
    named = [command["name"]] if command else []
    named += _QUOTED.findall(worded) if is_import else []
    known = {provider_of(name) for name in (*packages, *named)}
    plain = re.sub(r"(?<!n)['\"]|'(?!t)", "", worded)
    if _ASKS.search(plain) and (demand := _of_versions(plain, known, is_import)):
        # A command's own pin asks for the package, and says nothing of what is there.
        is_pin = command and demand.wanted[:2] == "==" and "version" not in plain
        return demand._replace(is_conflict=bool(demand.found or not is_pin))
    words = map(_name, _WORD.findall(_INSTALL.sub("", plain)))
    usual = [name for name in words if is_well_known(name) and name != "python"]
    package = provider_of(named[0]) if named else _nearest_to_the_lack(plain, usual)
    if _NEWER.search(plain) or (command and re.search("-U|--upgrade", command["options"])):
        return Demand(package, is_conflict=True) if command or (is_import and usual) else None
    if is_import and _NUMBER.search(plain) and _ASKS.search(plain) and not _ABSENT.search(plain):
        return Demand("", is_conflict=True)
    if command:
        return Demand(package + (command["extras"] or ""))
    if _ABSENT.search(plain) and (is_import or (package and "installed" in plain)):
        return Demand(package)
    return Demand(package) if is_import and package and _LACKS.search(plain) else None


def _name(word: str) -> str:
    return provider_of(word if word == "PIL" else word.lower())


def _nearest_to_the_lack(plain: str, names: list[str]) -> str:
    """Of several packages in a sentence, the one that is wanted stands beside the verb."""
    beside = re.finditer(
        r"""(?ix) (?:install|requires|import|have|find)\ (?:the\ )?(?:package\ )?([\w-]+)
        | ([\w-]+)\ (?:package\ |library\ |backend\ )?(?:is|was|seems\ to\ be)\ (?:not|required)""",
        plain,
    )
    return next((n for match in beside if (n := _name(match[1] or match[2])) in names), "")


def _of_versions(plain: str, known: set[str], is_import: bool) -> Demand | None:
    numbers = [(number, _subject(plain, number, known, is_import)) for number in _numbers(plain)]
    numbers = [(number, name) for number, name in numbers if name]
    stated = [(number, name) for number, name in numbers if _is_found(plain, number)]
    asked = [(name, _specifier(plain, n)) for n, name in numbers if (n, name) not in stated]
    asked = [(name, specifier) for name, specifier in asked if specifier]
    if not (stated or asked):
        # `a 1.2 is incompatible with b 3.4` gives two that are there.
        if not (numbers and _REFUSED.search(plain)):
            return None
        return Demand(numbers[0][1], found=numbers[0][0][1] if numbers[1:] else "")
    package = stated[0][1] if stated else asked[0][0]
    own = [specifier for name, specifier in asked if name == package]
    wanted = ",".join(dict.fromkeys(own or [specifier for _, specifier in asked[:1]]))
    is_pair = len(numbers) > 1 or _REFUSED.search(plain)
    return Demand(package, wanted, stated[0][0][1] if stated and is_pair else "")


def _numbers(plain: str) -> list[re.Match[str]]:
    return [*islice(_NUMBER.finditer(plain), _MAX_NUMBERS)]


def _subject(plain: str, number: re.Match[str], known: set[str], is_import: bool) -> str:
    """Name the package that a version is of: the nearest before it, or else just after it."""
    before = plain[max(0, number.start() - 120) : number.start()]
    words = _WORD.findall(before)[::-1]
    if _NOT_PACKAGES.fullmatch(next((word for word in words if word.lower() != "version"), "")):
        return ""
    after = re.match(r"\S*(?: or \w+)? of (?:the )?([A-Za-z][\w-]+)", plain[number.end() :])
    is_version = (
        is_import
        or number[1].count(".") > 1
        or re.search("(?i)version|grade|[a-z][<>]=?\\d", plain)
    )
    for place, word in enumerate([*([after[1]] if after else []), *words]):
        is_pinned = place == 0 and re.search(rf"{word}(?:>=|<=|==|~=|>|<)$", before)
        is_known = _name(word) in known or is_well_known(_name(word))
        is_certain = is_import or number[1].count(".") > 1
        if (is_known and (is_version or place == 0)) or (is_pinned and is_certain):
            return _name(word)
    return ""


def _is_found(plain: str, number: re.Match[str]) -> bool:
    before, after = plain[: number.start()], plain[number.end() :]
    if re.search(r"[<>]=? ?v?$|~= ?$", before) or _OR_MORE.match(after) or _OR_LESS.match(after):
        return False
    if _IS_FOUND.match(after):
        return True
    shows, needs = _SHOWS_FOUND.search(before[-60:]), _NEEDS.search(before[-60:])
    return bool(shows and not (needs and not re.search(r"but|\(|found|have", needs[0])))


def _specifier(plain: str, number: re.Match[str]) -> str:
    before, after = plain[: number.start()], plain[number.end() :]
    if operator := re.search(r"(>=|<=|==|~=|!=|>|<) ?$", before):
        return operator[1] + number[1]
    if _REFUSED.search(before[-40:] + after[:20]) and not _NEEDS.search(before[-40:]):
        return ""
    if _OR_LESS.match(after):
        return f"=={number[1]}.*" if number[1].count(".") == 1 else f"<={number[1]}"
    if _OR_MORE.match(after) or _AT_LEAST.search(before[-70:]):
        return f"{'>' if before.endswith(('above ', 'than ')) else '>='}{number[1]}"
    is_asked = re.search(r"(?i)(?:requires|needs|expected) (?:\S+ )?(?:version )?$", before)
    if is_asked or after.startswith(" is required"):
        return f"=={number[1]}" + (".*" if number[1].count(".") == 1 else "")
    return ""
