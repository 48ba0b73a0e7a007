"""The headline figures, each as a ratio to its peer: `python -m benchmarks`."""

import tempfile
from pathlib import Path

from benchmarks import check, data, packages

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check.beside_collect_env(Path(scratch))
        packages.beside_collect_env(Path(scratch))
    check.beside_typer()
    data.many_rows()
