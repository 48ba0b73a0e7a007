"""The `pip install` and `conda install` commands of a Dockerfile change what its image holds."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envlock.model.declared import Dependency, Line
from envlock.model.errors import InputError
from envlock.model.facts.python import package_name, pypi_name
from envlock.project.declared.addresses import channel
from envlock.project.declared.draft import Draft, matters
from envlock.project.declared.matchspec import add_spec
from envlock.project.declared.pip import VALUE_OPTIONS, Pip, options
from envlock.project.declared.source import error, exists, load

MAX_INSTALLS = 300
_INSTALLER = re.compile(
    r"""(?:^|[ /]) (?: (?P<pip>pip[\d.]*) (?:\ -\S+)* \ (?P<action>(?:un)?install)
    | (?:conda|mamba|micromamba) \ (?:env\ )?(?:install|create|update)
    | (?P<manager>uv\ sync|poetry\ install|pixi\ install) ) (?=\ |$)""",
    re.VERBOSE,
)
_ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
"""A command that was copied from a web page may have these between its words."""
_PIP_VALUES = (
    *VALUE_OPTIONS,
    *("--target", "--timeout", "--default-timeout", "--retries", "--root", "--prefix", "--src"),
    *("--cache-dir", "--python", "--progress-bar", "--upgrade-strategy", "--root-user-action"),
    *("--proxy", "--use-deprecated", "--torch-backend"),
)
_CONDA_VALUES = ("-c", "--channel", "-n", "--name", "-p", "--prefix", "-f", "--file", "--solver")
_SAME_PACKAGE = {"tensorflow-gpu": "tensorflow", "tensorflow-cpu": "tensorflow"}
"""These have the same files as another package, so installing one replaces it."""


def add_script(draft: Draft, script: str, line: Line) -> None:
    """Apply the installs of one `RUN`. One that cannot be read is a gap, and no error."""
    for typed in _commands(script):
        words = [part for word in typed for part in _ODD_SPACE.split(word) if part or not word]
        if not (found := _INSTALLER.search(text := " ".join(w.replace(" ", "") for w in words))):
            continue
        if words != typed:
            cause = "a no-break or invisible space, which the shell takes for part of a word"
            draft.gaps.append(f"{line} has an install with {cause}")
        arguments = words[text[: found.end()].count(" ") + 1 :]
        if "git clone" in script:  # The folder is then the clone, and not the project.
            arguments = [word for word in arguments if not re.match(r"\./?(\[|$)|-e$", word)]
        draft.installs += 1
        if draft.installs > MAX_INSTALLS:
            message = f"it is over the limit of {MAX_INSTALLS} installs"
            raise error(line, message, "check that it is the right file")
        step = Draft("docker", draft.source, draft.platform)
        step.entries = draft.entries
        step.python, step.requires_python = draft.python, draft.requires_python
        try:
            if found["manager"]:
                step.gaps.append(f"{line} runs `{found['manager']}`, which has files of its own")
            elif found["action"] == "uninstall":
                gone = {_identity(package_name(word)) for word in arguments}
                draft.dependencies = [
                    d for d in draft.dependencies if _identity(d.name) not in gone
                ]
            elif found["pip"]:
                _pip(step, arguments, line)
            else:
                _conda(step, arguments, line)
        except InputError as cause:
            step.gaps.append(f"{line} has an install that cannot be read: {cause.message}")
        _apply(draft, step, bool({"-U", "--upgrade", "--force-reinstall"} & set(arguments)))


def _commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, without its redirections."""
    if script.lstrip().startswith("["):
        yield re.findall(r'"([^"]*)"', script)
        return
    words: list[str] = []
    tokens = (token for text in script.split("\n") for token in (*_tokens(text), ";"))
    for token in tokens:
        # An unquoted `torch>=2` is a redirection to the shell, and so it is here.
        if re.fullmatch(r"&?[<>]+&?", token):
            next(tokens, None)
            words = words[:-1] if words[-1:] == ["2"] else words
        elif token.strip("();|&"):
            words.append(token)
        else:
            is_shell = words[-2:-1] in (["-c"], ["-lc"]) and words[0].endswith("sh")
            yield from _commands(words[-1]) if is_shell else [words]
            words = []


def _tokens(text: str) -> list[str]:
    lexer = shlex.shlex(re.sub(r"(^|\s)#.*", "", text), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:
        return text.split()


def _pip(step: Draft, arguments: list[str], line: Line) -> None:
    pip = Pip(step, step.source.path.parent)
    for option, value in options(arguments, _PIP_VALUES):
        if option in ("", "--editable"):
            if value.startswith("$"):
                step.gaps.append(f"{line} takes a requirement from a variable")
            else:
                pip.add_requirement(value, line)
        elif option in ("--requirement", "--constraint"):
            path = _copied(step, value)
            pip.add_option(option, path.name if exists(path) else value, line, path.parent)
        else:
            pip.add_option(option, value, line, pip.folder)


def _conda(step: Draft, arguments: list[str], line: Line) -> None:
    words = [
        part for word in arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    pairs = list(zip(["", *words], words, strict=False))
    channels = tuple(channel(word, line) for before, word in pairs if before in ("-c", "--channel"))
    for before, word in pairs:
        if before in ("-f", "--file"):
            from envlock.project.declared.conda import add_environment

            source = load(_copied(step, word))
            step.files.append(source.name)
            add_environment(step, source)
        elif before in _CONDA_VALUES or word.startswith("-"):
            continue
        elif "$" not in word:
            add_spec(step, word, line, channels)
        elif word.startswith("$") or matters(package_name(re.split(r"[^\w.-]", word)[0])):
            step.gaps.append(f"{line} takes a requirement from a variable")


def _copied(step: Draft, name: str) -> Path:
    """Find a file of the image in the project: beside the Dockerfile, or in the folder above."""
    folder, parts = step.source.path.parent, Path(name.lstrip("/")).parts
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    paths = (top / tail for tail in tails for top in (folder, folder / ".."))
    return next(filter(exists, paths), folder / name.lstrip("/"))


def _apply(draft: Draft, step: Draft, upgrades: bool) -> None:
    """A package that is installed already stays, if it meets the requirement."""
    held = {_identity(each.name): each for each in draft.dependencies}
    added = [
        each
        for each in step.indexed()
        if upgrades or not _meets(held.get(_identity(each.name)), each)
    ]
    replaced = {_identity(each.name) for each in added}
    kept = [each for each in draft.dependencies if _identity(each.name) not in replaced]
    draft.dependencies = kept + added
    draft.entries = step.entries
    draft.files += step.files
    draft.constraints += step.constraints
    draft.gaps += step.gaps
    draft.python, draft.requires_python = step.python, step.requires_python
    draft.python_line = step.python_line or draft.python_line


def _identity(name: str) -> str:
    return _SAME_PACKAGE.get(name) or pypi_name(name)


def _meets(held: Dependency | None, wanted: Dependency) -> bool:
    if held is None or wanted.url or wanted.extras or wanted.build:
        return False
    if held.name != wanted.name and _identity(held.name) != "torch":
        return False
    if not (pinned := re.fullmatch(r"==(\d[\d.]*\d(\+\w+)?)(\.\*)?", held.specifier)):
        return not wanted.specifier
    return SpecifierSet(wanted.specifier).contains(pinned[1], prereleases=True)
