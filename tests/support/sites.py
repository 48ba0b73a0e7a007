"""Virtual environments whose packages the tests write by hand."""

import shutil
import venv
from pathlib import Path


class Site:
    def __init__(self, prefix):
        self.prefix = Path(prefix).absolute()
        venv.create(self.prefix, symlinks=True)
        (self.folder,) = self.prefix.glob("[Ll]ib/**/site-packages")

    def install(self, name, version, files, *, requires=(), pure=False):
        """`files` maps a path in site-packages to its text, or to a file to copy."""
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {require}\n" for require in requires)
        about = {
            f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n{needs}",
            f"{info}/WHEEL": f"Root-Is-Purelib: {str(pure).lower()}\n",
            f"{info}/RECORD": "".join(f"{path},,\n" for path in files),
        }
        for relative, content in (files | about).items():
            path = self.folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy(content, path)
            else:
                path.write_text(content)
        return self.folder / info

    def install_torch(self, version="2.14.1+cu130", cuda="13.0", hip=None, files=None):
        text = f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\nhip = {hip!r}\n"
        own = {"torch/__init__.py": "", "torch/version.py": text}
        return self.install("torch", version.partition("+")[0], own | (files or {}))
