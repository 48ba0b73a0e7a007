import pytest

from tests.project.declared.samples import CU128, brief, read, sample

OLD = "pytorch/pytorch:1.5-cuda10.1-cudnn7-runtime"
HELD = "pytorch==1.5.* *cuda10.1* pytorch"
IMAGES = {
    OLD: [HELD],
    "pytorch/pytorch:2.4.0-cuda12.1-cudnn9-devel": ["pytorch==2.4.0 *cuda12.1* pytorch"],
    "docker.io/pytorch/pytorch:2.7.0-cuda12.8-cudnn9-devel": [f"torch==2.7.0+cu128 {CU128}"],
    "--platform=linux/amd64 tensorflow/tensorflow:1.14.0-gpu-py3": ["tensorflow-gpu==1.14.0"],
    "tensorflow/tensorflow:2.10.1-gpu-jupyter": ["tensorflow==2.10.1"],
    "tensorflow/tensorflow:2.10.1": ["tensorflow-cpu==2.10.1"],
    "python:${PYTHON:-3.12}": [],
    f"{OLD} AS builder\nRUN pip install jax\nFROM ubuntu": [],
}
COMMANDS = {
    "pip install torch 'torch>=1.4'": [HELD],
    "pip install torch>=2": [HELD],
    "echo torch==2.0": [HELD],
    "pip install -U torch": ["torch"],
    f"python3 -m pip install torch==2.7.0 -i {CU128}": [f"torch==2.7.0 {CU128}"],
    '["pip3", "install", "--timeout", "9", "torch>=2"]': ["torch>=2"],
    "bash -c 'true; uv pip install --system torch==2.0'": ["torch==2.0"],
    "<<EOF\nset -e\npip install \\\n torch==2.0\nEOF": ["torch==2.0"],
    "pip uninstall -y torch && pip install torch": ["torch"],
    "/opt/conda/bin/conda install -y pytorch=1.7 -c pytorch": ["pytorch==1.7.* pytorch"],
    "pip install -r /tmp/needs.txt": ["torch==2.1"],
    "git clone https://git.example/apex && cd apex && pip install -e .": [HELD],
}
GAPS = [
    "FROM nvcr.io/nvidia/pytorch:24.01-py3",
    "ARG TAG\nFROM pytorch/pytorch:$TAG",
    "FROM pytorch/pytorch:latest",
    "FROM python\nRUN pip install -r missing.txt",
    "FROM python\nRUN pip install torch==$VERSION",
    "FROM python\nRUN uv sync",
]


@pytest.mark.parametrize("image", IMAGES)
def test_what_an_image_holds(image):
    (found,) = read({"Dockerfile": f"FROM {image}"})
    assert (brief(found), found.gaps, found.python) == (IMAGES[image], (), "")


@pytest.mark.parametrize("command", COMMANDS)
def test_what_a_command_changes(command):
    (found,) = read({"docker/Dockerfile": f"FROM {OLD}\nRUN {command}", "needs.txt": "torch==2.1"})
    assert (brief(found), found.gaps) == (COMMANDS[command], ())


@pytest.mark.parametrize("text", GAPS)
def test_what_cannot_be_known_is_a_gap(text):
    assert len(read({"Dockerfile": text})[0].gaps) == 1


def test_stages_and_variables():
    (found,) = sample("Dockerfile")
    assert found.image == "pytorch/pytorch:1.7.1-cuda11.0-cudnn8-devel"
    expected = ["pytorch==1.7.1 *cuda11.0* pytorch", "torchvision==0.8.2", "cupy==9.* conda-forge"]
    assert brief(found) == expected
    assert [each.line.number for each in found.dependencies] == [2, 5, 7]


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", " \u200b"])
@pytest.mark.parametrize("command", ["pip_install torch==2.1.0", "pip install_torch==2.1.0"])
def test_an_install_with_a_no_break_space_is_read_and_is_a_gap(command, space):
    text = f"FROM python:3.11\nRUN echo a{space}b\nRUN {command.replace('_', space)}\n"
    (found,) = read({"Dockerfile": text})
    assert "torch==2.1.0" in brief(found)
    assert [gap[:50] for gap in found.gaps] == [
        "Dockerfile, line 3 has an install with a no-break "
    ]
