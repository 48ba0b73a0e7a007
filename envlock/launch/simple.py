"""On Windows the console sends Ctrl-C to the command itself, so only its errors need care."""

import contextlib
import os
import signal
import subprocess
import threading

from envlock.launch import TAIL_SIZE, Exit, whole_lines
from envlock.model.programs import decode_output

_DRAIN_SECONDS = 2
"""What the command has left running can keep its errors open for ever."""


class SimpleLauncher:
    def __init__(self) -> None:
        self._tail = b""
        self._request = 0
        self._copier = threading.Thread(target=self._copy, daemon=True)

    def start(self, program: str, argv: list[str], environ: dict[str, str]) -> None:
        for name in ("SIGINT", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._note)
        # A pipe in place of a console would cost the command its colours and progress bars.
        errors = None if os.isatty(2) else subprocess.PIPE
        self._process = subprocess.Popen([program, *argv[1:]], stderr=errors, env=environ)
        self._copier.start()

    def wait(self) -> Exit:
        code = self._process.wait()
        self._copier.join(_DRAIN_SECONDS)
        return Exit(code, decode_output(whole_lines(self._tail)).encode(), self._request)

    def _note(self, number: int, _: object) -> None:
        self._request = number

    def _copy(self) -> None:
        if (errors := self._process.stderr) is None:
            return
        while chunk := os.read(errors.fileno(), TAIL_SIZE):
            self._tail = (self._tail + chunk)[-TAIL_SIZE:]
            with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
                stream.write(chunk)
