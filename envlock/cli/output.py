"""Results go to standard output or a file; everything else goes to standard error."""

import atexit
import contextlib
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn, TextIO

from envlock.commands import Reply, StartError
from envlock.model.errors import InputError
from envlock.render import Style

_QUIET_SECONDS = 0.8


def exit_after(command: Callable[[], object]) -> NoReturn:
    """Run the process's one command, and turn whatever ends it into a message and a status."""
    # Most objects live until exit. Sparing the collector its walks over them saves time.
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    set_up_streams()
    # As an exception, a request to stop still ends the workers and removes scratch folders.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        command()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(describe_failure(error))
    sys.exit(0)


def set_up_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file or a pipe its code page and CRLF, unlike `-o`.
            is_redirected = sys.platform == "win32" and not stream.isatty()
            if is_redirected and not os.environ.get("PYTHONIOENCODING"):
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


def write(reply: Reply, output: str | None = None) -> int:
    """Print a command's reply, with its text in the file `output`, and return its exit status."""
    for message in reply.before:
        say(message)
    if reply.file:
        path, content = reply.file
        emit(content, path)
        if path == "-":
            return reply.status
    if reply.text is not None:
        emit(reply.text, output)
    for message in reply.after:
        say(message)
    if reply.summary and output not in (None, "-"):
        say(f"{reply.summary}; wrote {output}")
    return reply.status


def emit(text: str | bytes, path: str | None = None) -> None:
    if path is None or path in ("-", "/dev/stdout"):
        if isinstance(text, bytes) and sys.stdout and sys.stdout.isatty():
            raise InputError("it is no text for a terminal", fix="name a file with -o")
        _write(sys.stdout, text)
    else:
        from envlock.project.files import write_atomically

        write_atomically(path, text)


def say(text: str) -> None:
    with contextlib.suppress(InputError):
        _write(sys.stderr, text.rstrip("\n") + "\n")


def style_for(output: str | None, all_packages: bool = False) -> Style:
    return Style(output is None and wants_colour(sys.stdout), all_packages)


def wants_colour(stream: TextIO | None) -> bool:
    on_terminal = stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    understood = os.name != "nt" or "WT_SESSION" in os.environ
    return on_terminal and understood and not os.environ.get("NO_COLOR")


def describe_failure(error: Exception) -> int:
    """Print an error, and return the exit status, which is never 1: that means rejected."""
    from envlock.render.text import error_text, plain

    if isinstance(error, InputError):
        say(error_text(error))
        return error.status if isinstance(error, StartError) else 2
    if os.environ.get("ENVLOCK_DEBUG"):
        import traceback

        traceback.print_exception(error)
    say(
        f"error: envlock itself failed, so the machine is not judged: "
        f"{type(error).__name__}: {plain(error)[:1000]}\n"
        "  fix: run it again with ENVLOCK_DEBUG=1, and report what that prints"
    )
    return 3


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[tuple[str, int, int]], None]]:
    """Show on a terminal what a slow run is doing. A quick run does not even import rich."""
    latest = [("looking at this machine", 0, 0)]
    finished = threading.Event()

    def report(step: tuple[str, int, int]) -> None:
        latest[0] = step

    def show() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        from envlock.render.text import plain

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as display:
            task = display.add_task(latest[0][0], total=None)
            while not finished.wait(0.1):
                text, done, total = latest[0]
                display.tasks[0].total = total or None
                display.update(task, description=plain(text), completed=done, refresh=True)

    thread = threading.Thread(target=show, daemon=True)
    if sys.stderr is not None and sys.stderr.isatty():
        thread.start()
    try:
        yield report
    finally:
        finished.set()
        if thread.is_alive():
            thread.join(1)


def _is_closed_pipe(error: OSError) -> bool:
    closed = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
    return error.errno in closed


def _write(stream: TextIO | None, text: str | bytes) -> None:
    if stream is None:
        return
    try:
        if isinstance(text, bytes):
            stream.buffer.write(text)
        else:
            stream.write(text)
        stream.flush()
    except OSError as error:
        # Otherwise Python's last flush would fail too, and replace the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not _is_closed_pipe(error):
            message = f"cannot write the output: {error.strerror}"
            raise InputError(message, fix="send it somewhere else") from None
