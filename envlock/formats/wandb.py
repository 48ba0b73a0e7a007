"""A `.wandb` file is a log in LevelDB's framing, whose records are protocol buffers.

The few fields that are read have their numbers from wandb's `wandb_internal.proto`. The protobuf
library would need wandb's generated classes, and is pinned by the frameworks beside envlock.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from envlock.formats.leveldb.coding import LevelDBError, counted, parsing, varint
from envlock.formats.leveldb.log import Records, seek_record

Schema = Mapping[int, tuple[str, Any]]
"""Each field has a name and a type: `str`, `int`, a schema, `dict` for a map, or a list of one."""

_HEADER = b":W&B\xe1\xbe\x00"
_END_LENGTH = 4 * 2**20
"""A run is described in its first seconds and ended in its last, with any number of GB between."""
_VARINT, _COUNTED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_PAIR: Schema = {1: ("key", str), 2: ("value", str)}
_ENVIRONMENT: Schema = {
    1: ("os", str),
    2: ("python", str),
    3: ("startedAt", {1: ("seconds", int)}),
    4: ("docker", str),
    5: ("args", [str]),
    6: ("program", str),
    7: ("codePath", str),
    8: ("codePathLocal", str),
    9: ("git", {2: ("commit", str)}),
    12: ("host", str),
    13: ("username", str),
    14: ("executable", str),
    17: ("cpu_count_logical", int),
    18: ("gpu", str),
    19: ("gpu_count", int),
    21: ("memory", {1: ("total", int)}),
    22: ("cpu", {3: ("model", str)}),
    23: ("apple", {1: ("name", str), 7: ("ramTotalBytes", int)}),
    24: ("gpu_nvidia", [{1: ("name", str), 2: ("memoryTotal", int)}]),
    25: ("cudaVersion", str),
    26: ("gpu_amd", [{8: ("series", str)}]),
    27: ("slurm", dict),
    199: ("writerId", str),
}
_RECORD: Schema = {
    18: ("exit", {1: ("code", int), 2: ("seconds", int), 4: ("milliseconds", int)}),
    26: ("environment", _ENVIRONMENT),
}


@dataclass
class RunLog:
    metadata: dict[str, Any] = field(default_factory=dict)
    """The keys are those of `wandb-metadata.json`, which older releases write instead."""
    exit_code: int | None = None
    seconds: int | None = None
    """The run lasted this long."""
    damage: str = ""
    """Reading stopped for this reason. A log that is only cut short has none."""


def read_log(file: BinaryIO) -> RunLog:
    log = RunLog()
    try:
        with parsing("the log"):
            for record in _both_ends(file):
                _add(log, _decode(record, _RECORD))
    except LevelDBError as error:
        log.damage = error.detail
    return log


def _both_ends(file: BinaryIO) -> Iterator[bytes]:
    if not _HEADER.startswith(file.read(len(_HEADER))):
        raise ValueError("does not start as wandb's logs do")
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for record, place in Records(file, skip=len(_HEADER), checksum=zlib.crc32):
        yield bytes(record)
        if _END_LENGTH < place < size - 2 * _END_LENGTH:
            skip = seek_record(file, size - _END_LENGTH)
            yield from (bytes(last) for last, _ in Records(file, skip=skip, checksum=zlib.crc32))
            return


def _add(log: RunLog, record: dict[str, Any]) -> None:
    # The hardware comes in a later record. Other writers of a shared run are other machines.
    if (more := record.get("environment")) is not None:
        writers = {each.get("writerId") for each in (log.metadata, more)}
        if len(writers - {None}) < 2:
            log.metadata |= more
    if (ending := record.get("exit")) is not None:
        code = ending.get("code", 0)
        log.exit_code = code - 2**64 if code >= 2**63 else code
        log.seconds = ending.get("milliseconds", 0) // 1000 or ending.get("seconds", 0)


def _decode(data: bytes, schema: Schema) -> dict[str, Any]:
    message: dict[str, Any] = {}
    for number, raw in _fields(data):
        if number not in schema:
            continue
        name, kind = schema[number]
        if kind is dict:
            pair = _value(raw, _PAIR)
            message.setdefault(name, {})[pair.get("key", "")] = pair.get("value", "")
        elif isinstance(kind, list):
            message.setdefault(name, []).append(_value(raw, kind[0]))
        else:
            message[name] = _value(raw, kind)
    return message


def _value(raw: int | bytes, kind: Any) -> Any:
    if isinstance(raw, int) != (kind is int):
        raise ValueError("holds a field of an unexpected type")
    if isinstance(raw, int):
        return raw
    return raw.decode(errors="replace") if kind is str else _decode(raw, kind)


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        key, at = varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            value, at = varint(data, at)
            yield number, value
        elif wire_type == _COUNTED:
            start, at = counted(data, at)
            yield number, data[start:at]
        elif wire_type in _FIXED_LENGTHS:
            at += _FIXED_LENGTHS[wire_type]
        else:
            raise ValueError("holds a record that is no protocol buffer")
