"""Python imports this file when it starts. It makes the simulator's values ready as soon as torch is imported.

This folder runs in the command's own environment, which may not have vramlab. So it imports only torch.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

import vramlab_rehearsal
from simulated_kernels import notes
from simulated_kernels.imports import after_import


@after_import("torch")
def after_torch(torch: Any) -> None:
    cuda = torch.version.cuda
    if not cuda or cuda.split(".")[0] not in ("12", "13") or not hasattr(torch.library, "get_kernel"):
        notes.write("wrong_torch", f"{torch.__version__} {sys.executable}")
        sys.exit("vramlab: this torch cannot run on the simulated card.")

    from simulated_kernels import hollow_host, operators

    operators.give_values_to("aten")
    if notes.IS_HOLLOW:
        hollow_host.spare_the_ram()


@after_import("bitsandbytes")
def after_bitsandbytes(_: Any) -> None:
    from simulated_kernels import operators

    operators.give_values_to("bitsandbytes")


@after_import("triton")
def after_triton(_: Any) -> None:
    from simulated_kernels import triton_kernels

    triton_kernels.give_values()


# This file hides the environment's own sitecustomize.py, so run that one too.
other_folders = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
hidden = PathFinder.find_spec("sitecustomize", other_folders)
if hidden and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))

vramlab_rehearsal.begin()
