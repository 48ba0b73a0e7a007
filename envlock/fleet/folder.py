"""The folder transport takes each file as a node's answer, and `--save` writes such files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from envlock.fleet.wire import Connection, Deliver
from envlock.model import codec
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.hostnames import without_hosts
from envlock.model.network import Exchange
from envlock.model.nodesets import MAX_NODES
from envlock.model.privacy import mask_for, masked
from envlock.model.result import FLEET_FORMAT
from envlock.model.snapshot import Snapshot

_SUFFIXES = (".json", ".md", ".txt", ".lock", ".toml", ".log", ".out")
_OUTPUT_SUFFIXES = (".html", ".xml", ".prom")
_SILENCE = "envlock-silent-node"
_FIX = "give a folder with a file for each node, from `envlock check -o DIR/$(hostname).json`"


def connect(nodes: Sequence[str] | None, folder: str) -> Connection:
    files = files_by_node(folder)
    wanted = nodes or sorted(files)

    def ask(command: str, timeout: float, deliver: Deliver) -> None:
        for node in wanted:
            deliver(node, files.get(node) or Undetermined("the folder has no file for it"))

    return wanted, ask


def files_by_node(folder: str) -> dict[str, Path]:
    """Return the folder's files, each under its name without the suffix."""
    try:
        paths = [p for p in Path(folder).iterdir() if _is_node(p)]
    except OSError as error:
        raise InputError(f"cannot list it: {error.strerror}", where=folder, fix=_FIX) from None
    if not paths:
        raise InputError("it holds no file", where=folder, fix=_FIX)
    if len(paths) > MAX_NODES:
        message = f"it holds more than the limit of {MAX_NODES:,} files"
        raise InputError(message, where=folder, fix=_FIX)
    files: dict[str, Path] = {}
    for path in sorted(paths):
        name = path.stem if path.suffix.lower() in _SUFFIXES else path.name
        if files.setdefault(name, path) != path:
            message = f"{files[name].name} and {path.name} are both for the node {name}"
            raise InputError(message, where=folder, fix="move the older one away")
    return files


def _is_node(path: Path) -> bool:
    """Say whether a file is a node's, and not a README, a hidden file or this command's output."""
    if path.name.lower().startswith((".", "readme")) or path.suffix.lower() in _OUTPUT_SUFFIXES:
        return False
    try:
        if not path.is_file():
            return not path.is_dir()
        with path.open("rb") as file:
            return f'"{FLEET_FORMAT}"'.encode() not in file.read(100)
    except OSError:
        return True


class SavedFleet:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        try:
            if not folder:
                raise InputError("it names no folder", where="--save", fix="give one")
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._refusal(error) from None

    def write(self, node: str, answer: Snapshot | Undetermined) -> None:
        """Write a node's snapshot, or why it gave none, so that it is not forgotten."""
        if isinstance(answer, Snapshot):
            nameless = replace(answer, exchanges=list(_nameless(node, answer.exchanges)))
            document = masked(nameless.to_dict(), mask_for(answer))
        else:
            why = replace(answer, reason=without_hosts(answer.reason, {node: "<host>"}))
            silence = {"format": _SILENCE, "version": 1, **codec.encode(why)}
            document = masked(silence, mask_for(Snapshot(), why.reason))
        try:
            (self._folder / f"{node}.json").write_text(json.dumps(document, indent=2) + "\n")
        except OSError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: OSError) -> InputError:
        message, fix = f"cannot write there: {error.strerror}", "give --save another folder"
        return InputError(message, where=str(self._folder), fix=fix)


def _nameless(node: str, exchanges: Sequence[Exchange]) -> Iterator[Exchange]:
    """Number a node's partners, since its file can be shared like any report."""
    partners = dict.fromkeys(exchange.partner for exchange in exchanges if exchange.partner)
    names = {partner: f"<partner {number}>" for number, partner in enumerate(partners, 1)}
    for exchange in exchanges:
        detail = without_hosts(exchange.detail, names | {node: "<host>"})
        yield replace(exchange, partner=names.get(exchange.partner, ""), detail=detail)


def read_silence(text: str) -> Undetermined | None:
    """Read the file of a node that gave no snapshot, if the text is one."""
    try:
        is_silence = f'"{_SILENCE}"' in text[:100]
        return codec.decode(Undetermined, json.loads(text), "file") if is_silence else None
    except ValueError as error:
        return Undetermined("its file cannot be read", str(error))
    except RecursionError:
        return Undetermined("its file cannot be read", "it nests too deep")
