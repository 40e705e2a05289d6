"""Keeps a rehearsal's garbage away from the user's files and services.

simulator/cuda/layer.c sends all writing to one folder, and network.c refuses connections. This file sets them up.
"""

import ctypes
import json
import os
import struct
from collections.abc import Callable
from pathlib import Path

from ..catalog.models import every_model

# Without these, a tracker would wait for a connection that is refused, or ask for a login.
SWITCHED_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_XET": "1",  # Xet and hf_transfer can fetch only whole files
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # hollow weights are read in no time, so the threads would outrun quantizing
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
}

# Landlock, from linux/landlock.h: its three system calls, and the rights to write, make, remove, move and truncate.
CREATE_RULES, ADD_RULE, RESTRICT_SELF = 444, 445, 446
CHANGING_FILES = 0b111_1111_1111_0010
NO_NEW_PRIVILEGES = 38


def prepare(scratch: Path) -> dict[str, str]:
    """Fills the rehearsal's folder, and returns the environment variables that put it to use."""
    (scratch / "tmp").mkdir()
    (scratch / "files").mkdir()
    for name in os.listdir("/"):
        os.symlink(f"/./{name}", scratch / "files" / name)  # the layer's first stand-ins
    configs = {model.id.lower(): model.config for model in every_model() if model.config}
    (scratch / "catalogue.json").write_text(json.dumps(configs), encoding="utf-8")
    own_places = {"TMPDIR": str(scratch / "tmp"), "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
    return SWITCHED_OFF | own_places | {"VRAMLAB_SCRATCH": str(scratch)}


def confiner(folders: list[Path]) -> Callable[[], None]:
    """A second lock, for a program that goes round the C library: the kernel lets it write only in these folders."""
    libc = ctypes.CDLL(None)

    def confine() -> None:
        rules = libc.syscall(CREATE_RULES, struct.pack("Q", CHANGING_FILES), ctypes.c_size_t(8), 0)
        if rules < 0:  # Linux before 6.2
            return
        for folder in [*folders, Path("/dev"), Path("/proc")]:
            libc.syscall(ADD_RULE, rules, 1, struct.pack("=Qi", CHANGING_FILES, os.open(folder, os.O_PATH)), 0)
        libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        libc.syscall(RESTRICT_SELF, rules, 0)

    return confine
