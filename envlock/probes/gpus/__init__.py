"""The GPU probe lists the GPUs that the job would get, those that it would not, and the driver."""

from collections.abc import Callable

from envlock.model.facts import gpu as facts
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext
from envlock.probes.gpus import amd, driver, pci

_MAX_INTEGRATED_MEMORY = 4 * 2**30


def probe(
    context: ProbeContext, snapshot: Snapshot, on_nvidia: Callable[[], object] = lambda: None
) -> Callable[[], None]:
    """List the GPUs and start to watch them. Return the function that ends the watch.

    `on_nvidia` is called before NVIDIA's are listed, if there may be any.
    """
    snapshot.facts.update(driver.kernel_module(context.machine))
    if context.machine.system == "macos":
        snapshot.facts.update(driver.no_libraries())
        snapshot.gpus += _apple_gpus(context)
        _apply_choice(context, snapshot)
        return lambda: None
    cards = pci.cards(context.machine)
    on_bus = Unknown("no PCI bus is listed") if cards is None else len(cards)
    snapshot.facts[facts.PCI_GPUS] = on_bus
    nvidia_cards, amd_cards = (pci.made_by(vendor, cards or []) for vendor in ("nvidia", "amd"))
    nvml = None
    if nvidia_cards or driver.may_have_driver(context.machine):
        from envlock.probes.gpus import nvidia

        on_nvidia()
        nvml = nvidia.list_gpus(context, snapshot, nvidia_cards)
    else:
        snapshot.facts.update(driver.no_libraries())
    _add_amd(snapshot, *amd.gpus(context.machine, amd_cards))
    _apply_choice(context, snapshot)
    if nvml is None:
        return lambda: None
    from envlock.probes.gpus.watch import Watch

    return Watch(context, snapshot, nvml).end


def _add_amd(snapshot: Snapshot, visible: list[Readings], hidden: list[Readings]) -> None:
    """Add AMD's GPUs. A job uses one vendor's, and integrated graphics replace no card."""
    integrated = all((gpu.get(facts.GPU_MEMORY) or 0) <= _MAX_INTEGRATED_MEMORY for gpu in visible)
    if snapshot.gpus or (snapshot.hidden_gpus and integrated):
        for gpu in visible + hidden:
            gpu[facts.GPU_HIDDEN_BY] = facts.BY_OTHER_VENDOR
            snapshot.hidden_gpus.append(gpu)
    else:
        snapshot.gpus += visible
        snapshot.hidden_gpus += hidden


def _apply_choice(context: ProbeContext, snapshot: Snapshot) -> None:
    # The other GPUs must be hidden before any test is planned.
    if (chosen := context.request.device.cuda) is not None:
        narrowed = snapshot.with_only_gpus(chosen)
        snapshot.gpus[:], snapshot.hidden_gpus[:] = narrowed.gpus, narrowed.hidden_gpus
    # A probe that could not list the GPUs has already said that their number is unknown.
    if snapshot.gpus or facts.GPU_COUNT.name not in snapshot.facts.values:
        snapshot.facts[facts.GPU_COUNT] = len(snapshot.gpus)


def _apple_gpus(context: ProbeContext) -> list[Readings]:
    sysctl = str(context.machine.path("/usr/sbin/sysctl"))
    answer = context.run([sysctl, "-n", "machdep.cpu.brand_string", "hw.memsize"])
    chip, _, memory = answer.text.strip().partition("\n")
    if not chip.startswith("Apple "):
        return []
    gpu = Readings.of([facts.GPU_NAME.known(chip), facts.GPU_VENDOR.known("apple")])
    gpu[facts.GPU_UNIFIED_MEMORY] = True
    if memory.isdecimal():
        gpu[facts.GPU_MEMORY] = int(memory)
    return [gpu]
