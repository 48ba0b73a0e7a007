"""List every platform in one worker and, if that fails, find the vendor at fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from envlock.model.opencl import OpenCLVendor
from envlock.probes.context import Changes, ProbeContext, in_parallel
from envlock.probes.opencl.messages import STARTING_LOADER, Listing
from envlock.probes.opencl.registry import Registration, registrations, showing_only
from envlock.probes.opencl.scratch import scratch_folder
from envlock.probes.opencl.session import Session


class Discovery(NamedTuple):
    session: Session
    listing: Listing | None
    """None when the session failed."""
    culprits: Sequence[OpenCLVendor] = ()
    """Vendors that had to be left out."""


def discover(context: ProbeContext, env: Changes) -> Discovery:
    """Each of the three rounds leaves time for those after it."""
    registered = registrations(context.machine)
    together = Session(context, registered, env)
    listing = together.listing(share=1 / 3 if registered else 1)
    if listing or not registered or not _is_vendors_fault(together):
        return Discovery(together, listing)

    culprits: dict[Registration, OpenCLVendor] = {}
    jobs = [
        partial(_try_alone, context, env, registration, culprits) for registration in registered
    ]
    in_parallel(jobs, context.deadline)
    found = [culprits[registration] for registration in registered if registration in culprits]
    # A loader asks for devices as it starts only when it has several platforms to sort.
    if len(found) == 1 and together.failure and together.failure.step == STARTING_LOADER:
        found = [replace(found[0], stops_loader=True)]
    sound = [registration for registration in registered if registration not in culprits]
    # With no culprit the first try may only have been slow, so the real setup gets a second.
    only_sound = showing_only(sound, scratch_folder(context)) if found else {}
    rest = Session(context, sound, {**env, **only_sound})
    return Discovery(rest, rest.listing(share=1), found)


def _try_alone(
    context: ProbeContext,
    env: Changes,
    registration: Registration,
    culprits: dict[Registration, OpenCLVendor],
) -> None:
    only_this = showing_only([registration], scratch_folder(context))
    session = Session(context, [registration], {**env, **only_this})
    session.listing(share=1 / 2)
    session.close()
    if (failure := session.failure) and _is_vendors_fault(session):
        hung = failure.kind == "timeout"
        culprits[registration] = OpenCLVendor(
            registration.icd,
            registration.library,
            state="timeout" if hung else "crash",
            detail=f"it gave no answer in {session.timeout:.0f} s" if hung else failure.detail,
            stops_loader=failure.step == STARTING_LOADER,
        )


def _is_vendors_fault(session: Session) -> bool:
    if session.failure is None or not session.in_driver:
        return False
    return session.failure.proves_fault or (
        session.failure.kind == "timeout" and session.timeout is not None
    )
