"""What stands around a traceback shows whether the run died of it."""

import pytest

from tests.pastes.reading import faults, judged
from tests.pastes.test_kinds import trace

ERROR = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
DIED = trace(ERROR)
IN_A_FUNCTION = DIED.replace("<module>", "load")
LOGGED = trace("ImportError: no extension").replace("<module>", "load")
BAR = " 12%|#  | 12/99 [00:04<00:29, 3.0it/s, loss=0.52]\n"
LOSS = "step 7, loss=0.93\n"
CASES = {
    "a loss": (DIED + LOSS, "pass"),
    "a bar that goes on": (DIED + BAR * 9, "pass"),
    "a bar's last drawing": (DIED + BAR, "rejected"),
    "a tracker's summary": (f"{DIED}wandb: Run summary:\nwandb:   loss 0.42\n", "rejected"),
    "output that `-m` held back": (trace(ERROR, "<frozen runpy>: x", "a.py: x") + LOSS, "rejected"),
    "another rank's loss": (trace(ERROR, prefix="[rank1]: ") + LOSS, "rejected"),
    "the log, quoted afterwards": (f"{DIED}\nHere is the log:\n{LOSS}", "rejected"),
    "the last loss, in words": (f"{DIED}\nBefore that it said loss: 0.42\n", "rejected"),
    "an error about the loss": (trace("FloatingPointError: Loss is NaN\n{'loss': 1.3}"), "undetermined"),
    "a form's expected behaviour": (f"{DIED}\n### Expected behavior\n\n{LOSS}", "rejected"),
    "a wish": (f"{ERROR}\n\nIt should reach accuracy 0.95\n", "rejected"),
    "a tracker's summary of a crash": ("Segmentation fault\nwandb: loss 0.42\n", "undetermined"),
    "a fallback": (f"{DIED}Falling back to the CPU\n", "undetermined"),
    "advice to fall back": (f"{DIED}You can fall back to eager by setting this\n", "rejected"),
    "a server that starts": (f"{IN_A_FUNCTION}\nINFO: Application startup complete.\n", "undetermined"),
    "one that starts in another attempt": (f"{DIED}$ python b.py\nStarting server\n", "rejected"),
    "a finished bar, below a handler's traceback": (f"{IN_A_FUNCTION}\n100%|##| 9/9\n", "undetermined"),
    "one below the whole program's": (f"{DIED}\n100%|##| 9/9\n", "rejected"),
    "a warning just above": (f"WARNING:root:Could not find a checkpoint\n{DIED}", "undetermined"),
    "the same above a bug": ("WARNING: failed to resume\n" + trace("KeyError: 1"), "undetermined"),
    "a warning that holds the traceback": (f"WARNING: failed to load\n{LOGGED}", "pass"),
    "a thread that dies": (f"Exception in thread Thread-1:\n{LOGGED}", "undetermined"),
    "one that training outlives": (f"Exception in thread Thread-1:\n{IN_A_FUNCTION}{LOSS}", "pass"),
    "a destructor": (f"Exception ignored in: <function A.__del__>\n{LOGGED}", "pass"),
    "a setting just above": (f"No checkpoint, using defaults\n{DIED}More text\n", "rejected"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(case):
    text, verdict = CASES[case]
    result = judged(f"Ubuntu 22.04\n\n{text}")
    assert result.verdict == verdict
    if ERROR in text:
        severity = "error" if verdict == "rejected" else "warning"
        assert faults(text) == [f"{severity}[arch-not-built]"]


@pytest.mark.parametrize("below", ["Wrote 3 images", "==== short test summary info ===="])
def test_what_follows_a_whole_message_is_no_part_of_it(below):
    message = "ModuleNotFoundError: No module named 'einops'"
    assert judged(trace(f"{message}\n{below}")).snapshot.failure.text == message


COMPLAINTS = [
    "PyTorch does not detect my GPU.",
    "GPU not detected",
    "No GPU detected",
    "TensorFlow can\u2019t find the graphics card",
    "My GPU isn't being used",
    "torch is not using the GPU",
    "torch.cuda.is_available() returns False",
    "CUDA is not available",
    "It doesn't work",
    "it doesnt work",
    "Does not work",
    "Not working since the update",
    "I can't get the demo to run",
    "Training won't start",
    "The job never finishes",
    "everything runs on the CPU",
    "Everything runs on the CPU\nstep 7, loss=0.93",
    "It trains on the CPU instead of the GPU",
    "My machine freezes",
    "The computer keeps rebooting",
    "Training gets stuck",
    "Crashes at startup",
    "It works on my laptop, but does not work here",
    "Now it works on the CPU, but the GPU is not detected",
]
NO_COMPLAINTS = [
    "",
    "It works.",
    "PyTorch detects my GPU, and it does not crash.",
    "My machine no longer freezes.",
    "I don't use the GPU for the display.",
    "I run the tests on the CPU.",
    "Everything runs on the CPU fine.",
    "If it doesn't work, I will tell you.",
    "<!-- Describe what does not work -->",
    "It didn't work at first, but now it works.",
    "GPU not detected\nEdit: it works now, thanks",
    "The GPU is not detected by top, but training works fine.",
    "UserWarning: this option does not work with compile",
    "INFO: GPU not used for decoding",
    "The fans do not use GPU-Z's curve.",
    "Is CUDA available: True",
]


@pytest.mark.parametrize("words", COMPLAINTS)
def test_a_complaint_in_plain_words_is_no_pass(words):
    result = judged(f"RTX 3090, Ubuntu 22.04. {words}\n")
    assert result.verdict == "undetermined" and "paste the output" in result.gaps[0].fix


@pytest.mark.parametrize("words", NO_COMPLAINTS)
def test_words_that_are_no_complaint(words):
    assert judged(f"RTX 3090, Ubuntu 22.04. {words}\n").verdict == "pass"


def test_an_error_is_quoted_before_a_complaint():
    assert judged("It doesn't work:\nSegmentation fault\n").snapshot.failure.line == 2
