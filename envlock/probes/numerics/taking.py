"""A framework's fingerprints are taken, and taken again where they must be shown to repeat."""

import json
from pathlib import Path

from envlock.model.frozen import frozen
from envlock.model.numerics import Fingerprint
from envlock.probes import stack_script
from envlock.probes.children import Child
from envlock.probes.context import Changes, ProbeContext
from envlock.probes.numerics.reading import read
from envlock.probes.numerics.repeating import confirmed, contradicts


@frozen
class Fingerprinter:
    context: ProbeContext
    python: Path
    framework: str
    gpus: list[int]
    """The process sees the GPUs at these positions, and no others."""
    env: Changes
    limit: float
    """Each process gets this many seconds."""

    @property
    def devices(self) -> list[int | None]:
        return [None, *self.gpus]

    def plan(self, devices: list[int | None]) -> dict[str, object]:
        """Ask `stack_script` for the fingerprints of these devices."""
        numbered = [(n, None if n is None else self.gpus.index(n)) for n in devices]
        return {"framework": self.framework, "numerics": numbered}

    def start(self, plan: dict[str, object], env: Changes) -> Child:
        script, text = stack_script.__file__, json.dumps(plan)
        # OpenMP's threads otherwise spin, which on a busy machine takes several times as long.
        env = {**env, "OMP_WAIT_POLICY": "PASSIVE"}
        child = self.context.script(self.python, script, text, env=env, limit=self.limit)
        child.write(b"", close=True)
        return child

    def take(self, devices: list[int | None]) -> list[Fingerprint]:
        """Run the operations in a new process."""
        child = self.start(self.plan(devices), self.env)
        found = read(self.context, child, self.framework, devices)
        child.end()
        return found

    def confirm(self, found: list[Fingerprint]) -> list[Fingerprint]:
        """Repeat the fingerprints that will be kept, and those that would be drift."""
        request = self.context.request
        doubted = [
            each.device
            for each in found
            if each.digests and (request.repeats or contradicts(each, request.locked_numerics))
        ]
        again = {each.device: each for each in (self.take(doubted) if doubted else [])}
        return [
            confirmed(each, again[each.device]) if each.device in again else each for each in found
        ]
