"""A trial is one thing that `--depth full` tried in the target Python."""

from typing import Literal

from envlock.model.frozen import frozen
from envlock.model.packages import Installed
from envlock.model.script import Use

IMPORT_STEP = "import"
"""A framework that cannot be imported has a `KernelRun` of this name."""
TrialKind = Literal["import", "operator", "compile", "group"]
TrialStatus = Literal["ok", "failed", "crashed", "unsupported", "unfinished"]
"""An `unsupported` trial cannot run here by design. An `unfinished` one is owed a result."""


@frozen
class Trial:
    kind: TrialKind
    name: str
    """Messages call the trial by this name, such as `import cv2` or `torch.compile`."""
    package: str = ""
    use: Use = "maybe"
    """The use says whether the run is sure to do what the trial did."""
    where: str = ""
    """This place in the project's code asks for it."""
    is_partial: bool = False
    """The script first does something that the trial could not, such as patching a module."""
    on_gpu: bool = False
    status: TrialStatus = "unfinished"
    detail: str = ""
    """The detail is the exception's message, the signal, or why there is no result."""
    error: str = ""
    """The error is the class of the exception that came first."""
    signal: str = ""
    raised_by: Installed | None = None
    """This package's code met the exception. With none, the script's own statement did."""
    about: Installed | None = None
    """This package lacks something, cannot be loaded, or refused what the other asked of it."""
    is_gone: bool = False
    """The package's RECORD lists the module that it lacks."""
    variable: str = ""
    """The exception's message names this environment variable, which is set."""
    hidden_by: str = ""
    """This file of the project's was imported in place of a module with its name."""
    lacks: str = ""
    """The exception says that this module, or this name in a module, is not there."""

    @property
    def is_fault(self) -> bool:
        return self.status in ("failed", "crashed")
