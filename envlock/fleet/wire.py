"""What passes between the caller and a node.

The order is one word on the command line, which no shell alters and no login script can swallow.
The answer is marked lines among whatever else the node prints.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envlock.model import codec
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.matrix import BinaryNeed, DataNeed
from envlock.model.request import Depth, DeviceChoice, Request
from envlock.model.result import PACKED_MARK, pack, unpack

Deliver = Callable[[str, str | Undetermined], None]
"""Takes a node's name, and its snapshot as JSON or the reason why there is none."""

_MARK = "envlock-answer:"
_PIECE = re.compile(rf"{_MARK}([A-Za-z0-9+/=]+|\.):")
_WIDTH = 800
"""srun cuts lines at 1,024 bytes."""
_MAX_BYTES = 10**7
_NOT_INSTALLED = re.compile(r"not found|No such file|No module named")


@dataclass(frozen=True)
class Order:
    """A `Request` as plain data, with nothing in it that depends on the current folder."""

    depth: Depth
    timeout: float
    python: str | None
    device: DeviceChoice
    skip: list[str]
    root: str
    facts: list[str]
    binaries: tuple[BinaryNeed, ...]
    data: tuple[DataNeed, ...]
    environ: dict[str, str] = field(default_factory=dict)
    uses_opencl: bool = False

    @staticmethod
    def of(request: Request, environ: Mapping[str, str]) -> Order:
        python = request.python
        # A bare name is left for each node's PATH, and `~` for its home folder.
        if python and not python.startswith("~") and ("/" in python or Path(python).exists()):
            python = str(Path(python).absolute())
        return Order(
            request.depth,
            request.timeout,
            python,
            request.device,
            sorted(request.skip),
            str(request.root.absolute()),
            sorted(request.facts),
            request.binaries,
            request.data,
            dict(environ),
            request.uses_opencl,
        )

    @staticmethod
    def read(word: str) -> Order:
        try:
            plain = json.loads(zlib.decompress(base64.urlsafe_b64decode(word)))
            return codec.decode(Order, plain, "order")
        except (ValueError, zlib.error) as error:
            fix = "install the same release of envlock on the nodes as on the caller"
            raise InputError(f"cannot read the caller's order: {error}", fix=fix) from None

    def word(self) -> str:
        packed = zlib.compress(json.dumps(codec.encode(self)).encode())
        return base64.urlsafe_b64encode(packed).decode()

    def request(self) -> Request:
        named = Path(self.root), frozenset(self.facts), self.binaries, self.data
        skip = frozenset(self.skip)
        return Request(
            self.depth, self.timeout, self.python, self.device, skip, *named, self.uses_opencl
        )

    @property
    def reply_timeout(self) -> float:
        """Seconds for a node to log in, start Python from a shared file system, and probe."""
        return self.timeout + max(5, self.timeout / 3)


def answer_lines(text: str) -> list[str]:
    packed = "".join(pack(text).split()[1:])
    pieces = [packed[start : start + _WIDTH] for start in range(0, len(packed), _WIDTH)]
    return [f"{_MARK}{piece}:" for piece in [*pieces, "."]]


class Listener:
    """Picks one node's answer out of its output."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._stderr: deque[str] = deque(maxlen=3)

    def hear(self, line: str) -> str | Undetermined | None:
        """The answer, once its last line has come."""
        if not (found := _PIECE.search(line)):
            self._stderr.extend([line.strip()[:300]] if line.strip() else [])
            return None
        if found[1] != "." and len(self._pieces) * _WIDTH < _MAX_BYTES:
            self._pieces.append(found[1])
            return None
        try:
            return unpack(" ".join([PACKED_MARK, *self._pieces]), _MAX_BYTES)
        except ValueError as error:
            return Undetermined("its answer is damaged", str(error), "run it again")

    @property
    def stderr_tail(self) -> str:
        """envlock's own error, which has up to three lines, or else the last line."""
        lines = list(self._stderr)
        start = next((n for n, line in enumerate(lines) if line.startswith("error: ")), -1)
        return " ".join(lines[start:])

    def ended(self, status: int) -> Undetermined:
        """Why a node whose command has ended gave no answer."""
        if status == 127 or (status == 1 and _NOT_INSTALLED.search(self.stderr_tail)):
            fix = "install it where the node finds it; --remote-command says how to start it there"
            return Undetermined("envlock is not on this node", self.stderr_tail, fix)
        return Undetermined(f"it gave no answer, and exited with status {status}", self.stderr_tail)


def late(seconds: float) -> Undetermined:
    fix = "look for a hung mount or driver on it; if it is only slow, raise --timeout"
    return Undetermined(f"it did not answer in {seconds:.0f} s", fix=fix)
