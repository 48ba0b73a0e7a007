"""envlock knows its own name, release number and source from this module."""

__version__ = "0.1.0"
DISTRIBUTION = "envlock-gpu"


def install_command() -> str:
    """Return the command that installs this envlock. PyPI's `envlock` is an unrelated project."""
    import json
    import re
    import shlex
    from importlib import metadata

    try:
        record = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        record = {}
    address = re.sub(r"(?<=://)[^/]+@", "", record.get("url", ""))
    public = "vcs_info" in record and address.startswith("https://")
    source = address if public else "URL_OF_THE_ENVLOCK_REPOSITORY"
    return "pip install " + shlex.quote(f"{DISTRIBUTION}[cpu] @ git+{source}")
