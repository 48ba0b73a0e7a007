"""Rules write a fix for a POSIX shell on Linux. These functions respell it for another system.

A command stands between backticks, or alone on its line. What is not understood stays as it is.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from envlock.model.facts.host import OS_SHELL, OS_SYSTEM
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.managers import SED

_QUOTED = r"""(?<!\w)'[^']*'|"[^"\n]*\""""
"""An apostrophe in a word opens no quote."""
_TEXT = rf"""(?:{_QUOTED}|[^'"`\n])+"""
_COMMAND = re.compile(
    rf"""(?xm) `(?P<inner>{_TEXT})` | `[^`\n]*`
    | ^(?= export\ \w+= | unset\ \w+(?:$|\ &&) | \.\  | (?:{_QUOTED}|\S+)\ -m\  # PYTHON -m pip
         | \(?(?:cd|sudo|sed|printf|git|docker|py|pip|uv|poetry|pixi|conda|mamba|micromamba)\ )
      (?P<line>{_TEXT})$"""
)
_TOKEN = re.compile(rf"""&&|\|\||[()]|(?:{_QUOTED}|[^\s'"()&|;])+""")
_LIBRARY_PATH = re.compile(r"(?<!unset )\bLD_LIBRARY_PATH\b(?!=(?!.*\$\{LD_))")
"""A command that would replace the whole variable must not be turned on PATH."""
_LIBRARY_PATHS = {"windows": "PATH", "macos": "DYLD_LIBRARY_PATH"}
_REST_OF_PATH = re.compile(r""":"\$PATH"$|"\$\{PATH:\+:\$PATH\}"$""")
_PLAIN = re.compile(r"[\w+=:./\\-]+")
_USERS = "*S-1-5-32-545"
"""The group of all users has this id in every language."""


class Respelt(NamedTuple):
    text: str
    aside: str = ""
    """Where Windows's shell is not known, the text is for cmd, and this gives PowerShell's form."""


def respelt(fix: str, snapshot: Snapshot) -> Respelt:
    system, shell = snapshot.get(OS_SYSTEM), snapshot.get(OS_SHELL)
    if system not in _LIBRARY_PATHS:
        return Respelt(fix)
    fix = _LIBRARY_PATH.sub(_LIBRARY_PATHS[system], fix)
    if system == "macos":
        return Respelt(fix.replace(f"{SED} ", "perl -0pi -e "))
    if shell == "bash":
        return Respelt(fix)
    fix = re.sub(r"(?m)^(unset \w+),", r"run `\1`,", fix)
    if shell:
        return Respelt(_COMMAND.sub((_CMD if shell == "cmd" else _POWERSHELL).respell, fix))
    forms = [(_CMD.respell(each), _POWERSHELL.respell(each)) for each in _COMMAND.finditer(fix)]
    others = ", ".join(other for own, other in forms if other != own)
    return Respelt(_COMMAND.sub(_CMD.respell, fix), others and f"in PowerShell: {others}")


class _Step(NamedTuple):
    text: str
    must_succeed: bool = True


class _Shell(ABC):
    """cmd and PowerShell differ in the methods that this class leaves open."""

    home: str
    rest_of_path: str

    def respell(self, found: re.Match[str]) -> str:
        line = found["inner"] or found["line"]
        if not line or _TOKEN.sub("", line).strip():
            return found[0]
        commands: list[list[str]] = [[]]
        for token in _TOKEN.findall(line):
            if token == "&&":
                commands.append([])
            else:
                commands[-1].append(token)
        steps = [step for words in commands for step in self._steps(words)]
        if [step.text for step in steps] == [" ".join(_TOKEN.findall(line))]:
            return found[0]
        return f"`{self.chain(steps)}`" if found["inner"] else self.chain(steps)

    def _steps(self, words: list[str]) -> Iterator[_Step]:
        match words:
            case ["(", "cd", folder]:
                yield _Step(f"pushd {self.word(folder)}")
            case ["(", *inner, "||", "true", ")"]:
                yield _Step(self.optional(self._program(inner)), must_succeed=False)
            case [*inner, ")"] if "(" not in inner:
                yield from self._steps(inner)
                yield _Step("popd")
            case ["sudo", *rest] if rest:
                yield from self._steps(rest)
            case ["export", *settings] if settings and all("=" in each for each in settings):
                yield from map(self._assignment, settings)
            case [setting] if re.fullmatch(r"[A-Z_]+='[^']*'", setting):
                yield self._assignment(setting)
            case ["unset", name]:
                yield _Step(self.setting(_unquoted(name), None), must_succeed=False)
            case [".", script] if _unquoted(script).endswith("/activate"):
                yield _Step(self._program([script]))
            case ["chmod", "a+rX", path]:
                yield _Step(f'icacls {self.word(path)} /grant "{_USERS}:RX"')
            case [*sed, script, file] if sed == SED.split():
                yield _Step(self.script(_replacing(_unquoted(script), _unquoted(file))))
            case ["printf", text, ">>", file]:
                yield _Step(self.script(_appending(_unquoted(text), _unquoted(file))))
            case _:
                yield _Step(self._program(words))

    def _assignment(self, word: str) -> _Step:
        name, _, value = _unquoted(head := _REST_OF_PATH.sub("", word)).partition("=")
        if head != word:
            return _Step(self.setting(name, value.replace("/", "\\"), self.rest_of_path), False)
        return _Step(self.setting(name, value), must_succeed=False)

    def _program(self, words: list[str]) -> str:
        if words and re.search(r"/(python[^/]*|activate)$", _unquoted(words[0])):
            words = [words[0].replace("/", "\\"), *words[1:]]
        return self.call(" ".join(map(self.word, words)))

    def word(self, word: str) -> str:
        """Quote a word afresh. Both shells take double quotes, and cmd takes no others."""
        if "'" not in word and not word.startswith("~\\"):
            return word
        text = _unquoted(word)
        if text.startswith(("~/", "~\\")) and not re.search(r'[%$`"\u201c-\u201e]', text):
            return f'"{self.home}{text[1:]}"'
        return text if _PLAIN.fullmatch(text) else self.quoted(text)

    @abstractmethod
    def quoted(self, text: str) -> str: ...

    @abstractmethod
    def setting(self, name: str, value: str | None, expanded: str = "") -> str: ...

    @abstractmethod
    def chain(self, steps: list[_Step]) -> str: ...

    def call(self, command: str) -> str:
        return command

    def optional(self, command: str) -> str:
        return command

    def script(self, powershell: str) -> str:
        return powershell


class _Cmd(_Shell):
    home, rest_of_path = "%USERPROFILE%", ";%PATH%"

    def quoted(self, text: str) -> str:
        # Programs read a backslash before a quote as an escape.
        escaped = re.sub(r'(\\*)("|\Z)', lambda m: m[1] * 2 + (m[2] and '\\"'), text)
        return self._enclosed(escaped)

    def setting(self, name: str, value: str | None, expanded: str = "") -> str:
        return "set " + self._enclosed(f"{name}={value or ''}", expanded)

    def chain(self, steps: list[_Step]) -> str:
        return " && ".join(step.text for step in steps)

    def optional(self, command: str) -> str:
        return f"({command} || cd .)"

    def script(self, powershell: str) -> str:
        return f"powershell -NoProfile -Command {self.quoted(powershell)}"

    def _enclosed(self, text: str, expanded: str = "") -> str:
        """Quotes do not stop cmd from reading `"` and `%NAME%`, and nothing carries a line end."""
        text = re.sub(r"[\r\n]", " ", text)
        if not re.search(r'"|%[^\W\d][^%]*%', text):
            return f'"{text}{expanded}"'
        escaped = re.sub(r'[()%^"<>&|]', r"^\g<0>", text)
        return f'^"{escaped}{expanded}^"'


class _PowerShell(_Shell):
    home, rest_of_path = "$HOME", ' + ";$env:PATH"'

    def quoted(self, text: str) -> str:
        return _literal(text) if re.search(r'[$`"\u201c-\u201e]', text) else f'"{text}"'

    def setting(self, name: str, value: str | None, expanded: str = "") -> str:
        if not re.fullmatch(r"\w+", name):
            name = re.sub(r"[`{}]", r"`\g<0>", name)
            variable = f"${{env:{name}}}"
        else:
            variable = f"$env:{name}"
        return f"{variable} = {'$null' if value is None else _literal(value)}{expanded}"

    def chain(self, steps: list[_Step]) -> str:
        """The PowerShell that comes with Windows has no `&&`."""
        first, *rest = steps
        if not rest:
            return first.text
        then = self.chain(rest)
        return (
            f"{first.text}; if ($?) {{ {then} }}" if first.must_succeed else f"{first.text}; {then}"
        )

    def call(self, command: str) -> str:
        """PowerShell takes a quoted program for a string."""
        return f"& {command}" if re.match(rf"(?:{_QUOTED})(?: -|$)", command) else command


_CMD, _POWERSHELL = _Cmd(), _PowerShell()


def _unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda found: found[0][1:-1], word)


def _literal(text: str) -> str:
    """PowerShell takes curly quotes for straight ones."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _coded(text: str) -> str:
    """Double quotes do not survive the way from cmd to PowerShell."""
    return _literal(text.replace('"', r"\x22"))


def _replacing(script: str, file: str) -> str:
    """Give sed's substitutions in PowerShell, whose own commands would change the encoding."""
    text = "[IO.File]::ReadAllText($f)"
    for pattern, replacement in re.findall(r"s#(.*?)#(.*?)#g", script):
        numbered = re.sub(r"\\(\d)", r"${\1}", replacement)
        text += f" -creplace {_coded(pattern)}, [regex]::Unescape({_coded(numbered)})"
    return f"$f = Convert-Path {_literal(file)}; [IO.File]::WriteAllText($f, ({text}))"


def _appending(text: str, file: str) -> str:
    added = f"[regex]::Unescape({_coded(text.replace('%%', '%'))})"
    return f"[IO.File]::AppendAllText((Convert-Path {_literal(file)}), {added})"
