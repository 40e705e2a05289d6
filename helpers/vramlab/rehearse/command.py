"""From what the user typed to a command, in an environment that has torch's CUDA build."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..core.errors import SetupError, Unsupported
from ..core.files import CLONE
from ..core.messages import later, say

# Importing torch would take seconds.
HAS_CUDA = """import importlib.util as u, os.path as p, sys
sys.exit(not p.exists(p.dirname(u.find_spec("torch").origin) + "/lib/libtorch_cuda.so"))"""


def as_a_command(words: list[str]) -> list[str]:
    file = Path(words[0])
    if file.suffix.lower() == ".sh" and not shutil.which(file):
        return ["bash", *words]
    if file.suffix.lower() not in (".py", ".ipynb"):
        return words
    if not file.is_file():
        raise SetupError(say("There is no file {file}. Give the path of your script or notebook.", file=file))
    if file.suffix.lower() == ".py":
        return [_python(), *words]
    try:
        json.loads(file.read_bytes())["cells"]
    except (ValueError, LookupError, TypeError):
        raise SetupError(say("{file} is not a notebook. Open it in Jupyter, and save it again.", file=file)) from None
    return [_python(), "-m", "vramlab_rehearsal.notebook", *words]


def _python() -> str:
    """The first that can run on the card: of the active environment, of vramlab's own, on PATH, or the course's."""
    on_path = shutil.which("python")
    active = on_path if "VIRTUAL_ENV" in os.environ else None
    of_the_course = shutil.which(CLONE / ".venv-cuda" / "bin" / "python") if CLONE else None
    for python in filter(None, [active, sys.executable, on_path, of_the_course]):
        if subprocess.run([python, "-c", HAS_CUDA], capture_output=True).returncode == 0:
            return str(python)
    return active or sys.executable  # it will say what is missing


def needs_another_torch(note: str) -> Unsupported:
    version, _, python = note.partition(" ")
    if version == "none":
        problem = later(
            "The simulated GPU needs torch 2.10 or later, built for CUDA 12 or 13, and {python} has no torch."
        )
    else:
        problem = later(
            "The simulated GPU needs torch 2.10 or later, built for CUDA 12 or 13, and {python} has torch {version}."
        )
    advice = say(
        "In a clone, `python course.py setup --simulator` makes the environment .venv-cuda: activate it, and run "
        "this again. Elsewhere, install torch from PyPI."
    )
    return Unsupported(f"{say(problem, python=python, version=version)} {advice}")
