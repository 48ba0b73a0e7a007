"""A project with its own `.venv` and `train.py`, which both envlock and its real Python run."""

import subprocess
import sysconfig
import zlib
from pathlib import Path

import envlock
from tests.support.compilers import gcc
from tests.support.sites import Site
from tests.support.snapshots import raised

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
_MODULE = """
#include <Python.h>
{code}
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}(void) {{ {start}; return PyModule_Create(&module); }}
"""


class Project(Site):
    def __init__(self, script="", **files):
        super().__init__(".venv")
        self.python = self.prefix / "bin/python"
        self.write({"train.py": script, **files})

    def write(self, files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    def add(self, name, files=None, *, version="1.0", requires=(), installer="pip"):
        """Install a package whose RECORD has each file's size, and a digest that tells it apart."""
        files = {f"{name}/__init__.py": ""} if files is None else files
        info = self.install(name, version, files, requires=requires)
        contents = {path: (self.folder / path).read_bytes() for path in files}
        rows = [f"{p},sha256={zlib.crc32(data)},{len(data)}\n" for p, data in contents.items()]
        (info / "RECORD").write_text("".join(rows))
        (info / "INSTALLER").write_text(installer)
        return info

    def runs(self):
        done = subprocess.run([self.python, "-B", "train.py"], capture_output=True)
        return done.returncode == 0

    def check(self, script="train.py", **options):
        return envlock.check(python=self.prefix, script=script, skip="gpu", **options)

    def found(self, script="train.py", **options):
        """Give `severity[id]` for each finding. An error must mean that the script does die."""
        result = self.check(script, **options)
        assert not result.gaps
        assert result.ok or script != "train.py" or not self.runs()
        return raised(result)


def module(name, *flags, code="", start="", language="c"):
    """Compile a Python module that runs the C statement `start` when it is imported."""
    source = _MODULE.format(name=name, code=code, start=start)
    include = f"-I{sysconfig.get_path('include')}"
    return gcc(f"built/{name}.so", source, include, *flags, language=language)
