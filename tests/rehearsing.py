"""Runs `vramlab rehearse` as a user does. VRAMLAB_CUDA_PYTHON names an environment in place of .venv-cuda."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

CUDA_PYTHON = Path(os.environ.get("VRAMLAB_CUDA_PYTHON", Path(__file__).parents[1] / ".venv-cuda" / "bin" / "python"))


class Done(NamedTuple):
    status: int
    answer: dict
    printed: str  # by the command

    @property
    def verdict(self):
        return self.answer["verdict"]

    @property
    def doubts(self):
        return " ".join(self.answer["not_checked"])


def run(folder, *arguments, **variables):
    """The environment with torch's CUDA build is active, and the hub is off."""
    active = {"PATH": f"{CUDA_PYTHON.parent}:{os.environ['PATH']}", "VIRTUAL_ENV": str(CUDA_PYTHON.parents[1])}
    command = [sys.executable, "-m", "vramlab", "rehearse", *map(str, arguments)]
    environment = os.environ | active | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"} | variables
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment, timeout=900)


def rehearse(folder, *arguments, gpu="T4", **variables):
    done = run(folder, "--gpu", gpu, "--json", *arguments, **variables)
    assert done.stdout, done.stderr
    return Done(done.returncode, json.loads(done.stdout), done.stderr)


def script(folder, *parts, name="train.py"):
    (folder / name).write_text("".join(map(dedent, parts)), encoding="utf-8")
    return name


def line_of(folder, text, name="train.py"):
    lines = (folder / name).read_text(encoding="utf-8").splitlines()
    return next(number for number, line in enumerate(lines, start=1) if text in line)


def contents(folder):
    """All that a rehearsal could change about the files in a folder."""
    found = {}
    for path in folder.rglob("*"):
        facts = path.lstat()
        found[path] = (facts.st_mode, facts.st_mtime_ns, facts.st_nlink, path.is_file() and path.read_bytes())
    return found
