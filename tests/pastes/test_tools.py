import html

import pytest

from envlock import pastes
from tests.pastes.reading import facts_of
from tests.pastes.samples import TOOLS, collect_env, smi


def before_each_line(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


WRAPPINGS = {
    "bare": lambda text: text,
    "fenced": lambda text: f"It says:\n\n```text\n{text}```\n\nAny ideas?\n",
    "quoted": before_each_line("> > "),
    "in table bars": lambda text: "".join(f"| {line} | |\n" for line in text.splitlines()),
    "behind a CI timestamp": before_each_line("2025-01-31T08:15:02.1234567Z "),
    "behind a rank": before_each_line("[rank3]: "),
    "behind srun's label": before_each_line(" 12: "),
    "behind a Ray worker": before_each_line("\x1b[36m(Trainer pid=812)\x1b[0m "),
    "behind compose": before_each_line("trainer_1  | "),
    "behind syslog": before_each_line("Jan 31 08:15:02 somehost run.sh[77]: "),
    "behind Python's logging": before_each_line("2025-01-31 08:15:02,123 - train - INFO - "),
    "coloured": lambda text: text.replace(": ", ":\x1b[1;32m ").replace("\n", "\x1b[0m\n"),
    "collapsed": lambda text: "\n".join(" ".join(line.split()) for line in text.split("\n")),
    "unbreakable spaces": lambda text: text.replace("  ", "\xa0 "),
    "escaped for HTML": html.escape,
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "as one quoted string": lambda text: "\\n\\n\\n" + text.replace("\n", "\\n"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_is_read_in_every_wrapping(tool):
    text, expected = TOOLS[tool]
    read = {name: facts_of(wrap(text), expected) for name, wrap in WRAPPINGS.items()}
    assert read == dict.fromkeys(WRAPPINGS, expected)


@pytest.mark.parametrize("tool", TOOLS)
def test_each_fact_keeps_its_line(tool):
    lines = ["", "Some words.", *TOOLS[tool][0].splitlines()]
    snapshot = pastes.read("\n".join(lines))
    for readings in (snapshot.facts, *snapshot.gpus, *snapshot.opencl):
        assert readings.provenance.keys() == readings.values.keys()
        for source in readings.provenance.values():
            assert source.text.split()[0] in lines[source.line - 1]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_text_that_is_cut_off_gives_less_and_nothing_else(tool):
    text, expected = TOOLS[tool]
    lines = text.splitlines(keepends=True)
    for count in range(len(lines)):
        for name, value in facts_of("".join(lines[:count]), expected).items():
            if isinstance(value, list) and name.startswith(("gpu.", "opencl.")):
                assert all(v in (None, e) for v, e in zip(value, expected[name], strict=False))
            elif (tool, name) not in {
                ("nvidia-smi as CSV", "gpu.count"),
                ("collect_env on ROCm", "torch.hip"),
            }:
                assert value in (None, expected[name]), (count, name)


def test_tools_in_any_order_describe_one_machine():
    parts = [smi("NVIDIA L40S", "NVIDIA L40S", total=46068), collect_env(), TOOLS["pip freeze"][0]]
    expected = {
        "gpu.count": 2,
        "gpu.memory": [46068 * 2**20] * 2,
        "driver.cuda": "12.4",
        "torch.cuda": "12.1",
        "package.tqdm": "4.66.1",
    }
    for order in (parts, parts[::-1]):
        assert facts_of("\n".join(order), expected) == expected
        assert pastes.read("\n".join(order)).remarks == []


def test_a_table_that_is_printed_twice_counts_once():
    assert facts_of(smi("Tesla T4") * 2, ["gpu.count", "gpu.index"]) == {
        "gpu.count": 1,
        "gpu.index": [0],
    }


@pytest.mark.parametrize("text", [smi("Tesla T4", end=""), smi("NVIDIA A30", mig="Enabled")])
def test_the_count_is_unknown_when_the_table_is_cut_or_the_gpu_is_sliced(text):
    assert facts_of(text, ["gpu.count", "gpu.index"]) == {"gpu.count": None, "gpu.index": [0]}


NAME = ("gpu.name", "gpu.compute_capability", "gpu.possible_capabilities")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (smi("GeForce GTX 108..."), (None, "6.1", None)),
        (smi("GeForce GTX TIT..."), (None, None, ["3.5", "5.2"])),
        (smi("NVIDIA GeForce ..."), (None, None, None)),
        ("I have an RTX 3090.\n" + smi("NVIDIA GeForce ..."), ("RTX 3090", "8.6", None)),
        (
            "GPU models and configuration: GPU 0: NVIDIA GeForce RTX 30",
            (None, None, ["8.6", "8.9"]),
        ),
    ],
)
def test_a_name_that_is_cut_off_gives_only_what_is_sure(text, expected):
    assert tuple(value for (value,) in facts_of(text, NAME).values()) == expected


def test_the_first_of_two_values_is_taken_and_a_remark_says_so():
    snapshot = pastes.read("Driver Version: 470.57.02\n\nDriver Version: 535.54.03\n")
    assert str(snapshot.facts.values["driver.version"]) == "470.57.02"
    assert snapshot.remarks == [
        "driver.version is 470.57.02 on line 1 and 535.54.03 on line 3; the first was taken"
    ]


def test_tool_output_outranks_prose():
    text = "I use CUDA 11.8 on a GTX 1080.\n" + collect_env()
    assert facts_of(text, ["toolkit.version", "gpu.name"]) == {
        "toolkit.version": "12.3.107",
        "gpu.name": ["NVIDIA L40S"] * 2,
    }
    assert len(pastes.read(text).remarks) == 2


@pytest.mark.parametrize(
    "line", ["torch.cuda.get_device_capability()\n({}, 5)\n", "Highest compute capability: {}.5\n"]
)
def test_a_capability_that_is_no_version_lists_no_gpu(line):
    assert len(pastes.read(line.format(7)).gpus) == 1
    assert pastes.read(line.format("7" * 20)).gpus == []
