import os
from pathlib import Path

import pytest

from envlock.model.errors import InputError
from tests.project.declared.samples import SAMPLES, read

BOMB = "a: &a [x]\n" + "".join(f"k{n}: &a [{'*a, ' * 9}]\n" for n in range(9)) + "dependencies: *a"
# A file's name and text lead to the line that is blamed, and to words of the cause.
CASES = [
    ("requirements.txt", "six\ntorch=1.2", 2, "not a valid requirement"),
    ("requirements.txt", "six\n<<<<<<< HEAD", 2, "not a valid requirement"),
    ("requirements.txt", "\n\n-r requirements.txt", 3, "circle"),
    ("requirements.txt", "-r gone.txt", 1, "not there"),
    ("requirements.txt", "-r", 1, "no value"),
    ("requirements.txt", "--indx-url x", 1, "not an option"),
    ("requirements.txt", "a.whl; os_name ==", 1, "marker"),
    ("requirements.txt", "a\n" * 10_001, 10_001, "limit"),
    ("requirements.txt", "a" + "[" * 20_000, 1, "limit"),
    ("environment.yml", "dependencies:\n\t- a", 2, "not valid YAML"),
    ("environment.yml", "name: a\ndependencies: torch", 2, "not a list"),
    ("environment.yml", "dependencies:\n- a\n- [b]", 3, "not a string"),
    ("environment.yml", "dependencies:\n- pytorch: 1.2", 2, "not a section"),
    ("environment.yml", "dependencies:\n- git+https://git.example/a", 2, "not a conda"),
    ("environment.yml", "dependencies:\n- pip:\n  - a b", 3, "not a valid requirement"),
    ("environment.yml", "dependencies: " + "[" * 100_000, 1, "nest"),
    ("environment.yml", BOMB, 7, "aliases"),
    ("pyproject.toml", "[project]\nname = a", 2, "not valid TOML"),
    ("pyproject.toml", "[project]\ndependencies = [\n'a',\n3]", 4, "not a string"),
    ("pyproject.toml", "[project]\nrequires-python = 'new'", 2, "range of Pythons"),
    ("pyproject.toml", "[tool.poetry.dependencies]\ntorch = '^x'", 2, "range of Poetry's"),
    ("pyproject.toml", SAMPLES["pyproject.toml"].replace('"lint"', '"dev"'), 7, "circle"),
    ("pyproject.toml", SAMPLES["pyproject.toml"].replace('x = "cuda"', 'x = "a"'), 12, "no index"),
    ("uv.lock", SAMPLES["uv.lock"] + "oops", 17, "not valid TOML"),
    ("uv.lock", SAMPLES["uv.lock"].replace('{ name = "torch"', '{ name = "a"'), 8, "no such"),
    ("uv.lock", "version = 2", 1, "versions of this lock"),
    ("poetry.lock", "", 1, "missing"),
    ("pixi.lock", SAMPLES["pixi.lock"].partition("\npackages")[0], 1, "missing"),
    ("Dockerfile", "RUN true", 1, "FROM"),
    ("setup.cfg", "[options]\nwhat", 2, "not a valid setup.cfg"),
]


@pytest.mark.parametrize(("name", "text", "line", "cause"), CASES, ids=lambda each: str(each)[:20])
def test_a_malformed_file_is_refused_with_its_line(name, text, line, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read({name: text})
    assert raised.value.where == f"{name}, line {line}" and raised.value.fix


def test_a_circle_is_blamed_on_the_line_that_closes_it():
    with pytest.raises(InputError, match=r"sub/b\.txt, line 2"):
        read({"requirements.txt": "-r sub/b.txt", "sub/b.txt": "six\n-r ../requirements.txt"})


def test_a_long_chain_is_refused():
    with pytest.raises(InputError, match="nest deeper"):
        read({f"{n}.txt": f"-r {n + 1}.txt" for n in range(50)}, "0.txt")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_opened():
    os.mkfifo("requirements.txt")
    with pytest.raises(InputError, match="pipe"):
        read({})


def test_a_huge_file_is_refused():
    with Path("uv.lock").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(InputError, match="limit of 20 MB"):
        read({})


def test_a_no_break_space_in_yaml_is_named():
    with pytest.raises(InputError) as raised:
        read({"environment.yml": "name:\xa0lab\ndependencies:\n  - python\n"})
    assert "non-breaking" in raised.value.fix


def test_a_package_without_a_name_is_not_dropped_from_a_lock():
    with pytest.raises(InputError, match="no record"):
        read({"pixi.lock": SAMPLES["pixi.lock"].replace("name: torch", "name: ''")})
