"""conda's environment file has its values as JSON strings, which YAML takes as text."""

import json
import re

from envlock.render.exports import requirements
from envlock.render.exports.setup import LockedSetup


def render(setup: LockedSetup) -> str:
    lines = setup.heading("conda env create --name NAME --file FILE")
    lines += ["channels:", *(f"  - {json.dumps(channel)}" for channel in channels(setup))]
    lines += ["dependencies:", *(f"  - {json.dumps(pin)}" for pin in specifications(setup))]
    if setup.pip:
        lines += ["  - pip:", *(f"      - {json.dumps(pin)}" for pin in requirements.lines(setup))]
    if setup.variables:
        lines += ["variables:", *(f"  {k}: {json.dumps(v)}" for k, v in setup.variables.items())]
    return "\n".join(lines) + "\n"


def channels(setup: LockedSetup) -> list[str]:
    return setup.channels or ["conda-forge"]


def specifications(setup: LockedSetup) -> list[str]:
    """Return the locked conda packages, with Python and pip where the rest needs them."""

    def is_pinned(name: str) -> bool:
        return any(re.search(rf"(^|::){name}=", pin) for pin in setup.conda)

    pins = list(setup.conda)
    if (setup.python or setup.pip) and not is_pinned("python"):
        pins.insert(0, f"python={setup.python}" if setup.python else "python")
    if setup.pip and not is_pinned("pip"):
        pins.append("pip")
    return pins
