"""The fuzzers damage text in these ways."""

import re

from envlock.model.facts import FACTS
from tests.support.outputs import HOSTILE_VALUES

MAX_LENGTH = 200_000
NUMBERS = ["0", "1", "-1", "99", "1.", "1e999", "1.2.3.4.5.6", "9" * 30, "9" * 5000, "\u0663", ""]
MARKS = [*"\n\r\t\0\\|:,.'\"([{<>`*#$@=;~/ \xa0\xb2\ud800\u0130\U0001f680", "\x1b[", "...", "\\\n"]
VALUES = ["null", "true", "false", "0", "-1", "1", "99", "1e999", "9" * 30, "[]", "{}", '""', '"0"']
VALUES += ['"x"', '"12"', '"0.0"', '"99.99"', '"sm_"', '["sm_"]', '[""]', '"\\u0000"', '"\\ud800"']
VALUES += ['">=1,<"', '"*"', '"R2099b"', '"gfx"', '"`|<"', '"1!2"', '"/"', '"wrong"', '"timeout"']
VALUES += ['"~=2.1"', '"~=2"', '"===1.0"', '">=2.6.0rc1"', '"<1.0.post1"', "9" * 400, "0.5"]
VALUES += ["[[]]", "[1]", "[{}]", "{ a = 1 }", "*a", "&a", "-r .", "$A", '"^"', '"a @"', '"a;b"']
VALUES += ["\0", *HOSTILE_VALUES * 3]
_TEXTS = [value for value in VALUES if value.startswith('"')]
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[\w.]+')
"""A string may lack its end, or each of its escaped quotes would start a new search."""


def mangled(text, chance, others):
    """Cut, repeat or splice a text without regard to its syntax."""
    start = chance.randrange(len(text) + 1)
    end = min(len(text), start + chance.choice([1, 3, 10, 80]))
    lines = text.splitlines(keepends=True)

    def number(found):
        return chance.choice(NUMBERS) if chance.random() < 0.1 else found[0]

    return chance.choice(
        [
            lambda: text[:start],
            lambda: text[start:],
            lambda: text[:start] + text[end:],
            lambda: text[:start] + chance.choice(MARKS) + text[start:],
            lambda: text[:start] + chance.choice(MARKS) * 50_000 + text[start:],
            lambda: text[:start] + text[start:end] * chance.choice([2, 50, 3000]) + text[end:],
            lambda: text[:start] + chance.choice(others) + text[start:],
            lambda: text.replace("\n", chance.choice([" ", ""])),
            lambda: "".join(chance.sample(lines, len(lines))),
            lambda: "".join(line for line in lines if chance.random() < 0.9),
            lambda: re.sub(r"\d+", number, text),
        ]
    )()[:MAX_LENGTH]


def _with_other_token(text, chance):
    tokens = list(_TOKEN.finditer(text)) or [re.match("", text)]
    token, other = chance.choice(tokens), chance.choice(tokens)
    is_key = text[token.end() : token.end() + 2].lstrip()[:1] in (":", "=")
    is_text = token[0].startswith('"') and chance.random() < 0.8
    value = chance.choice(_TEXTS if is_text else [*VALUES, *[other[0]] * 20])
    new = f'"{chance.choice(list(FACTS))}"' if is_key else value
    return text[: token.start()] + new + text[token.end() :]


def damaged(text, chance):
    """Most damage swaps a key or a value, so that it gets past the syntax."""
    for _ in range(chance.choice([1, 1, 2, 4])):
        is_blind = chance.random() < 0.2
        text = mangled(text, chance, [text]) if is_blind else _with_other_token(text, chance)
    return text


def with_one_damaged(files, chance):
    name = chance.choice(list(files))
    return files | {name: damaged(files[name], chance)}
