import re
import textwrap
from typing import get_args

import pytest

from envlock import pastes
from envlock.knowledge import errors
from envlock.knowledge.signatures import PRECEDENCE, Weight, Wording, signatures
from envlock.knowledge.tables import read_table
from envlock.model.finding_kinds import KINDS
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.line_fixes import FIXES
from tests.pastes.reading import faults, judged
from tests.pastes.samples import collect_env, detectron2, smi, smi_query
from tests.support.command import envlock
from tests.support.needs import ROOT
from tests.support.snapshots import judge_saved, needing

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


WORDINGS = {
    f"{signature.id}-{n}": (signature, wording)
    for signature in signatures().values()
    for n, wording in enumerate(signature.wordings)
}
ORDINARY_LOG = "error: warning: failed with the library for cuda device 0, gpu 1 of version 2"


@pytest.mark.parametrize(("signature", "wording"), WORDINGS.values(), ids=WORDINGS)
def test_an_example_finds_its_signature_through_its_own_wording(signature, wording, monkeypatch):
    assert matched(wording.example) == [signature.id]
    alone = signature._replace(wordings=(wording,), codes=())
    monkeypatch.setitem(signatures(), signature.id, alone)
    assert matched(wording.example) == [signature.id]


def test_every_pattern_has_a_cue_that_rules_out_ordinary_lines():
    for _, wording in WORDINGS.values():
        assert re.fullmatch(r"[ -{}~]{4,}", wording.cue), wording.pattern
        assert wording.cue not in ORDINARY_LOG, wording.pattern


@pytest.mark.parametrize(
    ("pattern", "cue"),
    [
        (r"Bus error", "bus error"),
        (r"lib\w+\.so\.1: gone", ".so.1: gone"),
        (r"no devices? found", "no device"),
        (r"x{1,20}abc[)(|\]]+de", "abc"),
        (r"(?i)no (?:(?:very )?long words|\) more) here", " here"),
        (r"(?:first|second)\d", ""),
        (r"one message|or another", ""),
    ],
)
def test_a_cue_is_the_longest_text_that_every_match_holds(pattern, cue):
    assert Wording(pattern, "", "", "").cue == cue


@pytest.mark.parametrize("id", signatures())
def test_a_signature_names_a_finding_and_only_details_that_it_can_have(id):
    signature = signatures()[id]
    assert bool(signature.finding) == (signature.weight not in ("harmless", "unclear"))
    assert signature.finding in ("", *KINDS)
    assert signature.weight in get_args(Weight)
    patterns = [signature.earlier, *(wording.pattern for wording in signature.wordings)]
    groups = {name for pattern in patterns for name in re.compile(pattern).groupindex}
    groups |= {"package"} if signature.names_package else set()
    lines = [line for text in signature.examples for line in pastes.read(text).error_lines]
    groups |= {name for line in lines for name in line.details}
    # A blank with words of its own needs no detail.
    assert set(re.findall(r"\{(\w+)\}", signature.summary + signature.fix)) <= groups
    assert signature.fix_by in ("", *FIXES)


@pytest.mark.parametrize("id", [id for id, each in signatures().items() if not each.wordings])
def test_a_kind_of_exception_has_examples_that_find_it(id):
    examples = signatures()[id].examples
    assert examples and [matched(example) for example in examples] == [[id]] * len(examples)


def test_every_file_has_a_precedence_and_no_id_repeats():
    files = list((ROOT / "envlock/knowledge/signatures").glob("*.toml"))
    assert sorted(file.stem for file in files) == sorted(PRECEDENCE)
    tables = sum(file.read_text(encoding="utf-8").count("\n[") for file in files)
    assert tables == len(signatures())


def test_every_wording_has_all_of_its_fields():
    assert all(all(wording) for _, wording in WORDINGS.values())


def test_a_source_is_an_address_a_released_file_or_a_listed_key():
    listed = {"unverified", *(row["key"] for row in read_table("sources"))}
    for _, wording in WORDINGS.values():
        is_cited = re.fullmatch(r"https://\S+|[\w .+-]+: [^/\s]\S+", wording.source)
        assert is_cited or wording.source in listed, wording.pattern


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("fatal error: 'clc/clc.h' file not found", "error[opencl-broken-platform]"),
        ("RuntimeError: No GPU found", "error[no-gpu]"),
    ],
)
def test_check_finds_a_signature_by_any_of_its_wordings(line, finding):
    ran = envlock("check", "--from", "-", stdin=line + "\n")
    assert ran.code == 1
    assert finding in ran.out


def test_a_snapshot_without_error_lines_loads_no_signatures():
    signatures.cache_clear()
    judge_saved(Snapshot(), needing("gpu.count>=1"))
    assert signatures.cache_info().currsize == 0


def test_a_number_means_its_signature_in_every_cuda_numbering():
    for signature in signatures().values():
        for code in signature.codes:
            meanings = [error for error in errors.numbered(code) if error.api.startswith("cuda")]
            texts = [f"{meaning.symbol}: {meaning.message}" for meaning in meanings]
            assert {id for text in texts for id in matched(text)} == {signature.id}


@pytest.mark.parametrize("width", range(24, 84, 3))
def test_a_wrapped_message_is_found(width):
    at_words = textwrap.fill(NO_IMAGE, width)
    anywhere = "\n".join(NO_IMAGE[n : n + width] for n in range(0, len(NO_IMAGE), width))
    assert matched(at_words) == matched(anywhere) == ["no-kernel-image"]


def test_a_wrapped_message_is_found_across_a_long_list_of_processes():
    example = signatures()["memory-held-by-other-processes"].example
    processes = "Process 12345 has 2.00 GiB memory in use. " * 10
    text = textwrap.fill(example.replace("Process", processes + "Process"), 80)
    assert matched(text) == ["memory-held-by-other-processes"]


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
    "TensorFlow without this GPU's code is no CPU build": (
        "W gpu_device.cc:2431] TensorFlow was not built with CUDA kernel binaries compatible with "
        "compute capability 12.0. CUDA kernels will be jit-compiled from PTX\n",
        ["warning[arch-not-built]"],
    ),
    "no GPU, and the run went on": ("Error: No GPU found\n" + PROGRESS, ["warning[no-gpu]"]),
    "a traceback's line of source": ('raise RuntimeError("No GPU found")\n', []),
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
    noise = [
        wording.example
        for signature, wording in WORDINGS.values()
        if signature.weight == "harmless"
    ]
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
