import pytest

from envlock.knowledge import cards
from envlock.knowledge.tables import is_verified, read_table

CASES = {
    "NVIDIA GeForce GTX TITAN X": ("5.2",),
    "titan x": ("5.2", "6.1"),
    "Quadro RTX 6000": ("7.5",),
    "RTX 6000": ("7.5", "8.9", "12.0"),
    "RTX 6000 Ada": ("8.9",),
    "NVIDIA A100-SXM4-40GB MIG 1g.5gb": ("8.0",),
    "GRID T4-16Q": ("7.5",),
    "A10": ("8.6",),
    "RX 7900 XTX": ("gfx1100",),
    "RX 6600": ("gfx1032",),
    "Radeon 880M": (),
    "GTX 600": (),
    "NVIDIA Graphics Device": (),
    "Jetson TX2": (),
}


@pytest.mark.parametrize("name", CASES)
def test_architectures(name):
    assert cards.architectures(name) == CASES[name]


def test_every_sourced_name_gives_its_own_architectures():
    for row in read_table("cards"):
        if is_verified(row, "arch"):
            assert set(row["arch"].split()) <= set(cards.architectures(row["name"]))


def test_an_unverified_row_only_widens_what_a_cut_name_can_be():
    assert cards.architectures_of_start("Jetson TX2...") == ()
    assert {"5.3", "6.2"} <= set(cards.architectures_of_start("Jetson..."))
