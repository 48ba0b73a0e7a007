"""The toolkit reader takes nvcc, the host compiler, deviceQuery, and Caffe's `device_query`."""

from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.frameworks import CUDNN_VERSION
from envlock.model.facts.host import GCC_VERSION, TOOLKIT_VERSION
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import GpuList, Paste, Rank
from envlock.pastes.patterns import DOTTED
from envlock.pastes.text import Hit
from envlock.pastes.tools.nvidia_smi import compute_mode

_SAMPLE = (
    (facts.GPU_COMPUTE_CAPABILITY, r"Capability Major/Minor version number: (\d+\.\d)"),
    (facts.GPU_MEMORY, r"Total amount of global memory: (?:\d+ MBytes \()?(\d+) bytes"),
    (facts.GPU_MAX_THREADS, r"Maximum number of threads per block: (\d+)\n"),
    (facts.GPU_COMPUTE_MODE, r"Compute Mode:\s< (\w+)"),
)
_CAFFE = r"""(?x)Major[ ]revision[ ]number:[ ](\d+)\sMinor[ ]revision[ ]number:[ ](\d)
  \sName:[ ]([^\n:]{2,60})$(?:\sTotal[ ]global[ ]memory:[ ](\d+))?  # Name: Tesla K40c
  (?:(?s:.{0,300}?)Maximum[ ]threads[ ]per[ ]block:[ ](\d+))?"""
_SUITABLE = "(?:suitable (?:exact )?)?"
_MAX_DEVICE_LENGTH = 4000


def read(paste: Paste) -> None:
    _compilers(paste)
    _sample(paste)
    devices = []
    for hit in paste.find("major revision number", _CAFFE):
        devices.append(device := gpu(paste, hit, hit[3], f"{hit[1]}.{hit[2]}"))
        device.add(facts.GPU_MEMORY, hit[4], hit)
        device.add(facts.GPU_MAX_THREADS, hit[5], hit)
    paste.gpu_lists.append(GpuList(devices))


def _sample(paste: Paste) -> None:
    # The runtime's version is that of whoever built the sample, so it is passed over.
    pattern = (
        rf"CUDA Driver Version(?: / Runtime Version| ?[:=])? ({DOTTED})(?:$| / .*|, CUDA Runtime.*)"
    )
    for hit in paste.find("cuda driver version", pattern):
        paste.host.add(DRIVER_CUDA, hit[1] if hit[1].index(".") < 3 else "", hit)
    heads: dict[str, Hit] = {}
    for head in paste.find(': "', r'\bDevice (\d+): "([^"\n]{2,60})"')[:MAX_GPUS]:
        heads.setdefault(head[1], head)
    devices = []
    starts = [head.start for head in heads.values()]
    for head in heads.values():
        end = min([head.start + _MAX_DEVICE_LENGTH, *(at for at in starts if at > head.start)])
        devices.append(device := gpu(paste, head, head[2]))
        for fact, line in _SAMPLE:
            for hit in paste.text.within(head.start, end, line)[:1]:
                device.add(
                    fact, compute_mode(hit[1]) if fact is facts.GPU_COMPUTE_MODE else hit[1], hit
                )
    whole = None
    for hit in paste.find("cuda capable device", r"Detected (\d+) CUDA Capable device")[:1]:
        paste.host.add(facts.GPU_COUNT, hit[1], hit)
        whole = hit if int(hit[1]) == len(devices) else None
    paste.gpu_lists.append(GpuList(devices, whole))


def _compilers(paste: Paste) -> None:
    release = rf"Cuda compilation tools, release ({DOTTED})(?:, V({DOTTED}))?"
    for hit in paste.find("cuda compilation tools", release):
        # CUDA 5 calls itself `release 5.0, V0.2.1221`.
        paste.host.add(TOOLKIT_VERSION, hit[2] if hit[2].startswith(hit[1]) else hit[1], hit)
    for cues, pattern in (
        ("build cuda_", r"Build cuda_(\d+\.\d+)"),
        ("compiler identification", rf"CUDA compiler identification is NVIDIA ({DOTTED})"),
        ("found cuda", rf'Found CUDA\w*: .{{0,200}}found {_SUITABLE}version "({DOTTED})"'),
        ("cuda detected", rf"CUDA detected: ({DOTTED})"),
        ("nvcc version", rf"(?:^|/)nvcc version \.* ?({DOTTED})"),
        ("version.txt", rf"version\.txt\nCUDA Version ({DOTTED})"),
    ):
        paste.state(cues, pattern, TOOLKIT_VERSION)
    for cues, pattern in (
        ("gcc|g++", rf"^(?:gcc|g\+\+)(?:-\d+)? \(.{{1,80}}?\) ({DOTTED}).*"),
        ("gcc version", rf"^gcc version ({DOTTED}).*"),
        ("identification is gnu", rf"The C(?:XX)? compiler identification is GNU ({DOTTED})"),
    ):
        paste.state(cues, pattern, GCC_VERSION, rank=Rank.LIST)
    header = r"#define CUDNN_MAJOR (\d+)\s#define CUDNN_MINOR (\d+)\s#define CUDNN_PATCHLEVEL (\d+)"
    for hit in paste.find("cudnn_major", header):
        paste.host.add(CUDNN_VERSION, f"{hit[1]}.{hit[2]}.{hit[3]}", hit, Rank.LIST)
