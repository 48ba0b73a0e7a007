"""Projects written into a folder, and judged in this process."""

from pathlib import Path

from envlock.fitting import project_at
from envlock.model.needs import Needs
from envlock.rules.fit.verdict import judge_fit
from tests.support.snapshots import snapshot_of

INDEX = "https://download.pytorch.org/whl"
CARDS = {
    "K80": ("3.7", "11.4"),
    "GTX 1080": ("6.1", "12.4"),
    "V100": ("7.0", "12.2"),
    "T4": ("7.5", "13.0"),
    "RTX 3090": ("8.6", "12.4"),
    "RTX 4090": ("8.9", "11.8"),
    "H100": ("9.0", "13.0"),
    "RTX 5090": ("12.0", "13.0"),
}
"""Each card has its compute capability, and the CUDA of its driver."""


def machine(card, python=None, system="linux", cpu="x86_64", **facts):
    capability, driver = CARDS[card]
    gpu = {"gpu.name": card, "gpu.vendor": "nvidia", "gpu.compute_capability": capability}
    host = {"os.system": system, "cpu.arch": cpu, "driver.cuda": driver}
    return snapshot_of(host | ({"python.version": python} if python else {}) | facts, gpus=[gpu])


def without_gpu(python="3.11.7", system="linux", cpu="x86_64", **facts):
    host = {"os.system": system, "cpu.arch": cpu, "python.version": python}
    return snapshot_of(host | facts, gpus=[])


def write(files, folder="."):
    """A text alone is a requirements.txt, in which `;;` ends a line."""
    files = {"requirements.txt": files.replace(";;", "\n")} if isinstance(files, str) else files
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")


def fit(*machines, path=".", needs=None):
    named = {f"node{n}": machine(m) if isinstance(m, str) else m for n, m in enumerate(machines)}
    return judge_fit(project_at(Path(path)), named, needs or Needs())


def conda(*dependencies, channels="pytorch, nvidia, defaults"):
    lines = "".join(f"  - {each}\n" for each in dependencies)
    return {"environment.yml": f"channels: [{channels}]\ndependencies:\n{lines}"}


def pyproject(*dependencies, python=">=3.8", rest=""):
    head = f'[project]\nname = "paper"\nversion = "1"\nrequires-python = "{python}"\n'
    return {"pyproject.toml": f"{head}dependencies = {list(dependencies)}\n{rest}"}


def outcome(result):
    """The verdict, and the ids of the errors and warnings."""
    ids = [finding.id for finding in result.findings if finding.severity != "note"]
    return " ".join([result.verdict, *dict.fromkeys(ids)])
