"""Shell completion is click's. This file puts its script where each shell looks for one."""

import os
import shlex
import subprocess
from pathlib import Path

import click
import shellingham
from click.shell_completion import ShellComplete, get_completion_class

from envlock.about import install_beside
from envlock.cli.output import emit
from envlock.model.errors import InputError
from envlock.project.files import append_once, write_atomically

_NAMES = "envlock", "_ENVLOCK_COMPLETE"
_PLACES = {
    "bash": (".bash_completions/envlock.sh", ".bashrc", "source '{}'"),
    "zsh": (".zfunc/_envlock", ".zshrc", "fpath+=~/.zfunc; autoload -Uz compinit; compinit"),
    "fish": (".config/fish/completions/envlock.fish", "", ""),
}
"""Each shell has a place for the script, a start-up file, and the line there that loads it."""
_POWERSHELLS = ("powershell", "pwsh")


def current_shell() -> str:
    try:
        shell = str(shellingham.detect_shell()[0])
    except shellingham.ShellDetectionFailure:
        shell = Path(os.environ.get("SHELL", "this shell")).name
    if shell not in (*_PLACES, *_POWERSHELLS):
        fix = "run this in bash, zsh, fish or PowerShell"
        raise InputError(f"envlock has no completion for {shell}", fix=fix)
    return shell


def script(app: click.Command, shell: str) -> str:
    kind = get_completion_class("powershell" if shell in _POWERSHELLS else shell)
    if kind is None:
        fix = install_beside("click>=8.5")
        raise InputError(f"the installed click has no completion for {shell}", fix=fix)
    return kind(app, {}, *_NAMES).source()


def install(app: click.Command) -> str:
    shell = current_shell()
    text = script(app, shell)
    if shell in _POWERSHELLS:
        append_once(path := _profile(shell), text)
    else:
        place, startup, line = _PLACES[shell]
        write_atomically(path := Path.home() / place, text)
        if startup:
            append_once(Path.home() / startup, line.format(path))
    return f"wrote the completion for {shell} to {path}; it works in each new terminal\n"


def _profile(shell: str) -> Path:
    ask = "[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); $PROFILE"
    try:
        answer = subprocess.check_output([shell, "-NoProfile", "-Command", ask])
    except (OSError, subprocess.CalledProcessError):
        fix = "envlock --show-completion >> $PROFILE"
        raise InputError(f"{shell} does not say where its profile is", fix=fix) from None
    return Path(answer.decode("utf-8-sig", errors="replace").strip())


def answer_older_script(app: click.Command, shell: str) -> int:
    """Answer the script that the first release installed, which speaks typer's protocol."""
    line = os.environ.get("COMP_WORDS" if shell == "bash" else "_TYPER_COMPLETE_ARGS", "")
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    if shell == "bash":
        words = [*words, ""][: int(os.environ.get("COMP_CWORD", 0)) + 1]
    elif line.endswith(" ") or os.environ.get("_TYPER_COMPLETE_WORD_TO_COMPLETE") == "":
        words.append("")
    items = ShellComplete(app, {}, *_NAMES).get_completions(words[1:-1], "".join(words[-1:]))
    names = [item.value for item in items if item.type == "plain"]
    if os.environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return 0 if names else 1
    if shell == "zsh":
        emit(f"compadd -- {shlex.join(names)}\n" if names else "_files\n")
    else:
        end = "::: \n" if shell in _POWERSHELLS else "\n"
        emit("".join(name + end for name in names))
    return 0
