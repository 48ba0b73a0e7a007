import tempfile
from pathlib import Path

import pytest

from tests.support import wine


def pytest_collection_modifyitems(items):
    """At the head of the queue these stay with one worker, so only one machine is booted."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    with wine.booted(tmp_path_factory.mktemp("windows")) as machine:
        yield machine


@pytest.fixture
def windows(booted):
    """The session's machine, in an empty folder whose name needs quotes."""
    booted.folder = Path(tempfile.mkdtemp(prefix="my work ", dir=booted.drive))
    return booted
