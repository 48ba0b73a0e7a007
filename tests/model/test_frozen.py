"""A `@frozen` class behaves as the frozen dataclass with the same fields does."""

import copy
import dataclasses
import pickle
from dataclasses import field, replace

import pytest

from envlock.model.frozen import frozen
from envlock.model.matrix import Matrix


def card(decorate):
    @decorate
    class Card:
        name: str
        memory: int = 8
        tags: frozenset = field(default_factory=frozenset)
        note: str = field(default="", compare=False)
        serial: str = field(default="", repr=False)

        def __post_init__(self):
            if self.memory < 0:
                raise ValueError(self.memory)

    return Card


USES = {
    "defaults": lambda C: vars(C("a")),
    "order of the state": lambda C: list(vars(C(serial="1", name="a"))),
    "by position": lambda C: dataclasses.astuple(C("a", 1, frozenset("x"), "n", "s")),
    "a field left out": lambda C: C(memory=1),
    "a field given twice": lambda C: C("a", name="b"),
    "an unknown field": lambda C: C("a", size=1),
    "too many values": lambda C: C(*"abcdef"),
    "its own check": lambda C: C("a", -1),
    "equal": lambda C: (C("a") == C("a", note="n"), C("a") == C("b"), C("a") != C("a", serial="1")),
    "another type": lambda C: (C("a") == ("a", 8), C("a") == card(frozen)("a")),
    "in a set": lambda C: len({C("a"), C("a", note="n"), C("b")}),
    "unhashable": lambda C: hash(C("a", tags=[])),
    "shown": lambda C: repr(C("a", serial="secret")),
    "replaced": lambda C: vars(replace(C("a", 1), name="b")),
    "copied": lambda C: copy.deepcopy(C("a", 1)) == C("a", 1),
    "assigned": lambda C: setattr(C("a"), "name", "b"),
    "deleted": lambda C: delattr(C("a"), "name"),
}


@pytest.mark.parametrize("use", USES)
def test_it_matches_a_frozen_dataclass(use):
    def outcome(decorate):
        try:
            return USES[use](card(decorate))
        except (TypeError, ValueError, AttributeError) as error:
            return type(error)

    assert outcome(frozen) == outcome(dataclasses.dataclass(frozen=True))


def test_each_record_gets_its_own_default_and_survives_the_trip_to_a_worker():
    assert Matrix().ignore is not Matrix().ignore
    sent = Matrix(ignore={"untested": "why"})
    assert pickle.loads(pickle.dumps(sent)) == sent != Matrix()
