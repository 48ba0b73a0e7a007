"""Damage to real files, and what must hold however they are damaged."""

import tracemalloc

from envlock.model.errors import InputError
from envlock.probes import binaries
from envlock.probes.inspection import inspect_file
from envlock.probes.loader.host import Host
from envlock.probes.loader.resolver import Loader
from envlock.probes.machine import Machine
from envlock.render.inspection import render

MAX_MEMORY = 24 * 2**20
"""The samples are a few MB at most, and one decompressed cubin may take 8 MiB, twice."""
_LANDMARKS = (b"\x7fELF", b"\x50\xed\x55\xba", b"CCOB", b"__CLANG_", b"PE\0\0", b"PK", b"`\n")
_EXTREMES = (0, 1, 0x7F, 0xFF, 0xFFFF, 2**24, 2**31 - 1, 2**32 - 1, 2**40, 2**63, 2**64 - 1)


def mutate(data, random):
    """Most damage goes to headers: the two ends of the file, and just after each magic number."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4, 16])):
        landmark = data.find(random.choice(_LANDMARKS), random.randrange(len(data) + 1))
        places = [random.randrange(64), random.randrange(2048), len(data) - random.randrange(2560)]
        places += [landmark + random.randrange(160)] * 2 + [random.randrange(len(data) + 1)]
        at = max(0, min(random.choice(places), len(data) - 1))
        kind = random.randrange(12)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            del data[at : at + random.randrange(64)]
        elif kind < 5:
            data[at : at + 1] = random.randbytes(1)
        else:
            width = random.choice([2, 4, 8])
            value = random.choice([*_EXTREMES, len(data), random.randrange(4096)]) % 256**width
            data[at - at % width : at - at % width + width] = value.to_bytes(width, "little")
    return bytes(data)


def survives(path):
    """Read a file in every way that envlock does. True if it was refused."""
    tracemalloc.start()
    try:
        binary = binaries.read_binary(path, role="project")
        binaries.find_string(path, ".rodata", b"sm_")
        Loader(Machine()).resolve(path, Host())
        try:
            assert render(inspect_file(str(path)))
        except InputError as error:
            assert binary.error and binary.error in error.message
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < MAX_MEMORY, f"{peak:,} bytes were allocated"
    return bool(binary.error)
