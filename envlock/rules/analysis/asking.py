"""A request for more evidence names only commands that work when the reporter pastes them."""

from envlock.about import public_source
from envlock.model.matrix import REPORTER_FILE
from envlock.model.needs import Needs

_OWN_TOOLS = "`nvidia-smi`, `python -m pip list` and `python -m torch.utils.collect_env`"


def ask_for_report(needs: Needs) -> str:
    """Offer the project's reporter, else `uvx`, else tools that come with the driver and Python."""
    where = "in the environment that fails"
    if reporter := needs.matrix.reporter:
        file = f"the project's `{REPORTER_FILE}`" if reporter == REPORTER_FILE else f"`{reporter}`"
        command = f"python {reporter.rpartition('/')[2]}"
        return f"download {file}, run `{command}` {where}, and paste the output"
    own = f"paste the output of {_OWN_TOOLS}, or of those that work"
    if source := public_source():
        command = f"uvx --from {source} envlock report"
        return f"{where}, run `{command}`, and paste the output\nwithout uv, {own}"
    return f"{where}, {own}"
