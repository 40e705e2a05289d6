"""VRAM Lab's equipment: describe a training step with `Setup`, then `measure`, `dry_run` or `estimate` it."""

from contextlib import suppress as _suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._moved import keep_old_paths as _keep_old_paths
from .catalog import SMALL_MODEL, Gpu, common_gpus, find_gpu, gpu_names, model_names, model_shape
from .clinic import Fix, Hardware, Plan, hardware, llama_factory_settings, plan, transformers_settings
from .drawing import show_report as _show_report
from .errors import DownloadError, OutOfMemory, SetupError, TooBig, Unsupported, VramLabError, needs_the_course
from .formulas import estimate
from .machine.stick import use_stick as _use_stick
from .report import PARTS, Report
from .settings import Setup
from .trainers.axolotl import axolotl_settings
from .trainers.trl import trl_settings
from .units import GiB, MiB, about, size

if TYPE_CHECKING:
    from .bench import dry_run, measure, sweep, this_gpu
    from .clinic.doctor import Diagnosis, doctor
    from .clinic.lengths import Lengths, lengths
    from .watch import Watch

# These load on first use: the bench imports torch, which takes seconds.
_LATER = {
    **dict.fromkeys(["dry_run", "measure", "sweep", "this_gpu"], ".bench"),
    **dict.fromkeys(["Diagnosis", "doctor"], ".clinic.doctor"),
    **dict.fromkeys(["Lengths", "lengths"], ".clinic.lengths"),
    "Watch": ".watch",
}

__all__ = [
    "PARTS",
    "SMALL_MODEL",
    "Diagnosis",
    "DownloadError",
    "Fix",
    "GiB",
    "Gpu",
    "Hardware",
    "Lengths",
    "MiB",
    "OutOfMemory",
    "Plan",
    "Report",
    "Setup",
    "SetupError",
    "TooBig",
    "Unsupported",
    "VramLabError",
    "Watch",
    "about",
    "axolotl_settings",
    "common_gpus",
    "doctor",
    "dry_run",
    "estimate",
    "find_gpu",
    "gpu_names",
    "hardware",
    "lengths",
    "llama_factory_settings",
    "measure",
    "model_names",
    "model_shape",
    "plan",
    "size",
    "sweep",
    "this_gpu",
    "transformers_settings",
    "trl_settings",
]

_keep_old_paths()
Report._repr_mimebundle_ = _show_report  # set here, because drawing knows about reports and not the other way round

# With VRAMLAB_STICK set, plain transformers code must find the models too. A stick that is missing is
# reported by whatever first needs a model.
with _suppress(DownloadError):
    _use_stick()


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'vramlab' has no attribute {name!r}")
    with needs_the_course(name):
        return getattr(import_module(_LATER[name], __name__), name)
