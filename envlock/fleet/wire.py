"""A request goes from the caller to a node, and an answer comes back.

The request is one word on the command line, which no shell alters and no login script can swallow.
The answer is marked lines among whatever else the node prints.
"""

import base64
import json
import re
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envlock.model import codec
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.network import Round
from envlock.model.packed import PACKED_MARK, pack, unpack
from envlock.model.request import Request

Answer = str | Path | Undetermined
"""An answer is a node's snapshot, as text or as a file, or the reason why there is none."""
Deliver = Callable[[str, Answer], None]
"""The function takes a node's name and its answer."""
Ask = Callable[[str, float, Deliver], None]
"""The function runs a shell command on each node, within a timeout in seconds, and delivers one
answer for each."""
Connection = tuple[Sequence[str], Ask]

_MARK = "envlock-answer:"
_PIECE = re.compile(rf"{_MARK}([A-Za-z0-9+/=]+|\.):")
_WIDTH = 800
"""srun cuts lines at 1,024 bytes."""
_MAX_BYTES = 10**7
_NOT_INSTALLED = re.compile(r"not found|No such file|No module named")
_MISSING_COMMAND = re.compile(
    r"""(?x)
      command\ not\ found:\ ([\w.+-]+)$                       # zsh:1: command not found: module
    | (?:^|:\ ) ([\w.+-]+):\ (?:[Cc]ommand\ )?not\ found\.?$  # sh: 1: module: not found
    """
)


def encode(request: Request, environ: Mapping[str, str], network_round: Round | None = None) -> str:
    """Pack a request, and variables for the node to set, free of the current folder.

    With a `network_round`, the node takes part in that round of the test, and probes nothing.
    """
    python = request.python
    # A bare name is left for each node's PATH, and `~` for its home folder.
    if python and not python.startswith("~") and ("/" in python or Path(python).exists()):
        python = str(Path(python).absolute())
    document = codec.encode(replace(request, python=python, root=request.root.absolute()))
    del document["is_bare"]  # It describes the caller's own envlock, and each node has another.
    if network_round:
        document["round"] = codec.encode(network_round)
    packed = zlib.compress(json.dumps(document | {"environ": dict(environ)}).encode())
    return base64.urlsafe_b64encode(packed).decode()


def decode(encoded: str) -> tuple[Request, dict[str, str], Round | None]:
    try:
        document = json.loads(zlib.decompress(base64.urlsafe_b64decode(encoded)))
        request = codec.decode(Request, document, "request")
        environ = codec.decode(dict[str, str], document.get("environ", {}), "environ")
        network_round = (
            codec.decode(Round, document["round"], "round") if "round" in document else None
        )
        return request, environ, network_round
    except (ValueError, zlib.error) as error:
        fix = "install the same release of envlock on the nodes as on the caller"
        raise InputError(f"cannot read the caller's request: {error}", fix=fix) from None


def timeout(request: Request) -> float:
    """Return the seconds that a node has to log in, start Python from a shared disk, and probe."""
    return request.timeout + max(5, request.timeout / 3)


def answer_lines(text: str) -> list[str]:
    packed = "".join(pack(text).split()[1:])
    pieces = [packed[start : start + _WIDTH] for start in range(0, len(packed), _WIDTH)]
    return [f"{_MARK}{piece}:" for piece in [*pieces, "."]]


class ReplyParser:
    """A parser picks one node's answer out of its output."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._stderr: deque[str] = deque(maxlen=3)

    def feed(self, line: str) -> str | Undetermined | None:
        """Take one line of output, and return the answer once its last line has come."""
        if not (found := _PIECE.search(line)):
            if line.strip():
                self._stderr.append(line.strip()[:300])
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
        """Return envlock's own error, which has up to three lines, or else the last line."""
        lines = list(self._stderr)
        start = next((n for n, line in enumerate(lines) if line.startswith("error: ")), -1)
        return " ".join(lines[start:])

    def ended(self, status: int) -> Undetermined:
        """Say why a node whose command has ended gave no answer."""
        found = _MISSING_COMMAND.search(self.stderr_tail)
        if found and not re.search("envlock|^python", name := found[1] or found[2]):
            fix = (
                f"leave it out of --remote-command, or first source the file that sets up `{name}`"
            )
            return Undetermined(f"its shell does not find `{name}`", self.stderr_tail, fix)
        if status == 127 or (status == 1 and _NOT_INSTALLED.search(self.stderr_tail)):
            fix = "install it where the node finds it; --remote-command says how to start it there"
            return Undetermined("envlock is not on this node", self.stderr_tail, fix)
        return Undetermined(f"it gave no answer, and exited with status {status}", self.stderr_tail)


def timed_out(seconds: float) -> Undetermined:
    fix = "look for a hung mount or driver on it; if it is only slow, raise --timeout"
    return Undetermined(f"it did not answer in {seconds:.0f} s", fix=fix)
