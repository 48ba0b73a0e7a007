"""Every output that people share has its secrets masked here.

A secret is known by its name, by its shape, or by having been seen under a secret's name. In a
command or a quoted line it is also guessed, from a random look or from an option such as `-p`.
envlock's own digests and fixes look like that too, so nothing is guessed in them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from envlock.model.privacy import SECRET, without_credentials

_MIN_KNOWN_LENGTH = 6
"""A shorter secret is masked only beside its name, since it would also match other words."""
_NAME = re.compile(
    r"""(?x) (?: ^ | _ )
    (?: \w*(?:token|secret|password|passwd) | pwd? | passphrase | passcode | pass | pat
      | credentials? | auth | authorization | cookie | signature | sig | dsn | webhook(?:_url)?
      | (?:api|access|secret|private|account|auth|license|master|signing|client)_?key(?:_id)?
      | (?:wandb|hf|hub|huggingface|comet|neptune|clearml|openai|anthropic|gemini|kaggle|ngc|aws
         |azure|s3|storage|app|service|session|subscription|encryption|deploy) _key
    )$"""
)
_PLAIN_NAME = re.compile(
    r"""(?x) (?: ^ | _ ) (?:
      (?: eos|bos|eot|eod|pad|unk|mask|sep|cls|per|max|min|num|n|start|stop|end|first|last|next
        | new|image|video|special|class|placeholder|initializer ) _? token   # --pad-token
      | (?: forward|backward|single|multi|first|second|one|two|high|low|num|n ) _ pass
    )$"""
)
_KEY_NAME = re.compile(r"(?:^|_)(?:key|tokens|keys|secrets)$")
_KEY_VALUE = re.compile(r"(?=.*\d)(?:[^\s/.]{16,}|(?=.*[A-Za-z])[^\s/._]{8,})")
_VAGUE_OPTION = re.compile(r"-[kp]|--?key")
"""Such an option takes a secret in one program, and a port, a version or a path in another."""
_SETTING = re.compile(
    r"""(?x) \d{1,5} (?: (?:[.:,]|e-?) \d+ )*   # 0.5, 3.11, 8080:80
    | [/~.].* | [A-Za-z]:[/\\].* | [\w.-]+ (?:/[a-z\d_.-]*)+ | [\w-]+\.[a-z]{2,5}   # a path"""
)
_ATTACHED_PASSWORD = re.compile(r"-p(?![a-z_-]*(?:=|$))(.+)")
"""mysql and 7z take `-pWORD`. `-pretrained` is some other program's option."""
_REVISION_NAME = re.compile(r"(?:^|_)(?:commit|rev|revision|sha\d*|hash|ref|checksum|digest)$")
_SWITCH = re.compile(r"(?i)true|false|none|null|yes|no|[01]|<\w+>`?|")
_VERSION = re.compile(r"=?\d+(?:\.\d+)+(?:\.?(?:a|b|rc|dev|post)\d+|\.\*|\+[a-z\d.]+)?[`.:]?")
_ASSIGNMENT = re.compile(
    r"""(?x) (?<![\w.-])
    (?= -[kp]\b | [\w.-]{0,80}? (?i:token|secret|key|pa[st]|pw|cred|auth|cookie|sig|dsn|webhook) )
    (?P<name> [\w.-]{1,80} )
    (?P<sign> \\?["']? (?: \ ?=\ ? | :\ ? | ["'],\ ?(?=["']) | \  ) )     # a=b, "a": , '--a', 'b'
    (?= (?P<value> \\?"[^"\n]{0,4000}" | '[^'\n]{0,4000}'
                 | (?:(?i:bearer|basic|token)\ )? [^\s"',;&)}\]]{1,4000} ) )"""
)
_SHAPES = re.compile(
    r"""(?x)
      -----BEGIN\ [A-Z\ ]{0,30}PRIVATE\ KEY----- (?s:.*?) (?:-----END[A-Z\ ]{0,50}-----|\Z)
    | (?<![^\W_]) (?:
        (?:hf|gh[pousr]|npm|gsk|r8|api_org|dckr_pat|[sr]k_live)_ [^\W_]{16,}
      | (?:github_pat_|wandb_v\d_|glpat-|sk-|xox[a-z]-|pypi-Ag|nvapi-|AIza|ya29\.) [\w-]{20,}
      | (?:AKIA|ASIA) [A-Z\d]{16} | dapi[\da-f]{32}
      | eyJ [\w-]{10,4000} (?:\.[\w-]*){0,4}                             # a JSON web token
    )
    | (?<=[Bb]earer\ ) [\w.~+/=-]{8,}
    | (?<=hooks\.slack\.com/services/) [\w/]+"""
)
_ADDRESS = re.compile(r"""(?<![\w+.-])[A-Za-z][\w+.-]{0,30}://[^\s"'`<>]+""")
_PASSWORD_IN_ADDRESS = re.compile(
    r"""(?x) ://[^/\s:@\[]{0,200}: (?!\d+(?:[/\s]|$))   # no port
    ([^\s"'`<>]{1,400}) @                               # a password can hold / and @"""
)
_LOGIN = re.compile(
    r"""(?x) (?<![\w-]) (?:-[uU]|--(?:proxy-)?user) (?: [ =] | ["'],\ ?["'] ) ["']?   # curl's
    [^\s:"']{1,200}: (?!\d+\b) ([^\s"']{1,400})                                   # no UID:GID"""
)
_FOLDER = re.compile(r"[/~]|[A-Za-z]:[/\\]")
_LONG_WORD = re.compile(r"(?<![\w+/\\-])[\w+/-]{20,}={0,2}")
_BEFORE_A_SYMBOL = re.compile(r"(?i)\b(?:symbol|reference to|attribute|entry point):? [`'\"]?$")
_HEX_KEY = re.compile(r"(?:[a-z]+-)?(?:[\da-f]{32}|[\da-f]{40}|[\da-f]{64})")


class Secrets:
    def __init__(
        self,
        argv: Sequence[str] = (),
        environ: Mapping[str, str] | None = None,
        *,
        quoted: Iterable[str] = (),
    ) -> None:
        """Learn the secrets that a command line, its environment and quoted lines hold."""
        pairs = [*(environ or {}).items(), *_options(argv)]
        pairs += [(m["name"], _bare(m["value"])) for word in argv for m in _assignments(word)]
        # A plain word after `-p` is masked there, and keeps its meaning in the errors.
        pairs = [(n, v) for n, v in pairs if not (_VAGUE_OPTION.fullmatch(n) and v.isalpha())]
        known = {value for name, value in pairs if _is_secret(name, value)}
        for text in (*argv, *(environ or {}).values()):
            known.update(_PASSWORD_IN_ADDRESS.findall(text))
        known.update(_LOGIN.findall(" ".join(argv)))
        lines = {line: hidden for line in quoted if (hidden := _with_guesses(line)) != line}
        self._lines = sorted(lines.items(), key=lambda pair: -len(pair[0]))
        known.update(w[0] for line in lines for w in _LONG_WORD.finditer(line) if _is_a_key(w))
        # A variable such as GOOGLE_APPLICATION_CREDENTIALS holds only a secret's path.
        parts = {part for value in known for part in value.splitlines() if part[:1] not in "/~"}
        self._known = sorted((p for p in parts if len(p) >= _MIN_KNOWN_LENGTH), key=len)[::-1]

    def mask_command(self, argv: Sequence[str]) -> tuple[str, ...]:
        words = []
        for before, word in pairwise(["", *argv]):
            option = before if _takes(before, word) else ""
            name, sign, value = word.partition("=")
            if _is_secret(option, word):
                words.append(SECRET)
            elif (attached := _ATTACHED_PASSWORD.match(word)) and _is_secret("-p", attached[1]):
                words.append(f"-p{SECRET}")
            elif _LOGIN.match(f"{option} {word}"):
                words.append(f"{word.partition(':')[0]}:{SECRET}")
            elif sign and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name, value):
                words.append(f"{name}={SECRET}")
            elif _REVISION_NAME.search(_words(option or name)) and _HEX_KEY.fullmatch(
                value or word
            ):
                words.append(self._without_known(word))
            else:
                words.append(self.mask(word))
        return tuple(words)

    def mask(self, text: str) -> str:
        """Mask a line that a person or another program wrote."""
        return _with_guesses(self._without_known(_PASSWORD_IN_ADDRESS.sub("://", text)))

    def mask_output(self, text: str) -> str:
        """Mask envlock's own words and data, which may hold the quoted lines."""
        for line, hidden in self._lines:
            text = text.replace(line, hidden)
        return _without_evident(self._without_known(text), may_guess=False)

    def _without_known(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, SECRET)
        return text


def _with_guesses(text: str) -> str:
    text = _LOGIN.sub(lambda login: login[0].removesuffix(login[1]) + SECRET, text)
    text = _without_evident(text, may_guess=True)
    return _LONG_WORD.sub(lambda word: SECRET if _is_a_key(word) else word[0], text)


def _without_evident(text: str, *, may_guess: bool) -> str:
    text = _SHAPES.sub(SECRET, _PASSWORD_IN_ADDRESS.sub("://", text))
    text = _ADDRESS.sub(lambda address: without_credentials(address[0]), text)
    pieces, done = [], 0
    for found in _assignments(text):
        if found.end() >= done and (may_guess or not _VAGUE_OPTION.fullmatch(found["name"])):
            value = _bare(found["value"])
            start = text.index(value, found.end())
            pieces += [text[done:start], SECRET]
            done = start + len(value)
    return "".join([*pieces, text[done:]])


def _takes(option: str, word: str) -> bool:
    return bool(re.fullmatch(r"--?[\w.-]+", option)) and not word.startswith("--")


def _options(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in pairwise(["", *argv]):
        if _takes(before, word):
            yield before, word
        if re.match(r"[\w.+-]+=", word):
            name, _, value = word.partition("=")
            yield name, value


def _assignments(text: str) -> Iterator[re.Match[str]]:
    """Yield the places where a secret follows its name."""
    for found in _ASSIGNMENT.finditer(text):
        name, value = found["name"], _bare(found["value"])
        if _is_secret(name, value) and _is_assigned(found, value):
            yield found


def _is_assigned(found: re.Match[str], value: str) -> bool:
    name, sign = found["name"], found["sign"].strip("\\\"'")
    if value.startswith(("--", "`-", SECRET)):
        return False
    if name.startswith(("--", "-k", "-p")):
        return True
    # These are `google-auth==2.23`, `/opt/auth:/usr/lib` and `pass: 2 warnings`.
    is_file = found.string.endswith(("/", "\\"), 0, found.start()) and "=" not in sign
    is_tally = name.lower() == "pass" and re.fullmatch(r"\d{1,3}", value)
    if _VERSION.fullmatch(value) or is_file or is_tally:
        return False
    # In prose, such as `invalid token in line 3`, the next word is seldom the secret.
    return sign != " " or (len(value) >= _MIN_KNOWN_LENGTH and bool(re.search(r"\d", value)))


def _bare(value: str) -> str:
    return value.strip("\\\"'")


def _words(name: str) -> str:
    """Turn `--apiKey` and `wandb.api-key` into `api_key` and `wandb_api_key`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _is_secret(name: str, value: str) -> bool:
    words = _words(name)
    is_folder = words in ("pwd", "oldpwd") and _FOLDER.match(value)
    if is_folder or _SWITCH.fullmatch(value) or _PLAIN_NAME.search(words):
        return False
    if _VAGUE_OPTION.fullmatch(name):
        return not (value.startswith("-") or _SETTING.fullmatch(value))
    return bool(_NAME.search(words) or (_KEY_NAME.search(words) and _KEY_VALUE.fullmatch(value)))


def _is_a_key(found: re.Match[str]) -> bool:
    """Say whether no person would write a word. Symbols and the folders of a path are no keys."""
    word, before = found[0], found.string[max(0, found.start() - 20) : found.start()]
    is_path = word.startswith("/") or before.endswith((".", "~"))
    if word.startswith(("_Z", "__Z")) or (is_path and "/" in word):
        return False
    is_random = _HEX_KEY.fullmatch(word) or any(map(_is_random, re.findall(r"[^\W_]{12,}", word)))
    return bool(is_random) and not _BEFORE_A_SYMBOL.search(before)


def _is_random(part: str) -> bool:
    """Most of a name such as `ResNet50ImageNetV2` is syllables, and little of a key."""
    syllables = re.findall(r"(?=.{0,2}[aeiouyAEIOU])[A-Z]?[a-z]{2,}", part)
    is_mixed = part not in (part.lower(), part.upper())
    return is_mixed and 2 * sum(map(len, syllables)) < len(part) + 2
