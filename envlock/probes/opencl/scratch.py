"""Temporary folders that last as long as the context."""

from __future__ import annotations

import shutil
import tempfile
from functools import partial
from pathlib import Path

from envlock.probes.context import ProbeContext


def scratch_folder(context: ProbeContext) -> Path:
    """Raises OSError."""
    folder = tempfile.mkdtemp(prefix="envlock-opencl-")
    context.on_close(partial(shutil.rmtree, folder, ignore_errors=True))
    return Path(folder)
