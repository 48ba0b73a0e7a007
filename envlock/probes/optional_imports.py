"""A failed import in a log is not the cause of a crash if the code around it goes on."""

from envlock.formats import python_source
from envlock.formats.source import FormatError


def is_optional_import(place: str) -> bool:
    """Say whether the code at `FILE:LINE` goes on after an import has failed."""
    file, _, line = place.rpartition(":")
    try:
        code = python_source.parse_module(python_source.read_code(file))
        return python_source.outlives_import_error(code, int(line))
    except (OSError, FormatError, ValueError, RecursionError):
        return False
