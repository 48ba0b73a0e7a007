"""The script runs a list of jobs in the user's Python, which may be 3.8 and has no envlock.

It takes a plan as JSON on standard input, and prints marked lines of JSON. A job is a function in
a file of `jobs/`. It passes by returning, and raises `NotImplementedError` itself where it cannot
run by design. The first that fails ends the script.
"""

from __future__ import annotations

import os
import sys

if __name__ == "__main__":
    # Python loads these modules before any script, so no file of the project's hides them.
    STARTED = set(sys.modules)
    # This folder's modules must not stand in for those that a package imports.
    _HERE = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]

import json
import traceback
from importlib import machinery, util
from types import ModuleType
from typing import Any

MARK = "envlock-trial:"
_MAX_CAUSES = 10


class ScriptGuard:
    """The guard is an import hook that refuses the script, where its name hides a module."""

    def __init__(self, script: str) -> None:
        self._script = script

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.rpartition(".")[2] + ".py" == os.path.basename(self._script):  # noqa: PTH119
            spec = machinery.PathFinder.find_spec(name, path)
            if spec and spec.origin and os.path.samefile(spec.origin, self._script):  # noqa: PTH121
                raise ImportError(f"`import {name}` gets the script", name=name, path=self._script)


def describe(error: BaseException) -> dict[str, Any]:
    owner = getattr(error, "obj", None)
    module = owner.__name__ if isinstance(owner, ModuleType) else ""
    # Before 3.10, only the message names the module that lacks an attribute.
    named = str(error).split("'")[1:2] if isinstance(error, AttributeError) else []
    lacking = sys.modules.get(module or "".join(named)) if "module '" in str(error) else None
    return {
        "lacking_file": str(getattr(lacking, "__dict__", {}).get("__file__") or ""),
        "type": type(error).__name__,
        "message": str(error),
        "module": (error.name if isinstance(error, ImportError) else module) or "",
        "path": str(getattr(error, "path", "") or getattr(error, "filename", "") or ""),
        "files": [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)],
    }


def causes(error: BaseException | None) -> list[dict[str, Any]]:
    """Describe an exception, and then those that led to it."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < _MAX_CAUSES:
        chain.append(describe(error))
        error = error.__cause__ or error.__context__
    return chain


def load(file: str) -> ModuleType:
    name = "envlock_job_" + os.path.basename(file)[:-3]  # noqa: PTH119
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def main(plan: dict[str, Any]) -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(*record: object) -> None:
        print(f"\n{MARK}{json.dumps(record)}", file=channel, flush=True)

    jobs = [
        (number, file, getattr(load(file), name), rest) for number, file, name, rest in plan["jobs"]
    ]
    sys.path[:0] = plan["first"]
    ours = set(sys.modules) - STARTED
    if any(
        machinery.PathFinder.find_spec(name, plan["first"][:1]) for name in ours if "." not in name
    ):
        # The project hides a module that this script has loaded, which the run would not get.
        for name in ours:
            del sys.modules[name]
    sys.meta_path.insert(0, ScriptGuard(plan["script"]))
    for number, file, job, arguments in jobs:
        send(number, "starting", [])
        try:
            job(*arguments)
        except BaseException as error:
            chain = causes(error)
            declined = isinstance(error, NotImplementedError) and chain[0]["files"][-1] == file
            send(number, "unsupported" if declined else "failed", chain)
            if not declined:
                break
        else:
            send(number, "ok", [])
    # A package's exit handlers can hang or crash, and the system frees all that it holds.
    os._exit(0)


if __name__ == "__main__":
    main(json.load(sys.stdin))
