"""`scripts.fuzz` damages real compiled files here."""

from functools import cache
from pathlib import Path

from tests.formats.mutation import mutate, survives
from tests.formats.samples import SAMPLES


@cache
def _sample(form):
    return SAMPLES[form].build().read_bytes()


def compiled_file(chance):
    path = Path("file").absolute()
    path.write_bytes(mutate(_sample(chance.choice(list(SAMPLES))), chance))
    return survives(path)
