"""The tables of builds agree with each other, with the releases and with CUDA's own limits."""

import pytest

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.published import SOURCED_TABLES
from envlock.knowledge.releases import builds, releases
from envlock.knowledge.tables import read_table
from envlock.model.values import Version

V = Version.parse
LINUX, ARM, WINDOWS = PLATFORMS = "linux-x86_64", "linux-aarch64", "windows-x86_64"
VERSIONED_BY = {"torch": "torch", "tensorflow": "tensorflow", "jax": "jaxlib"}


def each_release(framework):
    for release in releases(VERSIONED_BY[framework]):
        for platform in PLATFORMS:
            yield release, builds(framework, release.version, platform)


def from_source(source, *release):
    return [build for build in builds(*release) if source in build.sources]


@pytest.mark.parametrize("table", ["wheels", *SOURCED_TABLES.values()])
def test_no_build_holds_code_that_its_cuda_cannot_write(table):
    for row in read_table(table):
        # A major version alone stands for its last release too.
        first, last = V(row["cuda"]), V(row["cuda"] + ".9" * ("." not in row["cuda"]))
        for number in {*row["sass"].split(), *row["ptx"].split()} - {"none"}:
            capability = V(f"{number[:-1]}.{number[-1]}")
            assert not cuda.has_dropped(first, capability), row
            assert not cuda.predates(last, capability), row


@pytest.mark.parametrize("framework", VERSIONED_BY)
def test_a_source_has_one_build_for_each_cuda(framework):
    for release, found in each_release(framework):
        assert [build.cuda for build in found] == sorted(build.cuda for build in found)
        keys = [(source, build.cuda) for build in found for source in build.sources]
        assert len(keys) == len(set(keys)), release
        on_pypi = [build for build in found if "pypi" in build.sources]
        assert len(on_pypi) <= 1 or framework == "jax", release


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_each_release_has_a_build_and_pypis_wheel_was_read(framework):
    for release in releases(framework):
        found = builds(framework, release.version, LINUX)
        assert found or (V(release.version) < V("1") and framework == "tensorflow"), release
        if found and release.is_listed:
            assert [build.verified for build in found if "pypi" in build.sources] == [True], release


def test_the_sources_agree_with_pypis_wheels_of_torch():
    compared = 0
    for row in read_table("pytorch"):
        first = row["releases"].partition("-")[0]
        for platform in row["platforms"].split():
            for wheel in from_source("pypi", "torch", first, platform):
                if "index" in row["channels"] and row["sass"] and wheel.cuda == V(row["cuda"]):
                    numbers = [name.partition("_")[2] for name in wheel.archs]
                    assert numbers == f"{row['sass']} {row['ptx']}".removesuffix("none").split()
                    compared += 1
    assert compared > 25


def test_patch_releases_can_differ():
    (first,), (second,) = (from_source("pypi", "torch", v, LINUX) for v in ("1.3.0", "1.3.1"))
    assert (first.archs[-1], second.archs[-1]) == ("compute_50", "compute_37")
    assert from_source("pypi", "tensorflow", "1.12.0", LINUX)[0].cuda == V("9.0")


@pytest.mark.parametrize(
    ("version", "platform", "cudas"),
    [
        ("2.7.0", LINUX, ["12.6"]),
        ("2.7.0", WINDOWS, []),
        ("2.10.0", ARM, []),
        ("2.11.0", ARM, ["13.0"]),
        ("2.7.0", "macos-aarch64", []),
        ("9.0.0", LINUX, []),
    ],
)
def test_which_torch_pypi_holds(version, platform, cudas):
    assert [str(build.cuda) for build in from_source("pypi", "torch", version, platform)] == cudas


@pytest.mark.parametrize(
    ("source", "version", "platform", "toolkit", "has_ptx"),
    [
        ("index", "2.1.0", LINUX, "11.8", False),
        ("index", "2.1.0", WINDOWS, "11.8", True),
        ("conda", "2.1.0", LINUX, "11.8", True),
        ("conda", "2.1.0", LINUX, "12.1", False),
        ("conda-forge", "2.1.0", LINUX, "12.0", True),
    ],
)
def test_which_torch_holds_ptx(source, version, platform, toolkit, has_ptx):
    (build,) = (b for b in from_source(source, "torch", version, platform) if b.cuda == V(toolkit))
    assert build.verified
    assert build.archs[-1].startswith("compute_") is has_ptx


def test_a_build_without_a_source_for_its_code_is_not_verified():
    assert {(b.archs, b.verified) for b in builds("torch", "0.4.1", LINUX)} == {((), False)}
    assert not any(build.verified for build in builds("jax", "0.3.25", LINUX))


def test_tensorflow_leaves_windows_after_2_10():
    assert builds("tensorflow", "2.10.1", WINDOWS)[0].verified
    assert builds("tensorflow", "2.11.0", WINDOWS) == []


def test_an_old_jax_gets_no_credit_for_its_ptx():
    (old,), (new,) = (from_source("pypi", "jax", v, LINUX) for v in ("0.4.30", "0.5.3"))
    assert (old.archs[-1], new.archs[-1]) == ("sm_90", "compute_90")


def test_another_package_has_no_builds():
    assert builds("cupy", "13.0.0", LINUX) == []


@pytest.mark.parametrize("framework", VERSIONED_BY)
def test_a_spec_lists_pips_linux_wheels_once_for_each_release_and_cuda(framework):
    versions = {V(release.version) for release in releases(VERSIONED_BY[framework])}
    wheels = [wheel for each in versions for wheel in spec_of(framework).wheels(each, LINUX)]
    assert wheels and len({(wheel.version, wheel.cuda) for wheel in wheels}) == len(wheels)
    assert all(w.platform == LINUX and {"pypi", "index"} & set(w.sources) for w in wheels)


def test_a_spec_finds_a_wheel_by_its_cuda():
    torch, version = spec_of("torch"), V("2.7.1+cu128")
    assert torch.wheel_of(version, V("12.8")).archs[0] == "sm_75"
    assert torch.wheel_of(version, V("10.2")) is None
    on_arm = {wheel.cuda: wheel for wheel in torch.wheels(version, ARM)}
    assert on_arm[V("12.8")].archs[0] == "sm_90"
    assert V("11.8") not in on_arm
