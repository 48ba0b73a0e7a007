"""The nvidia-smi reader takes its tables, `-L`, CSV queries, and `-q` as text and as XML."""

import re
from itertools import islice

from envlock.knowledge import cards
from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.pastes.gpus import MAX_GPUS, gpu, list_gpus
from envlock.pastes.paste import Claims, GpuList, Paste
from envlock.pastes.patterns import DOTTED, DRIVER
from envlock.pastes.text import Hit

_CELL = r"[ |\n]{1,8}"
_ROW = rf"""(?x)(?:^|\|[ ]?)(?P<index>\d{{1,2}})\\?\.?[ ]                  # | 0
  (?P<name>[A-Za-z][^|\n]{{0,60}}?)                                      # Tesla T4
  (?:[ ](?:On|Off|WDDM|TCC|MCDM|N/A|ERR!))?[ ]?\|?[ ]                    # Off |
  (?:[0-9A-F]{{4,8}}:[0-9A-F]{{2}}:[0-9A-F]{{2}}\.\d|N/A(?=[ ]N/A[ ]\|))  # 0000:00:1E.0, or N/A
  (?:[ ](?:On|Off|N/A|ERR!))?                                            # Off, for the display
  (?:{_CELL}(?P<ecc>(?:\d+[ ])?\d+(?=[ ]?(?:\||$))))?                    # | 0 |
  (?:(?s:.{{0,90}}?)(?P<used>\d+)[ ]?Mi?B[ ]?/[ ]?(?P<total>\d+)[ ]?Mi?B  # 3MiB / 15360MiB
    (?:{_CELL}(?:\d+%|N/A|ERR!){_CELL}                                   # | 0%
      (?P<mode>Default|E\.[ ](?:Process|Thread)|Prohibited))?            # Default
    (?:{_CELL}(?P<mig>Enabled))?)?                                       # Enabled, for MIG"""
_PROCESS = r"^(\d{1,2}) (?:(?:N/A|\d+) (?:N/A|\d+) )?\d+ (?:M\+)?C "
_COLUMN = r"[a-z][a-z_.]{1,60}(?:[ ]\[[\w%]{1,5}\])?"
_IDENTITIES = ("index", "uuid", "pci.bus_id")
_MEBIBYTE = 2**20
_NAME = r"(?:^Product Name : |<product_name>)([^<\n]{2,80})"
_MEMORY = r"""(?x)(?:^FB[ ]Memory[ ]Usage\nTotal[ ]:[ ]|<fb_memory_usage>\n?<total>)(\d+)[ ]Mi?B
  (?:(?s:.{0,90}?)(?:Free[ ]:[ ]|<free>)(\d+)[ ]Mi?B)?  # Total : 15360 MiB ... Free : 9 MiB"""
_COMPUTE_MODE = r"(?:^Compute Mode : |<compute_mode>)(\w+)"
_VOLATILE = r"""(?x)(?:^E(?:CC|cc)[ ]Errors\nVolatile\n|<ecc_errors>\n?<volatile>)
  ((?s:.{0,660}?))(?:Aggregate|</volatile>)  # ECC Errors, Volatile ... Aggregate"""
_UNCORRECTED = r"""(?ix)uncorrectable[\w -]{0,12}(?::[ ]|>)(\d+)  # DRAM Uncorrectable : 2
  | double.bit(?s:.{0,300}?)total(?:[ ]:[ ]|>)(\d+)             # Double Bit ... Total : 2"""
_ATTACHED = r"(?:Attached GPUs : |<attached_gpus>)(\d+)"
_MIG = r"^MIG Mode\nCurrent : Enabled|<current_mig>Enabled"


def read(paste: Paste) -> None:
    versions = DRIVER_VERSION, DRIVER_CUDA
    cuda = rf"CUDA (?:UMD )?Version ?: ({DOTTED})"
    banner = rf"(?:Driver|KMD) Version ?: ({DRIVER})(?:[^\n]{{0,90}}?\n?{cuda})?"
    paste.state("driver version|kmd version", banner, *versions)
    paste.state("cuda umd", rf"CUDA UMD [Vv]ersion ?: ({DOTTED})", DRIVER_CUDA)
    listed = rf"DRIVER version : ({DRIVER})\nCUDA Version : ({DOTTED})"
    paste.state("driver version", listed, *versions)
    # Where the driver's number is missing or garbled, the banner's CUDA is still the driver's.
    paste.state("nvidia-smi ", rf"NVIDIA-SMI \d[^\n]{{0,60}}CUDA Version: ({DOTTED})", DRIVER_CUDA)
    _tables(paste)
    _list(paste)
    _csv(paste)
    _query(paste)


def compute_mode(printed: str) -> str:
    modes = {"d": "default", "e": "exclusive", "p": "prohibited"}
    return modes.get(printed[:1].lower(), "")


def _tables(paste: Paste) -> None:
    tables: list[list[Hit]] = []
    for row in paste.find("00.0|.0 o|.0 n/a|n/a n/a", _ROW):
        if not tables or int(row["index"]) <= int(tables[-1][-1]["index"]):
            tables.append([])
        tables[-1].append(row)
    for rows in tables[:MAX_GPUS]:
        after = paste.text.body[rows[-1].end : rows[-1].end + 400]
        closed = re.search(r"[Pp]rocesses:", after)
        is_whole = closed and len(rows) == int(rows[-1]["index"]) + 1
        is_whole = is_whole and not any(row["mig"] for row in rows)
        process_gpus = _process_gpus(paste, rows[-1]) if closed else []
        devices = [_device(paste, row, process_gpus) for row in rows]
        paste.gpu_lists.append(GpuList(devices, rows[-1] if is_whole else None, is_machines=True))


def _device(paste: Paste, row: Hit, process_gpus: list[str]) -> Claims:
    name = row["name"].replace("\u2026", cards.ELLIPSIS)
    device = gpu(paste, row, "" if name == "ERR!" else name)
    device.add(facts.GPU_VENDOR, "nvidia", row)
    device.add(facts.GPU_INDEX, row["index"], row)
    device.add(facts.GPU_COMPUTE_MODE, compute_mode(row["mode"]), row)
    # The oldest tables give corrected errors and then uncorrected ones.
    device.add(facts.GPU_ECC_ERRORS, row["ecc"].rpartition(" ")[2], row)
    if row["total"] and 0 < int(row["total"]) >= int(row["used"]):
        device.add(facts.GPU_MEMORY, int(row["total"]) * _MEBIBYTE, row)
        device.add(facts.GPU_MEMORY_FREE, (int(row["total"]) - int(row["used"])) * _MEBIBYTE, row)
    # A container's table leaves out the host's processes, so none listed proves nothing.
    device.add(facts.GPU_PROCESSES, process_gpus.count(row["index"]) or "", row)
    return device


def _process_gpus(paste: Paste, last: Hit) -> list[str]:
    """Return the GPU of each compute process that is listed below a table."""
    process_gpus = []
    for start, end in islice(paste.text.lines_after(last.end), 200):
        line = paste.text.body[start:end]
        if found := re.match(_PROCESS, line):
            process_gpus.append(found[1])
            paste.take(start, end)
        elif "NVIDIA-SMI" in line:
            break
    return process_gpus


def _list(paste: Paste) -> None:
    pattern = r"GPU (?P<index>\d{1,2}): (?P<name>[A-Za-z][^:\n]{1,60}?) \((?:UUID|S/N): ?[\w-]*\)?"
    gpu_list = list_gpus(paste, paste.find("(uuid:|(s/n:", pattern))
    for device in gpu_list.devices:
        hit = next(iter(device.values()))[0].hit
        device.add(facts.GPU_VENDOR, "nvidia", hit)
        device.add(facts.GPU_INDEX, hit["index"], hit)
    # People also quote one line of it, so only the command above shows that the list is whole.
    command = paste.text.find("nvidia-smi -", r"nvidia-smi (?:-L|--list-gpus)\nGPU 0: ")
    if command and not paste.text.find("mig ", r"^MIG \dg"):
        gpu_list.whole, gpu_list.is_machines = command[0], True


def _csv(paste: Paste) -> None:
    headers = rf"""(?x)^((?:{_COLUMN},[ ]){{0,60}}{_COLUMN})$  # name, memory.total [MiB]
      | --query-gpu=([a-z_.,]{{1,600}})[ ][^\n]*noheader.*     # --query-gpu=name ... noheader"""
    cues = "name,|, name|driver_version|memory.|compute_cap|--query-gpu"
    for header in paste.text.find(cues, headers)[:MAX_GPUS]:
        titles = (header[1] or header[2]).split(",")
        columns = [title.split()[0] for title in titles if title.strip()]
        devices: dict[str, Claims] = {}
        for start, end in islice(paste.text.lines_after(header.start), MAX_GPUS):
            (row,) = paste.text.within(start, end, ".+")
            cells = dict(zip(columns, row[0].split(", "), strict=False))
            if row[0].count(", ") != len(columns) - 1 or not _is_row(cells):
                break
            paste.take(start, end)
            # With `--loop`, the same GPUs come again and again.
            key = next((cells[known] for known in _IDENTITIES if known in cells), "")
            key = key or (cells.get("name", "") if "timestamp" in cells else str(start))
            devices.setdefault(key, _queried(paste, row, cells))
        command = header[0] if header[2] else paste.text.line(max(0, header.start - 1))
        is_whole = "--query-gpu" in command and not re.search(r" -[il]|--id|--loop|\|", command)
        listed = [device for device in devices.values() if device]
        paste.gpu_lists.append(GpuList(listed, header if is_whole else None, is_machines=True))


def _is_row(cells: dict[str, str]) -> bool:
    shapes = {"driver_version": DRIVER, "compute_cap": r"\d+\.\d", "memory.total": r"\d+ MiB"}
    name = cells.get("name") or cells.get("gpu_name") or ""
    fits = (re.fullmatch(shape, cells.get(column, "")) for column, shape in shapes.items())
    return cards.vendor(name) == "nvidia" or any(fits)


def _queried(paste: Paste, row: Hit, cells: dict[str, str]) -> Claims:
    paste.host.add(DRIVER_VERSION, cells.get("driver_version", ""), row)
    device = gpu(paste, row, cells.get("name") or cells.get("gpu_name") or "")
    device.add(facts.GPU_COMPUTE_CAPABILITY, cells.get("compute_cap", ""), row)
    device.add(facts.GPU_INDEX, cells.get("index", ""), row)
    device.add(facts.GPU_COMPUTE_MODE, compute_mode(cells.get("compute_mode", "")), row)
    device.add(facts.GPU_ECC_ERRORS, cells.get("ecc.errors.uncorrected.volatile.total", ""), row)
    for column, fact in (
        ("memory.total", facts.GPU_MEMORY),
        ("memory.free", facts.GPU_MEMORY_FREE),
    ):
        device.add(fact, cells.get(column, "").removesuffix(" MiB") + " MiB", row)
    return device


def _query(paste: Paste) -> None:
    """Read `-q`. Its XML is searched and not parsed, since a pasted one is rarely whole."""
    paste.state("<driver_version>", rf"<driver_version>({DRIVER})", DRIVER_VERSION)
    paste.state("<kmd_version>", rf"<kmd_version>({DRIVER})", DRIVER_VERSION)
    paste.state("<cuda_", rf"<cuda_(?:umd_)?version>({DOTTED})", DRIVER_CUDA)
    names = paste.find("product name :|<product_name>", _NAME)[:MAX_GPUS]
    if not names:
        return
    sections = (
        paste.find("fb memory usage|<fb_memory_usage>", _MEMORY),
        paste.find("compute mode :|<compute_mode>", _COMPUTE_MODE),
        paste.find("ecc errors|<ecc_errors>", _VOLATILE),
    )
    in_slices = paste.find("mig mode|<current_mig>", _MIG)
    devices = []
    ends = [name.start for name in names[1:]] + [len(paste.text.body)]
    for name, end in zip(names, ends, strict=True):
        devices.append(device := gpu(paste, name, name[1]))
        device.add(facts.GPU_VENDOR, "nvidia", name)
        own = [[hit for hit in hits if name.start < hit.start < end] for hits in sections]
        _add_state(device, *own, is_sliced=bool(in_slices))
    attached = paste.find("attached gpus|<attached_gpus>", _ATTACHED)
    count = int(attached[0][1]) if attached else len(devices)
    whole = attached[0] if attached and len(devices) >= count and not in_slices else None
    paste.gpu_lists.append(GpuList(devices[:count], whole, is_machines=True))


def _add_state(
    device: Claims, memories: list[Hit], modes: list[Hit], volatile: list[Hit], *, is_sliced: bool
) -> None:
    # A GPU's MIG slices come before its own memory, and its compute mode comes after.
    if memories and (modes or not is_sliced):
        memory = memories[-1]
        device.add(facts.GPU_MEMORY, f"{memory[1]} MiB", memory)
        device.add(facts.GPU_MEMORY_FREE, f"{memory[2]} MiB", memory)
    for mode in modes[:1]:
        device.add(facts.GPU_COMPUTE_MODE, compute_mode(mode[1]), mode)
    for errors in volatile[-1:]:
        if counts := re.findall(_UNCORRECTED, errors[1]):
            device.add(facts.GPU_ECC_ERRORS, sum(int(new or old) for new, old in counts), errors)
