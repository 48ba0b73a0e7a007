"""The manifest is a log of edits that add and remove the store's tables."""

from dataclasses import dataclass, field
from typing import NamedTuple

from envlock.formats.leveldb.coding import TAG_SIZE, LevelDBError, Opener, counted, parsing, varint
from envlock.formats.leveldb.log import Records

_COMPARATOR, _LOG, _NEXT_FILE, _SEQUENCE, _POINTER, _REMOVED, _ADDED, _OLD_LOG = *range(1, 8), 9


class TableInfo(NamedTuple):
    """The manifest records a table's range of keys, its file number and its size."""

    smallest: bytes
    largest: bytes
    number: int
    size: int


@dataclass
class Manifest:
    name: str
    comparator: str = ""
    numbers: dict[int, int] = field(default_factory=dict)
    tables: dict[tuple[int, int], TableInfo] = field(default_factory=dict)
    """The tables are keyed by level and file number."""
    torn: bool = False

    @property
    def log(self) -> int:
        return self.numbers[_LOG]

    def replays(self, log: int) -> bool:
        """Say whether the log of this number holds records that are in no table yet."""
        return log >= self.log or log == self.numbers.get(_OLD_LOG)


def read_manifest(name: str, opener: Opener) -> Manifest:
    manifest = Manifest(name)
    with opener(name) as file, parsing(name):
        records = Records(file)
        for edit, _ in records:
            _apply(bytes(edit), manifest)
    manifest.torn = records.torn
    if not manifest.numbers.keys() >= {_LOG, _NEXT_FILE, _SEQUENCE}:
        raise LevelDBError("cut", name, "ends before it has described the store")
    return manifest


def _apply(edit: bytes, manifest: Manifest) -> None:
    at = 0
    while at < len(edit):
        tag, at = varint(edit, at)
        if tag == _COMPARATOR:
            start, at = counted(edit, at)
            manifest.comparator = edit[start:at][:100].decode(errors="replace")
            continue
        number, at = varint(edit, at)
        if tag in (_LOG, _NEXT_FILE, _SEQUENCE, _OLD_LOG):
            manifest.numbers[tag] = number
        elif tag == _POINTER:
            _, at = counted(edit, at)
        elif tag == _REMOVED:
            table, at = varint(edit, at)
            manifest.tables.pop((number, table), None)
        elif tag == _ADDED:
            info, at = _table_info(edit, at)
            manifest.tables[number, info.number] = info
        else:
            raise ValueError(f"holds a field that LevelDB does not know ({tag})")


def _table_info(edit: bytes, at: int) -> tuple[TableInfo, int]:
    number, at = varint(edit, at)
    size, at = varint(edit, at)
    start, at = counted(edit, at)
    smallest = edit[start:at][:-TAG_SIZE]
    start, at = counted(edit, at)
    return TableInfo(smallest, edit[start:at][:-TAG_SIZE], number, size), at
