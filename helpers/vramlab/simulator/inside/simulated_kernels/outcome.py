"""Notes how a process ended: its peaks, and whether it died for lack of the card's memory."""

import atexit
import sys
from typing import Any

import torch

from . import notes


def watch() -> None:
    reset = torch._C._cuda_resetPeakMemoryStats

    def note_and_reset(*arguments: Any) -> None:
        note_peaks()  # the program is about to forget them
        reset(*arguments)

    torch._C._cuda_resetPeakMemoryStats = note_and_reset  # type: ignore[assignment]
    atexit.register(note_peaks)
    atexit.register(note_last_error)


def note_peaks() -> None:
    if torch.cuda.is_initialized():
        notes.write("allocated", torch.cuda.max_memory_allocated())
        notes.write("reserved", torch.cuda.max_memory_reserved())


def note_last_error() -> None:
    error = getattr(sys, "last_value", None)  # Python and Jupyter keep the error that nothing caught
    while error and not isinstance(error, torch.OutOfMemoryError):
        error = error.__cause__ or error.__context__  # a library may have raised its own error from torch's
    if error:
        notes.write("out_of_memory", error)
