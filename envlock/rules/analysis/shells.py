"""Rules write a fix for a POSIX shell on Linux. These functions respell it for another system."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress

_VALUE = r"""(?:'[^']*'|"[^"]*"|[^\s`'";&])*"""
_EXPORT = re.compile(rf"(?:^|(?<=`)|(?<=&& ))export((?: \w+={_VALUE})+)")
_UNSET = re.compile(r"(?:^|(?<=`)|(?<=&& ))unset (\w+)(?=$|`|,| &&)")
_ASSIGNED = re.compile(r"(?<=`)([A-Z_]+)='([^'`]*)'(?=`)")
_COMMAND = re.compile(r"`([^`\n]+)`|^((?:uv|pip|conda|poetry|pixi|\S*python\S*) [^`\n]+)$")
_ACTIVATE = re.compile(r"\. (\S+)/(?:Scripts|bin)/activate")
_LIBRARY_PATHS = {"windows": "PATH", "macos": "DYLD_LIBRARY_PATH"}


def respelt(fix: str, system: str, shell: str | None) -> str:
    """Where no prompt shows which of Windows's shells is in use, give both forms."""
    fix = re.sub(r"\bLD_LIBRARY_PATH\b", _LIBRARY_PATHS.get(system, "LD_LIBRARY_PATH"), fix)
    if system != "windows":
        return fix
    forms = {name: _for_shell(fix, name) for name in ([shell] if shell else ["cmd", "powershell"])}
    if shell or forms["cmd"] == forms["powershell"]:
        return forms[shell or "cmd"]
    own, others = (re.findall(r"`[^`]+`", forms[name]) for name in ("cmd", "powershell"))
    different = [command for command in others if command not in own]
    return f"{forms['cmd']}\nin PowerShell: {', '.join(different) or forms['powershell']}"


def _for_shell(fix: str, shell: str) -> str:
    is_cmd = shell == "cmd"
    joiner = " && " if is_cmd else "; "

    def setting(name: str, value: str) -> str:
        if is_cmd:
            return f'set "{name}={value}"'
        return f"$env:{name} = '{value.replace(chr(39), chr(39) * 2)}'"

    def exported(match: re.Match[str]) -> str:
        with suppress(ValueError):
            pairs = (word.partition("=") for word in shlex.split(match[1]))
            return joiner.join(setting(name, _expanded(value, is_cmd)) for name, _, value in pairs)
        return match[0]

    fix = _COMMAND.sub(_quoting(is_cmd), fix)
    fix = _ASSIGNED.sub(lambda match: setting(match[1], match[2]), fix)
    fix = _EXPORT.sub(exported, fix)
    fix = _UNSET.sub(lambda m: setting(m[1], "") if is_cmd else f"$env:{m[1]} = $null", fix)
    fix = re.sub(r"\$env:(\w+) = '([^']*\$env:PATH)'", r'$env:\1 = "\2"', fix)
    return fix.replace(" && ", joiner)


def _expanded(value: str, is_cmd: bool) -> str:
    """Respell a folder that is put ahead of PATH."""
    rest = ";%PATH%" if is_cmd else ";$env:PATH"
    return re.sub(r":\$PATH$|\$\{PATH:\+:\$PATH\}$", lambda _: rest, value)


def _quoting(is_cmd: bool) -> Callable[[re.Match[str]], str]:
    """Both shells take double quotes, and cmd takes no others."""

    def respell(match: re.Match[str]) -> str:
        command = (match[1] or match[2]).removeprefix("sudo ")
        if not (command.startswith("export ") or _ASSIGNED.search(match[0])):
            command = re.sub(r"(?<!\S)'([^'\"]*)'(?!\S)", r'"\1"', command)
            command = _ACTIVATE.sub(
                lambda m: m[1].replace("/", "\\") + r"\Scripts\activate", command
            )
            # PowerShell takes a quoted program for a string.
            command = command if is_cmd else re.sub(r'(^|&& )"', r'\1& "', command)
        return f"`{command}`" if match[1] else command

    return respell
