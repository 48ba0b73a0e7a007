"""Every pytest run imports this plugin, so it loads envlock only for a test with the marker."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import pytest

_MARKER = "envlock"
_UNFIT = "envlock: "
_SHARED_FOLDER = "envlock_folder"
# Keys in a stash need pytest 7, and this file must not stop an older one from starting.
_FAILURE = "_envlock_failure"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("envlock").addoption(
        "--envlock-strict",
        action="store_true",
        help="Fail, not skip, the tests whose envlock marker this machine does not meet.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(*requirements): skip unless this machine meets them, as in 'gpu.count>=2'; "
        "with none, the [require] table of the project's matrix",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give xdist's workers one name for a folder, which they make only if they need it."""
    name = f"envlock-{node.workerinput['testrunuid']}"
    node.workerinput[_SHARED_FOLDER] = name
    folder = Path(tempfile.gettempdir(), name)
    node.config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


# First, so that xdist starts no test, and none fills a GPU, until the probe is over.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    marked = [item for item in session.items if item.get_closest_marker(_MARKER)]
    if not marked or config.option.collectonly:
        return
    from envlock.model.errors import InputError
    from envlock.pytest_markers import reasons, requirements

    asked = {}
    for item in marked:
        try:
            asked[item] = requirements((m.args, m.kwargs) for m in item.iter_markers(_MARKER))
        except InputError as error:
            setattr(item, _FAILURE, f"bad envlock marker: {error}")
    name = getattr(config, "workerinput", {}).get(_SHARED_FOLDER)
    answers = reasons(asked.values(), name and Path(tempfile.gettempdir(), name))
    for item, reason in zip(asked, answers, strict=True):
        if reason and config.option.envlock_strict:
            setattr(item, _FAILURE, _UNFIT + reason)
        elif reason:
            item.add_marker(pytest.mark.skip(reason=_UNFIT + reason))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if message := getattr(item, _FAILURE, None):
        pytest.fail(message, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: Any) -> tuple[str, str, str] | None:
    """Report an unmet marker as a failure, though pytest calls a stop during setup an error."""
    if report.failed and report.when == "setup" and str(report.longrepr).startswith(_UNFIT):
        return "failed", "F", "FAILED"
    return None
