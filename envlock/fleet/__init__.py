"""A transport gets an answer from each of many nodes, through what a cluster already has."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from envlock.model.errors import InputError

if TYPE_CHECKING:
    from envlock.fleet.wire import Ask, Connection
    from envlock.model.fleet import Scheduler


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
    together: Callable[[Sequence[str], Mapping[str, str]], Ask] | None = None
    """The function reaches these nodes all at the same time, as `--network` needs."""
    command: str | None = None
    """This starts envlock on nodes that do not share the caller's files."""
    scheduler: Scheduler = "slurm"


def split_options(text: str, flag: str) -> list[str]:
    """Split the options that `flag` passes on to another program, as a shell would."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(str(error).lower(), where=flag, fix="write them as in a shell") from None


def _slurm(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet.slurm import Slurm

    slurm = Slurm(nodes, flags.get("--srun-options", ""))
    return slurm.nodes, slurm.ask


def _ssh(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet import ssh

    return ssh.connect(nodes)


def _slurm_together(nodes: Sequence[str], flags: Mapping[str, str]) -> Ask:
    from envlock.fleet.slurm import Slurm

    return Slurm(nodes, flags.get("--srun-options", ""), together=True).ask


def _ssh_together(nodes: Sequence[str], flags: Mapping[str, str]) -> Ask:
    from envlock.fleet import ssh

    return ssh.connect(nodes, together=True)[1]


def _kubernetes(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet.kubernetes import Kubernetes

    cluster = Kubernetes(nodes, flags)
    return cluster.nodes, cluster.ask


def _folder(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet import folder

    return folder.connect(nodes, flags["--from"])


TRANSPORTS = (
    Transport(
        Flag("--slurm", "Reach the nodes with srun: this allocation's, or else idle ones."),
        _slurm,
        (Flag("--srun-options", "More options for srun, such as '-A lab -p gpu'.", "'OPTIONS'"),),
        together=_slurm_together,
    ),
    Transport(Flag("--ssh", "Reach the nodes with SSH."), _ssh, together=_ssh_together),
    Transport(
        Flag("--kubernetes", "Reach the nodes with kubectl, through a Job on each."),
        _kubernetes,
        (
            Flag("--image", "The Jobs' image, which holds envlock.", "IMAGE"),
            Flag("--selector", "Only the Kubernetes nodes with these labels.", "LABELS"),
            Flag("--kubectl-options", "More options for kubectl, such as '-n lab'.", "'OPTIONS'"),
            Flag("--pod-spec", "Fields to add to each Job's pod, as YAML or JSON.", "TEXT"),
        ),
        command="envlock",
        scheduler="kubernetes",
    ),
    Transport(
        Flag("--from", "Judge saved snapshots, each named by its file.", "DIR"),
        _folder,
        remote=False,
    ),
)
