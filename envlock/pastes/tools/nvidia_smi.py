"""nvidia-smi's table in each generation, its `-L` list and its CSV queries."""

from __future__ import annotations

import re
from itertools import islice

from envlock.knowledge import cards
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.gpu import (
    GPU_COMPUTE_CAPABILITY,
    GPU_COMPUTE_MODE,
    GPU_ECC_ERRORS,
    GPU_INDEX,
    GPU_MEMORY,
    GPU_MEMORY_FREE,
    GPU_PROCESSES,
    GPU_VENDOR,
)
from envlock.pastes.gpus import CUT, MAX_GPUS, gpu, list_numbered
from envlock.pastes.paste import DOTTED, DRIVER, Claims, Listing, Paste
from envlock.pastes.text import Hit

_CELL = r"[ |\n]{1,8}"
_ROW = (
    r"(?:^|\| ?)(?P<index>\d{1,2})\\?\.? (?P<name>[A-Za-z][^|\n]{0,60}?)"
    rf"(?: (?:On|Off|WDDM|TCC|MCDM|N/A|ERR!))? ?\|? "
    rf"(?:[0-9A-F]{{4,8}}:[0-9A-F]{{2}}:[0-9A-F]{{2}}\.\d"
    rf"|N/A(?= N/A \|))(?: (?:On|Off|N/A|ERR!))?(?:{_CELL}(?P<ecc>(?:\d+ )?\d+(?= ?(?:\||$))))?"
    r"(?:(?s:.{0,90}?)(?P<used>\d+) ?Mi?B ?/ ?(?P<total>\d+) ?Mi?B"
    rf"(?:{_CELL}(?:\d+%|N/A|ERR!){_CELL}(?P<mode>Default|E\. (?:Process|Thread)|Prohibited))?"
    rf"(?:{_CELL}(?P<mig>Enabled))?)?"
)
_PROCESS = r"^(\d{1,2}) (?:(?:N/A|\d+) (?:N/A|\d+) )?\d+ (?:M\+)?C "
_COLUMN = r"[a-z][a-z_.]{1,60}(?: \[[\w%]{1,5}\])?"
_IDENTITIES = ("index", "uuid", "pci.bus_id")
_MEBIBYTE = 2**20


def read(paste: Paste) -> None:
    paste.state(
        "driver version|kmd version",
        rf"(?:Driver|KMD) Version ?: ({DRIVER})"
        rf"(?:[^\n]{{0,90}}?\n?CUDA (?:UMD )?Version ?: ({DOTTED}))?",
        DRIVER_VERSION,
        DRIVER_CUDA,
    )
    paste.state("cuda umd", rf"CUDA UMD [Vv]ersion ?: ({DOTTED})", DRIVER_CUDA)
    paste.state(
        "driver version",
        rf"DRIVER version : ({DRIVER})\nCUDA Version : ({DOTTED})",
        DRIVER_VERSION,
        DRIVER_CUDA,
    )
    # Where the driver's number is missing or garbled, the banner's CUDA is still the driver's.
    paste.state("nvidia-smi ", rf"NVIDIA-SMI \d[^\n]{{0,60}}CUDA Version: ({DOTTED})", DRIVER_CUDA)
    _tables(paste)
    _list(paste)
    _csv(paste)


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
        holders = _holders(paste, rows[-1]) if closed else []
        devices = [_device(paste, row, holders) for row in rows]
        paste.listings.append(Listing(devices, rows[-1] if is_whole else None))


def _device(paste: Paste, row: Hit, holders: list[str]) -> Claims:
    name = row["name"].replace("\u2026", CUT)
    device = gpu(paste, row, "" if name == "ERR!" else name)
    device.add(GPU_VENDOR, "nvidia", row)
    device.add(GPU_INDEX, row["index"], row)
    device.add(GPU_COMPUTE_MODE, compute_mode(row["mode"]), row)
    # The oldest tables give corrected errors and then uncorrected ones.
    device.add(GPU_ECC_ERRORS, row["ecc"].rpartition(" ")[2], row)
    if row["total"] and 0 < int(row["total"]) >= int(row["used"]):
        device.add(GPU_MEMORY, int(row["total"]) * _MEBIBYTE, row)
        device.add(GPU_MEMORY_FREE, (int(row["total"]) - int(row["used"])) * _MEBIBYTE, row)
    # A container's table leaves out the host's processes, so none listed proves nothing.
    device.add(GPU_PROCESSES, holders.count(row["index"]) or "", row)
    return device


def _holders(paste: Paste, last: Hit) -> list[str]:
    """The GPU of each compute process that is listed below a table."""
    holders = []
    for start, end in islice(paste.text.lines_after(last.end), 200):
        line = paste.text.body[start:end]
        if found := re.match(_PROCESS, line):
            holders.append(found[1])
            paste.take(start, end)
        elif "NVIDIA-SMI" in line:
            break
    return holders


def _list(paste: Paste) -> None:
    pattern = r"GPU (?P<index>\d{1,2}): (?P<name>[A-Za-z][^:\n]{1,60}?) \((?:UUID|S/N): ?[\w-]*\)?"
    listing = list_numbered(paste, "(uuid:|(s/n:", pattern)
    for device in listing.devices:
        hit = next(iter(device.values()))[0].hit
        device.add(GPU_VENDOR, "nvidia", hit)
        device.add(GPU_INDEX, hit["index"], hit)
    # People also quote one line of it, so only the command above shows that the list is whole.
    command = paste.text.find("nvidia-smi -", r"nvidia-smi (?:-L|--list-gpus)\nGPU 0: ")
    if command and not paste.text.find("mig ", r"^MIG \dg"):
        listing.whole = command[0]


def _csv(paste: Paste) -> None:
    headers = (
        rf"^((?:{_COLUMN}, ){{0,60}}{_COLUMN})$|--query-gpu=([a-z_.,]{{1,600}}) [^\n]*noheader.*"
    )
    cues = "name,|, name|driver_version|memory.|compute_cap|--query-gpu"
    for header in paste.text.find(cues, headers)[:MAX_GPUS]:
        columns = [
            column.split()[0] for column in (header[1] or header[2]).split(",") if column.strip()
        ]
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
        paste.listings.append(Listing(listed, header if is_whole else None))


def _is_row(cells: dict[str, str]) -> bool:
    shapes = {"driver_version": DRIVER, "compute_cap": r"\d+\.\d", "memory.total": r"\d+ MiB"}
    name = cells.get("name") or cells.get("gpu_name") or ""
    fits = (re.fullmatch(shape, cells.get(column, "")) for column, shape in shapes.items())
    return cards.vendor(name) == "nvidia" or any(fits)


def _queried(paste: Paste, row: Hit, cells: dict[str, str]) -> Claims:
    paste.host.add(DRIVER_VERSION, cells.get("driver_version", ""), row)
    device = gpu(paste, row, cells.get("name") or cells.get("gpu_name") or "")
    device.add(GPU_COMPUTE_CAPABILITY, cells.get("compute_cap", ""), row)
    device.add(GPU_INDEX, cells.get("index", ""), row)
    device.add(GPU_COMPUTE_MODE, compute_mode(cells.get("compute_mode", "")), row)
    device.add(GPU_ECC_ERRORS, cells.get("ecc.errors.uncorrected.volatile.total", ""), row)
    for column, fact in (("memory.total", GPU_MEMORY), ("memory.free", GPU_MEMORY_FREE)):
        device.add(fact, cells.get(column, "").removesuffix(" MiB") + " MiB", row)
    return device
