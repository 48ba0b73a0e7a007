"""The system reader takes uname, os-release, lspci, df, the driver's files, and variables."""

import re
from typing import Any

from envlock.model.facts import Fact, host
from envlock.model.facts.driver import DRIVER_LIBRARY, DRIVER_VERSION
from envlock.model.facts.env import RECORDED, env
from envlock.model.facts.gpu import GPU_VENDOR
from envlock.model.facts.python import PYTHON_INSTALLER, PYTHON_VERSION
from envlock.pastes.gpus import gpu
from envlock.pastes.paste import GpuList, Paste, Rank
from envlock.pastes.patterns import DOTTED, DRIVER
from envlock.pastes.text import Hit

_LINUXES = (
    "Ubuntu|Kubuntu|Debian|CentOS|Fedora|Red Hat Enterprise Linux|RHEL|Rocky Linux|AlmaLinux"
    "|openSUSE Leap|openSUSE|Linux Mint|LMDE|Manjaro|Arch Linux|Pop!_OS|Amazon Linux|Gentoo|NixOS"
)
SYSTEMS = rf"(?i:\b({_LINUXES}|Windows|Win(?= ?(?:7|1[01])\b)|Mac ?OS(?: ?X)?|OS X)(?![a-z]))"
SYSTEM_VERSION = r"""(?x:
  (?i:[ ]GNU/Linux|[ ]Linux|[ ]Stream|[ ]Server|[ ]Desktop|[ ]LTS   # Debian GNU/Linux
    |(?:[ ]High)?[ ]Sierra|[ ]Mojave|[ ]Catalina)?                  # macOS Mojave
  (?i:[ ]release|[ ]Version)?[ :]{0,2}                              # CentOS Linux release
  (?!(?:32|64)[ ]?-?bit|64\b)(\d{1,4}(?:\.\d{1,5}){0,2})            # 22.04.3, but not 64-bit
  (?:(?=-64[ ]?bit)|(?![\d.]*[-\w+~]))                              # 7-64bit, but not 9.4.0-1ubuntu
)"""
PLATFORMS = {"linux": "linux", "win32": "windows", "darwin": "macos"}
_ARCH = "x86_64|aarch64|ppc64le|armv7l|i686|arm64"
_KERNEL = r"\d\.\d{1,2}\.\d{1,3}[\w.+~-]{0,60}?"
_ENVIRONMENT = r"^(?:\([\w.-]{1,60}\) )?"
_VARIABLES = "|".join(sorted(RECORDED))


def read(paste: Paste) -> None:
    _release(paste)
    _kernel(paste)
    _driver(paste)
    _variables(paste)
    pattern = (
        r"(?:VGA compatible|3D) controller(?: \[\w+\])?: NVIDIA Corporation \w+ \[([^\]/]{2,50})\]"
    )
    devices = []
    for hit in paste.find(" controller", pattern):
        devices.append(device := gpu(paste, hit, hit[1], rank=Rank.LIST))
        device.add(GPU_VENDOR, "nvidia", hit, Rank.LIST)
    paste.gpu_lists.append(GpuList(devices))
    for hit in paste.find("/dev/shm", r"^(?:shm|tmpfs) ([\d.]+[MGT]) \S+ \S+ \d+% /dev/shm$"):
        paste.host.add(host.SHM_SIZE, f"{hit[1]}iB", hit)


def read_hints(paste: Paste) -> None:
    """Take from prompts and paths what a fix needs to know, where nothing else states it."""

    def hint(fact: Fact[Any], cues: str, pattern: str, value: str = "") -> None:
        hits = paste.text.find(cues, pattern)
        values = {value or hit[1] for hit in hits}
        if len(values) == 1 and fact not in paste.host:
            paste.host.add(fact, values.pop(), hits[0], Rank.HINT)

    hint(host.OS_SHELL, ":\\", rf"{_ENVIRONMENT}PS [A-Z]:\\[^>\n]{{0,200}}>", "powershell")
    hint(host.OS_SHELL, ":\\", rf"{_ENVIRONMENT}[A-Z]:\\[^>\n]{{0,200}}>", "cmd")
    on_windows = r"""(?x) (?<![\w\\])[A-Za-z]:\\{1,2}\w | \[WinError\ \d | DLL\ load\ failed
        | \w\.dll\b | Visual\ C\+\+\ [\d.]+\ or | \berror\ C\d{4}: | \b0x[Cc]0000\w{3}\b"""
    hint(host.OS_SYSTEM, ":\\|[winerror|dll|visual c++|error c|0xc0000", on_windows, "windows")
    hint(host.OS_SYSTEM, ".dylib|-darwin.so", r"\w\.dylib\b|-darwin\.so\b", "macos")
    hint(PYTHON_VERSION, "-packages/", r"/lib(?:64)?/python([23]\.\d{1,2})/(?:site|dist)-packages/")
    hint(PYTHON_INSTALLER, "uv ", r"(?:^|[$#%>] ?)uv (?:pip|run|sync|add) ", "uv")
    in_container = (
        r"(?i)\b(?:in|inside|within) (?:an? |the |my )?docker\b|(?:^|\$ )(?:sudo )?docker run "
    )
    hint(host.OS_CONTAINER, "docker", in_container, "docker")
    for hit in paste.text.find("--shm-size", r"docker run .*--shm-size[ =]\W?(\d{1,6})([MGmg])"):
        if host.SHM_SIZE not in paste.host:
            paste.host.add(host.SHM_SIZE, f"{hit[1]}{hit[2].upper()}iB", hit, Rank.HINT)


def add_system(paste: Paste, hit: Hit, description: str, rank: Rank = Rank.TOOL) -> None:
    """Read a description such as `Ubuntu 22.04.3 LTS` or `Microsoft Windows 11 Pro`."""
    if kernel := re.match(rf"Linux ({_KERNEL}) #", description):
        paste.host.add(host.OS_SYSTEM, "linux", hit, rank)
        paste.host.add(host.OS_KERNEL, kernel[1], hit, rank)
    elif found := re.search(rf"{SYSTEMS}(?:{SYSTEM_VERSION})?", description):
        spelt = {name.lower(): name for name in _LINUXES.split("|")}
        name = spelt.get(found[1].lower()) or ("Windows" if found[1][0] in "Ww" else "macOS")
        is_linux = name not in ("Windows", "macOS")
        paste.host.add(host.OS_SYSTEM, "linux" if is_linux else name.lower(), hit, rank)
        paste.host.add(host.OS_NAME, name, hit, rank)
        # Ubuntu's third number counts its installers, and os-release leaves it out.
        version = (found[2] or "")[:5] if name.endswith("buntu") else found[2]
        paste.host.add(host.OS_VERSION, version or "", hit, rank)


def _release(paste: Paste) -> None:
    pattern = r"^(?:Description: |PRETTY_NAME=\"|DISTRIB_DESCRIPTION=\")([^\n\"]{3,80})"
    for hit in paste.text.find("description|pretty_name", pattern):
        if re.match(SYSTEMS, hit[1]):
            add_system(paste, hit, hit[1])
    pattern = r'\bNAME="([^"\n]{3,40})"\sVERSION(?:_ID)?="([\d.]{1,12})'
    for hit in paste.text.find('name="', pattern):
        add_system(paste, hit, f"{hit[1]} {hit[2]}")
    paste.state("architecture:", rf"^Architecture: ({_ARCH})$", host.CPU_ARCH)
    paste.state("ldd (", rf"^ldd \(.{{1,60}}\) ({DOTTED})", host.GLIBC_VERSION)


def _kernel(paste: Paste) -> None:
    uname = rf"\bLinux (?:\S{{1,64}} )?({_KERNEL}) #\d(?:.{{0,160}}? ({_ARCH})\b.*)?"
    platform = rf"\bLinux-({_KERNEL})-({_ARCH})-with-(?:glibc{DOTTED}|\S+)?"
    for hit in paste.find("linux ", uname) + paste.find("linux-", platform):
        paste.host.add(host.OS_SYSTEM, "linux", hit)
        paste.host.add(host.OS_KERNEL, hit[1], hit)
        paste.host.add(host.CPU_ARCH, hit[2], hit)
        if "microsoft" in hit[1].lower():
            paste.host.add(host.OS_WSL, 2 if "standard" in hit[1] else 1, hit)
    for hit in paste.text.find("] on ", r"^Python \d.{0,200}\] on (win32|linux|darwin)"):
        paste.host.add(host.OS_SYSTEM, PLATFORMS[hit[1]], hit, Rank.LIST)
    paste.state("windows-|macos-", r"\b(Windows|macOS)-\d[\d.]*-(?:\d|arm|x86)\S*", host.OS_SYSTEM)


def _driver(paste: Paste) -> None:
    module = rf"NVIDIA UNIX .{{0,30}}Kernel Module (?:for \w+ )?({DRIVER})(?:.*\nGCC version: .*)?"
    paste.state("nvidia unix", module, DRIVER_VERSION)
    mismatch = (
        rf"the client .{{0,60}}?has the version ({DRIVER}), "
        rf"but .{{0,40}}?module has the version ({DRIVER})"
    )
    paste.state("api mismatch", mismatch, DRIVER_LIBRARY, DRIVER_VERSION, wrapped=True)
    nvml = rf"NVML library version: ({DRIVER})"
    paste.state("nvml library", nvml, DRIVER_LIBRARY, rank=Rank.HINT)
    packaged = (
        rf"^ii (?:libnvidia-compute|libcuda1|nvidia-driver|nvidia-utils|nvidia-\d)\S* ({DRIVER})"
    )
    on_disk = rf"^(?!.*compat).*\blib(?:cuda|nvidia-ml)\.so\.({DRIVER})"
    installed = paste.find("ii libnv|ii libcuda|ii nvidia", packaged)
    installed += paste.find("libcuda.so.|libnvidia-ml.so.", on_disk)
    if len({hit[1] for hit in installed}) == 1:
        paste.host.add(DRIVER_LIBRARY, installed[0][1], installed[0], Rank.LIST)


def _variables(paste: Paste) -> None:
    """Read the variables that a shell set or printed. In a sentence, one is usually advice."""
    prompt = r"(?:^|[$#%] )(?:!|export |set |env |ENV )?(?:[A-Z_]+=\S* ){0,5}?"
    assigned = rf"{prompt}({_VARIABLES})=(?:\"([^\"$`\n]*)\"|'([^'\n]*)'|([^\s$\"']*))(?= |$)"
    cues = "_devices|_path|cuda_home|_version|_arch_list"
    for hit in paste.text.find(cues, assigned):
        paste.host.add_text(env(hit[1]), hit[2] or hit[3] or hit[4], hit)
    echoed = rf"echo \"?\$\{{?({_VARIABLES})\}}?\"?\n([\w/:][\w/.,:+-]{{0,600}})$"
    for hit in paste.find("echo ", echoed):
        paste.host.add_text(env(hit[1]), hit[2], hit)
    in_python = rf"^os\.environ\[['\"]({_VARIABLES})['\"]\] ?= ?['\"]([\w,.-]*)['\"]$"
    for hit in paste.text.find("os.environ[", in_python):
        paste.host.add_text(env(hit[1]), hit[2], hit)
