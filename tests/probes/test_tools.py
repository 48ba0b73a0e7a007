import re

import pytest

from envlock.model.facts import host as facts
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes import tools
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from tests.support.needs import need_program
from tests.support.packages import run

VERSION_INFO = "<MathWorks_version_info><version>9.5</version>\n<release>R2018b</release>"
FILES = {
    "usr/local/cuda-11.8/bin/nvcc": "",
    "usr/local/cuda-11.8/version.json": '{"cuda": {"version": "11.8.0"}, "cuda_nvcc": {"version": "11.8.89"}}',  # noqa: E501
    "usr/local/cuda-7.5/bin/nvcc": "",
    "usr/local/cuda-7.5/version.txt": "CUDA Version 7.5.18",
    "usr/local/cuda-12.4/version.json": '{"cuda": {"version": "12.4.1"}}',
    "opt/rocm-6.2.0/.info/version": "6.2.0-66",
    "opt/rocm-6.10.1/.info/version": "6.10.1-1",
    "usr/local/MATLAB/R2018b/VersionInfo.xml": VERSION_INFO,
    "usr/local/MATLAB/R2012a/bin/matlab": "",
    "usr/local/MATLAB/R2020a/only-a-leftover": "",
    "apps/old/bin/matlab": "#!/bin/sh\ntouch started\n",
    "apps/old/toolbox/matlab/general/Contents.m": "% MATLAB Version 8.2 (R2013b) 08-Aug-2013",
}


def probed(machine):
    snapshot = Snapshot()
    tools.probe(ProbeContext(Request(), machine), snapshot)
    return snapshot


@pytest.fixture
def recorded(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "usr/bin").mkdir()
    (tmp_path / "usr/bin/matlab").symlink_to("../../apps/old/bin/matlab")
    (tmp_path / "usr/local/cuda").symlink_to("cuda-7.5")
    return lambda **environ: probed(Machine(tmp_path, environ, "linux"))


def test_every_installation_is_listed_and_matlab_is_not_started(recorded, tmp_path):
    assert [(i.product, i.version, i.active) for i in recorded(PATH="/usr/bin").installs] == [
        ("cuda", "7.5.18", True),
        ("cuda", "11.8.89", False),
        ("rocm", "6.10.1", True),
        ("rocm", "6.2.0", False),
        ("matlab", "R2013b", True),
        ("matlab", "R2018b", False),
        ("matlab", "R2012a", False),
    ]
    assert not (tmp_path / "started").exists()


def test_path_outranks_variables_which_outrank_the_default(recorded):
    new, old = "/usr/local/cuda-11.8", "/usr/local/cuda-7.5"
    assert str(recorded(CUDA_HOME=new)[facts.TOOLKIT_VERSION]) == "11.8.89"
    assert str(recorded(CUDA_HOME=new, PATH=f"{old}/bin")[facts.TOOLKIT_VERSION]) == "7.5.18"
    assert str(recorded()[facts.MATLAB_RELEASE]) == "R2018b"


def test_a_wrapper_on_path_leaves_the_release_unknown(recorded, tmp_path):
    wrapper = tmp_path / "usr/bin/matlab"
    wrapper.unlink()
    wrapper.touch(0o755)
    assert isinstance(recorded(PATH="/usr/bin")[facts.MATLAB_RELEASE], Unknown)


def test_a_script_that_starts_nvcc_is_no_second_toolkit(recorded, tmp_path):
    script = tmp_path / "usr/bin/nvcc"
    script.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'\n")
    script.chmod(0o755)
    toolkits = [
        (i.path, i.active) for i in recorded(PATH="/usr/bin").installs if i.product == "cuda"
    ]
    assert toolkits == [("/usr/local/cuda-11.8", True), ("/usr/local/cuda-7.5", False)]


def test_an_empty_machine_has_none_of_them(tmp_path):
    assert set(probed(Machine(tmp_path, {}, "linux")).facts.values.values()) == {None}


@pytest.mark.parametrize(
    ("fact", "command"),
    [
        (facts.GCC_VERSION, ["gcc", "-dumpfullversion"]),
        (facts.OCTAVE_VERSION, ["octave-cli", "--eval", "disp(OCTAVE_VERSION)"]),
        (facts.TOOLKIT_VERSION, ["nvcc", "--version"]),
    ],
    ids=["gcc", "octave", "nvcc"],
)
def test_versions_equal_what_the_real_tools_say(fact, command):
    said = run(need_program(command[0]), *command[1:])
    assert str(probed(Machine())[fact]) == re.search(r"\d+\.\d+\.\d+", said)[0]


@pytest.mark.matlab
def test_the_release_equals_what_a_real_matlab_says():
    if not (matlab := Machine().which("matlab")):
        pytest.skip("needs MATLAB")
    said = run(matlab, "-batch", "disp(version('-release'))")
    assert str(probed(Machine())[facts.MATLAB_RELEASE]).removeprefix("R") in said
