"""What `fit` costs on real locks: `python -m benchmarks.fit FOLDER`, a folder of projects."""

import sys
from pathlib import Path

from benchmarks.measure import ENVLOCK, Command, import_typer, measure, target

LOCKS = ("uv.lock", "poetry.lock", "pixi.lock", "pylock.toml")
PEER = 'python -c "import typer"'


def main():
    root = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2] / "shared/projects")
    locks = [path for name in LOCKS for path in root.absolute().glob(f"*/{name}")]
    if not locks:
        sys.exit(f"no project in {root} has a lock; name a folder of projects")
    locks.sort(key=lambda path: -path.stat().st_size)
    commands = {PEER: import_typer()}
    for lock in locks:
        name = f"{lock.name} of {lock.stat().st_size // 1000} KB, for an RTX 5090"
        commands[name] = Command([ENVLOCK, "fit", lock.parent, "--gpu", "RTX 5090"], exits=(0, 1))
    commands["the largest, for this machine"] = Command(
        [ENVLOCK, "fit", locks[0].parent], exits=(0, 1, 3)
    )
    costs = measure(commands, rounds=15)
    peer = costs.pop(PEER)
    for name, cost in costs.items():
        target(f"{name}, over the peer", cost.seconds / peer.seconds, at_most=5)


if __name__ == "__main__":
    main()
