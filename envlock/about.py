"""envlock knows its own name, release number and source from this module."""

__version__ = "0.1.0"
DISTRIBUTION = "envlock-gpu"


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
