"""`pixi.lock` lists each environment's packages by address, for each platform."""

import re

from envlock.model.declared import Declaration, Dependency, Platform, Selection
from envlock.model.errors import nearest
from envlock.model.facts.python import package_name
from envlock.project.declared.addresses import file_name, indexes, without_credentials
from envlock.project.declared.draft import Draft
from envlock.project.declared.matchspec import package_at, subdir
from envlock.project.declared.source import LOCK_FIX, Node, Source, beside, error, quoted
from envlock.project.declared.specifiers import clause
from envlock.project.declared.yaml_files import parse_yaml

_FIELD = re.compile(r"^(?:  )?(pypi|url|path|name|version): (.*)", re.MULTILINE)


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft, lock = Draft("pixi", source, platform), source.derive(_parse)
    if manifest := beside(source, "pixi.toml") or beside(source, "pyproject.toml"):
        draft.use_manifest(manifest)
    name = selection.environment or "default"
    if not (environment := lock["environments"].required()[name]) and name != "default":
        fix = nearest(name, environments(source))
        raise error(environment.line, f"there is no environment named {quoted(name)}", fix)
    # From version 7 a platform may have a name of the project's own.
    aliases = [
        p["name"].text()
        for p in lock["platforms"].members()
        if p["subdir"].text() == subdir(platform)
    ]
    lists = (environment["packages"][each] for each in (subdir(platform), *aliases))
    if not (entries := next(filter(None, lists), None)):
        draft.lacks_platform()
    for entry in entries.members() if entries else ():
        if entry["pypi"]:
            draft.dependencies.append(_pypi(entry))
        elif package := package_at(entry["conda"].text(), entry.line):
            draft.add_conda(package)
    return draft.finish(is_locked=True)


def environments(source: Source) -> list[str]:
    return [name for name, _ in source.derive(_parse)["environments"].items()]


def _parse(source: Source) -> Node:
    """Parse the environments. The packages' records after them are most of the file."""
    head, has_records, _ = source.text.partition("\npackages:")
    lock = parse_yaml(source, head)
    if not has_records or "\n<<<<<<< " in source.text:
        lock = parse_yaml(source)
        lock["packages"].required()
    return lock


def _records(source: Source) -> dict[str, dict[str, str]]:
    """Return the name and version of each of PyPI's packages, by address."""
    blocks = source.text.partition("\npackages:")[2].split("\n- ")
    records = (
        {key: value.strip("'\" ") for key, value in _FIELD.findall(block)}
        for block in blocks
        if block.startswith(("pypi:", "kind: pypi"))
    )
    return {each.get("pypi") or each.get("url") or each.get("path", ""): each for each in records}


def _pypi(entry: Node) -> Dependency:
    address, line = entry["pypi"].text(), entry.line
    record = entry.source.derive(_records).get(address, {})
    if not record.get("name"):
        raise error(line, "this package has no record under `packages`", LOCK_FIX)
    name, is_indexed = file_name(address), address.startswith(("https://", "http://"))
    return Dependency(
        package_name(record["name"]),
        clause("==", record.get("version", "")),
        tuple(entry["extras"].texts()),
        indexes=indexes(address.rpartition("/")[0], "only", line) if is_indexed else (),
        url="" if is_indexed else without_credentials(address.removeprefix("direct+")),
        wheels=(name,) if name.endswith(".whl") else (),
        line=line,
    )
