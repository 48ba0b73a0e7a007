"""The readers share these patterns, and these conversions of what they match."""

from envlock.model.values import Version

DOTTED = r"\d{1,4}(?:\.\d{1,9}){1,3}(?!\d)"
"""The pattern takes a version of two to four numbers."""
TAGGED = r"""(?x: \d{1,8}(?:\.\d{1,9}){1,3}  # 2.8.0
    (?:\.?(?:a|b|rc|dev|post)\d{1,14}){0,3}    # .dev20250516
    (?:\+[\w.]{0,40}\w)?                       # +cu126
)"""
DRIVER = r"[1-9]\d\d\.\d{1,3}(?:\.\d{1,3})?(?!\d)"
GFX = r"gfx(?:[6-9]\d[\da-f]|1\d\d[\da-f])\b"
INDEX = r"(?P<index>\d+)"
CARD_NAME = r"(?P<name>[A-Za-z][^,:\n]{1,60}?)"
CAPABILITY = r"(?P<cc>\d{1,2}\.\d)"
FIRST_PERSON = r"\b(?:I(?='|[ ][a-z]+[ ])|[Mm]y[ ])"
ON_A_CARD = r"\bon (?=(?:an? |the )?(?i:NVIDIA|GeForce|[RG]TX|Tesla|Titan|Radeon|[AHV]\d00\b))"
"""The last two patterns show where a quoted error ends and the reporter's words resume."""


def cuda_number(number: str) -> str:
    return str(Version.of_cuda(int(number)))


def cudnn_number(number: str) -> str:
    """Return cuDNN's version with dots: 8500 is 8.5.0, and 90100 or (9, 1, 0) is 9.1.0."""
    if not number.isdigit():
        return number.strip("()").replace(", ", ".")
    major, rest = divmod(int(number), 10000 if int(number) >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
