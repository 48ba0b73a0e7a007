"""These records hold what the kernel has logged of the GPUs, and the RDMA adapters' ports."""

from dataclasses import field

from envlock.model.frozen import frozen

INFINIBAND, ROCE, EFA = "InfiniBand", "RoCE", "EFA"
ACTIVE = "ACTIVE"


@frozen
class LoggedXid:
    """The kernel's log holds this Xid for this card."""

    address: str
    """The PCI address has no function number, as in `0000:1a:00`."""
    number: int
    count: int = 1
    seconds_ago: int | None = None
    """This much time has passed since the last one."""
    nonfatal: bool = False
    """The driver marks some of NVLink's errors so."""


@frozen
class RdmaPort:
    """What could not be read of a port is empty, or None."""

    device: str
    number: str
    kind: str
    """The kind is `InfiniBand`, `RoCE` or `EFA`."""
    state: str = ""
    """The kernel's words for a state are `ACTIVE`, `ARMED`, `INIT` and `DOWN`."""
    physical_state: str = ""
    gbps: float | None = None
    card: str = ""
    """The card's PCI address has no function number, so the ports of one card share it."""
    model: str = ""
    firmware: str = ""
    is_virtual: bool = False
    """It is a virtual function of a card that this system also has."""
    errors: dict[str, int] = field(default_factory=dict)
    """Each error counter has this total, under the kernel's name."""
    new_errors: dict[str, int] = field(default_factory=dict)
    """These counters rose by this much in `seconds` of a check at full depth."""
    seconds: float = 0

    @property
    def name(self) -> str:
        """Give the name that NCCL and UCX use, such as `mlx5_0:1`."""
        return f"{self.device}:{self.number}"

    @property
    def is_active(self) -> bool:
        return self.state == ACTIVE


def card_address(address: str) -> str:
    """Take the function's number off a PCI address."""
    return address.partition(".")[0]
