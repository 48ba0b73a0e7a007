"""What people share holds no user or host name, UUID or credential."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from envlock.model.facts import FACTS
from envlock.model.facts.host import HOST_NAME, USER_HOME, USER_NAME
from envlock.model.facts.python import in_stack
from envlock.model.readings import ALL_PACKAGES, PACKAGE_SOURCES, STACK_PACKAGES, Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown

Mask = Callable[[str], str]

_PRIVATE = frozenset(name for name, fact in FACTS.items() if fact.private)
_EDGE = r"[^\W_]"
_PATH = re.compile(r"""[^\s"'`,;()=]*[/\\@][^\s"'`,;()]*""")
_ABSOLUTE = re.compile(r"([A-Za-z]:)?[/\\]")
_SECRETS = (
    (r"(?<=://)(?!git@)[^/\s]+@", ""),
    (r"(?i)\b(token|password|passwd|secret|signature|sig|api_?key)=[^\s&]+", r"\1=<secret>"),
    (r"(?<=/t/)[\w-]{16,}(?=/)", "<secret>"),
    (r"\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-)[\w-]{20,}", "<secret>"),
    (r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
    (r"\b(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*", r"\1-<uuid>"),
    (r"(?<![\w.~-])(/home/|/Users/|[A-Za-z]:[\\/]Users[\\/])[^/\\\s:<\"'`]+", r"\1<user>"),
)
"""Locks are stored with these, so they never change. `secrets.py` knows all other secrets."""
_MAX_WORD_LENGTH = 4096

SECRET = "<secret>"
_SCHEME = r"(?:https?|ftps?|ssh|git)://"
_ADDRESS = re.compile(rf"""({_SCHEME}[^\s"'`,;()?]+(?:\?[^\s"'`]*)?)""")
_USERINFO = re.compile(r"(?<=://)(?!git@[^/@\s]*(?:[/\s]|$))[^/\s]+@")
# A query is where signed addresses keep their secret. These keys only choose what is served.
_HARMLESS_QUERY = re.compile(r"((raw|download|inline|ref|ref_type|job)=[\w.%-]*(&|$))+")
_CONDA_TOKEN = re.compile(
    r"(://[^/]+)/t/[^/]+(?=/)|(?<!/source)(?<!/main)/t/(?=[\w-]*[\dA-Z])[\w-]{16,}(?=/|$)"
)
_PATH_TOKENS = (
    r"(?i)(://dl\.cloudsmith\.io(?::\d+)?/)(?!public/|basic/)[^/]+(?=/)",
    # Without a token, the account comes first, and `/-/` follows it.
    r"(?i)(://[\w.-]*\b(?:fury\.io|gemfury\.com)(?::\d+)?/)[^/]+(?=/(?!-/|$))",
    r"(?i)(://[\w.-]*\bmyget\.org(?::\d+)?/F/[^/]+/auth/|://packagecloud\.io(?::\d+)?/priv/)[^/]+",
    r"(/)(?:(?:hf|gh[pousr])_[^\W_]{20,}|(?:github_pat_|glpat-)[\w-]{20,})",
    r"(?i)([#;&](?:\w*token|password|passwd|secret|signature|sig|api_?key)=)[^&;/]+",
)
# Those services also answer under their customers' own domains. On a forge, this is an account.
_FIRST_FOLDER = re.compile(
    r"^(https?://(?!(?:github\.com|gitlab\.com|bitbucket\.org|huggingface\.co"
    r"|raw\.githubusercontent\.com|conda\.anaconda\.org)/)[^/]+/)([\w-]{16,})(?=/)"
)
_PRIVATE_DOMAINS = (".local", ".localdomain", ".lan", ".internal")


def without_credentials(address: str) -> str:
    """Remove a user, password or query from an address, and hide a token in its path."""
    address, _, query = _USERINFO.sub("", address).partition("?")
    if not address.startswith("file:"):
        address = _CONDA_TOKEN.sub(r"\1", address)
        for pattern in _PATH_TOKENS:
            address = re.sub(pattern, rf"\1{SECRET}", address)
        if (folder := _FIRST_FOLDER.match(address)) and _looks_random(folder[2]):
            address = folder[1] + SECRET + address[folder.end() :]
    return f"{address}?{query}" if _HARMLESS_QUERY.fullmatch(query) else address


def _looks_random(word: str) -> bool:
    """Names change between capitals, small letters and digits far less often than tokens do."""
    runs = re.findall(r"[a-z]+|[A-Z]+|\d+", word)
    return word not in (word.lower(), word.upper()) and 2 * len(runs) >= len("".join(runs))


def mask_address(address: str, snapshot: Snapshot, mask: Mask) -> str:
    """A public address is the same for everyone, so only its credentials go."""
    address = without_credentials(address)
    parts = re.match(rf"(?:\w+\+)?{_SCHEME}(?:git@)?([\w.-]+)(:\d+)?(/home/|/Users/)?", address)
    if parts is None:
        return mask(address)
    server, port, in_home = parts[1].lower(), parts[2], parts[3]
    host = (snapshot.get(HOST_NAME) or "").lower()
    # A host named `pytorch` is not pytorch.org, but it may be pytorch.lab.example:8080.
    is_this_machine = server == host or (port and server.startswith(f"{host}."))
    is_private = "." not in server or server.endswith(_PRIVATE_DOMAINS)
    return mask(address) if is_this_machine or is_private or in_home else address


def mask_for(snapshot: Snapshot, *quoted: str) -> Mask:
    """Return the mask of every shared output. It hides secrets, and names as `path_mask_for` does.

    Public addresses stay. `quoted` are other programs' lines, besides those in the snapshot.
    """
    mask_paths = path_mask_for(snapshot)

    @cache
    def mask_secrets() -> Mask:
        # Its patterns are slow to compile, and a check in a terminal needs none of them.
        from envlock.model.secrets import Secrets

        return Secrets(quoted={*quoted, *_quoted_lines(snapshot)}).mask_output

    def mask(text: str) -> str:
        text = mask_secrets()(text)
        if "://" not in text:
            return mask_paths(text)
        return "".join(
            mask_address(part, snapshot, mask_paths) if n % 2 else mask_paths(part)
            for n, part in enumerate(_ADDRESS.split(_USERINFO.sub("", text)))
        )

    return mask


def _quoted_lines(snapshot: Snapshot) -> Iterator[str]:
    """Yield what a snapshot holds in the words of other programs and people."""
    for records in (snapshot.failures, snapshot.kernels, snapshot.trials, snapshot.exchanges):
        yield from (record.detail for record in records)
    yield from (vendor.detail for vendor in snapshot.opencl_vendors)
    for fingerprint in snapshot.numerics:
        yield fingerprint.detail
        yield from (operation.detail for operation in fingerprint.operations)
    yield from (line.text for line in snapshot.error_lines)
    yield from [snapshot.failure.text] if snapshot.failure else ()
    for readings in (snapshot.facts, *snapshot.gpus, *snapshot.opencl):
        yield from (each.reason for each in readings.values.values() if isinstance(each, Unknown))


def path_mask_for(snapshot: Snapshot) -> Mask:
    """Return a mask that hides this machine's names where they are whole words of a path.

    Outside paths they stay, since a host called `ubuntu` or `tesla` must not cost a fact. Stored
    locks hold variables and data paths as it wrote them, so a change to it would be drift.
    """
    host = snapshot.get(HOST_NAME) or ""
    names = {host: "<host>", host.partition(".")[0]: "<host>", snapshot.get(USER_NAME): "<user>"}
    words = {name.lower(): label for name, label in names.items() if name}
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    home = (snapshot.get(USER_HOME) or "").rstrip("/\\")

    def in_path(path: re.Match[str]) -> str:
        named = rf"(?i)(?<!{_EDGE})(?<!<)({either})(?!{_EDGE})"
        return re.sub(named, lambda name: words.get(name[0].lower(), "<user>"), path[0])

    def mask(text: str) -> str:
        if text.isalnum():
            return text
        if _ABSOLUTE.match(home):
            text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w.-])", "~", text)
        for pattern, replacement in _SECRETS:
            text = re.sub(pattern, replacement, text)
        if not words:
            return text
        return " ".join(_PATH.sub(in_path, word[:_MAX_WORD_LENGTH]) for word in text.split(" "))

    return mask


def masked(plain: Any, mask: Mask) -> Any:
    """Return plain data without its private facts, and with every text masked."""
    if isinstance(plain, str):
        return escape_bytes(mask(plain))
    if isinstance(plain, list):
        return [masked(item, mask) for item in plain]
    if isinstance(plain, dict):
        public = (key for key in plain if key not in _PRIVATE)
        return {escape_bytes(key): masked(plain[key], mask) for key in public}
    return plain


def escape_bytes(text: str) -> str:
    r"""Spell out each byte that was not UTF-8, as in `\udcff`, since no file format holds one."""
    return text.encode(errors="backslashreplace").decode()


def unmasked(text: str, home: str, user: str) -> str:
    """Restore masked paths as they would be for this user."""
    at_home = re.sub(r"(?:(?<=://)|(?<![\w./~-]))~(?=[/\\]|$)", lambda _: home, text)
    return at_home.replace("<user>", user)


def without_package_sources(snapshot: Snapshot) -> Snapshot:
    facts = replace(snapshot.facts, complete=snapshot.facts.complete - {PACKAGE_SOURCES})
    return replace(snapshot, facts=facts, package_sources=[])


def only_stack(snapshot: Snapshot, named: frozenset[str]) -> Snapshot:
    """Leave out the packages that are neither the ML stack's nor `named`."""

    def is_kept(name: str) -> bool:
        family, _, member = name.partition(".")
        return family != "package" or name in named or in_stack(member)

    facts = snapshot.facts
    values = {name: value for name, value in facts.values.items() if is_kept(name)}
    sources = {name: source for name, source in facts.provenance.items() if is_kept(name)}
    complete = {STACK_PACKAGES if family == ALL_PACKAGES else family for family in facts.complete}
    judged = {binary.package for binary in snapshot.binaries}

    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in judged or is_kept(f"package.{name}"))

    return replace(
        snapshot,
        facts=Readings(values, sources, complete),
        scripts=[
            replace(s, uses=kept(s.uses), may_use=kept(s.may_use), imported=kept(s.imported))
            for s in snapshot.scripts
        ],
        projects=[
            replace(
                each,
                declared={name: each.declared[name] for name in kept(tuple(each.declared))},
                extras={name: each.extras[name] for name in kept(tuple(each.extras))},
                unlocked=kept(each.unlocked),
            )
            for each in snapshot.projects
        ],
        trials=[
            replace(t, name="", package="") if (t.kind, t.status) == ("import", "ok") else t
            for t in snapshot.trials
        ],
    )
