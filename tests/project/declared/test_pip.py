import json
import sys

import pytest

from envlock.model.declared import Line, Platform
from tests.project.declared.samples import CU128, SAMPLES, brief, read, sample
from tests.support.packages import run

WHEEL = f"{CU128}/torch-2.7.0%2Bcu128-cp311-cp311-linux_x86_64.whl"
LINES = {
    "  Torch_Vision >= 0.8  # indented": "torch-vision>=0.8",
    "torch>=1.7.*": "torch>=1.7",
    "torch==2.0 --hash=sha256:00 -f https://ignored.example": "torch==2.0",
    "torch==\\\n2.0": "torch==2.0",
    WHEEL: f"torch==2.7.0+cu128 {WHEEL}",
    f"torch @ {WHEEL}#sha256=00": f"torch==2.7.0+cu128 {WHEEL}#sha256=00",
    "jaxlib-0.4.1-py3-none-any.whl": "jaxlib==0.4.1 jaxlib-0.4.1-py3-none-any.whl",
    "torch @ file:///croot/pytorch_16/work": "torch file:///croot/pytorch_16/work",
    "git+https://git.example/a/apex.git@v1/x": "apex git+https://git.example/a/apex.git@v1/x",
    "-e git+ssh://git@git.example/a#egg=B_c": "b-c git+ssh://git@git.example/a#egg=B_c",
    "-e libs/ops": "ops libs/ops",
    "-i https://pypi.org/simple\ntorch": "torch",
    f"torch\n--index-url={CU128}": f"torch {CU128}",
    f"--extra-index {CU128}\n-f links\n-f links\ntorch": f"torch {CU128} links",
    "-i https://${HOST}/simple\ntorch": "torch https://${HOST}/simple",
}
MARKERS = {
    "sys_platform == 'win32' and platform_machine == 'AMD64'": Platform("windows"),
    "platform_system == 'Darwin' and platform_machine == 'arm64'": Platform("macos", "aarch64"),
    "platform_machine == 'aarch64'": Platform("linux", "aarch64"),
    "python_version == '3.7'": Platform(python="3.7.2"),
    "python_version == '3.12'": Platform(),
}


@pytest.mark.parametrize("text", LINES)
def test_each_kind_of_line(text):
    (found,) = read({"requirements.txt": text})
    assert brief(found) == [LINES[text]]


@pytest.mark.parametrize("marker", MARKERS)
def test_a_marker_holds_only_on_its_own_platform(marker):
    files = {"requirements.txt": f"numpy\ntorch; {marker}"}
    assert brief(read(files, platform=MARKERS[marker])[0]) == ["numpy", "torch"]
    assert brief(read(files)[0]) == ["numpy"]


def test_pip_reads_the_same_names_and_ranges():
    text = SAMPLES["requirements.txt"] + "-r sub/more.txt\n# a comment \\\nsix\n"
    files = {"requirements.txt": text, "sub/more.txt": "-r last.txt", "sub/last.txt": "jax[a]~=0.4"}
    (found,) = read(files)
    script = """import json
from pip._internal.req.constructors import install_req_from_parsed_requirement as make
from pip._internal.req.req_file import parse_requirements
made = [make(each) for each in parse_requirements("requirements.txt", None)]
print(json.dumps([[each.name, str(each.specifier), sorted(each.extras)] for each in made]))"""
    pytest.importorskip("pip", reason="needs pip")
    ours = [[each.name, each.specifier, list(each.extras)] for each in found.dependencies]
    assert ours == json.loads(run(sys.executable, "-c", script))


def test_includes_share_their_indexes_and_keep_their_lines():
    files = {"requirements.txt": "-r a.txt\n-r b.txt\n-c pins.txt", "pins.txt": "numpy<2"}
    (found,) = read(files | {"a.txt": f"-i {CU128}\n-r b.txt", "b.txt": "\ntorch  # why"})
    assert found.files == ("requirements.txt", "a.txt", "b.txt", "pins.txt")
    assert (brief(found), brief(found.constraints)) == ([f"torch {CU128}"], ["numpy<2"])
    assert found.dependencies[0].line == Line("b.txt", 2, "torch  # why")


@pytest.mark.parametrize(
    "text", ["-r https://files.example/more.txt", "torch==${TORCH}", "-e .", "-r ${FILE}"]
)
def test_what_cannot_be_known_is_a_gap(text):
    (found,) = read({"a/b/requirements.txt": text}, "a/b/requirements.txt")
    assert [gap.partition(" ")[0] for gap in found.gaps] == ["a/b/requirements.txt,"]


@pytest.mark.parametrize(
    "text",
    [
        "-i https://ann:hunter2@index.example/simple\ntorch",
        "torch @ https://hunter2@files.example/torch-1-py3-none-any.whl",
        "torch @ https://files.example/torch.zip?access_token=hunter2",
        "-r https://ann:hunter2@files.example/more.txt",
    ],
)
def test_credentials_are_left_out(text):
    assert "hunter2" not in repr(read({"requirements.txt": text}))


def test_the_projects_own_folder_leads_to_its_manifest():
    files = {"requirements.txt": "-e .[all]", "pyproject.toml": SAMPLES["pyproject.toml"]}
    (found,) = read(files, "requirements.txt")
    assert brief(found) == ["numpy<2", "tqdm", "torch==2.7.0"]
    assert (found.manager, found.files) == ("pip", ("requirements.txt", "pyproject.toml"))


def test_a_manifest_and_a_list_that_name_each_other_are_read_once():
    manifest = """project = { name = "a", dynamic = ["dependencies"] }
tool.setuptools.dynamic.dependencies = { file = ["requirements.txt"] }"""
    found = read({"pyproject.toml": manifest, "requirements.txt": "torch\n-e ."})
    assert [brief(each) for each in found] == [["torch"], ["torch"]]


@pytest.mark.parametrize("name", ["setup.py", "setup.cfg"])
def test_setuptools_literals_are_read(name):
    default, fast = sample(name)
    assert (brief(default), brief(fast)) == (["torch==1.9.0"], ["torch==1.9.0", "triton"])
    assert "torch==1.9.0" in default.dependencies[0].line.text


def test_a_setup_script_is_known_in_any_letter_case():
    (found,) = read({"setup.PY": "setup(install_requires=['torch'])"}, "setup.PY")
    assert brief(found) == ["torch"]


@pytest.mark.parametrize(
    "script",
    [
        "setup(install_requires=open('ran', 'w').read())",
        "needs = ['six']\nneeds.append('torch')\nsetup(install_requires=needs)",
        "needs = ['six']\nneeds += ['torch']\nsetup(install_requires=needs)",
        "print 'install_requires'",
    ],
)
def test_a_computed_setup_is_a_gap_and_is_not_run(script, tmp_path):
    (found,) = read({"setup.py": script})
    assert found.gaps and not found.dependencies and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(encoding, tmp_path):
    expected = sample("requirements.txt")
    text = SAMPLES["requirements.txt"].replace("\n", "\r\n")
    (tmp_path / "requirements.txt").write_bytes(text.encode(encoding))
    assert read({}) == expected
