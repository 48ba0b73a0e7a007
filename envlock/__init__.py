"""envlock says whether this machine will run this project, and if not, why."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from envlock.about import __version__

if TYPE_CHECKING:
    from envlock.api import Finding, InputError, Rejected, Result, check, require

__all__ = ["Finding", "InputError", "Rejected", "Result", "__version__", "check", "require"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'envlock' has no attribute {name!r}")
    # Workers and the pytest plugin import this package too, and must not pay for the API.
    from envlock import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return list(__all__)
