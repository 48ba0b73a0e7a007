"""A network's errors name hosts and addresses, which are replaced before they are shared."""

import ipaddress
import re
from collections.abc import Mapping

_IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)")
_IPV6 = re.compile(
    r"(?i)(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}(?:[0-9a-f]{1,4}(?:\.\d{1,3}){0,3})(?!\w)"
)
_SSH_HOST = re.compile(
    r"""(?x) (?<=connect\ to\ host\ )\S+     # ssh: connect to host gpu1 port 22
      | (?<=resolve\ hostname\ )[^\s:]+     # ssh: Could not resolve hostname gpu1:
      | (?<=<user>@)\S+(?=:\ )              # <user>@gpu1: Permission denied
    """
)


def renamed(text: str, hosts: Mapping[str, str]) -> str:
    """Give hosts other names, whether the text has them with their domain or without."""
    names = {host.partition(".")[0].lower(): new for host, new in hosts.items()}
    names = {name: new for name, new in names.items() if not name.isdigit()}
    names |= {host.lower(): new for host, new in hosts.items()}

    def rename(word: re.Match[str]) -> str:
        name = word[0].lower()
        short = name if _IPV4.fullmatch(name) else name.partition(".")[0]
        return names.get(name) or names.get(short, word[0])

    return re.sub(r"(?<![\w<-])\w[\w-]*(?:\.\w[\w-]*)*", rename, text)


def without_hosts(text: str, hosts: Mapping[str, str]) -> str:
    """Rename these hosts in a network's error, and hide any IP address or host that ssh names."""

    def hide(found: re.Match[str]) -> str:
        try:
            ipaddress.ip_address(found[0])
        except ValueError:
            return found[0]
        return "<address>"

    text = renamed(_SSH_HOST.sub("<host>", text), hosts)
    return _IPV4.sub(hide, _IPV6.sub(hide, text))
