"""An exception is classed by its kind, and by who asked for what is not there.

The signatures that have `examples` in place of wordings get their lines from here.
"""

import re
import sys
from collections.abc import Callable
from typing import NamedTuple

from envlock.knowledge.features import feature_in
from envlock.knowledge.modules import (
    LASTING_NAMES,
    LOADED_AT_START,
    is_dropped,
    is_well_known_module,
    misspelling_of,
    provider_of,
    python_change,
)
from envlock.pastes.tracebacks import Frame, Raised, installed_module
from envlock.pastes.versions import demand_in


class Reading(NamedTuple):
    signature: str
    details: dict[str, str]


_HEAD = 300
"""A message states its point in this many characters, and lists or advice follow."""
_NO_MODULE = re.compile(r"No module named '?([\w.]*\w)'?(?P<rest>; '[\w.]+' is not a package)?")
_NO_NAME = re.compile(
    r"cannot import name '?(?P<name>\w+)'?"
    r"(?: from (?P<partly>partially initialized module )?'(?P<module>[\w.]+)'"
    r"(?: \((?P<path>.*?)\))?)?"
)
_NO_ATTRIBUTE = re.compile(
    r"(?P<partly>partially initialized )?[Mm]odule '?(?P<module>[\w.]+)'?(?: from '[^']*')?"
    r" has no attribute '(?P<name>\w+)'"
)
_REMOVED = re.compile(r"\b(?:np|numpy)\.(?P<name>\w+) was removed in the NumPy")
_NO_MEMBER = re.compile(
    r"(?:type object )?'(?P<type>_?[A-Z]\w+)'(?: object)? has no attribute '(\w+)'"
)
_PLAIN_TYPES = re.compile(
    r"NoneType|Tensor|Parameter|\w*Namespace|DataFrame|Series|\w*Dict\w*|\w*Parallel"
)
"""A value of one of these types was passed where another belongs."""
_NO_KEYWORD = re.compile(
    r"(?P<callee>[\w.<>]+)\(\) got an unexpected keyword argument '(?P<name>\w+)'"
)
_BUILD_ENVIRONMENT = re.compile(r"pip-build-env-|[/\\]builds-v\d[/\\]")
_LAZY_IMPORT = re.compile(r"Could not import module '\w+'\. Are this object's requirements")
"""Transformers puts this in the place of any error that one of its imports raises."""
_FOR_ANOTHER_TORCH = re.compile(
    r"(?i)torch.{0,200}\b(?:compiled|built)\b.{0,40}"
    r"\b(?:different (?:py)?(?:torch )?version|torch \d)"
    r"|\b(?:compiled|built) (?:for|with|against) (?:a different|another) "
    r"(?:version of )?(?:py)?torch"
)
_HEDGED = re.compile(r"(?i)\bif\b|\bmay\b|\btry\b|consider")
_LACKING = re.compile(
    r"(?i)not (?:installed|found|available)|requir|\bneeds?\b|missing|\bplea\w\w "
)
_PASSES_ON = re.compile(r"\*\w+, \w+\)")
"""This is `f(*args, **kwargs)` once the two stars, which Markdown has too, are gone."""
_WRAPPED_IMPORT = re.compile(r"Failed to import (\w+)[\w.]* because of the following error")
_PROJECTS_OWN = re.compile(
    r"""(?x) app | common | configs? | core | data | dataset | helpers? | libs? | main | misc
    | models? | modules? | nets? | networks? | scripts? | src | tests? | tools | train | utils?"""
)
_VARIES_BY_SYSTEM = re.compile(
    r"""(?x) _\w+ | asyncio | ctypes | curses | errno | fcntl | hashlib | locale | mmap | resource
    | multiprocessing | select(ors)? | signal | socket(server)? | ssl | subprocess | termios"""
)
"""Python's own code may ask these for a name that they lack on this system."""
_UNPICKLES = re.compile(r"^find_class |\b(?:unpickler|pickle\w*|dill)\.loads?\(")
_IMPORT_ERRORS = re.compile(r"Import|Module|Version|Dependenc|Distribution|Package|Requirement")
_ARCHITECTURE = re.compile(
    r"(?i)(?:compute|cuda|device|minimum)[ _]capabilit|\bsm[_ ]?\d\d"
    r"|\b(?:ampere|hopper|turing|volta)\b"
)
_HARDWARE = re.compile(r"(?i)\bgpus?\b|\bdevices?\b(?![_ ]type)|this architecture|hardware|\bMPS\b")
_REFUSES = r"""(?ix)
    (?:not|n't)\ (?:have\ )?support | only\ (?:be\ )?(?:support|available|works|run)
    | unsupported\ (?:gpu|device|arch|compute|cuda) | \b(?:requires?|needs?)\ .{0,30}\bgpus?\b
    | at\ least | or\ (?:newer|higher|later|above) | too\ old"""
_NO_GPU = re.compile(
    r"""(?ix) \b(?:cuda|gpus?)\ (?:is\ |are\ )?(?:required\ but\ )?
        (?:not\ |un)(?:available|found|detected)(?!\ (?:for\ this|on\ this\ (?:op|layer)))
    | \bno\ (?:nvidia\ |cuda\ |usable\ |available\ )?gpus?(?:\ devices?)?
        \ (?:is\ |are\ |was\ |were\ )?(?:found|available|detected)
    | (?:not|n't|unable\ to)\ (?:find|detect)\ (?:any|an?)\ (?:nvidia\ |cuda\ |torch\ )?
        (?:gpu|accelerator)\b(?!\ (?:kernel|with))
    | torch\.cuda\.is_available\(\)\ (?:should\ be\ True\ but\ )?(?:is|returns?|returned)\ False
    | Unknown\ backend:?\ '?(?:cuda|gpu)\b | can\ only\ be\ used\ on\ CUDA\ devices"""
)
_NEWER_PYTHON = re.compile(
    r"""(?x) unsupported\ operand\ type\(s\)\ for\ \|:\ '(?:type|\w*Meta|[\w.]*GenericAlias)'
    | '(?:type|ABCMeta)'\ object\ is\ not\ subscriptable"""
)


def classify(raised: Raised) -> Reading | None:
    return next(filter(None, (read(raised) for read in _READERS)), None)


def built_package(raised: Raised) -> str:
    """Name the innermost package of a traceback, other than those that load others' code."""
    packages = (frame.package for frame in reversed(raised.frames))
    return next((name for name in packages if name not in ("", "torch", "numpy")), "")


def _module(raised: Raised) -> Reading | None:
    if not (found := _NO_MODULE.search(raised.message)):
        return None
    module, asker = found[1], _asker(raised)
    top, _, part = module.partition(".")
    details = _details(asker, module=module)
    if is_dropped(module) and part:
        return Reading("name-gone", _details(asker, name=module, owner=top))
    # Python 3 quotes the first part that it lacks, so the rest of a dotted name is there.
    if part and "'" in found[0] and not found["rest"] and provider_of(module) == provider_of(top):
        if asker.package == top:
            return Reading("own-part-absent", _details(asker, name=module, owner=top))
        # Any project's folder may have such a name, and hide the one that was meant.
        if _PROJECTS_OWN.fullmatch(top):
            return Reading("module-doubted", details)
        if asker.package or (is_well_known_module(top) and not asker.path):
            return _lacking(asker, module, top)
        if is_well_known_module(top):
            return Reading("part-doubted", details | {"name": module, "owner": top})
        return Reading("module-doubted", details)
    if any(_BUILD_ENVIRONMENT.search(frame.path) for frame in raised.frames):
        return Reading("module-absent-from-a-build", details)
    folders = {name for frame in raised.frames if frame.is_users for name in _folders(frame)}
    is_own = (top in folders and not is_well_known_module(top)) or _PROJECTS_OWN.fullmatch(top)
    # A pickle or a setting names the module that a package's loader imports.
    is_unpickled = _UNPICKLES.search(f"{asker.function} {asker.source}")
    if is_unpickled and not is_well_known_module(top):
        return Reading("module-of-a-pickle", {"module": module})
    is_named = not asker.package or re.search(r"import_module\(|__import__\(", asker.source)
    if asker.path and not (asker.package or is_own) and (meant := misspelling_of(top)):
        return Reading("module-misspelt", {"module": module, "meant": meant})
    is_doubted = found["rest"] or (is_own and is_named)
    return Reading("module-doubted" if is_doubted else "module-absent", details)


def _imported_name(raised: Raised) -> Reading | None:
    if not (found := _NO_NAME.search(raised.message)) or found["partly"]:
        return None
    asker, path = _asker(raised), found["path"] or ""
    # Before 3.7 the message does not name the module.
    stated = re.match(r"from ([\w.]+) import", asker.source)
    module = found["module"] or (stated[1] if stated else "")
    owner = module.partition(".")[0] or (asker.package if stated else "")
    name = f"{module.lstrip('.')}.{found['name']}".lstrip(".")
    if path == "unknown location" and _is_package(owner, raised):
        return Reading("own-part-absent", _details(asker, name=name, owner=owner))
    if path.endswith(".py") and Frame(path).is_users:
        is_known = is_well_known_module(owner) or owner in sys.stdlib_module_names
        is_hidden = asker.package not in ("", owner) and is_known
        if is_hidden and module == owner and not path.endswith("__init__.py"):
            return Reading("module-hidden", _details(asker, module=module))
        # A package that is installed in place, from its own checkout, lies anywhere.
        return _lacking(asker, name, owner, is_proven=False) if asker.package else None
    if not (installed_module(path) or asker.package or _is_package(owner, raised)):
        return None if asker.path else _lacking(asker, name, owner)
    return _lacking(asker, name, owner)


def _attribute(raised: Raised) -> Reading | None:
    if removed := _REMOVED.search(raised.message):
        name = f"numpy.{removed['name']}"
        return Reading("name-gone", _details(_asker(raised), name=name, owner="numpy"))
    asker = _asker(raised)
    if found := _NO_ATTRIBUTE.search(raised.message):
        name, owner = f"{found['module']}.{found['name']}", found["module"].partition(".")[0]
        if _is_hidden(raised, found["module"], found["name"]):
            return Reading("standard-module-hidden", {"module": owner})
        if found["partly"] or not (asker.package or _is_package(owner, raised)):
            return None
        # In the script itself, a name that the table lacks is as likely misspelt.
        files = {frame.path for frame in raised.frames if frame.is_users}
        is_script = len(files) < 2 and any(f.is_users and f.is_top_level for f in raised.frames)
        is_shallow = is_script or "Did you mean" in raised.message
        is_slip = bool(asker.path) and not asker.package and is_shallow
        if is_dropped(name) or not is_slip:
            is_chosen = "getattr(" in asker.source or not _is_package(owner, raised)
            return _lacking(
                asker, name, owner, is_proven=not is_chosen or _names(asker, found["name"])
            )
    member = _NO_MEMBER.search(raised.message)
    if member and (asker.package or not asker.path) and not _PLAIN_TYPES.fullmatch(member["type"]):
        return _lacking(asker, f"{member['type']}.{member[2]}", "", is_proven=False)
    return None


def _is_hidden(raised: Raised, module: str, name: str) -> bool:
    """Say whether what lacks an attribute cannot be the standard module of its name."""
    if module not in sys.stdlib_module_names or module in LOADED_AT_START:
        return False
    # Python says so itself from 3.13 on.
    if "same name as the standard library module" in raised.message:
        return True
    last = raised.frames[-1] if raised.frames else Frame("")
    is_for_python = last.is_pythons and f"{module}.{name}" in last.source
    is_lasting = name in LASTING_NAMES.get(module, "").split()
    return is_lasting or (is_for_python and not _VARIES_BY_SYSTEM.fullmatch(module))


def _keyword(raised: Raised) -> Reading | None:
    if not (found := _NO_KEYWORD.search(raised.message)):
        return None
    keyword, callee = found["name"], found["callee"]
    name = f"the keyword {keyword} of {callee}()"
    frames = [frame for frame in raised.frames if not frame.is_pythons]
    writes = re.compile(rf"\b{keyword} ?=(?!=)|['\"]{keyword}['\"]")
    if any(frame.is_users and writes.search(frame.source) for frame in frames):
        return None
    # Decorators and base classes only pass keywords on.
    passed = ""
    while frames and _PASSES_ON.search(frames[-1].source) and frames[-1].package:
        passed = passed or frames[-1].package
        frames.pop()
    asker = frames[-1] if frames else Frame("")
    if (asker.path and not asker.package) or callee.endswith("forward"):
        return None
    owner = passed if passed != asker.package else ""
    is_written = writes.search(asker.source) or asker.source.endswith("(")
    is_own_call = re.search(r"\b(?:self|cls|super\(\))\.\w+\((?!.*\w\()", asker.source)
    return _lacking(asker, name, owner, is_proven=bool(is_written and not is_own_call))


def _feature(raised: Raised) -> Reading | None:
    message = raised.message[:_HEAD]
    is_refused = _ARCHITECTURE.search(message) and re.search(_REFUSES + "|requir|need", message)
    # Without an architecture, one sentence must hold the feature, the hardware and the refusal.
    for sentence in re.split(r"[.;] ", message):
        if feature_in(sentence) and _HARDWARE.search(sentence) and re.search(_REFUSES, sentence):
            return Reading("feature-refused", {})
    return Reading("feature-refused", {}) if is_refused and "install" not in message else None


def _gpu(raised: Raised) -> Reading | None:
    return Reading("gpu-demanded", {}) if _NO_GPU.search(raised.message[:_HEAD]) else None


def _python(raised: Raised) -> Reading | None:
    asker = _asker(raised)
    if raised.name == "MemoryError":
        return Reading("python-out-of-memory", {})
    if _NEWER_PYTHON.search(raised.message) or (raised.name == "SyntaxError" and asker.package):
        return Reading("python-too-old", _details(asker))
    return None


def _demand(raised: Raised) -> Reading | None:
    if _NO_NAME.search(raised.message):
        return None
    if _LAZY_IMPORT.match(raised.message):
        return Reading("version-doubted", {"asker": "transformers"})
    if _FOR_ANOTHER_TORCH.search(raised.message[:_HEAD]):
        return Reading("built-for-another-torch", {})
    packages = [frame.package for frame in raised.frames if frame.package]
    is_import = _IMPORT_ERRORS.search(raised.name) is not None
    if not (demand := demand_in(raised.message, packages, is_import=is_import)):
        return None
    details = _details(
        _asker(raised), package=demand.package, wanted=demand.wanted, found=demand.found
    )
    if demand.is_conflict:
        is_refused = demand.found or (is_import and demand.wanted)
        return Reading("version-refused" if is_refused else "version-doubted", details)
    is_plain = _LACKING.search(raised.message) and not _HEDGED.search(raised.message)
    return Reading("package-asked-for" if is_import or is_plain else "package-suggested", details)


def _lacking(asker: Frame, name: str, owner: str, *, is_proven: bool = True) -> Reading:
    details = _details(asker, name=name, owner=owner)
    if asker.package and asker.package == owner:
        return Reading("own-part-absent", details)
    is_gone = is_dropped(name) or (is_proven and asker.package)
    return Reading("name-gone" if is_gone else "name-doubted", details)


def _asker(raised: Raised) -> Frame:
    """Return the frame that asked, past Python's own and a module's hook for missing names."""
    if wrapped := _WRAPPED_IMPORT.match(raised.message):
        return Frame(f"/site-packages/{wrapped[1]}")
    frames = [
        f for f in raised.frames if not f.is_pythons and not f.function.startswith("__getattr")
    ]
    return frames[-1] if frames else Frame("")


def _is_package(module: str, raised: Raised) -> bool:
    """Say whether a top-level module is known to be installed, or to be Python's."""
    is_pythons = module in sys.stdlib_module_names or python_change(module)
    seen = any(frame.package == module for frame in raised.frames)
    return bool(module and (is_pythons or seen or is_well_known_module(module)))


def _names(frame: Frame, attribute: str) -> bool:
    return f".{attribute}" in frame.source


def _folders(frame: Frame) -> list[str]:
    return re.split(r"[/\\]", frame.path)[:-1]


def _details(asker: Frame, **details: str) -> dict[str, str]:
    return {name: value for name, value in {"asker": asker.package, **details}.items() if value}


_READERS: tuple[Callable[[Raised], Reading | None], ...] = (
    _module,
    _imported_name,
    _attribute,
    _keyword,
    _feature,
    _gpu,
    _python,
    _demand,
)
