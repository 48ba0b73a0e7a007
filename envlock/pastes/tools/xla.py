"""The XLA reader takes the logs and version reports of TensorFlow and JAX."""

from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_LIBRARY, DRIVER_VERSION
from envlock.model.facts.frameworks import CUDNN_VERSION, JAX, TENSORFLOW
from envlock.model.facts.host import CPU_ARCH, OS_KERNEL, OS_SYSTEM
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.pastes.gpus import list_gpus
from envlock.pastes.paste import Paste, Rank
from envlock.pastes.patterns import (
    CAPABILITY,
    CARD_NAME,
    DOTTED,
    DRIVER,
    INDEX,
    TAGGED,
    cudnn_number,
)

_OUTDATED = r"(?:Outdated cuDNN .{0,120}?Installed version:|Found cuDNN version) (\d{4,5})\b"
_CUDNN = (
    ("loaded cudnn version", r"Loaded cuDNN version (\d{4,5})\b", False),
    ("loaded runtime cudnn", rf"Loaded runtime CuDNN library: ({DOTTED}|\d{{4,5}}) ", True),
    ("outdated cudnn|found cudnn version", _OUTDATED, True),
)


def read(paste: Paste) -> None:
    paste.state("libcuda reported", rf"libcuda reported version is: ({DRIVER})", DRIVER_LIBRARY)
    paste.state("kernel reported", rf"kernel reported version is: ({DRIVER})", DRIVER_VERSION)
    mismatch = rf"kernel version ({DRIVER}) does not match DSO version ({DRIVER})"
    paste.state("dso version", mismatch, DRIVER_VERSION, DRIVER_LIBRARY)
    cuda = rf"driver's CUDA version is ({DOTTED}).{{0,90}}"
    paste.state("driver's cuda version", cuda, DRIVER_CUDA)
    version = rf"\b(?:tf|tensorflow)\.__version__\)?\s(?:Out\[\d+\]: )?'?({TAGGED})"
    paste.state("__version__", version, TENSORFLOW.version)
    suspected = rf"[Pp]ossibly insufficient driver version: ({DRIVER})"
    paste.state("insufficient driver", suspected, DRIVER_VERSION, rank=Rank.LIST)
    for cues, pattern, wrapped in _CUDNN:
        paste.state(cues, pattern, CUDNN_VERSION, wrapped=wrapped, convert=cudnn_number)
    _devices(paste)
    _jax(paste)


def _devices(paste: Paste) -> None:
    # The memory in these lines is what TensorFlow took, and not the card's.
    placed = (
        rf"device: {INDEX}, name: {CARD_NAME}, pci bus id: [\w:.]+"
        rf"(?:, compute capability: {CAPABILITY})?"
    )
    list_gpus(paste, paste.find("pci bus id", placed, wrapped=True))
    created = r"Creat(?:ed|ing) (?:TensorFlow )?device \(?/\S*(?:GPU|gpu):\d"
    for hit in paste.text.find("device (/|device /", created)[:1]:
        paste.host.add(TENSORFLOW.cuda_available, True, hit)
    executor = rf"StreamExecutor device \({INDEX}\): {CARD_NAME}, Compute Capability {CAPABILITY}"
    list_gpus(paste, paste.find("streamexecutor device", executor))
    found = rf"""(?x)Found[ ]device[ ]{INDEX}[ ]with[ ]properties:[ ]
      (?:pciBusID:[ ]\S+[ ])?name:[ ]{CARD_NAME}[ ]                # name: Tesla T4
      (?:computeCapability:[ ]{CAPABILITY}                         # computeCapability: 7.5
        |major:[ ](?P<major>\d+)[ ]minor:[ ](?P<minor>\d))         # major: 7 minor: 5
      (?:.{{0,90}}?(?:deviceMemorySize|[Tt]otal[ ]?[Mm]emory):[ ]  # totalMemory: 14.73GiB
        (?P<memory>[\d.]{{1,9}}[GM]iB))?"""
    list_gpus(paste, paste.find("with properties", found, wrapped=True))


def _jax(paste: Paste) -> None:
    versions = rf"^jaxlib: ({TAGGED})(?:\nnumpy: ({TAGGED}))?(?:\npython: ({DOTTED}).*)?"
    paste.state("jaxlib: ", versions, package("jaxlib"), package("numpy"), PYTHON_VERSION)
    paste.state("jax: ", rf"^jax: ({TAGGED})$", JAX.version)
    uname = r"system='(Linux)', node='[^']*', release='([^']+)', version='[^']*', machine='(\w+)'"
    paste.state("uname_result", rf"uname_result\({uname}", OS_SYSTEM, OS_KERNEL, CPU_ARCH)
    for hit in paste.find("device(id=|cuda(id=", r"\[(?:CudaDevice|GpuDevice|cuda)\(id=0")[:1]:
        paste.host.add(JAX.cuda_available, True, hit)
