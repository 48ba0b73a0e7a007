"""Every call of NVML goes through here, and gives its answer or a `Failure`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from envlock.model.facts import Fact, Reading
from envlock.model.frozen import frozen

NOT_SUPPORTED, NO_FUNCTION = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
_UNREADABLE = (
    getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError),
    UnicodeDecodeError,  # Driver 555 on WSL gives names that are not text.
)
_VALUE_MEMBERS = dict(enumerate(("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")))
"""Each nvmlValueType_t selects one member of nvmlValue_t."""


@frozen
class Failure:
    status: int
    text: str

    @classmethod
    def of(cls, status: int) -> Failure:
        return cls(status, str(pynvml.NVMLError(status)))

    @property
    def reason(self) -> str:
        """Say why a fact is unknown."""
        return f"NVML says: {self.text}"


class NvmlDevice:
    """An NVML device keeps the failure of every query, since any of them can show a fault."""

    def __init__(self, handle: Any, parent: NvmlDevice | None = None) -> None:
        self.handle = handle
        self.failures: list[Failure] = list(parent.failures) if parent else []

    def ask(self, name: str, *arguments: object) -> Any:
        """Return the answer, or a `Failure`."""
        answer = call(name, self.handle, *arguments)
        if isinstance(answer, Failure):
            self.failures.append(answer)
        return answer

    def ask_any(self, *names: str) -> Any:
        """Try the forms of one query in order, until one answers."""
        failures = []
        for name in names:
            if not isinstance(answer := self.ask(name), Failure):
                return answer
            failures.append(answer)
        return min(failures, key=lambda failure: failure.status == NO_FUNCTION)

    def field(self, number: int, scope: int = 0) -> Any:
        """Return a field's value, or a `Failure`. A link's field has the link as its scope."""
        answer = self.ask("nvmlDeviceGetFieldValues", [(number, scope)])
        if isinstance(answer, Failure):
            return answer
        status, member = answer[0].nvmlReturn, _VALUE_MEMBERS.get(answer[0].valueType, "uiVal")
        if not status:
            return int(getattr(answer[0].value, member, answer[0].value.uiVal))
        # To a driver that is older than the field, its id is an invalid argument.
        too_new = status == pynvml.NVML_ERROR_INVALID_ARGUMENT
        self.failures.append(Failure.of(NOT_SUPPORTED if too_new else status))
        return self.failures[-1]


def call(name: str, *arguments: object) -> Any:
    """Return the answer, or a `Failure`. Either pynvml or the library may lack the name."""
    if (function := getattr(pynvml, name, None)) is None:
        return Failure.of(NO_FUNCTION)
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        return Failure.of(error.value)
    except _UNREADABLE as error:
        return Failure(pynvml.NVML_ERROR_UNKNOWN, str(error))


def status_of(answer: Any) -> int:
    return answer.status if isinstance(answer, Failure) else 0


def read(
    fact: Fact[Any], answer: Any, convert: Callable[[Any], Any] = lambda value: value
) -> Iterator[Reading]:
    """Leave out a fact that this card or driver does not have, and give a reason for a failure."""
    if not isinstance(answer, Failure):
        yield fact.known(convert(answer))
    elif answer.status != NOT_SUPPORTED:
        yield fact.unknown(answer.reason)
