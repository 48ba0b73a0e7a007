import pytest

from envlock.model.installs import PYTORCH_INDEX, build_tag, own_index, release_stage
from envlock.model.values import Version

V = Version.parse
TAGS = {
    "2.1.0+cu121": {"cuda": "12.1", "variant": "cu121"},
    "1.4.0+cu92": {"cuda": "9.2", "variant": "cu92"},
    "2.6.0.dev20241112+cu124": {"cuda": "12.4", "variant": "cu124"},
    "2.1.0+pt20.cu118": {"cuda": "11.8"},
    "2.3.3+cu122torch2.1": {"cuda": "12.2"},
    "0.4.13+cuda11.cudnn86": {"cuda": "11", "cudnn": "8.6"},
    "0.1.70+cuda111": {"cuda": "11"},
    "2.0.1+rocm5.4.2": {"hip": "5.4", "variant": "rocm5.4.2"},
    "2.13.0+cpu": {"device": "cpu", "variant": "cpu"},
    "2.0.1+cpu.cxx11.abi": {"device": "cpu"},
    "2.6.0+xpu": {"device": "xpu", "variant": "xpu"},
    "2.1.0a0+32f93b1": {},
    "2.1.0": {},
}


@pytest.mark.parametrize("version", TAGS)
def test_what_a_local_tag_says(version):
    fields = build_tag(V(version))._asdict()
    assert {name: str(value) for name, value in fields.items() if value} == TAGS[version]


@pytest.mark.parametrize(
    ("version", "stage"),
    [("2.1.0a0+32f93b1", "a0"), ("2.6.0.dev1+cpu", "dev"), ("2.1.0+git.dev", ""), ("2.1.x", "")],
)
def test_release_stages(version, stage):
    assert release_stage(V(version)) == stage


def test_only_pytorchs_tagged_builds_have_their_own_index():
    assert own_index("torch", V("2.0.1+rocm5.4.2")) == f"{PYTORCH_INDEX}/rocm5.4.2"
    assert own_index("torchvision", V("0.20.0.dev1+cpu")) == f"{PYTORCH_INDEX}/nightly/cpu"
    assert own_index("torch", V("2.1.0")) is None
    assert own_index("mmcv", V("2.1.0+cu121")) is None
