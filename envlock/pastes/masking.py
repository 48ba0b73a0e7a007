"""The reporter's names and secrets are kept out of the lines that are quoted from a text."""

import re

from envlock.model.facts.host import HOST_NAME, USER_NAME
from envlock.model.privacy import Mask, mask_for
from envlock.model.readings import Readings
from envlock.model.secrets import Secrets
from envlock.model.snapshot import Snapshot
from envlock.pastes.text import Text

_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
_PLACES = (
    (rf"(?<![\w.-]){_NAME}@{_NAME}", "<user>@<host>"),
    (rf"\bLinux {_NAME}(?= \d+\.\d+)", "Linux <host>"),
    (rf"(?i)\b((?:host(?:name)?|node)(?: ?[:=] ?['\"]?| \(| <)){_NAME}", r"\1<host>"),
    (rf"\b(Pid \d+ on ){_NAME}", r"\1<host>"),
    (rf"(?<![\w.-]){_NAME}(?=:\d+:\d+ \[\d+\])", "<host>"),
    (r"(?i)\b(serial(?: number)? ?[:=>] ?)\w+", r"\1<serial>"),
    (r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?=[<:]\d)", "<address>"),
    (r"\b\d{13}\b", "<serial>"),
)
_USERS = (
    ("@", rf"^(?:\([^()]{{1,60}}\) )?\[?({_NAME})@{_NAME}[: ]"),
    ("/home/|users", rf"[/\\](?:home|Users)[/\\]({_NAME})[/\\]"),
)
_HOSTS = (
    ("@", rf"^(?:\([^()]{{1,60}}\) )?\[?{_NAME}@({_NAME})[: ]"),
    ("linux ", rf"\bLinux ({_NAME}) \d+\.\d+\.\d+"),
    ("hostname: ", rf"\bhostname: ({_NAME})"),
)


def mask_from_text(text: Text) -> Mask:
    """Return a mask for names where they usually stand, and in paths once the text shows them."""
    names = {USER_NAME.name: _first(text, _USERS), HOST_NAME.name: _first(text, _HOSTS)}
    in_paths = mask_for(Snapshot(facts=Readings(names)))
    secrets = Secrets()

    def mask(line: str) -> str:
        line = secrets.mask(line)
        for pattern, replacement in _PLACES:
            line = re.sub(pattern, replacement, line)
        return in_paths(line)

    return mask


def _first(text: Text, places: tuple[tuple[str, str], ...]) -> str | None:
    return next((hit[1] for cues, pattern in places for hit in text.find(cues, pattern)), None)
