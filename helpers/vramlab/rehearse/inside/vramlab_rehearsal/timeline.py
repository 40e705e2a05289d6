"""The stage that the run is in, and the peak of each."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from simulated_kernels import hollow, notes
from simulated_kernels.imports import around
from simulated_kernels.launches import card

COUNTERS = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
OUR_ADDRESSES = range(2**45, 2**46)  # where cuda/memory.c puts its blocks
MAPPING = re.compile(r"^([0-9a-f]+)-.*?^Anonymous: +(\d+) kB", re.MULTILINE | re.DOTALL)

stage = "load"
step = 0  # the update that is being made, or was made last
is_largest_batch = False
is_named_by_a_library = False  # then we need not guess the stage
most_allocated: dict[str, int] = {}  # by stage

# Each stage needs a peak of its own, so we reset torch's. The script must not notice: it gets these back.
peaks_for_the_script = dict.fromkeys(COUNTERS, 0)
read_counters = torch._C._cuda_memoryStats
reset_peaks = torch._C._cuda_resetPeakMemoryStats


def allocated() -> int:
    return read_counters(0)["allocated_bytes"]["all"]["current"] if torch.cuda.is_initialized() else 0


def note_the_peak() -> None:
    """Ends one piece of the timeline."""
    peaks = dict.fromkeys(COUNTERS, 0)
    if torch.cuda.is_initialized():
        counters = read_counters(0)
        peaks = {name: counters[name]["all"]["peak"] for name in COUNTERS}
        reset_peaks(0)
    for name, peak in peaks.items():
        peaks_for_the_script[name] = max(peaks_for_the_script[name], peak)
    has_largest_batch = is_largest_batch and stage in ("train", "generate")
    kind = "largest batch" if has_largest_batch else stage
    most_allocated[kind] = max(most_allocated.get(kind, 0), peaks["allocated_bytes"])
    notes.write_facts(
        "moment",
        stage=stage,
        step=step,
        is_largest_batch=has_largest_batch,
        peak_bytes=peaks["allocated_bytes"],
        reserved_bytes=peaks["reserved_bytes"],
        host_bytes=host_bytes(),
    )


def host_bytes() -> int:
    """The RAM that Python and the libraries hold, and what the hollow tensors on the host would take."""
    return ram_of_the_libraries(second=int(time.monotonic())) + card.simulator_most_on_host()


@lru_cache(maxsize=1)
def ram_of_the_libraries(second: int) -> int:
    """This is slow, so it is read at most once in each second."""
    mappings = MAPPING.findall(Path("/proc/self/smaps").read_text(errors="replace"))
    return 1024 * sum(int(kib) for start, kib in mappings if int(start, 16) not in OUR_ADDRESSES)


def move_to(new_stage: str, new_step: int | None = None) -> None:
    global stage, step
    if new_stage != stage or new_step not in (None, step):
        note_the_peak()
        stage = new_stage
        step = step if new_step is None else new_step
        hollow.stage = stage


@contextmanager
def during(new_stage: str, new_step: int | None = None) -> Iterator[None]:
    global is_named_by_a_library
    before = stage, is_named_by_a_library
    move_to(new_stage, new_step)
    is_named_by_a_library = True
    try:
        yield
    finally:
        is_named_by_a_library = before[1]
    # After an error, its traceback still holds this stage's tensors. So we come here only without one.
    if new_stage not in ("load", "train"):  # these two go on: adapters are added, or the update is made
        move_to(before[0])


def name_the_stage(owner: Any, function: str, name: str) -> None:
    @around(owner, function)
    def in_that_stage(original: Any, *args: Any, **kwargs: Any) -> Any:
        with during(name):
            return original(*args, **kwargs)


def with_earlier_peaks(read: Any, device: int) -> Any:
    counters = read(device)
    for name, peak in peaks_for_the_script.items():
        counters[name]["all"]["peak"] = max(counters[name]["all"]["peak"], peak)
    return counters


def forget_the_peaks(reset: Any, device: int) -> None:
    note_the_peak()
    peaks_for_the_script.update(dict.fromkeys(COUNTERS, 0))
    reset(device)


around(torch._C, "_cuda_memoryStats")(with_earlier_peaks)
around(torch._C, "_accelerator_getDeviceStats")(with_earlier_peaks)
around(torch._C, "_cuda_resetPeakMemoryStats")(forget_the_peaks)
around(torch._C, "_accelerator_resetPeakStats")(forget_the_peaks)
