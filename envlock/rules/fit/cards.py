"""`--gpu NAME` stands for a Linux machine with that card and a current driver."""

import re

from envlock.knowledge import cards, cuda
from envlock.knowledge.tables import read_table
from envlock.model.errors import InputError, nearest
from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.host import CPU_ARCH, OS_SYSTEM
from envlock.model.readings import Provenance, Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version

_WITH_ARM = re.compile(r"(?i)\b(GH200|GB[123]00?|jetson|tegra|orin|thor)\b")


def machine_with(name: str) -> Snapshot:
    found = cards.architectures(name) or cards.architectures(f"RTX {name}")
    if not found:
        known = {row["name"].lower(): row["name"] for row in read_table("cards")}
        hint = nearest(name, known, "write it as nvidia-smi does, such as 'RTX 4090' or 'H100'")
        raise InputError(f"no known card is named `{name}`", where="--gpu", fix=hint)
    host = Readings()
    host[OS_SYSTEM], host[facts.GPU_COUNT] = "linux", 1
    host[CPU_ARCH] = "aarch64" if _WITH_ARM.search(name) else "x86_64"
    gpu = Readings()
    gpu[facts.GPU_NAME] = name
    for fact, value in cards.facts_of(found).items():
        gpu[fact] = fact.kind.read(value)
    gpu[facts.GPU_VENDOR] = vendor = cards.vendor_of_architecture(found[0])
    if vendor == "nvidia":
        last = cuda.last_driver(Version.parse(found[0]))
        driver = last or Version.parse(read_table("drivers")[-1]["branch"])
        host[DRIVER_CUDA] = cuda.cuda_of_driver(driver)
    for readings in (host, gpu):
        readings.provenance = dict.fromkeys(
            readings.values, Provenance(0, "--gpu", "planned", "exact")
        )
    return Snapshot(host, [gpu], live=False)
