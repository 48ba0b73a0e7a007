"""The prose reader takes what people write, such as "a Titan X under Matlab 2013b"."""

import re
from collections.abc import Iterator

from envlock.knowledge import cards
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.frameworks import CUDNN_VERSION, JAX, NCCL_VERSION, TENSORFLOW, TORCH
from envlock.model.facts.gpu import GPU_COMPUTE_CAPABILITY, GPU_GFX, GPU_NAME
from envlock.model.facts.host import (
    GCC_VERSION,
    MATLAB_RELEASE,
    OCTAVE_VERSION,
    OS_NAME,
    ROCM_VERSION,
    TOOLKIT_VERSION,
)
from envlock.model.facts.python import PYTHON_VERSION
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import Claims, GpuList, Paste, Rank
from envlock.pastes.patterns import DRIVER, FIRST_PERSON, GFX, ON_A_CARD, TAGGED, cudnn_number
from envlock.pastes.text import Hit
from envlock.pastes.tools.system import SYSTEM_VERSION, SYSTEMS, add_system

# In "CUDA 9.0 + cuDNN 7.1" the sign joins a list; in "CUDA 9.0+" it means "or later".
_PRODUCT = r"(?:cud[an]|matlab|python|(?:py)?torch|tensorflow|ubuntu|win|gcc|nvidia|[rg]tx|titan)"
_OR_LATER = rf"\+(?![ ]?{_PRODUCT})"
_START = r"""(?i)(?x: (?<![\w/\\.=+\[-])       # not inside a word, a path or an option
  | (?<=\.\d/)(?=cudnn)                        # CUDA 9.0/cuDNN 7.1
  | (?<=\w\+)(?!cuda[\d.]+(?![\d.+]))          # win10+cuda9.0+cudnn7, but not 2.4+cuda10.1
)"""
_IS = r"""(?x: (?:[ _-]?(?:version|ver\.|release))?(?:[ ]?\([^()\n]{1,40}\))?  # version (if any)
  (?:[ ]is|[ ]of|[ ]and[ ]distribution                           # is
    |[ ]installed[ ](?:from|via|with)[ ]\w+,[ ]version)?         # installed via pip, version
  [ ]?(?:[:|\uff1a]|==?|--|-(?=[ ])                              # : or == or a table's bar
    |\((?:version)?(?=[ ]?[vr]?[\d.]+[ab]?\)))?                  # the bracket of (version 7.5)
  (?:(?:(?<=[sit]ion)|(?<=[sit]ion:))\n(?=\S+$))?                # a form's answer, on the next line
  [ ]?['"]?(?:v\d[\w.-]{0,30}-g[\da-f]{6,12}[ ]|v[ ]?)?          # v2.3.0-rc2-23-gb36436b087, or v
)"""
_END = rf"""(?x:(?! [\w\\] | /(?![ ]|cudnn) | [.-]\w  # 9.0x, 9.0/lib, 9.0-base
  | {_OR_LATER} | [ ]?(?:[GM]i?B|%) | :[ ]python      # 9.0+, 9.0 GB, 9.0: python
))"""
_TOOLKIT = r"(?:[3-9]|1\d)\.\d(?:\.\d{1,3})?"
# `python3.8` is also a command, and a folder.
_IN_A_LIST = r"(?=[\d.]{3,7}(?: ?[,+)]| and ))"
_TENSORFLOW = r"(?:tensorflow(?:-gpu-?)?|tf(?= ))"
_VERSIONS = (
    (DRIVER_VERSION, "driver", r"(?:nvidia-)?drivers?", DRIVER),
    (TORCH.version, "torch", r"(?:py)?torch", rf"(?=[0-3]\.){TAGGED}"),
    (TENSORFLOW.version, "tensorflow|tf ", _TENSORFLOW, rf"(?=[0-3]\.){TAGGED}"),
    (JAX.version, "jax", "jax", rf"(?=[01]\.){TAGGED}"),
    (PYTHON_VERSION, "python", rf"python(?:(?!\d)|{_IN_A_LIST})", r"[23]\.\d{1,2}(?:\.\d{1,2})?"),
    (CUDNN_VERSION, "cudnn", "cudnn", r"\d{1,2}\.\d{1,2}(?:\.\d{1,2}){0,2}"),
    (NCCL_VERSION, "nccl", "nccl", r"[12]\.\d{1,2}(?:\.\d{1,2})?"),
    (ROCM_VERSION, "rocm", "rocm", rf"(?=[1-9]\.){TAGGED}"),
    (GCC_VERSION, "gcc", r"gcc(?:/g\+\+)?", r"\d{1,2}\.\d(?:\.\d)?"),
    (OCTAVE_VERSION, "octave", "octave", r"\d{1,2}\.\d(?:\.\d)?"),
    (MATLAB_RELEASE, "matlab", "matlab", r"r?20\d\d ?[ab]"),
)
# These make the rest of their clause about another machine, or one that is only supposed.
_ELSEWHERE = r"""(?ix)\b(?: previous\w* | another                    # on another node
  | other[ ](?:machine|computer|server|system|pc) | if | instead     # if I use
  | (?<!not[ ])(?<!n't[ ])work(?:s|ed) | (?:do|does|did|they|both)[ ]work  # it worked with
  | (?:up|down)grad(?:e|ing) )\b                                     # after upgrading to
"""
# These make it a wish or a requirement, unless the reporter calls the thing their own.
_WISHED = r"""(?ix)\b(?: requir\w+|needs?|should|must|would|could|might|whether|e\.g  # it needs
    | tried(?![ ]to[ ](?:run|train|compile|build)|[ ]running|[ ]training)  # I tried CUDA 11.8
    | work(?=[ ]well|[ ]fine|[ ]flaw|[ ]perfect)                         # they work fine with
    | (?<!GPU[ ])support(?:s|ed)? | recommend\w* | suggest\w* | expect\w*  # it supports
    | minimum | at[ ]least | tested | please | want | compatible         # tested with
    | removed | deprecated | such[ ]as | introduced | for[ ]example      # deprecated in
    | (?:compiled|built)[ ](?:for|against)                               # built against
    | (?:torch|tensorflow|jax\w*|wheel)[ ].{0,20}(?:compiled|built)      # torch was built with
    | (?:pip3?|conda|apt|apt-get)[ ](?:install|create)                   # pip install
    | wget | docker[ ](?:run|pull) | module[ ]load )\b                   # module load
  # The rest reach only the next few words.
  | (?: \b(?:no|without|than|until|since|before|like|from)               # newer than
    | \b(?:install|try|trying)(?!(?:[ ]\S+)?[ ]on[ ]$)                   # try, but not: try it on
    | (?:\bnot|n't)(?![ ](?:work|run|train|start|compil|build|detect|recogni))  # I don't have
  )(?:[ ]\S+){0,2}[ ]$"""
_OWNED = r"""(?ix)\b(?: my | our | my[ ][\w ]{2,20}[ ]is                 # my GPU is a
  | (?:I|we)(?:[ ]have|[ ]use|(?:[ ]am|[ ]are|'m|'re)[ ]using)           # we're using an
)(?:[ ]an?)?[ ]$"""
_NOT_HERE_AFTER = rf"""(?ix)[ ]?(?: {_OR_LATER} | to[ ](?:CUDA[ ]|v)?\d          # 11.8 to 12.1
  | (?:or|and)[ ](?:later|newer|higher|above|older|earlier|lower|up|\d(?![ x]))  # 11.8 or later
  | is[ ](?:required|needed|not(?![ ](?:detected|recogni|used|work|being))|recommended)  # is needed
  | works )"""
_WORKS_AFTER = r"""(?ix)(?:(?![ ]but[ ]|\bnot\b|n't)[^.;!?]|\.\d){0,70}?\b  # in the same clause
  (?: (?:no|without(?:[ ]any)?)[ ](?:problem|issue|error)                   # no problems
  | (?:works|worked)\b | (?:is|was|runs|ran)[ ](?:fine|ok|well|smoothly) )  # it runs fine"""
_CLAUSE_END = r"""(?x)(?<!e\.g)[.!?;][ ] | ,[ ](?:while|so)[ ] | [ ]but[ ](?=\w)  # , so
  | (?:,|[ ]and)[ ](?=I[ ]|my[ ]|the[ ](?:machine|node|driver|GPU|system)[ ]|runs[ ])  # and my"""
_DRIVERS_CUDA = r"""(?ix)(?: nvidia-smi(?:[ ]\w+){0,2} | driver(?:'s|[ ]for)?  # nvidia-smi shows
  | max(?:imum)? | opencl[ ]\S+ | \d{3}\.\d\S*[ ]?\( )[: ]*$                   # max, OpenCL 3.0
"""
_ADVISED = r"(?i)\b(?:sure|ensure|check|verify|your)\b[^.!?]{0,30}$"
_WARNED = r"Warning\b|WARN|File \""
_FAILED = r"\wError\b|Error\b(?! (?:when|while|with|on|after|during)\b)|ERROR|error:|Exception"
_PACKAGED = r"""(?ix)(?: (?:\b|-)(?:g?cc|[gc]\+\+|clang|gfortran|fortran|gdb|ldd?)(?:-[\d.]+|\.exe)?
    (?:[ ]version)?:?(?:[ ][\d.]+)?(?:[ ]\d{8})? )[ ]\($                # gcc version 4.8.4 (Ubuntu
"""
_ASKS_FOR_A_SYSTEM = r"(?i)\b(?:os|operating system|platform|distribution|version) ?\([^()]*$"

_COUNTS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
_COUNT = rf"(?:\b(?P<count>[1-9]|1[0-6]|{'|'.join(_COUNTS)}|dual)(?:[ ]?[x*\u00d7][ ]?|[ ]))"
_BOARD = r"(?:[ -](?:SXM\d?|PCIe|NVL|HBM3e?|\d{2,3}[ ]?GB?\b)){0,3}"
_CARD = rf"""(?:NVIDIA[ ]?|AMD[ ])?(?:
    (?:GeForce[ ])?(?:GTX[ -]?)?Titan[ ]?(?:X[ ]\(Pascal\)|X[ ]Pascal|Xp?|V|RTX|Black|Z)  # Titan V
  | (?:GeForce[ ])?GTX[ -]?Titan                                             # GTX Titan
  | (?:GeForce[ ]|Quadro[ ])?(?:RTX|GTX)[ -]?(?:PRO[ ]|A)?\d{{3,4}}(?:MX?|[ ]?Ti)?
      (?:[ ]?Super)?(?:[ ]D)?(?:[ ]Ada(?:[ ]Generation)?)?
      (?:[ ]Blackwell(?:[ ]Max-Q)?(?:[ ](?:Server|Workstation)[ ]Edition)?)?
      (?:[ ]Laptop[ ]GPU|[ ]Laptop|[ ]Mobile|[ ]with[ ]Max-Q[ ]Design)?      # RTX 3070 Ti Laptop
  | GeForce[ ](?:GTS?[ ]?|MX[ ]?)?\d{{3,4}}(?:MX?|[ ]?Ti)?                   # GeForce GT 730
  | (?-i:GT|MX|NVS)[ ]?\d{{3,4}}M? | 9[2-4]0MX                               # MX150, 940MX
  | (?:[1-5]0[5-9]0|16[56]0)[ ]?(?:Ti|Super) | (?P<bare>10[5-8]0|16[56]0|[2-5]0[6-9]0)  # 1080Ti
  | Quadro[ ]\d{{3,4}}M?                                                     # Quadro 4000
  | (?:Tesla|Quadro|GRID)[ ][A-Z]{{1,2}}\d{{1,4}}[A-Za-z]{{0,2}}{_BOARD}     # Tesla K40m
  | (?-i:[AHVP][128]00S?|G?B[23]00|GH200|GB10|A[456]000|A10G|L40S?|K80|K[24]0[cm]){_BOARD}  # H100
  | (?<=NVIDIA[ ])(?-i:[AKMPT]\d{{3,4}}M?)                                   # NVIDIA T1000
  | Jetson[ ](?:AGX[ ])?(?:(?:Orin|Xavier)(?:[ ]Nano|[ ]NX)?|Nano|T[XK][12])  # Jetson Orin NX
  | (?P<short>(?-i:T4|L4|L20|A10|A16|A30|A40|H20|K20|K40|M40|M60|P40)|[ahpv]100)  # T4, a100
  | (?:Radeon[ ])?RX[ ]?(?:Vega[ ]\d\d|\d{{3,4}}[MS]?(?:[ ]?(?:XTX|XT|GRE))?)  # RX 7900 XTX
  | Radeon[ ](?:VII|\d{{3,4}}[MS]|(?:AI[ ])?PRO[ ][A-Z]\d{{3,4}})            # Radeon PRO W7900
  | \d{{4}}[ ]?XTX? | (?:Instinct[ ])?(?-i:MI)\d{{2,3}}[AX]?                 # 6800XT, MI300X
)"""
_LEADS_A_CARD = r"""(?ix)(?: nvidia
  | (?:\b(?:gpu|card)s?(?:[ ]model(?:[ ]and[ ]memory)?)?|\u663e\u5361)  # the last is Chinese
    (?:[ ]is(?:[ ]an?)?|[ ]?[:\uff1a])                                  # GPU model: 3060
  | \b(?:on|have|using)[ ](?:a|my) )[ ]?$                               # on my 3060"""
_FOLLOWS_A_CARD = r" (?:GPU|graphics card)\b"
# "Windows 7 GTX 980" holds no count.
_LEADS_A_COUNT = r"(?i)(?:^|[:,(] ?|\b(?:has|have|with|on|and|using|of) )$"
_COUNTS_ALL = r"(?i)(?:^GPUs?(?: models?)? ?:|\b(?:machine|server|workstation) (?:with|has)) $"
_UNIT = r"(?i) ?(?:[x*%]|[kmg]i?b\b|[mk]hz|ms\b|px|pixel|image|sample|token|frame|video|step)"
_CARD_CUES = (
    "titan|jetson|rtx|gtx|geforce|tesla|quadro|grid k|nvidia|radeon|rx|instinct|gpu|card"
    "|3090|4090|5090|0ti|0 ti|0xt|0 xt"
    "|a100|h100|v100|p100|h200|b200|a800|h800|a6000|a5000|a4000|a10g|l40|k80|k40|k20|mi1|mi2|mi3"
)


def read(paste: Paste) -> None:
    # A requirement's marker and the entries of a lock are about any machine.
    paste.exclude_from_prose("python_version|python_full", r"\bpython_(?:full_)?version ?[<>=!~].*")
    paste.exclude_from_prose(
        ' = "', r'^(?:description|markers?|(?:requires-)?python(?:-versions)?) = ".*'
    )
    for fact, cues, name, version in _VERSIONS:
        for hit in _mentions(paste, cues, rf"{_START}{name}{_IS}({version}){_END}"):
            paste.host.add(fact, hit[1], hit, Rank.PROSE)
    driver = rf"{_START}({DRIVER}) (?:nvidia )?driver|nvidia-driver-({DRIVER})"
    for hit in _mentions(paste, "driver", driver):
        paste.host.add(DRIVER_VERSION, hit[1] or hit[2], hit, Rank.PROSE)
    for hit in _mentions(paste, "cudnn", rf"{_START}cudnn version{_IS}([5-9]\d{{3,4}}){_END}"):
        paste.host.add(CUDNN_VERSION, cudnn_number(hit[1]), hit, Rank.PROSE)
    _cuda(paste)
    _system(paste)
    _cards(paste)


def _mentions(paste: Paste, cues: str, pattern: str) -> Iterator[Hit]:
    """Yield the matches that say what this machine has."""
    for hit in paste.text.find(cues, pattern):
        before, after = _around(paste, hit)
        if not (paste.is_taken(hit) or _is_in_a_message(before, hit) or _is_aside(before, after)):
            yield hit


def _is_in_a_message(before: str, hit: Hit) -> bool:
    own = re.split(FIRST_PERSON, before)[-1]
    on_a_card = re.search(ON_A_CARD, own + hit[0])
    return bool(re.search(_WARNED, own) or (re.search(_FAILED, own) and not on_a_card))


def _is_aside(before: str, after: str) -> bool:
    # A form's question may hold an aside, such as "(if applicable)", before its answer.
    clause = re.split(_CLAUSE_END, re.sub(r"\([^()]*\)", "", before))[-1]
    if re.search(_ELSEWHERE, clause) or re.match(_NOT_HERE_AFTER, after):
        return True
    is_question = re.match(r"(?:[^.!]|\.\d){0,80}\?(?!\))", after)
    return bool(is_question or re.search(_WISHED, clause)) and not re.search(_OWNED, clause)


def _around(paste: Paste, hit: Hit) -> tuple[str, str]:
    start, end = paste.text.line_span(hit.start)
    body = paste.text.body
    return body[max(start, hit.start - 200) : hit.start], body[hit.end : min(end, hit.end + 100)]


def _cuda(paste: Paste) -> None:
    built = r"(?:compiled|built) (?:for|with|against|w/)"
    for_torch = rf"(?i)\b(?:py)?torch \d\S{{1,40}} (?:DEBUG )?{built} CUDA ({_TOOLKIT})"
    paste.state("torch ", for_torch, TORCH.cuda, rank=Rank.PROSE)
    reported = rf"(?i)\b(?:py)?torch cuda version(?::| \.+)? ({_TOOLKIT})"
    paste.state("torch cuda", reported, TORCH.cuda, rank=Rank.LIST)
    # TensorFlow's issue form asks for both at once, and a lone answer below 10 may be either.
    both = rf"""(?ix)CUDA/cuDNN[ ]version(?:[ ]?:\s?|\n)v?
      (?: ({_TOOLKIT})[ ]?[/,][ ]?v?(\d\.\d[\d.]{{0,6}}\b)  # 9.0 / 7.1
        | ((?=1\d){_TOOLKIT})(?:$|[ ]\(|[ ]?[/,]) )         # 10.1"""
    facts = (TOOLKIT_VERSION, CUDNN_VERSION, TOOLKIT_VERSION)
    paste.state("cuda/cudnn", both, *facts, rank=Rank.PROSE)
    most = rf"""(?ix)\bdriver\ (?:only\ )?(?:supports|goes|allows)\ (?:only\ |up\ to\ |at\ most\ )?
        CUDA\ (?:up\ to\ |version\ )?({_TOOLKIT})\b"""
    for hit in _mentions(paste, "driver ", most):
        if not re.search(_ADVISED, _around(paste, hit)[0]):
            paste.host.add(DRIVER_CUDA, hit[1], hit, Rank.PROSE)
    driver = paste.host.value(DRIVER_CUDA)
    pattern = rf"{_START}(cuda[ -]?tool ?kit|nvcc|cuda){_IS}({_TOOLKIT}){_END}"
    for hit in _mentions(paste, "cuda|nvcc", pattern):
        before, after = _around(paste, hit)
        # People copy nvidia-smi's figure as "my CUDA", so an equal number names no toolkit.
        is_copied = hit[1].lower() == "cuda" and driver and str(driver) == hit[2]
        if not (is_copied or after.startswith(" driver") or re.search(_DRIVERS_CUDA, before)):
            paste.host.add(TOOLKIT_VERSION, hit[2], hit, Rank.PROSE)


def _system(paste: Paste) -> None:
    cues = "buntu|debian|centos|fedora|rhel|linux|suse|manjaro|_os|gentoo|nixos|win|mac|os x"
    start, unversioned = r"(?<![\w/\\.=-])", r"(?![\w/\\-]| (?!64\b)\d)"
    lead = r"(?i)\b(?:runs|running|on|under|using|os:?|system:?) $"
    hits = _mentions(paste, cues, rf"{start}{SYSTEMS}(?:{SYSTEM_VERSION}|{unversioned})")
    stated = (hit for hit in hits if hit[2] or re.search(lead, _around(paste, hit)[0]))
    for hit in _failing(paste, [hit for hit in stated if not _is_a_label(*_around(paste, hit))]):
        # "Ubuntu under WSL on Windows 10" is one system, so only its first name counts.
        named = paste.host.value(OS_NAME)
        if named is None or named.lower() == hit[1].lower():
            add_system(paste, hit, hit[0], Rank.PROSE)


def _is_a_label(before: str, after: str) -> bool:
    """Say whether a system in brackets is a tool's packager, or a form's example of an answer."""
    is_example = re.search(_ASKS_FOR_A_SYSTEM, before) and re.match(r"[^()]*\) ?:", after)
    return bool(is_example or re.search(_PACKAGED, before))


def _failing(paste: Paste, hits: list[Hit]) -> list[Hit]:
    """A card or system on which all is well is the reporter's only where they name no other."""
    return [hit for hit in hits if not re.match(_WORKS_AFTER, _around(paste, hit)[1])] or hits


def _cards(paste: Paste) -> None:
    edges = r"(?<![\w/\\.=-])", r"(?![\w/\\]|\.\w|-(?!\d\d?GB?\b)\w)"
    pattern = rf"(?ix){edges[0]}{_COUNT}?(?P<name>{_CARD})(?:s\b)?{edges[1]}"
    lines: dict[int, GpuList] = {}
    named = [hit for hit in _mentions(paste, _CARD_CUES, pattern) if _is_a_card(paste, hit)]
    for hit in _failing(paste, named):
        before, _ = _around(paste, hit)
        gpu_list = lines.setdefault(paste.text.line_number(hit.start), GpuList(is_machines=True))
        if not any(cards.may_be(_name(hit), device.value(GPU_NAME)) for device in gpu_list.devices):
            count = _number(hit["count"]) if re.search(_LEADS_A_COUNT, before) else 1
            gpu_list.devices += [_card(paste, hit) for _ in range(count)]
            if hit["count"] and re.search(_COUNTS_ALL, before):
                # A second model on the line adds to the count, as `merge` counts the whole list.
                gpu_list.whole = hit
    paste.gpu_lists += list(lines.values())[:MAX_GPUS]
    stated = rf"(?i)\bha(?:s|ve) (?:only |just )?{_COUNT}(?:[\w-]+ ){{0,6}}?GPUs?(?:[.,;]|$| and)"
    for hit in _mentions(paste, "gpu", stated):
        paste.host.add_machine_count(_number(hit["count"]), hit, Rank.PROSE)
    target = rf"(?i:GPU|card|has an?|is an?)[: (]{{1,3}}({GFX})"
    if not lines and (first := next(_mentions(paste, "gfx", target), None)):
        device = Claims()
        device.add(GPU_GFX, first[1], first, Rank.PROSE)
        paste.gpu_lists.append(GpuList([device]))


def _is_a_card(paste: Paste, hit: Hit) -> bool:
    """Say whether a match is a card. A short name or a bare number needs words that say so."""
    before, after = _around(paste, hit)
    if hit["bare"]:
        is_led = re.search(_LEADS_A_CARD, before) or hit[0].lower().startswith("nvidia")
        return bool((is_led and not re.match(_UNIT, after)) or re.match(_FOLLOWS_A_CARD, after))
    near = f"{before[-30:]}{hit[0]}{after[:12]}"
    return not hit["short"] or re.search(r"(?i)nvidia|gpu|card", near) is not None


def _name(hit: Hit) -> str:
    """Return a card's name. A bare number gets the only series that has it."""
    return f"{'GTX' if hit['bare'] < '2' else 'RTX'} {hit['bare']}" if hit["bare"] else hit["name"]


def _card(paste: Paste, hit: Hit) -> Claims:
    device = gpu(paste, hit, _name(hit), rank=Rank.PROSE)
    aside = rf"(?: GPU)?,? ?(?:\(|with |of )(?:({GFX})|(?i:compute capability|CC) (\d\d?\.\d))"
    if stated := re.match(aside, _around(paste, hit)[1]):
        device.add(GPU_GFX, stated[1] or "", hit, Rank.PROSE)
        device.add(GPU_COMPUTE_CAPABILITY, stated[2] or "", hit, Rank.PROSE)
    return device


def _number(count: str) -> int:
    word = count.lower().replace("dual", "two") or "one"
    return int(word) if word.isdigit() else _COUNTS.index(word) + 1
