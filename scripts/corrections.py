"""These sourced facts are what packages' metadata leaves out. sources.csv explains each key."""

import re
from typing import NamedTuple

from scripts import pypi

_LINUX, _WINDOWS = "linux-x86_64", "windows-x86_64"


class Correction(NamedTuple):
    """The releases of a package that match a specifier need this requirement too."""

    package: str
    releases: str
    requirement: str
    source: str


CORRECTIONS = (
    Correction("torch", "<2.3", "numpy<2", "numpy-2"),
    Correction("tensorflow", "<2.18", "numpy<2", "numpy-2"),
    Correction("tensorflow-cpu", "<2.18", "numpy<2", "numpy-2"),
    Correction("tensorflow-gpu", "<2.18", "numpy<2", "numpy-2"),
    Correction("jaxlib", "<0.4.26", "numpy<2", "numpy-2"),
    Correction("torchvision", "==0.3.0", "torch==1.1.0", "torch-versions"),
    Correction("torchaudio", "==2.11.0", "torch>=2.11", "torchaudio-docs"),
    Correction("torchtext", "==0.7.0", "torch==1.6.0", "torchtext-readme"),
    Correction("torchtext", "==0.8.0", "torch==1.7.0", "torchtext-readme"),
    Correction("torchtext", "==0.18.0", "torch==2.3.*", "reports"),
    *(
        Correction("torchcodec", releases, f"torch{torch}", "torchcodec-readme")
        for releases, torch in {
            "==0.0.3": "==2.4.*",
            "==0.1.*": "==2.5.*",
            "==0.2.*": "==2.6.*",
            ">=0.3,<0.6": "==2.7.*",
            ">=0.6,<0.8": "==2.8.*",
            ">=0.8,<0.10": "==2.9.*",
            "==0.10.*": "==2.10.*",
            "==0.11.*": "==2.11.*",
            ">=0.12,<0.18": ">=2.11",
        }.items()
    ),
)


class Unlisted(NamedTuple):
    """These releases were published, and PyPI may not list them. Their Pythons go by platform."""

    package: str
    versions: str
    pythons: dict
    source: str


UNLISTED = (
    Unlisted("torch", "0.4.0", {_LINUX: "2.7 3.5-3.6", _WINDOWS: "3.5-3.6"}, "torch-index"),
    Unlisted("torch", "0.4.1", {_LINUX: "2.7 3.5-3.7", _WINDOWS: "3.5-3.7"}, "torch-index"),
    Unlisted("torch", "0.4.1.post2", {_LINUX: "3.7"}, "torch-index"),
    Unlisted("torch", "1.0.1.post2", {_LINUX: "2.7 3.5-3.7"}, "torch-index"),
    Unlisted("jaxlib", "0.1.55", {_LINUX: "3.6-3.8"}, "jax-repo"),
    Unlisted("jaxlib", "0.1.56 0.1.57 0.1.59 0.1.60 0.1.61", {}, "jax-repo"),
    Unlisted(
        "jaxlib",
        """0.1.62 0.1.64 0.1.65 0.1.67 0.1.68 0.1.69 0.1.70 0.1.71 0.1.72 0.1.73 0.1.74 0.1.75
        0.1.76 0.3.0 0.3.2 0.3.5 0.3.7 0.3.10 0.3.14 0.3.15 0.3.20 0.3.22 0.3.24 0.3.25 0.4.1 0.4.2
        0.4.3 0.4.4 0.4.6 0.4.7 0.4.9 0.4.10 0.4.11 0.4.12 0.4.14 0.4.15 0.4.16 0.4.17""",
        {},
        "package-metadata",
    ),
)


def jaxlib_that_jax_accepts(version, source):
    """Return the bounds that a release of jax checks on import, or "" if it has none."""

    def read():
        texts = pypi.source_texts(source, r"[^/]+/jax/(version|(_src/)?lib/__init__)\.py")
        text = "\n".join(texts.values())
        lowest = re.search(r"""(?m)^_minimum_jaxlib_version = [("']([\d., ]+)""", text)
        bounds = [">=" + lowest[1].replace(", ", ".")] if lowest else []
        if "is newer than and" in text:
            bounds.append(f"<={version}")
        return ",".join(bounds)

    bounds = pypi.remembered("jaxlib", source, read)
    return bounds and f"jaxlib{bounds}"
