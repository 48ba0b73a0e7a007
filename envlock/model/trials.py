"""A trial is one thing that `--depth full` tried in the target Python."""

from dataclasses import dataclass
from typing import Literal

from envlock.model.script import Use

TrialKind = Literal["import", "operator", "compile", "group"]
TrialStatus = Literal["ok", "failed", "crashed", "unsupported", "unfinished"]
"""An `unsupported` trial cannot run here by design. An `unfinished` one is owed a result."""


@dataclass(frozen=True)
class Trial:
    kind: TrialKind
    name: str
    """Messages call the trial by this name, such as `import cv2` or `torch.compile`."""
    package: str = ""
    use: Use = "maybe"
    """The use says whether the run is sure to do what the trial did."""
    where: str = ""
    """This place in the project's code asks for it."""
    on_gpu: bool = False
    status: TrialStatus = "unfinished"
    detail: str = ""
    """The detail is the exception's message, the signal, or why there is no result."""
    error: str = ""
    """The error is the class of the exception that came first."""
    raised_by: str = ""
    """This package's code raised the exception."""
    about: str = ""
    """The exception was about this package. It is the module's name if none is installed."""
    lacks: str = ""
    """The exception says that this module, or this name in a module, is not there."""

    @property
    def is_fault(self) -> bool:
        return self.status in ("failed", "crashed")
