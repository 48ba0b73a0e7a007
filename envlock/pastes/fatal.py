"""Programs other than Python show a failure by a fatal line, or by the signal that ended them."""

import re

from envlock.model.programs import WINDOWS_CRASHES
from envlock.model.run import SHELL_OFFSET
from envlock.pastes.text import Hit, Text

_SIGNAL_WORDS = {
    "killed": "SIGKILL",
    "segmentation fault": "SIGSEGV",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "illegal hardware instruction": "SIGILL",
    "aborted": "SIGABRT",
    "floating point exception": "SIGFPE",
}
_NUMBERS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
"""These are Linux's numbers, whatever system reads the text."""
_WORDS = "|".join(re.escape(words.capitalize()) for words in _SIGNAL_WORDS)
_SIGNAL_CUES = "sig|kill|segmentation|bus error|illegal |aborted|floating point|exit|return"
_SIGNAL = rf"""(?x) [Ss]ignal\ \d+\ \((SIG[A-Z]+)\)                     # torchrun
    | (?:(?:with|by|received)\ signal:?\ |<Signals\.|\*\*\*\ )(SIG[A-Z]+)  # spawn, subprocess, glog
    | (?:killed\ by\ signal|tasks?\ [\d,-]+|Python\ error|signal):\ ((?i:{_WORDS}))  # DataLoader
    | (?:line\ \d+:|^\S{{1,40}}:|^)\ ?\d+\ ({_WORDS})                    # bash
    | ^(SIG[A-Z]{{3,4}}):\ [a-z]                                         # Go
    | ^zsh:\ ((?i:{_WORDS}))                                             # zsh
    | (?:^|(?<=[\]|)]))\ ?({_WORDS})(?::\ \d+)?$                         # dash, after a bar
    | ({_WORDS})\ \(core\ dumped\)
    | (?i:(?:exit|return)(?:ed)?[\ _]?(?:with\ )?(?:code|status)[\ :=]{{1,4}})
        (-\d{{1,10}}|1[34]\d|32\d{{8}}|0x[Cc]0{{4}}\w{{3}})\b             # exitcode: -9
    | (?:on|by|with|[Cc]aught)\ signal\ (\d\d?)\b                        # mpirun"""

_COMPILER_CUES = "error|fatal"
_COMPILER = r"""(?x) ^\S{1,300}(?::\d+:(?:\d+:)?|\(\d+\)\ ?:)\ (?:fatal\ )?error\b.*  # gcc, MSVC
    | \b(?:nvcc|ptxas|fatbinary|nvlink)\ (?:fatal|error)\ ?:.*
    | \bld:\ (?:error|cannot).* | ^CMake\ Error.*"""
_FATAL_CUES = (
    "error|fatal|check failed|terminate called|assert|panicked|build stopped|failure|exit"
    "|: line |not found|crash|fails|failed|hang|segfault|dies|died|freezes|killed"
    "|terminated|make|= fail|panic: |can't open file"
)
DIES = r"crash(?:es|ed)|fails|failed|hangs|segfaults|dies|died|freezes|(?:is|was|gets)\ killed"
_FATAL = (
    r"""(?x) ^(?:[\w./-]{1,60}:\ )?(?i:(?:fatal\ |cuda\ )?error|fatal)\ ?:
        (?!\ pip's\ dep|\ Ignored\ the\ following|\ not\ a\ git\ rep|.*\ CANCELLED\ AT\ \S+\ \*).+
    | ^\S{1,200}:\ line\ \d+:\ (?!warning).+                           # run.sh: line 3: no
    | \bError\ (?:response\ from\ daemon|from\ server)\b.+             # Docker, kubectl
    | ^Error\ (?:using|in)\ \S+.* | \bException\ Message:.+            # MATLAB, ComfyUI
    | \bCheck\ failed:.* | ^terminate\ called.* | \bpanicked\ at\b.*   # glog, C++, Rust
    | \bAssertion\ .{1,300}\ failed | \bGGML_ASSERT.*
    | ^g?make\S*\ \*.* | \S{1,40}\ ?\[.{1,200}\]\ Error\ \d+$ | ^ninja:\ build\ stopped.*
    | \bNCCL\ (?:failure|error).*
    | (?i:\bexit(?:ed|s)?\ (?:with\ )?(?:return\ |exit\ )?(?:code|status)[\ :=]{1,3})-?[1-9].*
    | ^(?:/bin/sh:\ \d+|make\S*):?\ \S{1,80}:\ (?:[Cc]ommand\ )?not\ found
    | ^-?(?:ba|z)?sh:\ (?:command\ not\ found:\ )?                      # but not a survey's nvcc
        (?:torchrun|deepspeed|accelerate|mpirun|srun|python[\d.]*|vllm)(?::\ command\ not\ found)?$
    | ^FAILED\ \S+::.* | ^FAILED\ \(\w+=\d.* | ^=*\ ?[1-9]\d*\ failed\b.*\ in\ [\d.]+s.*   # tests
    | ^Result\ =\ FAIL.* | ^(?i:build\ failed)\b.* | ^Terminated$
    | \b[Kk]ernel\ (?:for\ \S+\ )?(?:appears\ to\ have\ died|died|crashed)\b.*         # Jupyter
    | ^panic:\ .+ | \bCrashLoopBackOff\b.* | python[\w.]*:\ can't\ open\ file\b.*
    | \bnon-zero\ exit\b.*
    | (?i:\b(?:it|training|script|program|process|run|job|server|import|build|installation)
        \ (?:just\ |always\ |then\ |still\ )?
        (?:"""
    + DIES
    + r")\b)"
)


def signals(text: Text) -> list[tuple[Hit, str]]:
    """List the signals that ended a process, but for the SIGTERM with which a launcher tidies."""
    named = [(hit, _name(hit)) for hit in text.find(_SIGNAL_CUES, _SIGNAL)]
    return [(hit, name) for hit, name in named if name not in ("", "SIGTERM")]


def compiler_errors(text: Text) -> list[Hit]:
    return text.find(_COMPILER_CUES, _COMPILER)


def fatal_lines(text: Text) -> list[Hit]:
    return text.find(_FATAL_CUES, _FATAL)


def _name(hit: Hit) -> str:
    word = next(filter(None, hit.match.groups()))
    if word.startswith("SIG") or word.lower() in _SIGNAL_WORDS:
        return _SIGNAL_WORDS.get(word.lower(), word)
    try:
        number = int(word, 16 if word.startswith("0x") else 10)
    except ValueError:
        return ""
    by_shell = _NUMBERS.get(number - SHELL_OFFSET)
    return WINDOWS_CRASHES.get(number % 2**32) or by_shell or _NUMBERS.get(abs(number), "")
