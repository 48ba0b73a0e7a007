"""Bad input raises one kind of error, `InputError`."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file or an argument cannot be used. The error says what is wrong, where, and the fix."""

    def __init__(self, message: str, *, where: str = "", fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.where = where
        self.fix = fix

    def __str__(self) -> str:
        where = f"\n  --> {self.where}" if self.where else ""
        fix = f"\n  fix: {self.fix}" if self.fix else ""
        return f"{self.message}{where}{fix}"


def nearest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a fix that names the closest of the `known` words, or else lists them."""
    import difflib

    known = sorted(known)
    if close := difflib.get_close_matches(word[:100].lower(), known, n=1):
        return f"did you mean `{close[0]}`?"
    return otherwise or "use one of " + ", ".join(f"`{choice}`" for choice in known)


def one_of(value: str, choices: Iterable[str], where: str) -> str:
    if (plain := str(value).strip().lower()) not in choices:
        raise InputError(
            f"`{value}` is not one of the choices", where=where, fix=nearest(plain, choices)
        )
    return plain
