import re
import textwrap

import pytest

from envlock import pastes
from envlock.knowledge import errors
from envlock.knowledge.signatures import signatures
from envlock.model.finding_kinds import KINDS
from tests.pastes.reading import faults, judged
from tests.pastes.samples import collect_env, detectron2, smi, smi_query

NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NO_DEVICE = "RuntimeError: No CUDA GPUs are available\n"
NO_SMI = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
PROGRESS = "epoch 3: loss = 0.412\n"


def out_of_memory(own):
    return (
        "RuntimeError: CUDA out of memory. Tried to allocate 64.00 MiB (GPU 0; 23.70 GiB total "
        f"capacity; {own} already allocated; 20.00 MiB free; {own} reserved in total by PyTorch)\n"
    )


def matched(text):
    return [line.signature for line in pastes.read(text).error_lines]


@pytest.mark.parametrize("id", signatures())
def test_each_signature_claims_its_own_example(id):
    signature = signatures()[id]
    assert matched(signature.example) == [id]
    assert bool(signature.finding) == (signature.weight not in ("harmless", "unclear"))
    assert not signature.finding or signature.finding in KINDS
    groups = {*re.compile(signature.pattern).groupindex, *re.compile(signature.earlier).groupindex}
    assert set(re.findall(r"\{(\w+)", signature.summary + signature.fix)) <= groups


def test_a_number_means_its_signature_in_every_cuda_numbering():
    for signature in signatures().values():
        for code in signature.codes:
            meanings = [each for each in errors.numbered(code) if each.api.startswith("cuda")]
            texts = [f"{meaning.symbol}: {meaning.message}" for meaning in meanings]
            assert {id for text in texts for id in matched(text)} == {signature.id}


@pytest.mark.parametrize("width", range(24, 84, 3))
def test_a_wrapped_message_is_found(width):
    at_words = textwrap.fill(NO_IMAGE, width)
    anywhere = "\n".join(NO_IMAGE[n : n + width] for n in range(0, len(NO_IMAGE), width))
    assert matched(at_words) == matched(anywhere) == ["no-kernel-image"]


CASES = {
    "an error that stopped the run": (NO_IMAGE, ["error[arch-not-built]"]),
    "the run went on": (NO_IMAGE + PROGRESS, ["warning[arch-not-built]"]),
    "it stopped after some progress": (PROGRESS + NO_IMAGE, ["error[arch-not-built]"]),
    "a number alone": ("cudaGetDeviceCount returned 803\n", ["error[driver-mismatch]"]),
    "a number that the numberings dispute": ("CUDA error 48\n", []),
    "source code": ("if (status == cudaErrorNoDevice) fail();\n", []),
    "a symptom beside its cause": (
        "Failed to initialize NVML: Driver/library version mismatch\n" + NO_DEVICE,
        ["error[driver-mismatch]"],
    ),
    "a follow-on error": ("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED\n", []),
    "no GPU": (NO_DEVICE, ["error[no-gpu]"]),
    "a listed GPU that the program misses": (smi("Tesla T4") + NO_DEVICE, ["error[device-hidden]"]),
    "a selection past the last GPU": (
        smi("Tesla T4") + "$ CUDA_VISIBLE_DEVICES=1 python train.py\n",
        ["warning[device-hidden]"],
    ),
    "a selection of the last GPU": (smi("Tesla T4") + "export CUDA_VISIBLE_DEVICES=0\n", []),
    "a selection past what the reporter counts": (
        "The laptop has one GPU.\nCUDA_VISIBLE_DEVICES=2 python train.py\n",
        ["warning[device-hidden]"],
    ),
    "a selection beside the framework's own count": (
        "export CUDA_VISIBLE_DEVICES=2\ntorch.cuda.device_count(): 1\n",
        [],
    ),
    "an empty selection": ('export CUDA_VISIBLE_DEVICES=""\n', ["warning[device-hidden]"]),
    "nvidia-smi on a machine that may have no GPU": (NO_SMI, ["warning[driver-missing]"]),
    "nvidia-smi on a machine with one": (
        "I have a GTX 1070.\n" + NO_SMI,
        ["error[driver-missing]"],
    ),
    "a job that is too large": (out_of_memory("22.10 GiB"), []),
    "a GPU that others have filled": (out_of_memory("1.20 GiB"), ["error[gpu-busy]"]),
    "a full GPU and no error": (smi("Tesla T4", used=24000), []),
    "a full GPU and an error": (
        smi("Tesla T4", used=24000) + "CUDA error: out of memory\n",
        ["warning[gpu-busy]"],
    ),
    "an exclusive GPU in use": (smi("Tesla T4", mode="E. Process"), ["warning[gpu-busy]"]),
    "an exclusive GPU at rest": (smi("Tesla T4", used=0, mode="E. Process"), []),
    "an ECC error in the table": (smi("Tesla T4", ecc="2"), ["error[gpu-unhealthy]"]),
    "an ECC error since the reset": (smi_query(uncorrected=1), ["error[gpu-unhealthy]"]),
    "an ECC error before the reset": (smi_query(), []),
    "a library that is needed": (
        "ImportError: libcublas.so.11: cannot open shared object file: No such file\n",
        ["error[library-missing]"],
    ),
    "a DLL that is needed": (
        "FileNotFoundError: Could not find module 'C:\\a\\b.dll' (or one of its dependencies).\n",
        ["error[library-missing]"],
    ),
    "a library that is optional": (
        "WARNING: no FFmpeg: libavutil.so.58: cannot open shared object file\n",
        [],
    ),
    "a traceback that was caught": (
        "DEBUG:root:Failed to load the extension.\nTraceback (most recent call last):\n"
        '  File "x.py", line 1\nOSError: libsox.so: cannot open shared object file\n',
        [],
    ),
    "a remark that failed nothing": (
        "This package was compiled without GPU support.\n",
        ["warning[cpu-only-build]"],
    ),
    "shared memory, not the disk": (
        "RuntimeError: unable to write to file </torch_18_1>: No space left on device (28)\n",
        ["error[shm-too-small]"],
    ),
    "a container's /dev/shm": ("shm 64M 0 64M 0% /dev/shm\n", ["warning[shm-too-small]"]),
    "HIP's wording of CUDA's error": (
        "RuntimeError: HIP error: invalid device function\n",
        ["error[rocm-arch-not-built]"],
    ),
    "a later minor than PyTorch lists": (
        "Found GPU0 X1 which is of cuda capability 12.1. Minimum and Maximum cuda capability "
        "supported by this version of PyTorch is (8.0) - (12.0)\n",
        [],
    ),
    "an extension that fits": (detectron2(), []),
    "an extension for newer GPUs": (detectron2(arch="6.1"), ["error[arch-not-built]"]),
    "an extension that may hold PTX": (detectron2(arch="8.6"), ["warning[arch-not-built]"]),
    "an extension for the CPU": (detectron2(compiler="not available"), ["warning[cpu-only-build]"]),
    "a healthy collect_env": (collect_env(), []),
    "torch finds no GPU": (collect_env(available="False"), ["warning[no-gpu]"]),
    "and the driver is why": (
        collect_env(available="False", driver="470.57.02"),
        ["error[driver-too-old]"],
    ),
    "TensorFlow beside its CUDA": ("TensorFlow 2.4.0 with CUDA 11.2", []),
    "TensorFlow beside another": ("TensorFlow 2.4.0 with CUDA 10.1", ["warning[library-missing]"]),
}


@pytest.mark.parametrize("case", CASES)
def test_judgement(case):
    text, expected = CASES[case]
    assert faults(text) == expected


def test_healthy_runs_noise_raises_nothing():
    noise = [each.example for each in signatures().values() if each.weight == "harmless"]
    result = judged(collect_env() + "\n".join(noise))
    assert (result.verdict, result.findings) == ("pass", ())


def test_a_fallback_to_the_cpu_rejects_only_where_a_gpu_is_needed():
    text = "W dso_loader.cc:64] Could not load dynamic library 'libcudnn.so.8'\n"
    assert faults(text) == ["warning[library-missing]"]
    assert faults(text, "gpu.count>=1") == ["error[library-missing]"]


def test_a_signature_and_its_facts_make_one_finding():
    text = "CUDA 10.1 and an RTX 3090.\nnvcc fatal : Unsupported gpu architecture 'compute_86'\n"
    (finding,) = judged(text).findings
    assert (finding.severity.value, finding.id) == ("error", "arch-unknown-to-toolkit")
    assert "RTX 3090" in finding.summary
    assert finding.evidence[-1].startswith("line 2: nvcc fatal")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("A Tesla K80.\n" + NO_IMAGE, "-gencode arch=compute_37,code=sm_37"),
        ("A Tesla T4 and PyTorch 1.13.0.\n" + NO_IMAGE, "TORCH_CUDA_ARCH_LIST='7.5'"),
        ("An RX 6600.\nHIP error: invalid device function", "--offload-arch=gfx1032"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_89'", "CUDA 11.8 or later"),
        ("#error -- unsupported GNU version! gcc versions later than 8 are", "-ccbin g++-8"),
        (smi("Tesla T4") + "CUDA error: CUDA driver version is insufficient", "CUDA 12.4 or older"),
    ],
)
def test_the_fix_uses_what_the_text_shows(text, fix):
    assert fix in judged(text).findings[0].fix
