"""A request for more evidence names only commands that work when the reporter pastes them."""

from envlock.about import public_source
from envlock.model.matrix import REPORTER_FILE
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot

_OWN_TOOLS = "`nvidia-smi`, `python -m pip list` and `python -m torch.utils.collect_env`"


def ask_for_report(needs: Needs, snapshot: Snapshot, *, is_full: bool = False) -> str:
    """Offer the envlock that probed `snapshot`, the project's reporter, `uvx`, or common tools."""
    where, options = "in the environment that fails", " --depth full" if is_full else ""
    # The reporter probes too, and says that it has no kernels.
    if snapshot.is_probed and "kernels" not in snapshot.not_run:
        return f"{where}, run `envlock report{options}`, and paste the output"
    if reporter := needs.matrix.reporter:
        file = f"the project's `{REPORTER_FILE}`" if reporter == REPORTER_FILE else f"`{reporter}`"
        command = f"python {reporter.rpartition('/')[2]}{options}"
        return f"download {file}, run `{command}` {where}, and paste the output"
    own = f"paste the output of {_OWN_TOOLS}, or of those that work"
    if source := public_source():
        command = f"uvx --from {source} envlock report{options}"
        return f"{where}, run `{command}`, and paste the output\nwithout uv, {own}"
    return f"{where}, {own}"
