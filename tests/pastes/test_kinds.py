"""Each kind of failure gets its finding in many wordings, and a bug or prose gets none."""

import pytest

from envlock.rules.analysis.installer import install
from tests.pastes.reading import faults, judged
from tests.pastes.samples import smi
from tests.support.snapshots import judge_saved, needing, raised, snapshot_of

SITE = "/env/lib/python3.11/site-packages"
CONFLICT, DOUBT = "error[package-conflict]", "warning[package-conflict]"
MISSING, ABI = "error[package-missing]", "error[abi-mismatch]"
FEATURE, COMPILER = "error[feature-unsupported]", "error[compiler-missing]"
LINK, LINK_DOUBT = "error[interconnect-broken]", "warning[interconnect-broken]"


def trace(error, *frames, prefix=""):
    """Each frame is `PATH: SOURCE`, and `@` in a path stands for site-packages."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames or ["train.py: main()"]:
        path, _, source = frame.replace("@", f"{SITE}/", 1).partition(": ")
        function = "run" if lines[1:] else "<module>"
        lines += [f'  File "{path}", line 3, in {function}', f"    {source}"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *error.split("\n")])


HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
BECAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
NO_NAME = f"ImportError: cannot import name 'fetch' from 'hub' ({SITE}/hub/__init__.py)"
NO_KEYWORD = "TypeError: fetch() got an unexpected keyword argument 'resume'"
NO_EINOPS = trace("ModuleNotFoundError: No module named 'einops'")
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory: 'out/a.npy'"
LAUNCHER = trace("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
SYSTEM_ERROR = (
    "torch.distributed.DistBackendError: NCCL error, unhandled system error\nLast error:\n"
)
COMPLETION = "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<5000> with error 12\n"
DLL = 'Error loading "C:\\my env\\Lib\\site-packages\\torch\\lib\\c10.dll" or one of its dependencies.'

CASES = {
    # Names
    "a package imports a name": (trace(NO_NAME, "a.py: import lib", "@lib/a.py: x"), CONFLICT),
    "the script imports it": (trace(NO_NAME), DOUBT),
    "nothing shows who does": (NO_NAME, DOUBT),
    "the script imports its own": (trace("ImportError: cannot import name 'f' from 'net' (/w/net.py)"), None),
    "a circular import": (trace("ImportError: cannot import name 'f' from partially initialized module 'net' (most likely due to a circular import) (/w/net.py)"), None),
    "a package lacks its own name": (trace(NO_NAME, "@hub/a.py: from hub import fetch"), DOUBT),
    "a name that the table knows": (trace("AttributeError: module 'numpy' has no attribute 'float'.", "a.py: np.float", "@numpy/__init__.py: raise AttributeError(attr)").replace("run\n    raise", "__getattr__\n    raise"), CONFLICT),
    "a package wants an attribute": (trace("AttributeError: module 'torch' has no attribute 'uint64'", "@lib/a.py: torch.uint64"), CONFLICT),
    "the script misspells one": (trace("AttributeError: module 'torch' has no attribute 'zerso'"), None),
    "a package looks up the user's word": (trace("AttributeError: module 'models' has no attribute 'Nett'", "@hydra/a.py: getattr(module, name)"), DOUBT),
    "an attribute of None": (trace("AttributeError: 'NoneType' object has no attribute 'to'", "@lib/a.py: x.to()"), None),
    "a name that Python dropped": (trace("ImportError: cannot import name 'Mapping' from 'collections' (/usr/lib/python3.11/collections/__init__.py)", "@lib/a.py: x"), CONFLICT),
    "a package passes a keyword": (trace(NO_KEYWORD, "a.py: lib.go()", "@lib/a.py: fetch(url, resume=True)"), CONFLICT),
    "through the other's decorator": (trace(NO_KEYWORD, "@lib/a.py: fetch(", "@hub/a.py: return fn(*args, **kwargs)"), CONFLICT),
    "the script passes it": (trace(NO_KEYWORD, "a.py: fetch(url, resume=True)"), None),
    "the script's goes through a package": (trace(NO_KEYWORD, "a.py: lib.go(resume=1)", "@lib/a.py: fetch(url, **options)"), None),
    "a batch has a key too many": (trace("TypeError: Net.forward() got an unexpected keyword argument 'labels'", "a.py: net(**batch)", "@torch/a.py: call(*args, **kwargs)"), None),
    "a keyword without frames": (NO_KEYWORD, DOUBT),
    "a refused TORCH_LOGS": (trace("ValueError: \nInvalid log settings: bogus, must be a comma separated list of fully\nqualified module names", "@torch/a.py: x"), "error[setting-invalid]"),
    # Modules
    "a module": (NO_EINOPS, MISSING),
    "a part of another package": (trace("ModuleNotFoundError: No module named 'torch._six'", "@lib/a.py: x"), CONFLICT),
    "a part that the table knows": ("ModuleNotFoundError: No module named 'triton.ops'", CONFLICT),
    "a part of a namespace": (trace("ModuleNotFoundError: No module named 'google.protobuf'", "@lib/a.py: x"), MISSING),
    "a part of a folder that any project has": (trace("ModuleNotFoundError: No module named 'utils.io'", "@lib/a.py: from utils.io import read"), "warning[package-missing]"),
    "a package's metadata": ("No package metadata was found for peft", "warning[package-missing]"),
    "the same as a logged complaint alone": ("Could not load the plug-in: No package metadata was found for peft", "warning[package-missing]"),
    "the project's own module": (trace("ModuleNotFoundError: No module named 'vision'", "/w/vision/tools/a.py: x"), "warning[package-missing]"),
    "a module that training outlived": (NO_EINOPS + "loss: 0.41\n", None),
    "a module before a bug": (NO_EINOPS + trace("KeyError: 'lr'"), "warning[package-missing]"),
    "a module in an earlier attempt": (f"```\n{NO_EINOPS}```\nThen I edit it:\n" + trace("KeyError: 'lr'"), MISSING),
    "a module whose handler has a bug": (NO_EINOPS + HANDLING + trace("KeyError: 'lr'"), None),
    "a library asks for a package": ("ImportError: Tokenizer requires the SentencePiece library but it was not found.", MISSING),
    "a part that the project wants": (trace("ModuleNotFoundError: No module named 'torch._six'"), DOUBT),
    "a lazy import's wrapper": (trace("ModuleNotFoundError: Could not import module 'Net'. Are this object's requirements defined correctly?"), DOUBT),
    "its cause": (trace("RuntimeError: operator torchvision::nms does not exist") + BECAUSE + trace("ModuleNotFoundError: Could not import module 'Net'. Are this object's requirements defined correctly?"), ABI),
    "a wrapper that names the asker": (f"RuntimeError: Failed to import lib.trainer because of the following error (look up):\n\n{NO_NAME[13:]}", CONFLICT),
    "ComfyUI's report": ("- **Exception Type:** ModuleNotFoundError\n- **Exception Message:** No module named 'einops'", MISSING),
    "a plug-in's library, before a full GPU": (trace("ImportError: libGL.so.1: cannot open shared object file") + trace("torch.OutOfMemoryError: CUDA out of memory."), "warning[library-missing]"),
    "a traceback on one line": (" ".join(trace(NO_NAME, "@lib/a.py: import hub").split()), CONFLICT),
    "a slip of the keys": (trace("ModuleNotFoundError: No module named 'nunpy'"), "warning[package-missing]"),
    "a package's module that looks like one": (trace("ModuleNotFoundError: No module named 'simpy'", "@lib/a.py: import simpy"), MISSING),
    "a pickle's own module": (trace("ModuleNotFoundError: No module named 'my_net'", "@torch/a.py: result = unpickler.load()"), "warning[package-missing]"),
    "a pickle's package": (trace("ModuleNotFoundError: No module named 'omegaconf'", "@torch/a.py: result = unpickler.load()"), MISSING),
    "a module that a setting names": (trace("ModuleNotFoundError: No module named 'src'", "@hydra/a.py: obj = import_module(part0)"), "warning[package-missing]"),
    "a file that hides Python's module": (trace("ImportError: cannot import name 'Random' from 'random' (/w/random.py)", "@lib/a.py: x"), CONFLICT),
    "a file that is read": (trace(NO_FILE, "a.py: np.load(path)", '@numpy/a.py: open(file, "rb")'), "error[data-unreadable]"),
    "a file that is written": (trace(NO_FILE, "a.py: np.save(path)", '@numpy/a.py: open(file, "wb")'), None),
    "a relative import": (trace("ImportError: attempted relative import with no known parent package"), None),
    # Versions
    "needed and found": ("ImportError: widget>=1.2,<2 is required, but found widget==2.1.0.", CONFLICT),
    "found and needed": ("AssertionError: MMEngine==0.5.0 is used but incompatible. Please install mmengine>=0.7.1.", CONFLICT),
    "a ceiling in words": ("ImportError: Numba needs NumPy 2.0 or less. Got NumPy 2.1.", CONFLICT),
    "two that clash": ("RuntimeError: jaxlib version 0.4.31 is newer than and incompatible with jax version 0.4.26.", CONFLICT),
    "a build for another torch": ("RuntimeError: torch 2.5.1 is installed but the extension was compiled for torch 2.4.0", ABI),
    "a hyperparameter": ("ValueError: lr must be >= 0.0, but found -0.1", None),
    "a file's version": ("ValueError: The checkpoint version 1.2.0 is not supported, this code requires 2.0.0", None),
    "a list below a bug": ("ValueError: The loss requires labels, found none\ntorch 2.1.0\ntransformers 4.40.0\n", None),
    "pip's complaint alone": ("lib 1.0 requires numpy<2, but you have numpy 2.1.0 which is incompatible.", None),
    "pip's complaint before a failure": ("lib 1.0 requires numpy<2, but you have numpy 2.1.0 which is incompatible.\n" + trace("RuntimeError: no"), DOUBT),
    # The loader
    "torch's symbol": ("ImportError: a.so: undefined symbol: _ZN8pybind116detail11type_casterIN2at6TensorEvE4loadEv", ABI),
    "torch's old library": ("OSError: libtorch_cuda_cpp.so: cannot open shared object file", ABI),
    "torch's CUDA library": ("ImportError: libc10_cuda.so: cannot open shared object file", "error[toolkit-mismatch]"),
    "Python's symbol": ("ImportError: a.so: undefined symbol: PyCMethod_New", ABI),
    "NumPy's table": ("ImportError: numpy.core.multiarray failed to import", ABI),
    "NumPy's notice, which torch outlives": ("A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.1.0\n", "warning[abi-mismatch]"),
    "glibc's version": ("a: /lib64/libm.so.6: version `GLIBC_2.29' not found (required by a)", "error[glibc-too-old]"),
    "conda's libstdc++": ("ImportError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "error[glibc-too-old]"),
    "an application's libstdc++": ("Error: /opt/app/sys/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "error[library-shadowed]"),
    "CUDA's symbol": ("ImportError: a.so: undefined symbol: __cudaRegisterFatBinaryEnd", "error[toolkit-mismatch]"),
    "another CUDA's runtime": ("torch==2.4.0+cu118\n" + trace("ImportError: libcudart.so.12: cannot open shared object file", "@vllm/a.py: x"), "error[toolkit-mismatch]"),
    "a DLL that is not there": (f"OSError: [WinError 126] Not found. {DLL}", "error[library-missing]"),
    "a DLL that lacks a procedure": (f"OSError: [WinError 127] Not found. {DLL}", ABI),
    "a DLL with no room": (f"OSError: [WinError 1455] Too small. {DLL}", "error[host-memory-low]"),
    "a DLL that does not start": (f"OSError: [WinError 1114] It failed. {DLL}", "warning[library-missing]"),
    "a DLL of 32 bits": (f"OSError: [WinError 193] %1 is not valid. {DLL}", ABI),
    "a procedure, in Chinese": ("ImportError: DLL load failed while importing a: \u627e\u4e0d\u5230\u6307\u5b9a\u7684\u7a0b\u5e8f", ABI),
    # Compilers
    "Python's header": ("a.c:5:10: fatal error: Python.h: No such file or directory", COMPILER),
    "CUDA's, under MSVC": ("a.cpp(1): fatal error C1083: Cannot open include file: 'cuda_runtime.h': No such file or directory", COMPILER),
    "a standard header of C++": ("a.hpp:1:10: fatal error: 'cmath' file not found", COMPILER),
    "the project's header": ("a.c:5:10: fatal error: mine.h: No such file or directory", "warning[compiler-missing]"),
    "a mistake in the source": ("a.cu(12): error: identifier \"n\" is undefined", None),
    "no compiler": (trace("torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\nRuntimeError: Failed to find C compiler."), COMPILER),
    "no nvcc, in a survey of the machine": ("Ubuntu 22.04\nbash: nvcc: command not found\n", None),
    "a header, and its echo in another rank": ("a.c:1:1: fatal error: cusparse.h: No such file or directory\n" + trace("ImportError: /c/torch_extensions/a/a.so: cannot open shared object file"), COMPILER),
    # Features
    "bfloat16 on a T4": (smi("Tesla T4") + "ValueError: This GPU does not support bfloat16.", FEATURE),
    "an error that two processes print": (trace("AssertionError: Found no NVIDIA driver") * 2, "error[driver-missing]"),
    "a stated capability": ("RuntimeError: These kernels require GPUs with sm75 or higher", FEATURE),
    "FlashAttention on a GPU that has it": ("An RTX 4090.\nRuntimeError: FlashAttention only supports Ampere GPUs or newer.", "error[arch-not-built]"),
    "a wrong type for FlashAttention": ("RuntimeError: FlashAttention only support fp16 and bf16 data type", None),
    "a model that is not supported": ("ValueError: Model architectures ['Fp8Net'] are not supported for now.", None),
    "shared memory": ("triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376.", FEATURE),
    # NCCL
    "no interface": (SYSTEM_ERROR + "Bootstrap : no socket interface found", LINK),
    "RDMA": (COMPLETION + trace(SYSTEM_ERROR), LINK),
    "RDMA, after a peer's bug": (trace("KeyError: 'lr'", prefix="[rank1]: ") + COMPLETION + LAUNCHER, LINK_DOUBT),
    "shared memory for NCCL": (SYSTEM_ERROR + "Error while creating shared memory segment /dev/shm/nccl-a", "error[shm-too-small]"),
    "two ranks on one GPU": ("ncclInvalidUsage: x\nDuplicate GPU detected : rank 1 and rank 0 both on CUDA device 10", LINK),
    "a system error alone": (SYSTEM_ERROR, LINK_DOUBT),
    "a connection that is tried again": ("NCCL INFO Call to connect returned Connection refused, retrying", None),
    # Signals
    "signal 9": ("E0101 api.py:9] failed (exitcode: -9) local_rank: 0\n" + LAUNCHER, "warning[host-memory-low]"),
    "signal 9 after a bar": (" 40%|####  | 2/5 [00:07<00:28]Killed\n", "warning[host-memory-low]"),
    "signal 9 after a bug": (trace("KeyError: 1") + "failed (exitcode: -9)\n", None),
    "signal 7": ("traceback : Signal 7 (SIGBUS) received by PID 12", "warning[shm-too-small]"),
    "signal 4": ("zsh: illegal hardware instruction  python a.py", "warning[cpu-unsupported]"),
    "signal 4, on Windows": ("Process finished with exit code -1073741795 (0xC000001D)", "warning[cpu-unsupported]"),
    "signal 9 after a failed check": ("Check failed: invalid texture reference\nKilled\n", None),
    "signal 11": ("Segmentation fault (core dumped)", None),
    "a worker that dies in a container": ("It runs in Docker.\nRuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", "warning[shm-too-small]"),
    "one that has room there": ("docker run --shm-size=8g a\nRuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", None),
    "one that exits by itself": ("It runs in Docker.\nRuntimeError: DataLoader worker (pid 7) exited unexpectedly with exit code 1.", None),
    "one that dies elsewhere": ("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", None),
    # Other endings
    "signal 15": ("Terminated", None),
    "make without a rule": ("make: *** No rule to make target 'ops.o'.  Stop.", None),
    "a launcher that is not there": ("bash: torchrun: command not found", None),
    "the same in zsh": ("zsh: command not found: deepspeed", None),
    "a notebook's kernel": ("The kernel appears to have died. It will restart automatically.", None),
    "Go": ("panic: runtime error: index out of range", None),
    "a watchdog": ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5)", None),
    "an old driver, with no other word": ("CUDA driver version is insufficient for CUDA runtime version", "error[driver-too-old]"),
    "Docker": ("docker: Error response from daemon: pull access denied for trainer.", None),
    "kubectl": ('Error from server (NotFound): pods "trainer-0" not found', None),
    "a pod": ("trainer-0  0/1  CrashLoopBackOff  5  4m", None),
    "a script that is not there": ("python3: can't open file '/w/a.py': [Errno 2] No such file", None),
    "a survey of tests": ("0 failed, 12 passed in 3.2s", None),
    "unittest": ("FAILED (failures=1)", None),
    "a CUDA sample": ("Result = FAIL", None),
    # The driver, and the locale
    "no platform": (trace("RuntimeError: Failed to infer device type"), "error[driver-missing]"),
    "no platform, beside a driver": (smi("Tesla T4") + "RuntimeError: Failed to infer device type", "error[device-hidden]"),
    "a missing driver that was raised": (trace("RuntimeError: NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."), "error[driver-missing]"),
    "one that was logged, and then needed": ("WARNING: The NVIDIA Driver was not detected.\n" + trace("RuntimeError: cannot start without a GPU"), "error[driver-missing]"),
    "one that was logged before a bug": ("WARNING: The NVIDIA Driver was not detected.\n" + trace("KeyError: 'lr'"), "warning[driver-missing]"),
    "no GPU, beside a CPU build": ("torch==2.4.0+cpu\nAssertionError: CUDA is not available", "error[cpu-only-build]"),
    "a legacy encoding": ("UnicodeDecodeError: 'cp932' codec can't decode byte 0x80", "warning[locale-unfit]"),
    "a binary file read as text": ("UnicodeDecodeError: 'utf-8' codec can't decode byte 0x80", None),
    # Source lines
    "an error's words in a frame": (trace("NameError: name 'lg' is not defined", 'a.py: lg("RuntimeError: No GPU found")'), None),
    "in IPython's frame": ('NameError  Traceback (most recent call last)\nCell In[1], line 2\n      1 bad = "CUDA error: no kernel image is available"\n----> 2 lg(bad)\n\nNameError: name \'lg\' is not defined', None),
}  # fmt: skip
HEALTHY = ("that training outlived", "complaint alone", "torch outlives", "survey", "tried again")


@pytest.mark.parametrize("case", CASES)
def test_kinds(case):
    text, expected = CASES[case]
    assert faults(text) == ([expected] if expected else [])
    has_failed = not any(words in case for words in HEALTHY)
    result = judged(f"Ubuntu 22.04\n\n{text}")
    assert result.ok != has_failed


@pytest.mark.parametrize(
    "text",
    [
        "I no longer get RuntimeError: No GPU found.",
        "After the reboot we don't see `CUDA error: no kernel image is available` any more.",
        "I used to get ModuleNotFoundError: No module named 'einops'",
        "The RuntimeError: No GPU found is gone now.",
        "If you see ImportError: libcuda.so.1: cannot open shared object file, install the driver.",
        "That fixed the ImportError: numpy.core.multiarray failed to import",
    ],
)
def test_an_error_that_the_reporter_does_not_get_is_not_read(text):
    result = judged(f"Ubuntu 22.04\n{text}")
    assert (result.verdict, result.findings) == ("pass", ())


@pytest.mark.parametrize(
    "text",
    [
        "I get RuntimeError: No GPU found",
        "I don't get why RuntimeError: No GPU found is raised",
        "I no longer get the KeyError, but now RuntimeError: No GPU found",
        "I fixed the path and got RuntimeError: No GPU found",
    ],
)
def test_one_that_they_do_get_is(text):
    assert faults(text) == ["error[no-gpu]"]


VLLM = "(EngineCore pid=7) ERROR 04-17 15:10:09 [core.py:9] "
FIRST_ERRORS = {
    "a cause": (trace("OSError: first") + BECAUSE + trace("RuntimeError: second"), "OSError: first"),
    "a handler's own": (trace("OSError: first") + HANDLING + trace("KeyError: 1"), "KeyError: 1"),
    "torchrun": (trace("KeyError: 1", prefix="[rank1]: ") + trace("RuntimeError: gone", prefix="[rank0]: ") + LAUNCHER, "KeyError: 1"),
    "vLLM": (trace("ValueError: too long", prefix=VLLM) + trace("RuntimeError: Engine core initialization failed. See root cause above."), "ValueError: too long"),
    "Ray": (trace('ray.exceptions.RayTaskError(KeyError): ray::f() (pid=7, ip=10.0.0.2)\n  File "b.py", line 1, in f\n    g()\nKeyError: 1'), "KeyError: 1"),
    "a compiler": ("a.cu(3): error: expected a \";\"\nninja: build stopped\n" + trace("RuntimeError: Error building extension 'a'"), "a.cu(3): error"),
    "a traceback that is cut off": ('Traceback (most recent call last):\n  File "a.py", line 1, in f\n', "Traceback"),
    "the reporter's word": ("With torch 2.4.0 the training hangs at step 3.", "training hangs"),
}  # fmt: skip


@pytest.mark.parametrize("case", FIRST_ERRORS)
def test_a_failure_that_nothing_explains_is_quoted_from_its_first_real_error(case):
    text, first = FIRST_ERRORS[case]
    result = judged(text)
    (gap,) = result.gaps
    assert (result.verdict, result.findings) == ("undetermined", ())
    assert first in gap.reason and "`" in gap.fix and "`envlock report" not in gap.fix


@pytest.mark.parametrize(
    ("name", "frame", "is_hidden"),
    [
        ("logging.getLogger", "@lib/a.py", True),
        ("logging.getLogger", "a.py", True),
        ("token.EXACT_TOKEN_TYPES", "/usr/lib/python3.11/tokenize.py", True),
        ("logging.getLevelNamesMapping", "@lib/a.py", False),
        ("inspect.getargspec", "@lib/a.py", False),
        ("socket.AF_UNIX", "/usr/lib/python3.11/socketserver.py", False),
        ("os.fork", "/usr/lib/python3.11/pty.py", False),
    ],
)
def test_a_standard_module_without_a_name_that_it_must_have_is_hidden(name, frame, is_hidden):
    error = "AttributeError: module '{}' has no attribute '{}'".format(*name.split("."))
    (finding,) = judged(trace(error, "@lib/a.py: go()", f"{frame}: {name}")).findings
    assert ("another name" in finding.fix) == is_hidden


def test_ranks_that_print_in_turn_keep_their_own_frames():
    one = trace(NO_NAME, "@lib/a.py: x", prefix="[rank1]: ").splitlines()
    other = trace("RuntimeError: Connection closed by peer", prefix="[rank0]: ").splitlines()
    text = "\n".join(line for pair in zip(other, one, strict=True) for line in pair)
    (finding,) = judged(text).findings
    assert (finding.severity.value, finding.summary[:19]) == ("error", "lib needs hub.fetch")


@pytest.mark.parametrize(
    ("text", "ruled_out", "command"),
    [
        (trace("KeyError: 1"), "the project's own train.py raised it", "collect_env"),
        (trace("ImportError: attempted relative import"), "nothing", "pip list"),
        ("CMake Error at CMakeLists.txt:2 (project):", "nothing", "collect_env"),
        ("RuntimeError: CUDA out of memory.", "the program reached the GPU", "nvidia-smi"),
        (smi("Tesla T4") + "Killed\n", "nvidia-smi lists a GPU", "dmesg"),
        ("TypeError: bad operand", "nothing", "pip list"),
        ("Segmentation fault", "nothing", "PYTHONFAULTHANDLER=1"),
    ],
)
def test_an_open_cause_says_what_is_ruled_out_and_what_would_decide(text, ruled_out, command):
    (gap,) = judged(text).gaps
    assert gap.reason.endswith(ruled_out) and command in gap.fix


def test_a_failure_stays_in_a_saved_result():
    snapshot = judged(trace("KeyError: 1")).snapshot
    again = judge_saved(snapshot.from_dict(snapshot.to_dict()), needing())
    assert "KeyError: 1" in again.gaps[0].reason


HEADER = "a.c:1:1: fatal error: Python.h: No such file or directory\n"
FIXES = {
    "a dropped name": ("ImportError: cannot import name 'cached_download' from 'huggingface_hub'", "'huggingface-hub<0.26'"),
    "a stated range": ("ImportError: tokenizers>=0.19,<0.20 is required, but found tokenizers==0.21.0.", "'tokenizers>=0.19,<0.20'"),
    "the package, and not its asker": ("ImportError: Pandas requires version '3.1.0' or newer of 'openpyxl' (version '3.0.9' currently installed).", "'openpyxl>=3.1.0'"),
    "a build that imports torch": ("ModuleNotFoundError: No module named 'flash_attn'", "`pip install --no-build-isolation flash-attn`"),
    "no install of a slip": (trace("ModuleNotFoundError: No module named 'trnasformers'"), "import transformers if"),
    "a name of Python's": (trace("ImportError: cannot import name 'Mapping' from 'collections'"), "use the Python that"),
    "no guess at a name": ("ImportError: Please install the missing thing first", "the package that the line names"),
    "a companion's release": ("torch==2.4.0\nRuntimeError: operator torchvision::nms does not exist", "torchvision==0.19.0"),
    "a header on Ubuntu": (f"Ubuntu 22.04, Python 3.10\n{HEADER}", "sudo apt install python3.10-dev"),
    "a header on Rocky": (f"Rocky Linux 9.3, Python 3.11\n{HEADER}", "sudo dnf install python3.11-devel"),
    "a compiler on Windows": ("Windows 11\nRuntimeError: Compiler: cl is not found.", "Build Tools"),
    "a compiler on a Mac": ("macOS 14.1\nRuntimeError: Failed to find C compiler.", "xcode-select"),
    "a library on Windows": ("OSError: Could not load 'cudnn64_8.dll' in C:\\work", "its folder to PATH"),
    "a library on a Mac": ("ImportError: Library not loaded: @rpath/libomp.dylib", "DYLD_LIBRARY_PATH"),
    "quotes for cmd": ("C:\\w> python a.py\nModuleNotFoundError: No module named 'pkg_resources'", '`pip install "setuptools<82"`'),
    "a variable for cmd": ("C:\\w> python a.py\nlocale.Error: unsupported locale setting", '`set "LC_ALL=C.UTF-8"`'),
    "one for PowerShell": ("(env) PS C:\\w> python a.py\nE CUDA_VISIBLE_DEVICES is set to -1", "$env:CUDA_VISIBLE_DEVICES = $null"),
    "one for either": ("Windows 11\nUnicodeDecodeError: 'gbk' codec can't decode", "\nin PowerShell: `$env:PYTHONUTF8 = '1'`"),
    "the reporter's installer": ("$ uv run a.py\nAn NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.", "uv pip install 'jax[cuda12]'"),
    "a feature's floor": ("A Tesla T4.\nValueError: type fp8e4nv not supported in this architecture", "compute capability 8.9 or later"),
    "an extension's package": (f"ImportError: {SITE}/flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorD1Ev", "--no-binary flash-attn flash-attn`"),
    "no guess at an extension's package": (f"ImportError: {SITE}/my_ops.so: undefined symbol: _ZN3c105ErrorD1Ev", "compile it again"),
    "no NCCL on Windows": ("RuntimeError: Distributed package doesn't have NCCL built in", "`gloo`"),
    "a DLL alone shows Windows": ("Could not locate zlibwapi.dll. Please make sure it is in your library path!", "its folder to PATH"),
    "a torchvision that moves torch": ("ModuleNotFoundError: No module named 'torchvision.transforms.functional_tensor'", "with its older torch"),
    "enough shared memory": ("Error: out of resource: shared memory, Required: 180000, Hardware limit: 101376", "9.0, 10.0, 10.3 and 11.0 have enough"),
}  # fmt: skip


@pytest.mark.parametrize("case", FIXES)
def test_the_fix_suits_what_the_text_shows(case):
    text, fix = FIXES[case]
    assert fix in judged(text).findings[0].fix


LISTS = {
    "companions of another torch": ("torch==2.4.0 torchvision==0.15.2 torchaudio==2.0.2", "warning[abi-mismatch]", "torchvision==0.19.0 torchaudio==2.4.0"),
    "a jaxlib that jax refuses": ("jax==0.4.35 jaxlib==0.4.30", DOUBT, "jaxlib<=0.4.35,>=0.4.34"),
    "a build for NumPy 1": ("tensorflow==2.15.0 numpy==2.1.0", "warning[abi-mismatch]", "numpy<2"),
    "the first release for NumPy 2": ("torch==2.1.2 numpy==2.2.6", "warning[abi-mismatch]", "'torch>=2.3.0'"),
    "a cap that many outlive": ("torch==2.4.1 torchvision==0.19.0", "note[package-conflict]", "torch==2.4.0"),
    "a stack that fits": ("torch==2.4.0+cu121 torchvision==0.19.0+cu121 numpy==2.1.0", None, ""),
    "a requirement that names a build": ("torch==1.10.0+cu111 torchvision==0.11.0+cu111", None, ""),
    "a maker's own build": ("torch==2.5.0a0+872d972 torchvision==0.15.2", None, ""),
}  # fmt: skip


@pytest.mark.parametrize("case", LISTS)
def test_a_list_of_packages_is_held_to_their_requirements(case):
    pins, expected, fix = LISTS[case]
    result = judged(pins.replace(" ", "\n"))
    assert raised(result) == ([expected] if expected else [])
    assert all(fix in finding.fix for finding in result.findings)


@pytest.mark.parametrize(
    "other",
    ["$ cat requirements.txt\n{}$ pip freeze\n", "Before (worked):\n{}After (failed):\n"],
)
def test_the_list_of_the_failing_environment_is_the_one_that_is_read(other):
    text = other.format("einops>=0.7\ntorch==2.0.1\n") + "torch==2.5.1\ntorchvision==0.15.2\n"
    assert faults(text) == ["warning[abi-mismatch]"]


def test_a_release_without_its_build_is_held_to_all_its_wheels():
    card = "My GPU is an RTX 5090"
    assert faults(f"torch==2.5.1\n{card}") == ["warning[arch-not-built]"]
    assert faults(f"torch==2.7.1\n{card}") == []


def test_a_list_and_its_error_make_one_finding_and_another_packages_error_its_own():
    pins = "torch==2.4.0\ntorchvision==0.15.2\n"
    (finding,) = judged(pins + "RuntimeError: operator torchvision::nms does not exist").findings
    assert (finding.severity.value, "0.19.0" in finding.fix) == ("error", True)
    other = f"ImportError: {SITE}/flash_attn/a.so: undefined symbol: _ZN3c105ErrorD1Ev"
    assert [f.summary[:11] for f in judged(pins + other).findings] == ["flash_attn ", "torchvision"]


@pytest.mark.parametrize(
    "text",
    [
        "numpy==1.19.5 ; python_version == '3.6'",
        '[[package]]\nname = "a"\ndescription = "CUDA 12.1 runtime"\npython-versions = ">=3.8"',
    ],
)
def test_a_marker_or_a_lock_states_nothing_of_a_machine(text):
    assert judged(text).snapshot.facts.values == {}


def test_a_masked_path_is_in_no_command():
    snapshot = snapshot_of({"python.path": "/scratch/<user>/venv/bin/python"})
    assert install(snapshot, "einops") == "pip install einops"


def test_a_probed_windows_gets_no_posix_command():
    facts = {"os.system": "windows", "env.CUDA_VISIBLE_DEVICES": ""}
    (finding,) = judge_saved(snapshot_of(facts), needing("gpu.count>=1")).findings
    assert finding.fix.startswith('set "CUDA_VISIBLE_DEVICES="')
