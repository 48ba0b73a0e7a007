"""Install vLLM and bitsandbytes, about 8 GB, and check them on a stand-in H100 with --strict.

Usage: python -m scripts.check_vllm [PYTHON OF SUCH AN ENVIRONMENT]
"""

import sys
import tempfile
from pathlib import Path

from tests import standin
from tests.support.command import envlock
from tests.support.installs import uv_install, uv_venv


def main(folder, python=None):
    if python is None:
        python = uv_venv(folder / "env")
        uv_install(python, "vllm", "bitsandbytes")
    (folder / "serve.py").write_text("import bitsandbytes\nfrom vllm import LLM\n")
    env = standin.machine(folder, gpus=["H100"])
    codes = []
    for script in ([], ["--script", "serve.py"]):
        ran = envlock("check", "--strict", "--python", python, *script, env=env, cwd=folder)
        print(ran.out, ran.err)
        codes.append(ran.code)
    return max(codes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *sys.argv[1:]))
