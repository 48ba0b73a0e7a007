import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.constraints import parse_expression, parse_requirement
from envlock.model.errors import InputError
from envlock.model.facts import FACTS
from envlock.model.values import UNKNOWN, Version, parse_size

CASES = [
    ("toolkit.version = 7.5", "7.5.18", True),
    ("toolkit.version = 12.1", "12.10", False),
    ("toolkit.version == 12.10", "12.10.1", True),
    ("toolkit.version = 12.*", "12.4", True),
    ("toolkit.version <= 12.1", "12.1.105", True),
    ("toolkit.version > 12.1", "12.1.105", False),
    ("toolkit.version >= 11.8, < 13", "13.0.88", False),
    ("toolkit.version >= 11.8, < 13", "12.0", True),
    ("toolkit.version >= 12.4.0", "12.4", True),
    ("toolkit.version != 12", "12.4", False),
    ("toolkit.version != 12", None, True),
    ("toolkit.version < 12", None, False),
    ("driver.version >= 535.54.03", "535.104.05", True),
    ("torch.version >= 2.6", "2.6.0a0+git1234", True),
    ("torch.version = 2.5.1+cu124", "2.5.1+cu124", True),
    ("torch.version = 2.5.1+cu12", "2.5.1+cu124", False),
    ("os.kernel = 6.8.0-49", "6.8.0-49-generic", True),
    ("python.version = [<3.8, >3.11]", "3.10.2", False),
    ("opencl.device = llvmpipe (LLVM 15, 256 bits)", "llvmpipe (LLVM 15, 256 bits)", True),
    ("os.version = 14.04", "14.04.5", True),
    ("matlab.release >= 2014b", "R2015a", True),
    ("matlab.release >= r2014B", "R2014a", False),
    ("matlab.release = true", "R2014a", True),
    ("matlab.release = false", None, True),
    ("gpu.name = A100", "NVIDIA A100-SXM4-80GB", True),
    ("gpu.name = A10", "NVIDIA A100-SXM4-80GB", False),
    ("gpu.name = NVIDIA A100", "A100-SXM4-40GB", True),
    ("gpu.name = titan x", "GeForce GTX TITAN X", True),
    ("gpu.name = Titan X", "TITAN Xp", False),
    ("gpu.name = Tesla K40*", "Tesla K40m", True),
    ("gpu.name != T4, != K80", "Tesla K80", False),
    ("gpu.name = [A100, H100]", "NVIDIA H100 PCIe", True),
    ("gpu.memory >= 24 GB", "22731 MiB", True),
    ("gpu.memory >= 24 GiB", "24564 MiB", True),
    ("gpu.memory >= 24 GB", "20480 MiB", False),
    ("gpu.memory = 80 GB", "81559 MiB", True),
    ("memory.total >= 24 GB", "22731 MiB", False),
    ("shm.size > 64MiB", "64 MiB", False),
    ("gpu.count >= 2", 2, True),
    ("gpu.count = false", 0, True),
    ("cpu.arch = arm64", "aarch64", True),
    ("cpu.arch = aarch64", "arm64", True),
    ("torch.archs = sm_9*", ["sm_80", "sm_90"], True),
    ("torch.archs = sm_9", ["sm_80", "sm_90"], False),
    ("env.CUDA_VISIBLE_DEVICES = 0", "0,1", False),
    ("env.CUDA_VISIBLE_DEVICES = 0,1", "0,1", True),
    ("env.HF_TOKEN = true", "<set>", True),
    ("package.Flash_Attn >= 2", "2.7.4.post1", True),
]


@pytest.mark.parametrize(("expression", "raw", "expected"), CASES)
def test_holds(expression, raw, expected):
    requirement = parse_expression(expression)
    assert requirement.holds(None if raw is None else requirement.fact.kind.read(raw)) is expected


def test_an_unknown_value_neither_holds_nor_fails():
    assert parse_expression("matlab.release = false").holds(UNKNOWN) is None
    with pytest.raises(TypeError):
        bool(UNKNOWN)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("= 12.4", None), (">= 12.4", None), (">= 12.0", True), ("< 13", True), ("= 11.8", False)],
)
def test_a_pasted_version_may_be_cut_short(expression, expected):
    requirement = parse_expression(f"toolkit.version {expression}")
    assert requirement.holds(Version.parse("12"), cut_short=True) is expected


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("gpu.memroy >= 1 GB", "did you mean `gpu.memory`?"),
        ("gpu.memory >= 24", "has no unit"),
        ("gpu.memory >= lots", ">=24 GB"),
        ("gpu.count => 2", "is not one of"),
        ("gpu.count >= 1.5", "whole number"),
        ("gpu.count", "FACT OP VALUE"),
        ("gpu.name > A100", "no order"),
        ("torch.version ~= 2.1", "is not one of"),
        ("torch.version >= 2.1 <3", "is not a version"),
        ("torch.version = 2.1, 2.2", "write a list"),
        ("python.version = 3.10+", ">=11.8, <13"),
        ("python.version = 3.10-3.12", ">=11.8, <13"),
        ("python.version = [>=3.8, <3.11]", "join them with commas"),
        ("gpu.name = [!=A100, !=T4]", "join them with commas"),
        ("gpu.name != A100,T4", '"!=A, !=B"'),
        ("gpu.name = A100|H100", "write a list"),
        ("gpu.compute_capability >= 86", "write 8.6"),
        ("os.name = Linux", "os.system"),
        ("cuda >= 12", "`toolkit.version`"),
        ("python >= 3.10", "`python.version`"),
        ("os.system = linx", "did you mean `linux`?"),
        ("env.HF_TOKEN = hf_a*", "may be a secret"),
        ("matlab.release = 2014", "R2014b"),
    ],
)
def test_bad_constraints_say_how_to_fix_them(expression, said):
    with pytest.raises(InputError) as caught:
        parse_expression(expression)
    assert said in str(caught.value)
    assert caught.value.where == "--require"


def test_sizes_have_decimal_and_binary_units():
    assert [parse_size(each) for each in ("1.5 GB", "1gib", "7", "2 M")] == [
        1_500_000_000,
        2**30,
        7,
        2_000_000,
    ]


@given(st.sampled_from(sorted(FACTS)), st.text("<>=!,.*+ 0129abGBR[]?-\u0663", max_size=12))
def test_any_text_is_a_constraint_or_an_input_error(name, text):
    try:
        requirement = parse_requirement(name, text, where="here")
    except InputError as error:
        assert error.fix
    else:
        assert requirement.holds(None) in (True, False)
