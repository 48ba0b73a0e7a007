"""One project in each format, for the tests and for `scripts.fuzz`."""

from pathlib import Path

from envlock.model.declared import Platform
from envlock.project.declared import read_declarations

LINUX = Platform(python="3.11.4")
CU128 = "https://download.pytorch.org/whl/cu128"
SAMPLES = {
    "requirements.txt": f"""\
--extra-index-url {CU128}
torch==2.7.0+cu128 ; sys_platform == "linux"  # for Blackwell
numpy>=1.23,<2 \\
    --hash=sha256:00
-e git+https://git.example/lab/tools.git@main#egg=tools
""",
    "spec-file.txt": """\
# platform: linux-64
python=3.9.18=h955ad1f_0
pytorch=1.12.1=py3.9_cuda11.3_cudnn8.3.2_0
timm=0.6.5=pypi_0
""",
    "environment.yml": f"""\
name: paper
channels: [pytorch, "https://conda.example/conda-forge/", nodefaults]
dependencies:
  - python=3.10
  - pytorch=2.1
  - nvidia::cudatoolkit=11.8  # [linux]
  - pip:
      - --extra-index-url {CU128}
      - xformers==0.0.22
""",
    "pyproject.toml": f"""\
[project]
name = "paper"
requires-python = ">=3.10"
dependencies = ["numpy<2; os_name == 'posix'", "tqdm"]
optional-dependencies = {{ gpu = ["torch==2.7.0"], all = ["paper[gpu]"], plots = ["seaborn"] }}
[dependency-groups]
dev = ["pytest", {{ include-group = "lint" }}]
lint = ["ruff"]
[tool.uv]
constraint-dependencies = ["scipy<2"]
conflicts = [[{{ extra = "gpu" }}, {{ extra = "plots" }}]]
sources.torch = [{{ index = "cuda", extra = "gpu", marker = "sys_platform != 'darwin'" }}]
[[tool.uv.index]]
name = "cuda"
url = "{CU128}"
explicit = true
""",
    "poetry/pyproject.toml": f"""\
[tool.poetry.dependencies]
python = "^3.9"
torch = [
    {{ version = "~2.7", source = "cuda", platform = "linux" }},
    {{ version = "2.6.0", markers = "sys_platform != 'linux'" }},
]
jax = {{ version = "^0.4.1", optional = true, extras = ["cuda12"], python = ">=3.10" }}
[tool.poetry.extras]
jax = ["jax"]
[tool.poetry.group.old]
optional = true
dependencies = {{ numpy = "1.23.*" }}
[[tool.poetry.source]]
name = "cuda"
url = "{CU128}"
priority = "explicit"
""",
    "poetry/poetry.lock": f"""\
[[package]]
name = "torch"
version = "2.6.0"
optional = false

[[package]]
name = "torch"
version = "2.7.0+cu128"
description = "Tensors"
optional = false
source = {{ type = "legacy", url = "{CU128}" }}

[package.dependencies]
triton = {{ version = "3.3.0", markers = "platform_machine == 'x86_64'" }}

[[package]]
name = "triton"
version = "3.3.0"

[[package]]
name = "jax"
version = "0.4.30"
optional = true
dependencies = {{ jaxlib = {{ version = "*", optional = true }} }}
extras = {{ cuda12 = ["jaxlib (==0.4.30)"] }}

[[package]]
name = "jaxlib"
version = "0.4.30"
optional = true

[[package]]
name = "numpy"
version = "1.23.5"

[extras]
jax = ["jax"]

[metadata]
lock-version = "1.1"
python-versions = "^3.9"
content-hash = "00"

[metadata.files]
triton = [
    {{file = "triton-3.3.0-cp311-cp311-linux_x86_64.whl", hash = "sha256:00"}},
    {{file = "triton-3.3.0.tar.gz", hash = "sha256:00"}},
]
""",
    "uv.lock": f"""\
version = 1
requires-python = ">=3.10"
supported-markers = ["sys_platform == 'linux'"]

[[package]]
name = "paper"
source = {{ virtual = "." }}
dependencies = [{{ name = "torch", marker = "python_full_version < '3.14'" }}]

[[package]]
name = "torch"
version = "2.7.0+cu128"
source = {{ registry = "{CU128}" }}
wheels = [
    {{ url = "{CU128}/torch-2.7.0%2Bcu128-cp311-cp311-linux_x86_64.whl", hash = "sha256:00" }},
]
""",
    "pylock.toml": f"""\
lock-version = "1.0"
environments = ["sys_platform == 'linux'"]
extras = ["gpu"]
default-groups = ["base"]

[[packages]]
name = "numpy"
version = "2.0.0"
marker = "'base' in dependency_groups"
index = "https://pypi.org/simple"

[[packages]]
name = "torch"
marker = "'gpu' in extras and os_name == 'posix'"
archive = {{ url = "{CU128}/torch-2.7.0%2Bcu128-cp311-cp311-linux_x86_64.whl" }}
""",
    "pixi.toml": f"""\
[workspace]
channels = ["conda-forge", {{ channel = "pytorch", priority = 1 }}]
platforms = ["linux-64", "osx-arm64"]
[dependencies]
python = "3.12.*"
pytorch = "2.4.*"
[target.linux-64.dependencies]
pytorch = {{ version = ">=2.5,<3", build = "*cuda*", channel = "conda-forge" }}
[feature.cuda.pypi-dependencies]
xformers = {{ version = "==0.0.30", index = "{CU128}" }}
[environments]
cuda = ["cuda"]
""",
    "pixi.lock": f"""\
version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: https://conda.example/conda-forge/linux-64/python-3.12.1-hab00c5b_1_cpython.conda
      - conda: https://conda.example/nvidia/label/cuda-12.4.0/linux-64/cuda-12.4.0-0.tar.bz2
  cuda:
    packages:
      linux-64:
      - pypi: {CU128}/torch-2.7.0%2Bcu128-cp312-cp312-linux_x86_64.whl
packages:
- pypi: {CU128}/torch-2.7.0%2Bcu128-cp312-cp312-linux_x86_64.whl
  name: torch
  version: 2.7.0+cu128
""",
    "setup.py": """\
NEEDS = ["torch==1.9.0"]
setup(name="paper", install_requires=NEEDS, extras_require={"fast": ["triton"]})
""",
    "setup.cfg": """\
[options]
install_requires =
    torch==1.9.0
[options.extras_require]
fast = triton
""",
    "Dockerfile": """\
ARG TORCH="1.7.1"
FROM pytorch/pytorch:${TORCH}-cuda11.0-cudnn8-devel AS base
FROM base
ENV VISION=0.8.2
RUN apt-get update && \\
    pip install --no-cache-dir "torch>=1.5" torchvision==$VISION 2>&1 | tee log
RUN conda install -y -c conda-forge cupy=9
""",
}


def write(files, folder="."):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(text.encode(errors="surrogatepass"))


def read(files, path=".", platform=LINUX):
    """Write files into the current folder, and read the project or one of them."""
    write(files)
    return read_declarations(Path(path), platform)


def sample(*names, platform=LINUX):
    return read({Path(name).name: SAMPLES[name] for name in names}, platform=platform)


def brief(dependencies):
    """Spell each dependency on one line, with its build and where it comes from."""
    return [
        " ".join(filter(None, [d.name + d.specifier, d.build, d.url, *(i.url for i in d.indexes)]))
        for d in getattr(dependencies, "dependencies", dependencies)
    ]
