"""The reporter's command line is `envlock report` for a Python that has no click."""

import argparse
import sys
from typing import NoReturn

from envlock.about import __version__
from envlock.cli.output import exit_after, write
from envlock.commands.check import run_report
from envlock.project.options import Options
from envlock.render import Style


def main() -> NoReturn:
    exit_after(_report)


def _report() -> None:
    parser = argparse.ArgumentParser(
        description="Print a report on this machine and this Python, to paste on an issue. "
        "It holds no user or host name, UUID or credential, and nothing is installed or changed."
    )
    add = parser.add_argument
    add("--python", metavar="PATH", default=sys.executable, help="another Python to describe")
    add("--script", metavar="FILE", help="the failing script, whose imports say what the run uses")
    add(
        "--depth", metavar="facts|kernels|full", default="kernels", help="full runs your frameworks"
    )
    add("--timeout", metavar="SECONDS", type=float, help="for all probing")
    add("--all-packages", action="store_true", help="list every package, not only the ML stack's")
    add("-o", "--output", metavar="FILE", help="write the report to this file")
    add("--version", action="version", version=f"envlock {__version__}")
    given = parser.parse_args()
    options = Options(
        python=given.python,
        script=given.script,
        depth=given.depth,
        timeout=given.timeout,
        is_bare=True,
    )
    write(run_report(options, "markdown", Style(all_packages=given.all_packages)), given.output)
