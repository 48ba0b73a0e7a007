"""PyTorch refuses to start CUDA with allocator settings that it cannot parse.

The options come from `c10/core/AllocatorConfig` and `c10/cuda/CUDAAllocatorConfig`, and from the
wheels of 2.0.1, 2.1.2, 2.6.0, 2.8.0, 2.9.1 and 2.14.1.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from envlock.model.values import Version

NEWEST_KNOWN = Version.parse("2.14")
FIRST_WITH_SETTINGS = Version.parse("1.10")
FIRST_WITH_SHORT_NAME = Version.parse("2.10")
"""From this release on, the CUDA allocator also reads PYTORCH_ALLOC_CONF."""

_FIRST_STRICT = Version.parse("2.0")
"""Earlier releases pass over what they cannot split into an option and its value."""
_SMALLEST_SPLIT = 20
_NUMBER = r"[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d+)?"


class Refusal(NamedTuple):
    entry: str
    reason: str
    is_unknown_option: bool = False


class _Values(NamedTuple):
    wanted: str
    accepts: Callable[[str], object]


def _number(wanted: str, holds: Callable[[float], bool]) -> _Values:
    # C++ reads the number that a value starts with, so `128MB` is 128.
    return _Values(wanted, lambda text: (n := re.match(_NUMBER, text)) and holds(float(n[0])))


_FLAG = _Values("`True` or `False`", lambda text: text in ("True", "False"))
_SIZE = _number("a number", lambda _: True)
# A negative size wraps around to a very large one.
_SPLIT = _number(f"at least {_SMALLEST_SPLIT}", lambda size: not 0 <= size < _SMALLEST_SPLIT)
_POWER = _number("a power of two", lambda count: count in {2**n for n in range(64)})
_BACKENDS = ("native", "cudaMallocAsync", "hipMallocAsync")
_BACKEND = _Values("`native` or `cudaMallocAsync`", lambda text: text in _BACKENDS)
_DIVISIONS = _Values(_POWER.wanted, lambda text: text.startswith("[") or _POWER.accepts(text))

_OPTIONS = {
    "max_split_size_mb": ("1.10", _SPLIT),
    "garbage_collection_threshold": ("1.10", _number("above 0 and below 1", lambda n: 0 < n < 1)),
    "roundup_power2_divisions": ("1.10", _DIVISIONS),
    "backend": ("1.10", _BACKEND),
    "expandable_segments": ("2.1", _FLAG),
    "release_lock_on_cudamalloc": ("2.2", _FLAG),
    "release_lock_on_hipmalloc": ("2.2", _FLAG),
    "pinned_use_cuda_host_register": ("2.2", _FLAG),
    "pinned_use_hip_host_register": ("2.2", _FLAG),
    "pinned_num_register_threads": ("2.2", _POWER),
    "pinned_use_background_threads": ("2.2", _FLAG),
    "max_non_split_rounding_mb": ("2.2", _SPLIT),
    "graph_capture_record_stream_reuse": ("2.9", _FLAG),
    "per_process_memory_fraction": ("2.10", _number("from 0 to 1", lambda n: 0 <= n <= 1)),
    "large_segment_size_mb": ("2.10", _SIZE),
    "pinned_reserve_segment_size_mb": ("2.10", _SIZE),
    "pinned_max_round_threshold_mb": ("2.10", _SIZE),
    "pinned_max_cached_size_mb": ("2.10", _SIZE),
    "pinned_free_catch_all": ("2.10", _FLAG),
    "throw_on_cudamalloc_oom": ("2.10", _FLAG),
}
"""No release before the one given has the option, though it may have come later still."""


def entries(settings: str) -> list[str]:
    """Split at the commas outside brackets. PyTorch ignores spaces, and one comma at the end."""
    packed = "".join(settings.split()).removesuffix(",")
    return re.split(r",(?![^\[]*\])", packed) if packed else []


def refusals(settings: str, torch: Version) -> list[Refusal]:
    release, listed = torch.first(2), entries(settings)
    # This option moves the least size of a split.
    is_resized = any(entry.startswith("large_segment_size_mb:") for entry in listed)
    found = [_refusal(entry, release, is_resized) for entry in listed]
    return [refusal for refusal in found if refusal]


def _refusal(entry: str, release: Version, is_resized: bool) -> Refusal | None:
    name, _, value = entry.partition(":")
    since, values = _OPTIONS.get(name, ("", None))
    if since and value and release < Version.parse(since):
        return Refusal(entry, f"`{name}` needs torch {since} or later")
    if release < _FIRST_STRICT:
        return None
    if not (name.isidentifier() and value) or (":" in value and not value.startswith("[")):
        return Refusal(entry, "each setting is written `option:value`, with commas between them")
    if values is None:
        return Refusal(entry, f"it has no option `{name}`", is_unknown_option=True)
    values = _SIZE if values is _SPLIT and is_resized else values
    return None if values.accepts(value) else Refusal(entry, f"`{name}` must be {values.wanted}")
