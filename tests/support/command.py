"""The `envlock` command, run as users run it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ENVLOCK = str(Path(sys.executable).with_name("envlock"))


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out.startswith(("{", "[")), f"exit {self.code}: {self.out}{self.err}"
        return json.loads(self.out)

    @property
    def raised(self):
        """`severity[id]` for each error and warning of a `--format json` run."""
        findings = self.json["findings"]
        return [f"{f['severity']}[{f['id']}]" for f in findings if f["severity"] != "note"]


def environment(changes=None):
    """This process's variables with `changes`, where None unsets one."""
    changed = os.environ | (changes or {})
    return {name: str(value) for name, value in changed.items() if value is not None}


def envlock(*arguments, env=None, cwd=None, stdin=b"", prefix=(), timeout=300):
    """Each test starts in an empty folder of its own. `prefix` wraps the command."""
    done = subprocess.run(
        [*map(str, prefix), ENVLOCK, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=environment(env),
        cwd=cwd,
        timeout=timeout,
    )
    ran = Ran(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "Traceback" not in ran.err, ran.err
    return ran


def check(*arguments, **options):
    return envlock("check", "--format", "json", *arguments, **options)


def shell(line, env=None):
    """Run a line as it is pasted, with the tests' environment active and both outputs as one."""
    path = {"PATH": f"{Path(ENVLOCK).parent}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(["sh", "-c", line], env=environment(path | (env or {})), **pipes)
