import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from envlock.formats.elf import Elf
from envlock.formats.source import ByteSource
from envlock.kernels import PTX, SOURCE
from scripts.build_ptx import build, source_digest
from tests.support.downloads import wheel
from tests.support.needs import need, need_program


def assemble(ptxas, arch):
    command = [ptxas, f"-arch={arch}", "-v", "-o", "suite.cubin", PTX]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    entries = re.findall(r"Compiling entry function '(\w+)'", done.stderr)
    assert sorted(entries) == sorted(re.findall(r"^KERNEL (\w+)", SOURCE.read_text(), re.M))


def test_the_ptx_was_made_from_this_source():
    assert source_digest() in PTX.read_text(), "run scripts/build_ptx.py"


def test_the_same_compiler_makes_it_again():
    shipped, made = PTX.read_text(), build(need_program("nvcc"))
    compiler = re.search(r"Cuda compilation tools.*", made)[0]
    need(compiler in shipped, f"needs the nvcc that made the PTX, not {compiler}")
    assert made == shipped


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_the_installed_ptxas_assembles_it(arch):
    assemble(need_program("ptxas"), arch)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_the_old_header_changes_no_machine_code(arch, tmp_path):
    def code(ptx):
        subprocess.run([need_program("ptxas"), f"-arch={arch}", "-o", "a.cubin", ptx], check=True)
        elf = Elf(ByteSource.of(Path("a.cubin").read_bytes()))
        names = [section.name for section in elf.sections if section.name.startswith(".text.")]
        return [text.read(0, text.size, "code") for text in elf.contents(*names)]

    old, new = ".version 3.2\n.target sm_20", ".version 7.8\n.target sm_75"
    assert old in PTX.read_text()
    (tmp_path / "new.ptx").write_text(PTX.read_text().replace(old, new))
    assert code(PTX) == code(tmp_path / "new.ptx") != []


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("package", "archs"),
    [
        ("nvidia-cuda-nvcc-cu11==11.7.99", ["sm_35", "sm_61", "sm_86"]),
        ("nvidia-cuda-nvcc-cu12==12.9.86", ["sm_50", "sm_120"]),
        ("nvidia-cuda-nvcc==13.5.37", ["sm_75", "sm_121"]),
    ],
)
def test_old_and_new_ptxas_assemble_it(package, archs, tmp_path):
    with zipfile.ZipFile(wheel(["--no-deps", package])) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("bin/ptxas"))
        (tmp_path / "ptxas").write_bytes(archive.read(name))
    (tmp_path / "ptxas").chmod(0o755)
    for arch in archs:
        assemble(tmp_path / "ptxas", arch)
