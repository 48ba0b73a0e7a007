"""The MATLAB reader takes `ver`, the banner, `gpuDevice` and the messages of `mex`."""

from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.host import GCC_VERSION, MATLAB_RELEASE
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import Claims, GpuList, Paste, Rank
from envlock.pastes.patterns import DOTTED, DRIVER
from envlock.pastes.tools.nvidia_smi import compute_mode
from envlock.pastes.tools.system import add_system

_RELEASE = r"R20\d\d[ab]"
_NUMBER = r"(\d{1,15}(?:\.\d{1,6}e\+\d\d)?)(?= |\n)"
_PROPERTY = rf"\b(\w+): (?:'([^'\n]*)'|{_NUMBER}|([\d.]+))"
_MAX_DEVICE_LENGTH = 800


def read(paste: Paste) -> None:
    for cues, pattern in (
        ("matlab", rf"MATLAB (?:Version:? )?[\d.]{{1,24}} \(({_RELEASE})\)"),
        ("-bit (", rf"({_RELEASE})(?: Update \d+)? \([\d.]+\) (?:32|64)-bit \("),
    ):
        paste.state(cues, pattern, MATLAB_RELEASE)
    in_path = rf"(?i:matlab|compilers)[/\\_]({_RELEASE})(?:\.app)?[/\\]"
    paste.state("r20", in_path, MATLAB_RELEASE, rank=Rank.HINT)
    paste.state("using gcc", rf"You are using gcc version ['\"]({DOTTED})", GCC_VERSION)
    pattern = r"(?:on your system supports CUDA|Graphics driver) version (\d\d?\.\d)\b"
    paste.state("supports cuda version|graphics driver version", pattern, DRIVER_CUDA, wrapped=True)
    for hit in paste.text.find("operating system:", r"^Operating System: (.{3,200})(?=\nJava)"):
        add_system(paste, hit, hit[1])
        paste.take(hit.start, hit.end)
    _devices(paste)


def _devices(paste: Paste) -> None:
    devices: dict[str, Claims] = {}
    heads = paste.find("name: '", r"\bName: '([^'\n]{2,60})'\sIndex: (\d+)")[:MAX_GPUS]
    ends = [head.start for head in heads[1:]] + [len(paste.text.body)]
    for head, next_start in zip(heads, ends, strict=False):
        device = devices.setdefault(head[2], gpu(paste, head, head[1]))
        end = min(next_start, head.start + _MAX_DEVICE_LENGTH)
        for hit in paste.text.within(head.end, end, _PROPERTY):
            paste.take(hit.start, hit.end)
            key, text, number = hit[1], hit[2], hit[3] or hit[4]
            if key == "ComputeCapability":
                device.add(facts.GPU_COMPUTE_CAPABILITY, text, hit)
            elif key == "ComputeMode":
                device.add(facts.GPU_COMPUTE_MODE, compute_mode(text), hit)
            elif key == "MaxThreadsPerBlock":
                device.add(facts.GPU_MAX_THREADS, number, hit)
            elif key in ("TotalMemory", "AvailableMemory", "FreeMemory") and hit[3]:
                fact = facts.GPU_MEMORY if key == "TotalMemory" else facts.GPU_MEMORY_FREE
                device.add(fact, int(float(number)), hit)
            elif key == "DriverVersion" and number:
                # It is the driver's CUDA as a float: 7, or 12.2000. ToolkitVersion is MATLAB's own.
                major, _, minor = number.partition(".")
                paste.host.add(DRIVER_CUDA, f"{major}.{minor[:1] or 0}", hit)
    paste.state("graphicsdriverversion", rf"GraphicsDriverVersion: '({DRIVER})'", DRIVER_VERSION)
    paste.gpu_lists.append(GpuList(list(devices.values())))
