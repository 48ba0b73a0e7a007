"""What people write around their logs."""

import pytest

from envlock import pastes
from tests.pastes.reading import facts_of, faults, judged

NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"
NO_LIBRARY = "Could not load library libnvrtc.so.12. Error: it is nowhere\n"
STEP = "step 7, loss=0.93\n"
GOOD = "Tesla T4\nDriver Version: 470.57.02\n"
BAD = "RTX 4080\nDriver Version: 550.54.14\n"


def line(text, subject):
    return next(line.text for line in judged(text).checked if line.subject == subject)


@pytest.mark.parametrize(
    "text",
    [
        "A GTX 970, a Tesla T4 -> no problems.\nThe RTX 4080 gives NaN. Driver 550.54.14",
        "With a Tesla T4 all is fine. With an RTX 4080 and driver 550.54.14 the loss explodes.",
        f"Works here:\n{GOOD}\nDoesn't work here:\n{BAD}",
        f"### Failing machine\n{BAD}\n### Working machine\n{GOOD}",
        f"Node 1 (works):\n{GOOD}Node 2 (fails):\n{BAD}",
    ],
)
def test_the_machine_that_fails_is_the_one_that_is_read(text):
    expected = {"gpu.name": ["RTX 4080"], "driver.version": "550.54.14"}
    assert facts_of(text, expected) == expected


def test_a_remark_names_the_lines_that_were_left_out():
    assert pastes.read(f"Works here:\n{GOOD}Fails here:\n{BAD}").remarks == [
        "lines 1 to 3 are about a setup that works, and were not read"
    ]


@pytest.mark.parametrize("text", ["I trained on a Tesla T4 with no problems.", f"Working:\n{GOOD}"])
def test_a_report_of_success_is_about_its_one_machine(text):
    assert facts_of(text, ["gpu.name"]) == {"gpu.name": ["Tesla T4"]}


OUTCOMES = {
    "a message between steps": ((NO_LIBRARY + STEP) * 2 + NO_LIBRARY, []),
    "a title that quotes the last line": (NO_LIBRARY + STEP + NO_LIBRARY, ["error"]),
    "an exception in each of three runs": (f"{STEP}RuntimeError: {NO_IMAGE}\n" * 3, ["error"]),
    "a message before a finished bar": (NO_LIBRARY + "100%|####| 9/9\n", []),
    "an exception before another rank's bar": (f"OSError: {NO_LIBRARY}100%|#| 9/9\n", ["error"]),
    "the reporter says that it runs": (f"I see {NO_IMAGE}, but it runs fine.", ["warning"]),
    "it runs somewhere else": (f"I see {NO_IMAGE}, but it runs fine on the CPU.", ["error"]),
    "logged at level E": (
        "E dnn.cc:40] Loaded runtime CuDNN library: 8.2.1 but source was compiled with: 8.6.0.",
        ["error"],
    ),
}


@pytest.mark.parametrize("case", OUTCOMES)
def test_whether_a_message_stopped_the_run(case):
    text, expected = OUTCOMES[case]
    assert [fault.partition("[")[0] for fault in faults(text)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I have a Tesla T4.", "Tesla T4, compute capability 7.5"),
        ("GPU: 1x Tesla T4", "1 x Tesla T4, compute capability 7.5"),
        ("A Tesla V100 and a Tesla P40.", "Tesla V100 + Tesla P40, compute capability 7.0/6.1"),
        (
            "Tesla T4 with CUDA capability sm_75 is new.\nGPUs: 3\u00d7 Tesla T4",
            "3 x Tesla T4, compute capability 7.5",
        ),
    ],
)
def test_the_gpus_line_claims_only_a_stated_count(text, expected):
    assert line(text, "GPUs") == expected


def test_what_the_text_shows_is_one_list():
    text = f"GCC 9.4\nMMCV CUDA Compiler: 11.3\nRuntimeError: {NO_IMAGE}"
    assert line(text, "text").startswith("shows only 1 fact, 1 error line and 1 build;")


def clinfo(platform, devices):
    head = f"Number of platforms 1\nPlatform Name {platform}\nNumber of devices {devices}\n"
    return head + "Device Name Chip\n" * devices


MESSAGES = {
    "FATAL: kernel `attend` is for sm80-sm100, but was built for sm50": "error[arch-not-built]",
    "RuntimeError: CUDA error: CUBLAS_STATUS_ARCH_MISMATCH": "error[arch-not-built]",
    "Unable to load any of {libcudnn_ops.so.9, libcudnn_ops.so}": "error[library-missing]",
    "dyld: Library not loaded: @rpath/libcudart.9.0.dylib": "error[library-missing]",
    "Error using gpuArray: the GPU device has insufficient compute": "error[matlab-unsupported]",
    "ImportError: x.so: undefined symbol: _ZN2at4_ops5zeros4callEv": "error[abi-mismatch]",
    "ImportError: x.so: undefined symbol: _ZNK3c1010TensorImpl3dimEv": "error[abi-mismatch]",
    "ImportError: x.so: undefined symbol: _ZN5boost6python4initEv": "error[abi-mismatch]",
    "UserWarning: no video ops: x.so: undefined symbol: _ZN3c105ErrorD1Ev": None,
    "RuntimeError: operator torchvision::nms does not exist": "error[abi-mismatch]",
    "RuntimeError: it failed: The cuSOLVER library was not found.": "error[library-missing]",
    "FAIL : LoadLibrary failed with error 126": "error[library-missing]",
    "a.c:1:10: fatal error: cudnn.h: No such file or directory": "error[compiler-missing]",
    "ld: cannot find -lcublas": "error[compiler-missing]",
    "Check failed: error == cudaSuccess (35 vs. 0)": "error[driver-too-old]",
    "RuntimeError: CUDA Setup failed despite GPU being available.": "error[library-missing]",
    "os.symlink(a, b)\nOSError: [Errno 38] Function not implemented": None,
    "LoadLib(libhsa-x.so) failed: libhsa-x.so: cannot open shared object file": None,
    "FileNotFoundError: no checkpoint in runs/7": "error[data-unreadable]",
    "tarfile.ReadError: unexpected end of data": "error[data-unreadable]",
    "No usable temporary directory found in ['/tmp']": "warning[disk-full]",
    "ModuleNotFoundError: No module named 'mmcv'": "error[package-missing]",
    "ld: cannot find -laio": "warning[compiler-missing]",
    "MXNetError: storage.cc:9: GPU is not enabled": "error[cpu-only-build]",
    "RuntimeError: Torch is not able to use GPU": "error[no-gpu]",
    "RuntimeError: cutlassF: no kernel found to launch!": "error[feature-unsupported]",
    "_pickle.UnpicklingError: invalid load key, '<'.": "error[data-unreadable]",
    "self = pickle.load(from_parent)\nEOFError: Ran out of input": None,
    "FileNotFoundError: [Errno 2] No such file or directory: 'git'": None,
    clinfo("Clover", 1): "warning[opencl-broken-platform]",
    clinfo("Clover", 0): "warning[opencl-no-platform]",
    clinfo("rusticl", 1): None,
}


@pytest.mark.parametrize("text", MESSAGES)
def test_messages(text):
    assert faults(text) == ([MESSAGES[text]] if MESSAGES[text] else [])


DARKNET = (
    " CUDA-version: 11080 (12020), cuDNN: 8.9.2, GPU count: 1\n"
    " 0 : compute_capability = 750, cudnn_half = 1, GPU: GeForce RTX 2070\n"
)
READ = {
    "CUDA error: no kernel image is available on an RTX 5080": {"gpu.name": ["RTX 5080"]},
    f'It says "RuntimeError: {NO_IMAGE}" with my GTX 780 and torch 1.9.0': {
        "gpu.name": ["GTX 780"],
        "torch.version": "1.9.0",
    },
    "UserWarning: this is faster on an A100": {"gpu.name": []},
    "It does not work on a GTX 780.": {"gpu.name": ["GTX 780"]},
    "I want to train on my RTX 3060, how?": {"gpu.name": ["RTX 3060"]},
    "I work on Win10 with Matlab (2016a)": {"os.version": "10", "matlab.release": "R2016a"},
    "I am trying to install it on Debian 12": {"os.version": "12"},
    "CUDA v 9.0 + cuDNN 7.1+Python 3.6": {
        "toolkit.version": "9.0",
        "cudnn.version": "7.1",
        "python.version": "3.6",
    },
    "CUDA 9.0+ and NCCL 2.4+cuda10.1": {"toolkit.version": None},
    "CUDA Toolkit (version 11.4), cuDNN version 8204": {
        "toolkit.version": "11.4",
        "cudnn.version": "8.2.4",
    },
    "### Python version\n\n3.11\n\n### CUDA/cuDNN version\n\n12.3/8.9": {
        "python.version": "3.11",
        "toolkit.version": "12.3",
    },
    "TensorFlow version: v2.4.0-rc4-71-g0123abc456 2.4.0": {"tensorflow.version": "2.4.0"},
    'NAME="Fedora Linux"\nVERSION="40 (Forty)"': {"os.name": "Fedora", "os.version": "40"},
    "I work on Windows 64 bit": {"os.name": "Windows", "os.version": None},
    "Mac OS 10.13, python3.6, cuda--9.2": {
        "os.version": "10.13",
        "python.version": "3.6",
        "toolkit.version": "9.2",
    },
    "Python 3.7.1 (default) [MSC v.1915 64 bit (AMD64)] on win32": {"os.system": "windows"},
    "I went back, CUDA 6.0 to CUDA 5.5": {"toolkit.version": "5.5"},
    "GPU model and memory: 1060 6GB": {"gpu.compute_capability": ["6.1"]},
    "The GPU is an RTXA5000": {"gpu.name": ["RTXA5000"], "gpu.compute_capability": ["8.6"]},
    "cuDNN compiled (7301) and runtime (7104) versions mismatch": {"cudnn.version": "7.1.4"},
    "on an NVIDIA1070Ti": {"gpu.compute_capability": ["6.1"]},
    "nvidia-driver 535.54.03, a 4090 graphics card": {
        "driver.version": "535.54.03",
        "gpu.name": ["RTX 4090"],
    },
    "A server with 2 A100 and 1 Tesla T4": {"gpu.count": 3},
    "using /opt/cuda/bin/nvcc version 9.1.85": {"toolkit.version": "9.1.85"},
    "My driver only supports CUDA 11.4": {"driver.cuda": "11.4"},
    "Make sure that the driver supports CUDA 11.8.": {"driver.cuda": None},
    "It runs if the driver supports CUDA 11.8.": {"driver.cuda": None},
    "I have a 4090.": {"gpu.compute_capability": ["8.9"]},
    "The GPU is a GTX 3080": {"gpu.compute_capability": ["8.6"]},
    "I have a 1080 x 720 image on the GPU": {"gpu.name": []},
    "GPU: 4 x A100": {"gpu.count": 4},
    "It ran on 4 x A100": {"gpu.count": None},
    DARKNET: {"toolkit.version": "11.8", "driver.cuda": "12.2", "gpu.compute_capability": ["7.5"]},
    "Mapped name None to device cuda0: Quadro K620 (0000:01:00.0)": {"gpu.name": ["Quadro K620"]},
    'msg="inference compute" id=0 library=cuda compute=8.9 driver=12.4 name="NVIDIA L4"': {
        "gpu.name": ["NVIDIA L4"],
        "driver.cuda": "12.4",
    },
    "Please NOTE: device: 0, GPU Compute Capability: 7.0, Driver API": {
        "gpu.compute_capability": ["7.0"]
    },
    "CUDA Driver Version : 12040\nDevice 0 Name : NVIDIA X\nDevice 0 Compute Capability : 120": {
        "driver.cuda": "12.4",
        "gpu.compute_capability": ["12.0"],
    },
    "PyTorch 2.3.0+cu121 with CUDA 1201 (you have 2.4.1+cu124)": {"torch.version": "2.4.1+cu124"},
}


@pytest.mark.parametrize("text", READ)
def test_facts(text):
    assert facts_of(text, READ[text]) == READ[text]


def test_a_number_too_long_for_python_is_no_number():
    listing = 'Device 0: "Tesla T4"\nCUDA Capability Major/Minor version number: 7.5\n'
    text = f"Detected {'9' * 5000} CUDA Capable device(s)\n{listing}NumDevs = {'9' * 5000}\n"
    assert facts_of(text, ["gpu.name"]) == {"gpu.name": ["Tesla T4"]}
