"""conda's environment file. Values are written as JSON strings, which YAML takes as text."""

from __future__ import annotations

import json
import re

from envlock.render.exports import requirements
from envlock.render.exports.setup import Setup


def render(setup: Setup) -> str:
    lines = setup.heading("conda env create --name NAME --file FILE")
    lines += ["channels:", *(f"  - {json.dumps(channel)}" for channel in channels(setup))]
    lines += [
        "dependencies:",
        *(f"  - {json.dumps(specification)}" for specification in specifications(setup)),
    ]
    if setup.pip:
        lines += [
            "  - pip:",
            *(f"      - {json.dumps(line)}" for line in requirements.lines(setup)),
        ]
    if setup.variables:
        lines += ["variables:", *(f"  {k}: {json.dumps(v)}" for k, v in setup.variables.items())]
    return "\n".join(lines) + "\n"


def channels(setup: Setup) -> list[str]:
    return setup.channels or ["conda-forge"]


def specifications(setup: Setup) -> list[str]:
    """The locked conda packages, with Python and pip where the rest needs them."""

    def is_pinned(name: str) -> bool:
        return any(re.search(rf"(^|::){name}=", pin) for pin in setup.conda)

    python = [f"python={setup.python}".rstrip("=")] * (
        bool(setup.python or setup.pip) and not is_pinned("python")
    )
    return python + setup.conda + ["pip"] * (bool(setup.pip) and not is_pinned("pip"))
