"""An MLflow model folder names its Python, and the packages that loading the model imports."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envlock.model.errors import InputError
from envlock.model.facts.frameworks import TORCH
from envlock.model.facts.python import PYTHON_VERSION, package, pypi_name
from envlock.model.installs import own_index
from envlock.model.pep440 import exact_version
from envlock.model.run import RunRecord
from envlock.model.snapshot import Snapshot
from envlock.project.declared.source import Node, check_size, load, quoted
from envlock.project.declared.yaml_files import parse_yaml
from envlock.tracked import MLFLOW_MODEL
from envlock.tracked.packages import state_frameworks
from envlock.tracked.stating import Stating, utc_time

_PACKAGES = "requirements.txt"
_CONSTRAINTS = "constraints.txt"
_CONDA = "conda.yaml"
# A flavor records the version of its library that saved the model, whatever the list asks for.
_SAVED_BY = {
    "pytorch_version": "torch",
    "sklearn_version": "scikit-learn",
    "transformers_version": "transformers",
    "xgb_version": "xgboost",
    "lgb_version": "lightgbm",
    "cloudpickle_version": "cloudpickle",
}
_MAX_STORE_DEPTH = 6


def read(folder: Path) -> Snapshot:
    source = load(folder / MLFLOW_MODEL)
    model = parse_yaml(source)
    if not (model.is_table and model["flavors"].is_table):
        fix = "copy the folder again, or download the model's artifacts from MLflow"
        raise InputError("it names no flavor, so it is no model's", where=source.name, fix=fix)
    snapshot = Snapshot(run=_run(folder, model["run_id"].text()))
    _add_requirements(snapshot, folder)
    state = Stating(snapshot.facts, MLFLOW_MODEL)
    if (folder / "python_env.yaml").exists():
        python = parse_yaml(load(folder / "python_env.yaml"))["python"].text()
        Stating(snapshot.facts, "python_env.yaml").value(PYTHON_VERSION, python, "prefix")
    state.value(package("mlflow"), model["mlflow_version"].text())
    for _, flavor in model["flavors"].items():
        if flavor.is_table:
            _add_flavor(state, flavor)
    state_frameworks(snapshot, _PACKAGES)
    return snapshot


def _add_flavor(state: Stating, flavor: Node) -> None:
    state.value(PYTHON_VERSION, flavor["python_version"].text())
    for key, name in _SAVED_BY.items():
        state.value(package(name), flavor[key].text(), "prefix")
    # Only here does PyTorch keep its tag, which names an index only in an official build.
    state.value(TORCH.version, flavor["pytorch_version"].text())
    torch = state.readings.get(TORCH.version)
    if torch and not own_index(TORCH.name, torch):
        state.value(package(TORCH.name), str(torch).partition("+")[0], "prefix")


def _add_requirements(snapshot: Snapshot, folder: Path) -> None:
    """State each pinned package. MLflow drops local tags, and lists no package's own needs."""
    file, lines = _PACKAGES, _lines(folder / _PACKAGES)
    if not lines and (folder / _CONDA).exists():
        file, lines = _CONDA, _conda_lines(folder / _CONDA)
    constraints = filter(None, map(_requirement, _lines(folder / _CONSTRAINTS)))
    limits = {package(each.name): _pinned(each) for each in constraints}
    state = Stating(snapshot.facts, file)
    for line in lines:
        if (wanted := _requirement(line)) is None:
            if line != f"-c {_CONSTRAINTS}":
                snapshot.remarks.append(f"{quoted(line)} in {file} names no package")
            continue
        fact = package(wanted.name)
        state.unknown(fact, f"{file} asks for {quoted(line)}")
        state.value(fact, _pinned(wanted) or limits.get(fact), "prefix")


def _lines(path: Path) -> list[str]:
    if not path.exists():
        return []
    source = load(path)
    check_size(source.line(1), max(source.lines, key=len), len(source.lines))
    lines = source.text.replace("\\\n", " ").split("\n")
    return list(filter(None, (re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in lines)))


def _conda_lines(path: Path) -> list[str]:
    """Return the requirements of a model from before MLflow wrote them for pip as well."""
    lines = []
    for entry in parse_yaml(load(path))["dependencies"].members():
        if entry.is_table:
            lines += entry["pip"].texts()
        elif (pin := re.fullmatch(r"([\w.-]+)==?([\w.]+)(=\w+)?", entry.text())) is not None:
            name = pypi_name(pin[1])
            lines += [] if name in ("python", "pip") else [f"{name}=={pin[2]}"]
    return lines


def _requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None


def _pinned(wanted: Requirement) -> str:
    """Return the one version that a requirement allows. Under a marker it may not be installed."""
    return "" if wanted.marker else exact_version(str(wanted.specifier))


def _run(folder: Path, run_id: str) -> RunRecord:
    """Read the model's run, where the model still lies in a store of plain files."""
    parents = folder.resolve().parents[:_MAX_STORE_DEPTH] if run_id.isalnum() else ()
    with suppress(InputError, OSError):
        for run in (parent / run_id for parent in parents):
            if (run / "meta.yaml").is_file():
                meta = parse_yaml(load(run / "meta.yaml"))
                commit = "".join(_lines(run / "tags" / "mlflow.source.git.commit"))
                started, ended = (_time(meta[key].text()) for key in ("start_time", "end_time"))
                return RunRecord("mlflow", commit=commit or None, started=started, ended=ended)
    return RunRecord("mlflow")


def _time(milliseconds: str) -> str | None:
    return utc_time(float(milliseconds) / 1000) if milliseconds.isdecimal() else None
