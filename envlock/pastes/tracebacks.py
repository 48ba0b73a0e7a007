"""Python's tracebacks are parsed: plain, IPython's, Rich's and pytest's, of one process or many."""

from __future__ import annotations

import builtins
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from envlock.pastes.text import Text

_LINES_BEFORE, _LINES_AFTER = 400, 40
_FIRST_READ, _LAST_READ = 10, 30
"""A long log is parsed only around this many of its first and last exceptions."""
_MAX_MESSAGE_LINES = 24
_MAX_MESSAGE_LENGTH = 3000
_MAX_FRAME_GAP = 40
"""A traceback that goes on for this many lines without a frame was cut off."""

_OPENING = re.compile(r"Traceback \((?:most recent call|innermost) last\)|\bray::\S{1,200} \(pid=")
_CAUSED = "The above exception was the direct cause"
_HANDLING = "During handling of the above exception"
_REPORTED = "Exception Message: "
_REPORTED_CLASS = re.compile(r"Exception Type: ((?:\w+\.)*(\w+))$")
"""ComfyUI's report gives the class and the message a line each."""
_CAUGHT = re.compile(
    r"""(?x) Exception\ ignored | Exception\ in\ thread | Error\ in\ atexit | Logging\ error
    | (?:DEBUG|INFO|WARNING)\b.*(?i:failed|could\ not|unable)"""
)
_LOGGED = re.compile(r"(?i:warn|fall(?:ing)? ?back|skipping|optional)|\bINFO\b|\bDEBUG\b")
_FRAME = re.compile(
    r"""(?x) File\ "(?P<a>[^"\n]{1,400})",\ line\ (?P<an>\d+)(?:,\ in\ (?P<af>\S+))?  # Python
    | ^File\ (?P<b>[^"\n]{1,400}?):(?P<bn>\d+)(?:,\ in\ (?P<bf>[^\s(]+).*)?$          # IPython 8
    | ^(?P<c>Cell\ In\ ?\[\d*\]),\ line\ (?P<cn>\d+)                                  # its cell
    | ^(?P<d>\S{1,400}\.py|<ipython-input\S{1,40}>)(?::(?P<dn>\d+):?)?
        \ in\ (?P<df><[^>]{1,30}>|[\w.]+)(?:\(.*\))?$                # IPython 7, Rich, pytest
    """
)
_LISTED = re.compile(r"(?P<arrow>-*> ?|\u2771 ?)?\d{1,6}(?: [\u2502 ]*(?P<code>.*))?$")
"""IPython and Rich number the lines around a frame's, and point at its own."""
_EXCEPTION = re.compile(
    r"""(?x) (?<![\w./\\-])
    (?P<class>(?:(?:\w{1,60}|<locals>)\.){0,8}
      (?P<name>(?:[A-Z]\w{0,60})?(?:Error|Exception|Interrupt|NotFound|Conflict|OutOfResources)))
    (?:\(\w+\))?(?::\ |:?$)"""
)
_ANY_CLASS = re.compile(
    r"(?P<class>(?P<module>(?:(?:\w{1,60}|<locals>)\.){1,8})?(?P<name>[A-Z][a-z]\w*))(?:: |$)"
)
_BARE = re.compile(
    r"""(?x) (?:^|(?P<dash_m>python[\w.]*:\ )|(?<=:\ ))
    (?P<message> No\ module\ named\ '?[\w.]+'?
      | No\ package\ metadata\ was\ found\ for\ [\w-]+
      | cannot\ import\ name\ '\w+'(?:\ from\ '[\w.]+'(?:\ \(.*\))?)?
      | module\ '[\w.]+'\ has\ no\ attribute\ '\w+'
      | [\w.]+\(\)\ got\ an\ unexpected\ keyword\ argument\ '\w+' )$"""
)
"""People and programs also quote these messages without their class."""
_CUES = (
    "traceback (|error:|exception:|outofresources:|notfound:|conflict:|exception message:"
    "|.exc.|.errors.|.exceptions.|memoryerror|no package metadata"
    '|no module named|cannot import name|has no attribute|unexpected keyword|.py", line '
)
_CODE_BEFORE = re.compile(r"(?:^|\d )(?:except|raise|class|def|assert)\b|^#|[=(,] ?$")
_SETTING = re.compile(
    r"(?:[\w.()-]{1,40} ){0,3}[\w.()-]{1,40}(?:==|: | )v?\d+\.\d\S*(?: \S+){0,2}$"
)
"""A row such as `torch 2.5.1` was pasted below an exception, and is no part of its message."""
_WHOLE = re.compile(r"No module named '[\w.]+'")
_RULE = re.compile(r"[-+=_!]{8}")
_PROCESS = re.compile(r"\b(?:rank|default) ?\d+|pid=\d+|^\d+:|\[\d+,\d+\]")
_INSTALLED = re.compile(r"(?:^|[/\\])(?:site|dist)-packages[/\\]+(?:[^/\\]+\.egg[/\\]+)?(\w+)")
_HUB_CODE = re.compile(r"[/\\](transformers_modules|diffusers_modules)[/\\]")
_STANDARD = re.compile(
    r"^<frozen |^importlib[/\\]|(?i:[/\\]lib(?:64)?[/\\](?:python\d[\d.]*t?[/\\]|[\w/\\]+\.py$))"
)
_BUGS = frozenset(
    """AssertionError AttributeError IndexError KeyError KeyboardInterrupt NameError TypeError
    UnboundLocalError ValueError ZeroDivisionError FloatingPointError OverflowError RecursionError
    StopIteration SyntaxError IndentationError""".split()  # noqa: SIM905
)
"""Code raises these through its own mistakes, so a fault that it logged before is not the cause."""
_TENSOR_BUG = re.compile(
    r"""(?x) shapes\ cannot\ be\ multiplied | size\ mismatch | must\ match\ the\ size\ of
    | is\ invalid\ for\ input\ of\ size | Sizes\ of\ tensors\ must | expects\ each\ tensor
    | tensors\ to\ be\ on\ the\ same\ device | must\ have\ the\ same\ dtype | expected\ scalar\ type
    | in\ loading\ state_dict | does\ not\ require\ grad | modified\ by\ an\ inplace"""
)
"""PyTorch raises a RuntimeError for these mistakes."""


class Frame(NamedTuple):
    path: str
    line: str = ""
    function: str = ""
    source: str = ""

    @property
    def package(self) -> str:
        """Name the installed top-level module that holds the file, if one does."""
        return installed_module(self.path)

    @property
    def file_name(self) -> str:
        return re.split(r"[/\\]", self.path)[-1]

    @property
    def is_pythons(self) -> bool:
        return not self.package and _STANDARD.search(self.path) is not None

    @property
    def is_top_level(self) -> bool:
        """A notebook's cell has no function's name."""
        return self.function in ("<module>", "") or self.function.startswith("<cell")

    @property
    def is_users(self) -> bool:
        return not (self.package or self.is_pythons)


@dataclass
class Raised:
    """An exception has the frames that the text shows, outermost first."""

    name: str
    qualified: str
    message: str
    start: int
    end: int
    """The exception's name and message lie between these places in the text."""
    opened: int
    """Its traceback starts here."""
    frames: list[Frame] = field(default_factory=list)
    process: str = ""
    """A launcher's prefix, such as `rank1`, tells the processes of one log apart."""
    is_caught: bool = False
    earlier: Raised | None = None
    """Python chained this exception above it."""
    is_caused: bool = False
    """The earlier one was its direct cause, and not just being handled."""
    has_traceback: bool = False
    is_bare: bool = False
    """Only its message was quoted, so it may have been logged and outlived."""
    is_for_dash_m: bool = False

    @property
    def is_ranks(self) -> bool:
        """PyTorch puts `[rank1]:` before each line of an exception that nothing has caught."""
        return self.process.startswith(("rank", "default"))

    @property
    def text(self) -> str:
        return f"{self.qualified}: {self.message}"

    @property
    def chain(self) -> list[Raised]:
        """List the chained exceptions in the order in which they were raised."""
        chain = [self]
        while chain[-1].earlier:
            chain.append(chain[-1].earlier)
        return chain[::-1]

    @property
    def is_bug(self) -> bool:
        return self.name in _BUGS or _TENSOR_BUG.search(self.message) is not None

    @property
    def is_scripts_own(self) -> bool:
        """Python names the module of every class but its own and the script's."""
        return self.qualified == self.name and not hasattr(builtins, self.name)


class Tracebacks(NamedTuple):
    raised: list[Raised]
    quoted_code: set[int]
    """The lines that start here are a frame's source, whose strings were never printed."""
    cut_off: set[int]
    """The tracebacks that start here have no exception."""


def installed_module(path: str) -> str:
    found = _INSTALLED.findall(path) or _HUB_CODE.findall(path)
    return found[-1] if found else ""


def is_caught(heading: str) -> bool:
    """Say whether the line above a traceback shows that the program only logged it."""
    return _CAUGHT.search(heading[:300]) is not None


def parse(text: Text) -> Tracebacks:
    marks = text.starts_of(_CUES)
    if len(marks) > _FIRST_READ + _LAST_READ:
        marks = marks[:_FIRST_READ] + marks[-_LAST_READ:]
    found = Tracebacks([], set(), set())
    for stretch in text.stretches(marks, _LINES_BEFORE, _LINES_AFTER):
        processes: dict[str, _Process] = {}
        for start, end in stretch:
            prefix = text.log_prefix(start)
            name = " ".join(_PROCESS.findall(prefix))
            if name not in processes:
                processes[name] = _Process(text, name, found)
            processes[name].feed(start, text.body[start:end], prefix)
    return found


class _Process:
    """The lines of one process are read in order, whatever others print between them."""

    def __init__(self, text: Text, name: str, found: Tracebacks) -> None:
        self._text, self._name, self._found = text, name, found
        self._frames: list[Frame] = []
        self._opened: int | None = None
        self._is_caught = False
        self._link = ""
        self._above = ""
        self._since_frame = 0
        self._last: Raised | None = None
        self._message_lines = 0
        """The last exception's message has this many lines, and none once it has ended."""

    def feed(self, start: int, line: str, prefix: str) -> None:
        if line.startswith((_CAUSED, _HANDLING)):
            self._link, self._message_lines = line, 0
        elif line.startswith(_REPORTED) and (name := _REPORTED_CLASS.search(self._above)):
            message, end = line.removeprefix(_REPORTED), start + len(line)
            self._last, self._message_lines = (
                Raised(name[2], name[1], message, start, end, start),
                1,
            )
            self._found.raised.append(self._last)
        else:
            self._read(start, line, prefix)
        self._above = prefix + line

    def _read(self, start: int, line: str, prefix: str) -> None:
        rest = 0
        if opening := _OPENING.search(line):
            self._open(start, line, prefix)
            rest = opening.end()
        for frame in _FRAME.finditer(line):
            if self._opened is None:
                self._open(start, line, prefix)
            path, number, function = (_part(frame, part) for part in ("", "n", "f"))
            self._frames.append(Frame(path, number, function))
            rest, self._since_frame = frame.end(), 0
        if not rest and self._take_source(start, line):
            return
        if exception := self._exception(line, rest):
            self._raise(start, line, exception, prefix)
        elif not rest and not self._continue_message(start, line):
            self._quote_bare(start, line, prefix)

    def _open(self, start: int, line: str, prefix: str) -> None:
        # A worker's traceback is printed inside the message of the exception that passes it on.
        if self._message_lines and line.startswith("Original Traceback"):
            self._link = _HANDLING
        logged = is_caught(self._above) or is_caught(prefix + line) or "WARN" in prefix
        self._is_caught = self._last.is_caught if self._link and self._last else logged
        self._frames, self._opened, self._message_lines, self._since_frame = [], start, 0, 0
        if _OPENING.search(line) and not self._is_caught:
            self._found.cut_off.add(start)

    def _take_source(self, start: int, line: str) -> bool:
        if self._opened is None:
            return False
        self._since_frame += 1
        if self._since_frame > _MAX_FRAME_GAP:
            self._frames, self._opened = [], None
        if not self._frames or _EXCEPTION.match(line):
            return False
        frame, listed = self._frames[-1], _LISTED.match(line)
        if listed:
            source = listed["code"] or "" if listed["arrow"] else frame.source
        elif self._since_frame == 1 and not frame.path.startswith("<"):
            named = _ANY_CLASS.match(line)
            inline = self._exception(line, 0)
            is_printed = inline and not re.search(r"[\"'(=]", line[: inline.start()])
            if (named and named["module"]) or is_printed:
                return False
            source = line
        elif frame.source.count("(") > frame.source.count(")") and self._is_indented(start):
            source = f"{frame.source} {line}"
        else:
            return False
        self._frames[-1] = frame._replace(source=source[:_MAX_MESSAGE_LENGTH])
        self._found.quoted_code.add(start)
        return True

    def _is_indented(self, start: int) -> bool:
        """Python 3.13 prints the whole of a statement that has several lines."""
        return "    " in self._text.raw_line(start)[:80]

    def _exception(self, line: str, rest: int) -> re.Match[str] | None:
        if found := _EXCEPTION.search(line, rest):
            before = line[rest : found.start()]
            has_message = found.end() < len(line)
            # A bare `Error:` is a word, and a name without a message may be a heading or a title.
            is_class = found["class"] != "Error" or (self._frames and not before)
            stands = has_message or (not before and (self._frames or line.endswith(":")))
            stands = stands or line == "MemoryError"
            if is_class and stands and not _CODE_BEFORE.search(before):
                return found
        named = None if rest else _ANY_CLASS.match(line)
        is_qualified = named and re.search(r"\.(?:exc|errors|exceptions)\.$", named["module"] or "")
        return named if is_qualified or (self._frames and self._since_frame > 1) else None

    def _raise(self, start: int, line: str, exception: re.Match[str], prefix: str) -> None:
        last, message = self._last, line[exception.end() :][:_MAX_MESSAGE_LENGTH]
        begins = start + exception.start()
        raised = Raised(
            exception["name"], exception["class"], message, begins, start + len(line), start
        )
        raised.process = self._name
        if self._opened is not None:
            raised.opened, raised.frames = self._opened, self._frames
            raised.is_caught, raised.has_traceback = self._is_caught, True
            self._found.cut_off.discard(self._opened)
            if self._link and last:
                raised.earlier, raised.is_caused = last, self._link.startswith(_CAUSED)
        elif last and self._message_lines and self._follows(last, start) and last.frames:
            if last.message.endswith(":") or not exception.start():
                # A wrapper's message ends in the exception that it wraps.
                raised.opened, raised.frames = last.opened, last.frames
                raised.is_caught, raised.earlier, raised.is_caused = last.is_caught, last, True
                raised.has_traceback = True
        else:
            lead = prefix + line[: exception.start()]
            raised.is_caught = _LOGGED.search(lead) is not None
        self._found.raised.append(raised)
        self._last, self._message_lines, self._link = raised, 1, ""
        # Another process's output can look like a class, and the real one then follows it.
        if exception.re is _EXCEPTION or exception["module"]:
            self._frames, self._opened = [], None
        else:
            self._frames = [*self._frames]

    def _continue_message(self, start: int, line: str) -> bool:
        last = self._last
        if not (
            last and 0 < self._message_lines < _MAX_MESSAGE_LINES and self._follows(last, start)
        ):
            self._message_lines = 0
            return False
        last.message = f"{last.message} {line}".strip()[:_MAX_MESSAGE_LENGTH]
        last.end = start + len(line)
        self._message_lines += 1
        return True

    def _quote_bare(self, start: int, line: str, prefix: str) -> None:
        if found := _BARE.search(line):
            begins, end = start + found.start("message"), start + len(line)
            raised = Raised("ImportError", "ImportError", found["message"], begins, end, start)
            raised.is_for_dash_m, raised.is_bare = bool(found["dash_m"]), not found["dash_m"]
            raised.is_caught = _LOGGED.search(prefix + line[: found.start()]) is not None
            self._found.raised.append(raised)

    def _follows(self, last: Raised, start: int) -> bool:
        """A message ends at a blank line, unless it has only promised what comes next."""
        if self._text.is_break(last.end, start) or _SETTING.match(self._text.line(start)):
            return False
        is_ruled_off = last.message and _RULE.match(self._text.line(start))
        if is_ruled_off or _WHOLE.fullmatch(last.message):
            return False
        gap = self._text.line_number(start) - self._text.line_number(last.end)
        return gap <= 1 or not last.message or last.message.endswith(":")


def _part(frame: re.Match[str], suffix: str) -> str:
    groups = frame.groupdict()
    return next(filter(None, (groups.get(form + suffix) for form in "abcd")), "")
