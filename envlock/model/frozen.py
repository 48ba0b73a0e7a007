"""`@frozen` makes a frozen dataclass in a tenth of the time that `@dataclass(frozen=True)` takes.

That one compiles six methods for each class, which would take a quarter of envlock's start-up.
Here `dataclasses` only reads the fields, so `replace`, `field` and `fields` work as they do there.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    # Only a type checker reads this mark, and Python 3.10 lacks it.
    def dataclass_transform(**_):
        return lambda function: function


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Make a record. Its fields may set `default`, `default_factory`, `compare` and `repr`."""
    # For a class without a docstring, `dataclass` would work out a signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    made: Any = dataclass(cls, init=False, repr=False, eq=False)
    key = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))

    def equals(self: T, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    methods = {
        "__init__": _initializer(made),
        "__eq__": equals,
        "__hash__": lambda self: hash(key(self)),
        "__repr__": _describe,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _initializer(cls: Any) -> Callable[..., None]:
    defaults = {each.name: each.default for each in fields(cls)}
    factories = {f.name: f.default_factory for f in fields(cls) if f.default_factory is not MISSING}
    required = {name for name, value in defaults.items() if value is MISSING} - factories.keys()
    finish = getattr(cls, "__post_init__", None)

    def initialize(self: Any, /, *values: Any, **named: Any) -> None:
        given = dict(zip(defaults, values, strict=False), **named)
        state = self.__dict__
        state.update(defaults, **given)
        is_surplus = len(given) < len(values) + len(named) or len(state) > len(defaults)
        if is_surplus or not required <= given.keys():
            got = f"{len(values)} values and the names {list(named)}"
            raise TypeError(f"{cls.__name__} has the fields {list(defaults)}, and got {got}")
        for name, make in factories.items():
            if name not in given:
                state[name] = make()
        if finish:
            finish(self)

    return initialize


def _describe(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change `{name}` of a {type(self).__name__}")
