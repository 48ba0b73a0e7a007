"""import-linter forbids exactly the imports that the table in CONTRIBUTING.md forbids."""

import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.command import environment
from tests.support.needs import ROOT

PAGE = (ROOT / "CONTRIBUTING.md").read_text()
TABLE = PAGE[PAGE.index("| in `envlock/` |") :].partition("\n\n")[0].splitlines()[2:]
ALLOWED = {}
for row in TABLE:
    _, parts, _, imports, _ = row.split("|")
    allowed = set(ALLOWED if "all above" in imports else re.findall(r"`(\w+)`", imports))
    ALLOWED |= dict.fromkeys(re.findall(r"`(\w+)(?:/|\.py)`", parts), allowed)
ARROWS = set(itertools.permutations(ALLOWED, 2))
FORBIDDEN = {(part, other) for part, other in ARROWS if other not in ALLOWED[part]}


def refused(arrows):
    """Lint a package of empty parts that has these imports, and return those that are refused."""
    Path("envlock").mkdir()
    Path("envlock/__init__.py").touch()
    for part in ALLOWED:
        lines = [f"import envlock.{other}\n" for importer, other in arrows if importer == part]
        Path(f"envlock/{part}.py").write_text("".join(lines))
    shutil.copy(ROOT / "pyproject.toml", ".")
    linter = Path(sys.executable).with_name("lint-imports")
    env = environment({"COLUMNS": 200})
    done = subprocess.run([linter, "--no-cache"], capture_output=True, text=True, env=env)
    assert "Contracts:" in done.stdout, done.stdout + done.stderr
    return set(re.findall(r"envlock\.(\w+) is not allowed to import envlock\.(\w+)", done.stdout))


def test_the_table_names_every_part():
    parts = {path.stem for path in (ROOT / "envlock").iterdir() if path.name[0] != "_"}
    assert parts - {"py"} == ALLOWED.keys()


def test_each_forbidden_import_is_refused():
    assert ("rules", "formats") in FORBIDDEN
    assert refused(FORBIDDEN) >= FORBIDDEN


def test_no_allowed_import_is_refused():
    assert refused(ARROWS - FORBIDDEN) == set()
