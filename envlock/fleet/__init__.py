"""A transport gets an answer from each of many nodes, through what a cluster already has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from envlock.fleet.wire import Connection


class Flag(NamedTuple):
    name: str
    help: str
    metavar: str | None = None
    """A flag with no metavar takes no value."""
    aliases: tuple[str, ...] = ()


class Transport(NamedTuple):
    flag: Flag
    connect: Callable[[Sequence[str] | None, Mapping[str, str]], Connection]
    """The function takes the names from `--nodes`, and the value of each flag that was given."""
    options: tuple[Flag, ...] = ()
    remote: bool = True
    """A remote transport runs envlock on the nodes. Any other gives saved snapshots."""


def _slurm(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet.slurm import Slurm

    slurm = Slurm(nodes, flags.get("--srun-options", ""))
    return slurm.nodes, slurm.ask


def _ssh(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet import ssh

    return ssh.connect(nodes)


def _folder(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet import folder

    return folder.connect(nodes, flags["--from"])


TRANSPORTS = (
    Transport(
        Flag("--slurm", "Reach the nodes with srun: this allocation's, or else idle ones."),
        _slurm,
        (Flag("--srun-options", "More options for srun, such as '-A lab -p gpu'.", "'OPTIONS'"),),
    ),
    Transport(Flag("--ssh", "Reach the nodes with SSH."), _ssh),
    Transport(
        Flag("--from", "Judge saved snapshots, each named by its file.", "DIR"),
        _folder,
        remote=False,
    ),
)
