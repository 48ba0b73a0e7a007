"""envlock knows its own name, release number, source and environment from this module."""

__version__ = "0.1.0"
DISTRIBUTION = "envlock-gpu"


def install_beside(requirement: str) -> str:
    """Return the command that installs into envlock's own environment, whichever one is active."""
    import shlex
    import shutil
    import sys
    from importlib.util import find_spec

    def quoted(word: str) -> str:
        if sys.platform == "win32":
            return f'"{word}"' if set(word) & set(" <>") else word
        return shlex.quote(word)

    python, wanted = quoted(sys.executable), quoted(requirement)
    if find_spec("pip"):
        return f"{python} -m pip install {wanted}"
    if shutil.which("uv"):
        return f"uv pip install {wanted} --python {python}"
    return f"{python} -m ensurepip && {python} -m pip install {wanted}"


def public_source() -> str | None:
    """Return the git address that this envlock was installed from, if anyone could use it.

    The name would not do: PyPI's `envlock` is an unrelated project.
    """
    import json
    import re
    from importlib import metadata

    try:
        record = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "")
        origin, folder = record["vcs_info"], record.get("subdirectory")
        source = f"{origin['vcs']}+{record['url']}@{origin['commit_id']}"
    except (metadata.PackageNotFoundError, ValueError, LookupError, TypeError):
        return None
    # An address with credentials is private, and none of these characters needs a shell's quotes.
    is_plain = re.fullmatch(r"git\+https://[\w.:-]+/[\w./~-]+@[0-9a-f]+", source, re.ASCII)
    return source if is_plain and not folder else None
