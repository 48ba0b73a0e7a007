"""`python -m envlock` runs the command."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a project's json.py would stand in for Python's.
    here = os.getcwd()  # noqa: PTH109
    sys.path[:] = sorted(sys.path, key=lambda entry: entry in ("", here))

    from envlock.cli import main

    main()
