import pytest

from envlock import pastes
from tests.pastes.reading import facts_of
from tests.pastes.samples import smi

STATED = {
    "Matlab 2013b, CUDA 7.5 and cuDNN v5.1": {
        "matlab.release": "R2013b",
        "toolkit.version": "7.5",
        "cudnn.version": "5.1",
    },
    "It is a Titan X.": {
        "gpu.vendor": ["nvidia"],
        "gpu.compute_capability": [None],
        "gpu.possible_capabilities": [["5.2", "6.1"]],
    },
    "my card is a gtx1080ti": {"gpu.compute_capability": ["6.1"], "gpu.count": None},
    "The box has two A100-SXM4-40GB GPUs.": {"gpu.name": ["A100-SXM4-40GB"] * 2, "gpu.count": 2},
    "Windows 7 GTX 980": {"gpu.name": ["GTX 980"], "os.version": "7"},
    "I run a Radeon RX 6700 XT with ROCm 5.7": {"gpu.gfx": ["gfx1031"], "rocm.version": "5.7"},
    "**CUDA version (if applicable):** 8.0": {"toolkit.version": "8.0"},
    "| NVIDIA driver | 525.60.13 |": {"driver.version": "525.60.13"},
    "- OS (e.g., Linux Ubuntu 16.04): Fedora 39": {"os.name": "Fedora", "os.version": "39"},
    "- CUDA/cuDNN version: 10.1 / 7.6.5": {"toolkit.version": "10.1", "cudnn.version": "7.6.5"},
    "CUDA 10.1/cuDNN7.6.4": {"toolkit.version": "10.1", "cudnn.version": "7.6.4"},
    "GPU model and memory: RTX3060-12G": {"gpu.compute_capability": ["8.6"]},
    "GPU: v100": {"gpu.compute_capability": ["7.0"]},
    "Platform: Linux (Ubuntu 24.04.3 LTS)": {"os.version": "24.04"},
    "Fails on my workstation (Ubuntu 18.04, RTX 3090)": {"os.version": "18.04"},
    "On a laptop (Windows 11) it hangs": {"os.name": "Windows", "os.version": "11"},
    "The laptop (Ubuntu 22.04) works, but the node (CentOS 7) hangs": {"os.name": "CentOS"},
    "OS (Windows 10, Ubuntu 20.04): Fedora 39": {"os.name": "Fedora", "os.version": "39"},
    "gcc (Debian 4.7.2) on Debian 7": {"os.version": "7"},
    "The README requires CUDA 11.8, but I have CUDA 10.2": {"toolkit.version": "10.2"},
    "torch 2.4.1 compiled for CUDA 12.1": {"torch.cuda": "12.1", "toolkit.version": None},
    "Ubuntu 20.04 under WSL on Windows 11": {"os.system": "linux", "os.version": "20.04"},
}
NOT_STATED = (
    "This requires CUDA 11.8 and cuDNN 8.6.",
    "Does it run on an RTX 4090?",
    "It works on my other machine, with a Tesla K80.",
    "You need gcc 9.3 or later.",
    "I do not have an A100.",
    "pip install torch==2.1.0",
    "see /data/a100/cuda-11.2/python3.8/ubuntu-20.04",
    "libfoo=1.2-1+cuda10.1",
    "nvidia-smi shows CUDA 12.2",
    "FutureWarning: this changes in PyTorch 2.6",
    "The L4 loss of layer T4 is fine",
    "- CUDA/cuDNN version: 7.4.1",
    "Python 3.x on CUDA 11",
    "sbatch --partition v100 job.sh",
    "8 windows were open",
    "It works on my other machine (Ubuntu 22.04).",
    "GNU Make (Ubuntu 4.3-4ubuntu1)",
)


@pytest.mark.parametrize("text", STATED)
def test_mentions_are_read(text):
    assert facts_of(text, STATED[text]) == STATED[text]


@pytest.mark.parametrize("text", NOT_STATED)
def test_what_is_not_said_of_this_machine_stays_unknown(text):
    snapshot = pastes.read(text)
    assert (snapshot.facts.values, snapshot.gpus) == ({}, [])


def test_a_cuda_that_was_copied_from_nvidia_smi_is_no_toolkit():
    text = "I have CUDA 12.4.\n" + smi("Tesla T4")
    assert facts_of(text, ["toolkit.version"]) == {"toolkit.version": None}
