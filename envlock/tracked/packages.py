"""wandb's list of packages, and conda's beside it, become facts as envlock's probe gives them."""

import re
from collections import defaultdict
from pathlib import Path

from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.frameworks.torch import conda_build, tagged_build
from envlock.model.facts.frameworks import FRAMEWORKS, TORCH
from envlock.model.facts.python import PYTHON_PATH, PYTHON_VERSION, package, package_name, pypi_name
from envlock.model.installs import PackageSource
from envlock.model.privacy import without_credentials
from envlock.model.readings import ALL_PACKAGES, Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, some_of
from envlock.project.declared.source import Node, check_size, load
from envlock.project.declared.yaml_files import parse_yaml
from envlock.tracked.stating import Stating

# What pip leaves of a failed removal starts with `-` or `~`, and is no package.
_PIN = re.compile(r"([A-Za-z0-9][\w.-]{0,200})==(\w[\w.+!-]{0,100})", re.ASCII)
_CONDA_PIN = re.compile(r"(?:\S+::)?(\w[\w.+-]*)=(\w[\w.+!]*)(?:=(\w[\w.+]*))?", re.ASCII)
_IN_SETUPTOOLS = re.compile(
    r"""autocommand | backports-tarfile | importlib-(metadata|resources) | inflect | jaraco-\w+
    | more-itertools | ordered-set | packaging | platformdirs | tomli | typeguard
    | typing-extensions | wheel | zipp""",
    re.VERBOSE,
)

Pin = tuple[str, str]


def state_listed(facts: Readings, path: Path) -> None:
    """State the packages of wandb's `requirements.txt`, which lists all that Python could find."""
    source = load(path)
    check_size(source.line(1), count=len(source.lines))
    lines = [line.strip() for line in source.lines if line.strip()]
    pins = [(package_name(pin[1]), pin[2]) for pin in map(_PIN.fullmatch, lines) if pin]
    # Some releases sort the list. The others keep the order of the import path.
    is_sorted = lines == sorted(lines)
    state = Stating(facts, path.name)
    for name, versions in _candidates(pins if is_sorted else _installed(pins), is_sorted).items():
        state.unknown(package(name), f"{path.name} lists it as {some_of(versions)}")
        if len(versions) == 1:
            state.value(package(name), versions[0])
    if pins:
        facts.complete.add(ALL_PACKAGES)


def _installed(pins: list[Pin]) -> list[Pin]:
    """Leave out setuptools' private copies, whose folder joins the path once it is imported."""
    names = [name for name, _ in pins]
    if "jaraco-text" not in names:
        return pins
    start = end = len(names) - 1 - names[::-1].index("jaraco-text")

    def extends(at: int) -> bool:
        name = names[at] if 0 <= at < len(names) else ""
        return bool(_IN_SETUPTOOLS.fullmatch(name)) and name not in names[start:end]

    while extends(end):
        end += 1
    while extends(start - 1):
        start -= 1
    return pins[:start] + pins[end:] if "autocommand" in names[start:end] else pins


def _candidates(pins: list[Pin], is_sorted: bool) -> dict[str, list[str]]:
    """Return the versions that may have been imported: all those in a name's first folder.

    Python lists one folder's copies of a package together, so a later one is in another folder.
    """
    found: dict[str, list[str]] = defaultdict(list)
    last_seen: dict[str, int] = {}
    for at, (name, version) in enumerate(pins):
        if is_sorted or last_seen.get(name, at - 1) == at - 1:
            last_seen[name] = at
            if version not in found[name]:
                found[name].append(version)
    return found


def add_conda(snapshot: Snapshot, path: Path) -> None:
    """Add what `conda env export` printed, if that is about the run's own environment."""
    document = parse_yaml(load(path))
    entries = [each for each in document["dependencies"].members() if not each.is_table]
    pins = [pin for each in entries if (pin := _CONDA_PIN.fullmatch(each.text()))]
    python = next((pin[2] for pin in pins if pin[1] == "python"), "")
    if not _is_runs_own(snapshot, python, document["prefix"].text()):
        snapshot.remarks.append(f"{path.name} is not about the run's Python, and was not read")
        return
    state, from_pip = Stating(snapshot.facts, path.name), _from_pip(document)
    channels = ",".join(map(without_credentials, document["channels"].texts()))
    is_listed = ALL_PACKAGES in snapshot.facts.complete
    for name, version in () if is_listed else from_pip.items():
        state.value(package(name), version)
    for spelt, version, build in (pin.groups("") for pin in pins):
        own = package_name(spelt)
        for name in dict.fromkeys((own, pypi_name(own))):
            if package(name).name not in snapshot.facts.values and (name == own or not is_listed):
                state.value(package(name), version)
            # pip may have replaced it, or the user's own folder may hold another release.
            if name in from_pip or not _is_release(snapshot.get(package(name)), version):
                continue
            state.value(package(own), version)
            source = PackageSource(name, "conda", channels, build, "" if name == spelt else spelt)
            snapshot.package_sources.append(source)


def _is_runs_own(snapshot: Snapshot, python: str, prefix: str) -> bool:
    """conda exports the shell's active environment, whichever Python was started."""
    executable = (snapshot.get(PYTHON_PATH) or "").replace("\\", "/").lower()
    home = re.sub(r"(/bin)?/[^/]*$", "", executable)
    is_elsewhere = prefix and executable and home != prefix.replace("\\", "/").lower()
    return _is_release(snapshot.get(PYTHON_VERSION), python) and not is_elsewhere


def _from_pip(document: Node) -> dict[str, str]:
    tables = (each for each in document["dependencies"].members() if each.is_table)
    pins = (_PIN.fullmatch(text) for table in tables for text in table["pip"].texts())
    return {package_name(pin[1]): pin[2] for pin in pins if pin}


def _is_release(version: Version | None, text: str) -> bool:
    try:
        return version == Version.parse(text)
    except ValueError:
        return False


def state_frameworks(snapshot: Snapshot, file: str) -> None:
    """State each framework from its packages. A version without a tag says nothing of its build."""
    facts, state = snapshot.facts, Stating(snapshot.facts, file)
    for framework in FRAMEWORKS:
        own = rf"package\.(?:{framework.name}|{spec_of(framework.name).listed_as})"
        names = sorted(name for name in facts.values if re.fullmatch(own, name))
        if not names and ALL_PACKAGES in facts.complete:
            state.absent(*framework.facts)
        elif names and framework.version.name not in facts.values:
            if isinstance(version := facts.values[names[-1]], Version):
                # PyPI's torch 2.5.1 calls itself 2.5.1+cu124.
                state.value(framework.version, str(version), "prefix")
            else:
                state.unknown(framework.version, version.reason)
    if torch := snapshot.get(TORCH.version):
        builds = (each.revision for each in snapshot.package_sources if each.package == TORCH.name)
        for fact, value in (tagged_build(torch) or conda_build(next(builds, ""))).items():
            state.absent(fact)
            state.value(fact, value, "prefix")
