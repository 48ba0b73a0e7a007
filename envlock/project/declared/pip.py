"""pip's requirements files are read here, with their options and the files that they include."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from envlock.model.declared import Declaration, Dependency, Line, Platform, Selection
from envlock.model.errors import nearest
from envlock.model.facts.python import package_name
from envlock.project.declared.addresses import indexes
from envlock.project.declared.draft import Draft, matters
from envlock.project.declared.requirement import parse_requirement
from envlock.project.declared.source import Source, check_size, error, exists, load, quoted

MAX_INCLUDE_DEPTH = 30
SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "-t": "--target",
    "-U": "--upgrade",
}
VALUE_OPTIONS = (
    *("--requirement", "--constraint", "--editable", "--index-url", "--extra-index-url"),
    *("--find-links", "--no-binary", "--only-binary", "--trusted-host", "--use-feature", "--hash"),
    *("--config-settings", "--global-option", "--install-option", "--pypi-url", "--all-releases"),
    *("--only-final", "--index-strategy"),
)
_FLAGS = (
    *("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--upgrade", "--no-deps"),
    *("--no-build-isolation", "--no-cache-dir", "--use-pep517"),
)
_COMMENT = re.compile(r"(^|\s)#.*")
_OWN_FOLDER = re.compile(r"(file:)?\.\.?([/\\]\.\.)*[/\\]?")


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft = Draft("pip", source, platform)
    draft.choose_python()
    Pip(draft, source.path.parent).add_file(source)
    return draft.finish()


class Pip:
    """This adds to a draft what one `pip install`, which runs in `folder`, would be asked for."""

    def __init__(self, draft: Draft, folder: Path) -> None:
        self.draft, self.folder = draft, folder
        self._including: list[str] = []
        self._is_constraint = False

    def add_file(self, source: Source) -> None:
        real = os.path.realpath(source.path)
        if self.draft.first_visit(real, "constraints" if self._is_constraint else "requirements"):
            self.draft.files.append(source.name)
            self._including.append(real)
            for text, line in source.derive(_logical_lines):
                self.draft.entries += 1
                check_size(line, count=self.draft.entries)
                self.add_line(text, line, source.path.parent)
            self._including.pop()

    def add_line(self, text: str, line: Line, folder: Path) -> None:
        """Add a line of a requirements file, whose includes are relative to `folder`."""
        requirement, *rest = re.split(r"(?:^|\s)(?=-)", _COMMENT.sub("", text).strip(), maxsplit=1)
        if requirement:
            # pip ignores the options for a whole install on a line that has a requirement.
            self.add_requirement(requirement, line)
        elif editable := re.match(r"(?:-e|--editable)[\s=]*(.+)", "".join(rest)):
            self.add_requirement(editable[1].partition(" --")[0].strip("\"' "), line)
        elif rest:
            check_size(line, rest[0])
            for option, value in options(_words(rest[0], line), VALUE_OPTIONS):
                if option in VALUE_OPTIONS and not value:
                    raise error(line, f"`{option}` has no value", "give it one, or remove it")
                if option and option not in (*VALUE_OPTIONS, *_FLAGS):
                    fix = nearest(option, VALUE_OPTIONS, "give it to `pip install` instead")
                    raise error(line, f"{quoted(option)} is not an option of this file", fix)
                self.add_option(option, value, line, folder)

    def add_option(self, option: str, value: str, line: Line, folder: Path) -> None:
        draft = self.draft
        if option in ("--requirement", "--constraint"):
            self._include(value, line, folder, option == "--constraint")
        elif option in ("--index-url", "--pypi-url"):
            others = [index for index in draft.indexes if index.kind != "only"]
            draft.indexes = [*indexes(value, "only", line), *others]
        elif option == "--extra-index-url":
            draft.indexes += indexes(value, "extra", line)
        elif option == "--find-links":
            draft.indexes += indexes(value, "links", line)

    def add_requirement(self, text: str, line: Line) -> None:
        check_size(line, text)
        draft = self.draft
        if found := re.match(r"([\w.-]+)(?![\w.-])[^@/$]*\$", text):
            text = found[1]
            if matters(package_name(text)):
                draft.gaps.append(f"{line} takes the version of {text} from a variable")
        dependency, marker = parse_requirement(text, line)
        if not draft.holds(marker, line):
            return
        if self._is_constraint:
            draft.constraints.append(dependency)
        elif _OWN_FOLDER.fullmatch(dependency.url):
            self._add_project(dependency)
        else:
            draft.dependencies.append(dependency)

    def _add_project(self, dependency: Dependency) -> None:
        from envlock.project.declared.pyproject import add_folder

        # pip takes the path from where it runs, which for a file in a subfolder is often the top.
        relative = dependency.url.removeprefix("file:")
        folders = (Path(os.path.normpath(self.folder / up / relative)) for up in (".", ".."))
        if not any(add_folder(self.draft, folder, dependency.extras) for folder in folders):
            self.draft.gaps.append(f"{dependency.line} installs a project that is not there")

    def _include(self, name: str, line: Line, folder: Path, is_constraint: bool) -> None:
        if "://" in name or "$" in name:
            self.draft.gaps.append(f"{line} includes {quoted(name)}, which is not read")
            return
        path = Path(os.path.normpath(folder / name.removeprefix("file:")))
        if not exists(path):
            fix = "correct the path, which starts from this file's folder"
            raise error(line, f"it includes {quoted(name)}, which is not there", fix)
        if os.path.realpath(path) in self._including:
            message = f"the includes form a circle, which leads back to {quoted(name)}"
            raise error(line, message, "remove this line, or another one in the circle")
        if len(self._including) > MAX_INCLUDE_DEPTH:
            message = f"the includes nest deeper than the limit of {MAX_INCLUDE_DEPTH} files"
            raise error(line, message, "merge some of the files")
        outer, self._is_constraint = self._is_constraint, is_constraint
        self.add_file(load(path))
        self._is_constraint = outer


def options(words: Iterable[str], with_value: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each option by its long name, with its value. An argument has no name."""
    remaining, with_value = iter(words), tuple(with_value)
    for word in remaining:
        if word.startswith("--"):
            option, _, value = word.partition("=")
            # pip takes any unique start of a name, and `--extra-index` is common.
            longer = [name for name in with_value if name.startswith(option)]
            option = longer[0] if len(longer) == 1 and option != "--pre" else option
        elif word.startswith("-"):
            option, value = SHORT_OPTIONS.get(word[:2], word[:2]), word[2:]
        else:
            option, value = "", word
        yield option, value or (next(remaining, "") if option in with_value else "")


def _words(text: str, line: Line) -> list[str]:
    try:
        return shlex.split(text.replace("\\", "/"))
    except ValueError:
        raise error(line, "a quote is not closed", "close it, or remove it") from None


def _logical_lines(source: Source) -> list[tuple[str, Line]]:
    lines: list[tuple[str, Line]] = []
    parts: list[str] = []
    for number, text in enumerate([*source.lines, ""], 1):
        is_comment = text.lstrip().startswith("#")
        parts.append("" if is_comment else text.removesuffix("\\"))
        if is_comment or not text.endswith("\\"):
            if (joined := "".join(parts)).strip():
                lines.append((joined, line := source.line(number - len(parts) + 1)))
                check_size(line, count=len(lines))
            parts = []
    return lines
