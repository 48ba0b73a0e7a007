import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import envlock

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every command that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("downloads") and os.environ.get("ENVLOCK_TEST_DOWNLOADS") != "1":
        pytest.skip("downloads large packages; set ENVLOCK_TEST_DOWNLOADS=1")
    if item.get_closest_marker("slow") and os.environ.get("ENVLOCK_TEST_SLOW") != "1":
        pytest.skip("is slow; set ENVLOCK_TEST_SLOW=1")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Tests run in an empty folder, with the tests' own Python as the target environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    for name in ("CONDA_PREFIX", "ENVLOCK_WARN_ONLY", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def check_with(monkeypatch):
    """Call `envlock.check` in this process, under some changes to the environment."""

    def check(env, **options):
        for name, value in env.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, str(value))
        return envlock.check(timeout=280, **options)

    return check
