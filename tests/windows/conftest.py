import tempfile
from pathlib import Path

import pytest

from tests.support import wine


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    with wine.booted(tmp_path_factory.mktemp("windows")) as machine:
        yield machine


@pytest.fixture
def windows(booted):
    """The session's machine, in an empty folder whose name needs quotes."""
    booted.folder = Path(tempfile.mkdtemp(prefix="my work ", dir=booted.drive))
    return booted
