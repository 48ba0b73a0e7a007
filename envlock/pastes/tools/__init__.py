"""Each reader looks through the whole text for its own programs, so their order is free."""

from envlock.pastes.tools import (
    clinfo,
    collect_env,
    logs,
    matlab,
    nvidia_smi,
    pytorch,
    rocminfo,
    system,
    toolkit,
    xla,
)

READERS = (
    nvidia_smi.read,
    collect_env.read,
    pytorch.read,
    xla.read,
    toolkit.read,
    matlab.read,
    clinfo.read,
    rocminfo.read,
    system.read,
    logs.read,
)
