"""VRAM Lab's equipment: describe a training step with `Setup`, then `measure`, `dry_run` or `estimate` it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .catalog import SMALL_MODEL, model_names
from .errors import DownloadError, OutOfMemory, SetupError, TooBig, Unsupported, VramLabError
from .formulas import estimate
from .gpus import Gpu, find_gpu, gpu_names
from .report import PARTS, Report
from .settings import Setup
from .shapes import model_shape
from .units import GiB, MiB, size

if TYPE_CHECKING:
    from .bench import dry_run, measure, sweep, this_gpu

__all__ = [
    "PARTS",
    "SMALL_MODEL",
    "DownloadError",
    "GiB",
    "Gpu",
    "MiB",
    "OutOfMemory",
    "Report",
    "Setup",
    "SetupError",
    "TooBig",
    "Unsupported",
    "VramLabError",
    "dry_run",
    "estimate",
    "find_gpu",
    "gpu_names",
    "measure",
    "model_names",
    "model_shape",
    "size",
    "sweep",
    "this_gpu",
]


def __getattr__(name: str) -> Any:
    # The bench imports torch, which takes seconds, so it loads on first use.
    if name not in __all__:
        raise AttributeError(f"module 'vramlab' has no attribute {name!r}")
    try:
        return getattr(import_module(".bench", __name__), name)
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"{name} needs {error.name}, which is not installed. In the project's folder, run "
            '`python course.py setup` or `pip install ".[course]"`.'
        ) from None
