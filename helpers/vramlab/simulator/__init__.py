"""A simulated NVIDIA card, on which torch's real CUDA build runs.

The allocator, the choice of kernels and the errors are torch's own. Only the lowest layer is ours:

- cuda/ is a small C library that takes the place of NVIDIA's driver. It gives out RAM, and runs no kernel.
- inside/ is loaded into each Python process of the command. It computes the kernels' values on the CPU.

A hollow card computes only the few values that steer a program, so that a model of any size runs in little RAM.

The simulator knows bytes and values. It knows nothing about time.
"""

import os
from pathlib import Path

from ..catalog import Gpu
from .build import LIBRARY, built_folder
from .cards import card_variables

INSIDE = Path(__file__).parent / "inside"


def simulated_gpu() -> str | None:
    """The name of the simulated card that this process runs on, or `None`."""
    return os.environ.get("VRAMLAB_SIMULATED_GPU")


def source_on(device: object) -> str:
    """What to call a number from a run on this torch device, or on "cuda" or "cpu": "measured" or "simulated"."""
    return "simulated" if simulated_gpu() and str(device).startswith("cuda") else "measured"


def environment(card: Gpu, count: int, notes: Path, is_hollow: bool) -> dict[str, str]:
    """The environment in which a command finds these cards. Its processes add what they notice to the file `notes`."""
    variables = {**os.environ, **card_variables(card, count), "VRAMLAB_SIMULATOR_NOTES": str(notes)}
    variables["VRAMLAB_SIMULATOR_IS_HOLLOW"] = str(int(is_hollow))
    variables.pop("CUDA_VISIBLE_DEVICES", None)  # it was meant for this machine's own cards

    built = built_folder()
    in_front = {"LD_PRELOAD": LIBRARY, "LD_LIBRARY_PATH": str(built), "PYTHONPATH": str(INSIDE)}
    for name, ours in in_front.items():
        variables[name] = f"{ours}:{variables[name]}" if variables.get(name) else ours

    # Kernels that were tuned without real times must stay out of the caches that a real card uses.
    variables["TRITON_CACHE_DIR"] = str(built / "triton")
    variables["TORCHINDUCTOR_CACHE_DIR"] = str(built / "inductor")
    variables["TRITON_LIBCUDA_PATH"] = variables["VRAMLAB_SIMULATOR_CACHE"] = str(built)
    return variables
