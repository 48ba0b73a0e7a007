"""A venv's version is that of the Python that it runs now, whatever made it."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import check, envlock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads a Linux build's files")
OPTIONS = ("--python", "env", "--depth", "facts", "--skip", "gpu")
EARLIER = "{}.{}.99".format(*sys.version_info)


def upgraded_venv(*options):
    """An upgrade in place leaves pyvenv.cfg with the release that is gone."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, "env"], check=True)
    settings = Path("env/pyvenv.cfg")
    settings.write_text(re.sub(r"(?m)^version = .*", f"version = {EARLIER}", settings.read_text()))


@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
def test_the_version_follows_an_upgrade_of_the_base(how):
    upgraded_venv(how)
    assert check(*OPTIONS).json["snapshot"]["facts"]["python.version"] == platform.python_version()


def test_a_lock_keeps_the_version_where_the_first_release_looks_for_it():
    upgraded_venv()
    assert envlock("lock", "--match", "exact", *OPTIONS).code == 0
    first, _, more = Path("envlock.lock").read_text().partition("[more-facts]")
    assert f'"python.version" = "{EARLIER}"' in first
    assert f'"python.version" = "{platform.python_version()}"' in more
    assert check(*OPTIONS).raised == []
    Path("envlock.lock").write_text(f"{first}[end]\n")
    assert check(*OPTIONS).raised == []
