"""CUDA's runtime and driver, NVML and OpenCL each number their errors."""

import re

from envlock.knowledge.tables import Row, read_table
from envlock.model.frozen import frozen

APIS = {
    "cudart": "CUDA runtime",
    "cudart-old": "CUDA runtime before 10.1",
    "cuda-driver": "CUDA driver",
    "nvml": "NVML",
    "opencl": "OpenCL",
}


@frozen
class ApiError:
    api: str
    code: int
    symbol: str
    message: str


def numbered(code: int) -> list[ApiError]:
    """Return the errors with this number, which several APIs may share."""
    return [_error(row) for row in read_table("errors") if int(row["code"]) == code]


def named(words: str) -> list[ApiError]:
    """Return the errors with this symbol or exactly this message, in any letter case."""
    wanted = words.strip(" .").lower()
    columns = ("symbol", "message", "other_messages")
    rows = read_table("errors") if wanted else ()
    return [_error(r) for r in rows if any(r[c].strip(".").lower() == wanted for c in columns)]


def mentioned(text: str) -> list[ApiError]:
    """Return the errors whose symbol is in a text, or whose message ends it."""
    words, lower = set(re.findall(r"\w+", text)), text.rstrip(". ").lower()
    failures = (_error(row) for row in read_table("errors") if row["code"] != "0")
    return [
        error
        for error in failures
        if error.symbol in words or (" " in error.message and lower.endswith(error.message.lower()))
    ]


def symbols() -> set[str]:
    return {row["symbol"] for row in read_table("errors")}


def _error(row: Row) -> ApiError:
    return ApiError(row["api"], int(row["code"]), row["symbol"], row["message"])
