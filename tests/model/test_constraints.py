import operator

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import parse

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
    ("torch.version == 2.6", "2.6.1+cu124", True),
    ("torch.version >= 2.6.0", "2.6.0.dev20241112", True),
    ("torch.version < 2.6", "2.6.0rc1", False),
    ("torch.version > 2.1", "2.1.2", False),
    ("torch.version <= 2.1", "2.1.2", True),
    ("torch.version >= 2.5.1+cu124", "2.5.1+cpu", True),
    ("torch.version = 2.6.0rc1", "2.6.0rc1+cu124", True),
    ("package.openssl >= 1.1.1", "1.1.1w", True),
    ("package.jpeg = 9", "9e", True),
    ("package.jpeg >= 9rc1", "9e", True),
    ("torch.version ~= 2.1", "2.7.0+cu128", True),
    ("torch.version ~= 2.1", "3.0.0", False),
    ("torch.version ~= 2.1.1", "2.1.0", False),
    ("torch.version ~= 2.1.1", "2.2.0", False),
    ("torch.version ~= 2.1, != 2.3", "2.3.1", False),
    ("torch.version ~= 2.6.0", "2.6.0.dev20241112", True),
    ("torch.version ~= 2.6.0rc1", "2.6.0.dev20241112", False),
    ("package.openssl ~= 1.1.0", "1.1.1w", True),
    ("package.openssl === 1.1.1w", "1.1.1W", True),
    ("torch.version === 2.5.1", "2.5.1+cu124", False),
    ("torch.version >= 2.6.0rc2", "2.6.0rc1", False),
    ("torch.version >= 2.6.0rc2", "2.6.0rc10", True),
    ("jax.version > 0.5.0rc1", "0.5.0", True),
    ("torch.version < 2.6.0.dev20241201", "2.6.0.dev20241112+cu124", True),
    ("package.flash-attn >= 2.7.4.post1", "2.7.4", False),
    ("rocm.version >= 7.0.0rc2", "7.0.0rc1", True),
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
    ("constraint", "pasted", "expected"),
    [
        ("~=2.1", "2", None),
        ("~=2.1.1", "2.1", None),
        ("~=2.1.0", "2.1", True),
        ("~=2.1.1", "2.2", False),
        ("===2.1.0+cu121", "2.1", None),
        ("===2.10.0", "2.1", False),
        (">=2.1.1rc1", "2.1", None),
        (">=2.1.0rc1", "2.1", True),
        (">=2.1.0rc2", "2.1.0rc1", False),
        (">=2.1.0-rc2", "2.1.0rc1", False),
        (">=2.1.0.post1", "2.1.0", None),
        ("==2.6.0+cu124", "2.6.0", None),
        ("==2.6.0+cu124", "2.6.0+cpu", False),
    ],
)
def test_a_pasted_package_may_be_cut_short(constraint, pasted, expected):
    requirement = parse_expression(f"torch.version {constraint}")
    assert requirement.holds(Version.parse(pasted), cut_short=True) is expected


ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARE = ORDER | {"": operator.eq, "==": operator.eq, "!=": operator.ne}
NUMBERS = st.lists(st.integers(0, 2), min_size=1, max_size=4)
STAGES = st.sampled_from([".dev1", ".dev20241112", "a0", "b1", "rc1", "rc10", ".post1"])
TAGS = st.sampled_from(["", "+cu124", "+git1a2b"])
CONDA = st.sampled_from(["w", "e", "_1", "-1"])


def dotted(numbers):
    return ".".join(map(str, numbers))


def package_meets(constraint, version):
    return parse_requirement("package.x", constraint, where="").holds(Version.parse(version))


@seed(12)
@given(st.sampled_from(list(COMPARE)), NUMBERS, NUMBERS, STAGES | TAGS | CONDA)
def test_a_plain_operand_compares_only_the_numbers_at_its_own_places(op, operand, value, suffix):
    expected = COMPARE[op]([*value, 0, 0, 0][: len(operand)], operand)
    assert package_meets(op + dotted(operand), dotted(value) + suffix) is expected


@seed(12)
@given(st.sampled_from(list(ORDER)), NUMBERS, STAGES, STAGES | st.just(""), TAGS)
def test_a_pre_release_operand_is_in_pep_440_order(op, numbers, stage, other, tag):
    operand, value = dotted(numbers) + stage, dotted(numbers) + other
    assert package_meets(op + operand, value + tag) is ORDER[op](parse(value), parse(operand))


@seed(12)
@given(st.sampled_from([*COMPARE, "~=", "==="]), NUMBERS, STAGES | st.just(""), NUMBERS)
def test_a_release_that_pip_would_install_meets_the_requirement(op, numbers, stage, release):
    requirement = parse_requirement("package.x", f"{op}1.{dotted(numbers)}{stage}", where="")
    value = f"1.{dotted(release)}"
    by_pip = SpecifierSet(requirement.pip_specifier()).contains(value)
    holds = requirement.holds(Version.parse(value))
    # pip takes less for `<=2.1`, which leaves out 2.1.1 there.
    assert holds >= by_pip if op == "<=" else holds is by_pip


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("true", ""),
        (["2.1", "2.3"], "==2.1.*"),
        ("2.5.1+cu124", "==2.5.1+cu124"),
        (">=2.5.1+cu124, !=2.6", ">=2.5.1,!=2.6.*"),
        (">2.1", ">2.1,!=2.1.*"),
        ("~=2.1", "~=2.1"),
        (">=2.6.0a0+git1", ">=2.6.0a0"),
        ("===2.5.1+cu124", "===2.5.1+cu124"),
    ],
)
def test_the_specifier_for_pip(constraint, specifier):
    assert parse_requirement("package.x", constraint, where="").pip_specifier() == specifier


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("gpu.memroy >= 1 GB", "did you mean `gpu.memory`?"),
        ("gpu.memory >= 24", "has no unit"),
        ("gpu.memory >= lots", ">=24 GB"),
        ("gpu.count => 2", "is not one of"),
        ("gpu.count >= 1.5", "whole number"),
        ("gpu.count", "FACT OP VALUE"),
        ("gpu.name > A100", "no order"),
        ("toolkit.version ~= 12.1", "only for the version of a Python package"),
        ("torch.version ~= 2", '"~=2.1"'),
        ("torch.version ~= 2.1.*", '"~=2.1"'),
        ("torch.version ~= 2.1+cu121", '"~=2.1"'),
        ("torch.version === 2.*", "no wildcard"),
        ("torch.version ^2.1", "FACT OP VALUE"),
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
def test_bad_constraints_say_how_to_fix_them(expression, message):
    with pytest.raises(InputError) as caught:
        parse_expression(expression)
    assert message in str(caught.value)
    assert caught.value.where == "--require"


def test_sizes_have_decimal_and_binary_units():
    assert [parse_size(size) for size in ("1.5 GB", "1gib", "7", "2 M")] == [
        1_500_000_000,
        2**30,
        7,
        2_000_000,
    ]


@given(st.sampled_from(sorted(FACTS)), st.text("<>=!~,.*+ 0129abGBR[]?-\u0663", max_size=12))
def test_any_text_is_a_constraint_or_an_input_error(name, text):
    try:
        requirement = parse_requirement(name, text, where="here")
    except InputError as error:
        assert error.fix
    else:
        assert requirement.holds(None) in (True, False)
