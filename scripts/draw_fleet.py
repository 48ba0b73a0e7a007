"""Write docs/fleet.png, the top of the fleet's page for the nodes that docs/clusters.md shows.

Usage: python -m scripts.draw_fleet
"""

import tempfile
from pathlib import Path

from tests.support.browser import chromium
from tests.support.command import envlock
from tests.support.fleets import plant
from tests.support.needs import ROOT


def write_nodes(folder):
    plant(folder / "nodes", 128, kinds=("driver", "port", "wrong"))


def main():
    with tempfile.TemporaryDirectory() as folder, chromium(1200, 924) as browser:
        write_nodes(Path(folder))
        envlock("fleet", "--from", "nodes", "-o", "fleet.html", cwd=folder)
        browser.get(Path(folder, "fleet.html").as_uri())
        browser.execute_script("document.documentElement.style.overflow = 'hidden'")
        (ROOT / "docs/fleet.png").write_bytes(browser.get_screenshot_as_png())


if __name__ == "__main__":
    main()
