"""Every export starts from checked pins, and the list of what no file can carry."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from envlock.model.errors import InputError
from envlock.model.facts.driver import DRIVER_VERSION
from envlock.model.facts.env import NUMERIC, env
from envlock.model.facts.frameworks import TORCH
from envlock.model.facts.host import MATLAB_RELEASE, ROCM_VERSION, TOOLKIT_VERSION
from envlock.model.facts.opencl import OPENCL_DEVICE
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.model.installs import PackageSource, conda_pin, own_index, pip_pin
from envlock.model.privacy import SECRET, unmasked
from envlock.model.readings import ALL_PACKAGES, PACKAGE_SOURCES
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.render.text import plain

_WORD = re.compile(r"\w[\w.+!-]*", re.ASCII)
_CHANNEL = re.compile(r"[\w/][\w.:/%~+-]*", re.ASCII)
_PATH = re.compile(r"(?!.* [-#])[\w./~<][\w ./~@+:,=()<>-]*")
_ESCAPED_BYTE = re.compile(r"\\udc[89a-f][0-9a-f]")
_HIDDEN_IN_ADDRESS = re.compile(rf"(?!file:)\w+://.*?({SECRET}|<user>|<host>|<uuid>)")
_ONLY_ON_CONDA = ("cudatoolkit", "cudnn", "nccl", "pytorch", "pytorch-cuda")


@dataclass
class LockedSetup:
    snapshot: Snapshot
    name: str
    python: str = ""
    pip: list[list[str]] = field(default_factory=list)
    """Each package has its arguments for pip, in which `${HOME}` stands for the home folder."""
    indexes: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    @property
    def pip_options(self) -> list[str]:
        """A list of some of the packages leaves pip to find what they need."""
        return ["--no-deps"] if ALL_PACKAGES in self.snapshot.facts.complete else []

    def heading(self, how: str, also: Iterable[str] = ()) -> list[str]:
        """Return the opening comment, in the syntax that all the exports share."""
        lost = [*_beyond_any_file(self.snapshot), *self.left_out, *also]
        lines = ["This file cannot carry:", *(f"  - {line}" for line in lost)]
        lines += [f"It was made from {self.name}. Use it with:", f"  {how}"]
        # A backslash at the end would join the next line to the comment.
        return ["# " + plain(line).rstrip("\\") for line in lines]


def setup_of(snapshot: Snapshot, name: str, user: str) -> LockedSetup:
    """Check and sort the pins of a locked snapshot. `user` replaces a masked name in a path."""
    setup = LockedSetup(snapshot, name)
    if python := snapshot.get(PYTHON_VERSION):
        setup.python = _checked(str(python), _WORD, name)
    sources = {source.package: source for source in snapshot.package_sources}
    for installed, version in _packages(snapshot):
        source = sources.get(installed)
        if _ESCAPED_BYTE.search(f"{installed} {version} {source.location if source else ''}"):
            setup.left_out.append(f"{installed} {version}, whose name or origin is not UTF-8")
            continue
        _checked(str(version), _WORD, name)
        if source and (hidden := _HIDDEN_IN_ADDRESS.match(source.location)):
            setup.left_out.append(f"the {hidden[1]} part of the address of {installed}")
        if source and source.kind == "conda":
            _add_conda(setup, version, source)
        elif (
            source or PACKAGE_SOURCES in snapshot.facts.complete or installed not in _ONLY_ON_CONDA
        ):
            _add_pip(setup, _checked(installed, _WORD, name), version, source, user)
    setup.left_out += _unpinned(snapshot)
    for variable in sorted(NUMERIC):
        if (value := snapshot.get(env(variable))) is None:
            continue
        if unmasked(value, "", "") != value:
            setup.left_out.append(f"{variable}={value}, which holds a path of its user's")
        elif _ESCAPED_BYTE.search(value):
            setup.left_out.append(f"{variable}={value}, which is not UTF-8")
        else:
            setup.variables[variable] = _checked(value, re.compile("[^\x00-\x1f]*"), name)
    return setup


def _packages(snapshot: Snapshot) -> list[tuple[str, Version]]:
    found = {"torch": snapshot.get(TORCH.version)} | {
        fact.name.removeprefix("package."): value
        for fact, value in snapshot.facts.items()
        if fact.name.startswith("package.")
    }
    # Debian's virtualenv once left this name behind, and no index has it.
    found.pop("pkg-resources", None)
    return sorted((name, v) for name, v in found.items() if isinstance(v, Version))


def _unpinned(snapshot: Snapshot) -> Iterator[str]:
    for name, value in sorted(snapshot.facts.values.items()):
        if name.startswith("package.") and isinstance(value, Unknown):
            # A probe's reason holds paths of its user's.
            record = snapshot.facts.provenance.get(name)
            why = f": {value.reason}" if record and record.origin == "tool" else ""
            yield f"{name.removeprefix('package.')}, whose version is not known{why}"


def _add_conda(setup: LockedSetup, version: Version, source: PackageSource) -> None:
    if package(source.name or source.package) is not package(source.package):
        return
    for word in filter(None, (source.name or source.package, source.revision)):
        _checked(word, _WORD, setup.name)
    channels = source.location.split(",")
    if not all(map(_CHANNEL.fullmatch, channels)):
        source, channels = replace(source, location=""), []
    setup.conda.append(conda_pin(version, source))
    setup.channels = list(dict.fromkeys(setup.channels + channels))


def _add_pip(
    setup: LockedSetup, name: str, version: Version, source: PackageSource | None, user: str
) -> None:
    if source is None:
        index = own_index(name, version)
        if index and index not in setup.indexes:
            setup.indexes.append(index)
    elif source.is_local:
        if not _PATH.fullmatch(source.location):
            setup.left_out.append(f"{name} {version}, whose folder's name pip cannot take")
            return
        if source.commit:
            changed = ", with changes" if source.is_modified else ""
            setup.left_out.append(f"the checkout of {name}, at commit {source.commit}{changed}")
        source = replace(source, location=unmasked(source.location, "${HOME}", user))
    else:
        address = quote(source.location, safe="/:@%+~<>=?&")
        source = replace(
            source,
            location=unmasked(address, "${HOME}", quote(user)),
            revision=quote(source.revision),
            subdirectory=quote(source.subdirectory),
        )
    setup.pip.append(pip_pin(name, version, source))


def _checked(value: str, form: re.Pattern[str], name: str) -> str:
    if not form.fullmatch(value):
        message = f"`{value}` is not a name, version or value that could have been installed"
        raise InputError(message, where=name, fix="write the file again with `envlock lock`")
    return value


def _beyond_any_file(snapshot: Snapshot) -> Iterator[str]:
    yield f"the GPU: {', '.join(snapshot.gpu_models()) or 'none is recorded'}"
    yield f"the driver: {snapshot.get(DRIVER_VERSION) or 'none is recorded'}"
    yield f"MATLAB: {snapshot.get(MATLAB_RELEASE) or 'none is recorded'}"
    yield f"the data: {', '.join(store.path for store in snapshot.data) or 'none is recorded'}"
    for label, fact in (("the CUDA toolkit", TOOLKIT_VERSION), ("ROCm", ROCM_VERSION)):
        if version := snapshot.get(fact):
            yield f"{label}: {version}"
    yield from (f"the OpenCL device: {device.get(OPENCL_DEVICE)}" for device in snapshot.opencl)
    if snapshot.numerics:
        yield "the bits that it computes; `envlock check --depth full` compares them with a lock"
    if ALL_PACKAGES not in snapshot.facts.complete:
        yield "the packages that its source leaves out; a lock lists them all"
    elif PACKAGE_SOURCES not in snapshot.facts.complete:
        yield "where each package came from; a lock records that"
