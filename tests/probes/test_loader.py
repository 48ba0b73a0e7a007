"""The loader's choice, against what the real loader does with programs built here."""

import os
import platform
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from envlock.formats.ldcache import read_cache
from envlock.formats.source import ByteSource
from envlock.probes.loader.host import Host
from envlock.probes.loader.resolver import Loader
from envlock.probes.machine import Machine, glibc_version
from tests.support import downloads
from tests.support.command import check, environment
from tests.support.compilers import MAIN, gcc, run
from tests.support.mounts import private_mounts
from tests.support.needs import CACHE, need, need_program

pytestmark = pytest.mark.skipif(glibc_version() is None, reason="needs glibc")

TELLS = """
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
static int tell(struct dl_phdr_info *info, size_t size, void *data) {
    puts(info->dlpi_name);
    return 0;
}
int main() { return dl_iterate_phdr(tell, 0); }
"""


def rpath(value):
    return f"-Wl,--disable-new-dtags,-rpath,{value}"


def runpath(value):
    return f"-Wl,--enable-new-dtags,-rpath,{value}"


def library(path, *flags):
    return gcc(path, "", f"-Wl,-soname,{Path(path).name}", *flags)


def program(*flags, path="bin/app"):
    return gcc(path, TELLS, "-Wl,--allow-shlib-undefined", *flags)


def copies(name, *folders):
    """One library in several folders, and one more to link against that no search reaches."""
    built = library(f"link/{name}")
    for folder in folders:
        Path(folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(built, folder)
    return built


def agreed(app, **environ):
    """Hold envlock to the real loader. Gives the test's own files that both load, or the fault."""
    found = Loader(Machine(environ=environ)).resolve(Path(app), Host()).libraries
    ran = subprocess.run([Path(app).absolute()], env=environ, capture_output=True, text=True)
    if ran.returncode:
        first = next(each for each in found if not each.is_usable)
        assert (first.lacks or [first.name])[0] in ran.stderr
        assert ("cannot open shared object" in ran.stderr) == (first.path is None)
        return first
    assert all(each.is_usable for each in found)
    preloads = {os.path.realpath(each) for each in environ.get("LD_PRELOAD", "").split()}
    real = {os.path.realpath(line) for line in ran.stdout.split() if os.path.exists(line)}  # noqa: PTH110
    assert {os.path.realpath(each.path) for each in found} - preloads == real - preloads
    mine = (Path(each.path) for each in found if Path(each.path).is_relative_to(Path.cwd()))
    return sorted(str(path.relative_to(Path.cwd())) for path in mine)


@pytest.mark.parametrize(("tag", "wins"), [(rpath, "own"), (runpath, "env")])
def test_the_library_path_lies_between_rpath_and_runpath(tag, wins):
    app = program(copies("liba.so", "own", "env"), tag("$ORIGIN/../own"))
    assert agreed(app, LD_LIBRARY_PATH=f"/nowhere;{Path.cwd()}/env") == [f"{wins}/liba.so"]
    assert agreed(app) == ["own/liba.so"]


def test_rpath_is_inherited_and_runpath_is_not():
    middle = library("lib/liba.so", copies("libb.so", "lib"))
    assert agreed(program(middle, rpath("${ORIGIN}/../lib"))) == ["lib/liba.so", "lib/libb.so"]
    assert agreed(program(middle, runpath("$ORIGIN/../lib"))).name == "libb.so"


def test_a_runpath_switches_off_inherited_rpaths():
    middle = library("lib/liba.so", copies("libb.so", "lib"), runpath("/nowhere"))
    missing = agreed(program(middle, rpath("$ORIGIN/../lib")))
    assert (missing.name, missing.better) == ("libb.so", str(Path("lib/libb.so").absolute()))


def test_the_first_copy_of_a_soname_serves_every_later_need():
    shared = copies("libc1.so", "first", "second")
    one = library("lib/liba.so", shared, runpath("$ORIGIN/../first"))
    two = library("lib/libb.so", shared, runpath("$ORIGIN/../second"))
    assert "second/libc1.so" in agreed(program(two, one, runpath("$ORIGIN/../lib")))


def test_a_preload_beats_an_rpath_and_a_missing_one_is_passed_over():
    app = program(copies("liba.so", "own", "pre"), rpath("$ORIGIN/../own"))
    assert agreed(app, LD_PRELOAD="absent.so pre/liba.so") == ["pre/liba.so"]


def test_an_empty_entry_is_the_current_folder():
    app = program(copies("liba.so", "."))
    assert agreed(app, LD_LIBRARY_PATH="/nowhere:") == ["liba.so"]
    assert agreed(app, LD_LIBRARY_PATH="").path is None


def test_origin_follows_links_for_a_program_and_not_for_a_library():
    middle = library("store/liba.so", copies("libb.so", "store", "real/lib"), runpath("$ORIGIN"))
    program(middle, runpath("$ORIGIN/lib"), path="real/app")
    Path("real/lib/liba.so").symlink_to(middle)
    Path("app").symlink_to("real/app")
    assert agreed("app") == ["real/lib/liba.so", "real/lib/libb.so"]


@pytest.mark.parametrize(
    "folder", ["glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v4", "glibc-hwcaps/other", "tls"]
)
def test_folders_for_the_cpu_come_first_where_the_loader_knows_them(folder):
    app = program(copies("liba.so", "lib", f"lib/{folder}"), runpath("$ORIGIN/../lib"))
    assert agreed(app) in (["lib/liba.so"], [f"lib/{folder}/liba.so"])


def test_a_file_for_another_machine_is_passed_over_and_any_other_is_fatal():
    app = program(copies("liba.so", "first", "second"))
    path = {"LD_LIBRARY_PATH": "first:second"}
    foreign = bytearray(Path("first/liba.so").read_bytes())
    foreign[18:20] = (22).to_bytes(2, "little")
    Path("first/liba.so").write_bytes(foreign)
    assert agreed(app, **path) == ["second/liba.so"]
    Path("first/liba.so").write_text("INPUT(liba.so.1)\n" * 9)
    fault = agreed(app, **path)
    assert (fault.error, fault.better) == ("it is not an ELF file", f"{Path.cwd()}/second/liba.so")


def test_a_need_with_a_slash_is_a_path():
    gcc("lib/liba.so", "")
    assert agreed(program("lib/liba.so")) == ["lib/liba.so"]


def calling_a_new_function(name="fresh"):
    """A program, whose own library defines the function."""
    own = gcc("own/liba.so", f"int {name}(void) {{ return 0; }}", "-Wl,-soname,liba.so")
    source = f"int {name}(void); int (*volatile kept)(void) = {name};{TELLS}"
    return gcc("bin/app", source, own, "-Wl,-z,now", runpath("$ORIGIN/../own"))


def test_an_older_copy_of_the_projects_own_library():
    app = calling_a_new_function()
    library("old/liba.so")
    fault = agreed(app, LD_LIBRARY_PATH=f"{Path.cwd()}/old")
    assert (fault.lacks, fault.certain) == (("fresh",), True)
    assert fault.better == str(Path("own/liba.so").absolute())


@pytest.mark.parametrize("name", ["fresh", "long" * 100])
def test_another_copy_is_sound_if_it_or_its_own_needs_define_the_symbol(name):
    app, body = calling_a_new_function(name), f"int {name}(void) {{ return 1; }}"
    gcc("same/liba.so", body, "-Wl,-soname,liba.so")
    assert agreed(app, LD_LIBRARY_PATH=f"{Path.cwd()}/same") == ["same/liba.so"]
    library("split/liba.so", gcc("split/libb.so", body, "-Wl,-soname,libb.so"))
    assert agreed(app, LD_LIBRARY_PATH=f"{Path.cwd()}/split") == ["split/liba.so", "split/libb.so"]


def test_a_symbol_version_that_the_first_copy_lacks():
    for folder, version in (("new", "A_2"), ("old", "A_1")):
        Path("map").write_text(f"{version} {{ global: f; }};")
        gcc(f"{folder}/liba.so", "void f() {}", "-Wl,-soname,liba.so,--version-script=map")
    app = gcc("app", TELLS + "void f(); void g() { f(); }", "new/liba.so", runpath("$ORIGIN/new"))
    assert agreed(app) == ["new/liba.so"]
    fault = agreed(app, LD_LIBRARY_PATH="old")
    assert (fault.lacks, fault.certain) == (("A_2",), True)


@pytest.mark.parametrize("seed", range(12))
def test_random_layouts(seed):
    chance = random.Random(seed)
    folders = ["w", "x", "y", "z"]

    def search_path():
        entries = [f"$ORIGIN/../{each}" for each in chance.sample(folders, chance.randint(1, 4))]
        return chance.choice([rpath, rpath, runpath])(":".join(entries))

    built = []
    for name in "dcba":
        needs = chance.sample(built, chance.randint(0, len(built)))
        built.append(library(f"link/lib{name}.so", *needs, *[search_path()] * chance.randint(0, 1)))
        for folder in chance.sample(folders, chance.randint(1, 3)):
            Path(folder).mkdir(exist_ok=True)
            shutil.copy(built[-1], folder)
    app = program(*chance.sample(built, 2), search_path())
    for count in range(4):
        assert agreed(app, LD_LIBRARY_PATH=":".join(chance.sample(folders, count)))


def test_a_cpp_program_gets_the_systems_libraries():
    source = "#include <iostream>\n" + TELLS.replace("#define _GNU_SOURCE", "")
    assert agreed(gcc("app", source, "-lm", language="c++")) == []


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_the_cache_reads_as_ldconfig_prints_it(layout):
    ldconfig = need_program("ldconfig")
    run(ldconfig, "-X", "-i", "-c", layout, "-C", Path("cache").absolute())
    printed = {}
    for name, path in re.findall(r"\t(\S+) .* => (.*)", run(ldconfig, "-p", "-C", "cache")):
        printed.setdefault(name, []).append(path)
    assert "libc.so.6" in printed
    assert read_cache(ByteSource.of(Path("cache").read_bytes())) == printed


def test_a_module_gets_the_rpath_of_the_program_that_opens_it():
    module = library("module.so", copies("liba.so", "lib"))
    opens = f'#include <dlfcn.h>\nint main() {{ return !dlopen("{module}", RTLD_NOW); }}'
    for tag, loads in ((rpath, True), (runpath, False)):
        host = gcc("host", opens, "-ldl", tag("$ORIGIN/lib"))
        found = Loader(Machine(environ={})).resolve(module, Host(host)).libraries
        assert (subprocess.run([host], env={}).returncode == 0) is loads
        assert all(each.is_usable for each in found) is loads


@pytest.mark.parametrize(("holder", "loads"), [("opener", False), ("part", True), ("app", True)])
def test_what_dlopen_loads_does_not_inherit_its_openers_rpath(holder, loads):
    def paths(name, *folders):
        folders += ("deps",) if name == holder else ()
        return [rpath(":".join(f"$ORIGIN/../{folder}" for folder in folders))] if folders else []

    library("parts/libcudnn_graph.so.9", copies("libdep.so", "deps"), *paths("part"))
    library("parts/libcudnn_ops.so.9")
    library("parts/libcudnn_cnn.so.9")
    opens = '#include <dlfcn.h>\nint start() { return !dlopen("libcudnn_graph.so.9", RTLD_NOW); }'
    soname = "-Wl,-soname,libcudnn.so.9"
    cudnn = gcc("lib/libcudnn.so.9", opens, soname, "-ldl", *paths("opener", "parts"))
    app = gcc("bin/app", "int start(); int main() { return start(); }", cudnn, *paths("app", "lib"))
    found = Loader(Machine(environ={})).resolve(app, Host()).libraries
    assert (subprocess.run([app], env={}).returncode == 0) is loads
    assert [each.name for each in found if not each.is_usable] == ([] if loads else ["libdep.so"])


def loads_under(mounts, app):
    """Hold `envlock check` to the real loader. Give whether the program starts, and the result."""
    Path("envlock.toml").write_text(f'[[binary]]\npath = "{app}"')
    loads = subprocess.run([*mounts.prefix, app], capture_output=True).returncode == 0
    ran = check("--depth", "facts", "--skip", "gpu", prefix=mounts.prefix)
    assert ran.raised == ([] if loads else ["error[library-missing]"])
    assert not any(binary["unresolved"] for binary in ran.json["snapshot"]["binaries"])
    return loads, ran.json


def write_cache(mounts, *folders):
    """Have ldconfig list these folders ahead of the system's."""
    lines = [*(str(Path(folder).absolute()) for folder in folders), "include /etc/ld.so.conf"]
    Path("ld.so.conf").write_text("\n".join(lines))
    run(need_program("ldconfig"), "-X", "-i", "-f", "ld.so.conf", "-C", Path("cache").absolute())
    mounts.run("mount --bind {} /etc/ld.so.cache", "cache")


def test_a_stale_cache_entry_hides_the_next_one():
    app = gcc("app", MAIN, copies("libstale.so.1", "first", "second"))
    with private_mounts() as mounts:
        write_cache(mounts, "first", "second")
        assert loads_under(mounts, app)[0]
        shutil.rmtree("first")
        loads, result = loads_under(mounts, app)
        assert not loads
        evidence = " ".join(result["findings"][0]["evidence"])
        assert "first/libstale.so.1, which is gone" in evidence and "second/libstale" in evidence
        assert "sudo ldconfig" in result["findings"][0]["fix"]
        mounts.run("umount /etc/ld.so.cache")
        write_cache(mounts, "first", "second")
        assert loads_under(mounts, app)[0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for x32")
def test_a_stale_cache_entry_for_another_machine_hides_nothing():
    app = gcc("app", MAIN, copies("libstale.so.1", "native"))
    library("foreign/libstale.so.1", "-mx32", "-nostdlib")
    with private_mounts() as mounts:
        write_cache(mounts, "foreign", "native")
        assert (
            "/foreign/" in read_cache(ByteSource.of(Path("cache").read_bytes()))["libstale.so.1"][0]
        )
        shutil.rmtree("foreign")
        assert loads_under(mounts, app)[0]


def add_to_lib64(mounts, *files):
    need(Path("/usr/lib64").is_dir(), "needs /usr/lib64")
    mounts.tmpfs("added")
    for file in files:
        mounts.run("cp {} {}", file, "added")
    mounts.run("mount -t overlay -o lowerdir={}:/usr/lib64 test /usr/lib64", "added")


def test_lib64_is_searched_only_if_this_systems_loader_does():
    built = library("link/libonly64.so.1")
    app = gcc("app", MAIN, built)
    with private_mounts() as mounts:
        add_to_lib64(mounts, built)
        loads, result = loads_under(mounts, app)
    if Path("/etc/debian_version").exists():
        assert not loads and "LD_LIBRARY_PATH=/usr/lib64" in result["findings"][0]["fix"]


@pytest.mark.downloads
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the loader is built for x86-64")
def test_lib64_is_searched_by_red_hats_loader():
    """conda-forge's sysroot holds the glibc of a RHEL 8 rebuild."""
    package = "sysroot_linux-64=2.28"

    def install(folder):
        create = [need_program("micromamba"), "create", "--yes", "--prefix", folder / "env"]
        env = environment({"MAMBA_ROOT_PREFIX": CACHE / "mamba"})
        subprocess.run([*create, "-c", "conda-forge", "--no-deps", package], env=env, check=True)

    glibc = downloads.once("programs", "rhel-glibc", [package], install)
    glibc /= "env/x86_64-conda-linux-gnu/sysroot/lib64"
    loader = shutil.copy(glibc / "ld-linux-x86-64.so.2", "ld-linux-rhel.so.2")
    built = library("link/libonly64.so.1", "-nostdlib")
    source = "void _exit(int); void _start() { _exit(0); }"
    own = ["-nostdlib", glibc / "libc.so.6", rpath(glibc), f"-Wl,-I/usr/lib64/{loader}"]
    app = gcc("app", source, built, *own)
    with private_mounts() as mounts:
        add_to_lib64(mounts, built, loader)
        assert loads_under(mounts, app)[0]


def test_other_loaders_are_not_guessed_at():
    musl = program("-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1")
    assert "loader of its own" in Loader(Machine()).resolve(musl, Host()).unresolved
    assert "glibc" in Loader(Machine(system="windows")).resolve(musl, Host()).unresolved


@pytest.mark.parametrize(
    ("file", "header", "text", "version"),
    [
        ("libcudnn.so.8.9.7", "", "", "8.9.7"),
        ("libcudnn.so.7", "CUDNN_MAJOR 7,CUDNN_MINOR 6,CUDNN_PATCHLEVEL 5", "", "7.6.5"),
        ("libcudnn.so.8", "CUDNN_MAJOR 7,CUDNN_MINOR 6,CUDNN_PATCHLEVEL 5", "", None),
        ("libnccl.so.2", "", "NCCL version 2.21.5+cuda12.4", "2.21.5"),
    ],
)
def test_the_version_of_an_installed_library(file, header, text, version):
    soname = ".".join(file.split(".")[:3])
    gcc(f"lib/{file}", f'const char text[] = "{text}";', f"-Wl,-soname,{soname}")
    if soname != file:
        Path("lib", soname).symlink_to(file)
    Path("include").mkdir()
    Path("include/cudnn.h").write_text("".join(f"#define {each}\n" for each in header.split(",")))
    found = Loader(Machine(environ={"LD_LIBRARY_PATH": "lib"})).installed(file.split(".")[0])
    assert (found.name, found.version and str(found.version)) == (soname, version)
