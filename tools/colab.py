"""Colab's Python and libraries, on this machine. tools/on_a_card.py runs the course with them.

The libraries (several GB) are installed once and kept. A notebook's first cell installs into a new layer over them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = ROOT / "tools" / "colab-versions.txt"
PYTHON = "3.13"
# On Colab the first cell takes the newest of these. Here they keep our pins, so that a release cannot fail a change
# that has nothing to do with it. The weekly workflow tries the newest.
ADDED_BY_THE_CELL = ("bitsandbytes", "peft", "trl")

# Run after the first cell. Replacing one of these on Colab would need a restart.
_UNTOUCHED = """
import importlib.metadata as _metadata, sys as _sys, vramlab as _vramlab
assert _vramlab.__file__.startswith(_sys.prefix), "the first cell did not install this vramlab"
for _name in ("torch", "ipywidgets", "numpy", "matplotlib", "ipykernel", "ipython", "psutil"):
    assert not str(_metadata.distribution(_name).locate_file("")).startswith(_sys.prefix), f"{_name} was replaced"
"""


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def ask(python: Path | str, expression: str) -> str:
    code = f"import sys, sysconfig; print({expression})"
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip()


def find_python() -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    usual = [sys.executable, f"python{PYTHON}", *map(str, pyenv.glob(f"versions/{PYTHON}*/bin/python"))]
    for python in filter(None, map(shutil.which, usual)):
        if ask(python, "sysconfig.get_python_version()") == PYTHON:
            return python
    sys.exit(f"Colab has Python {PYTHON}, and none was found. Install it, and put python{PYTHON} on PATH.")


def colab_libraries(environment: Path) -> Path:
    """The kept environment, built again only when its versions change."""
    stamp = environment / VERSIONS.name
    if not stamp.exists() or stamp.read_bytes() != VERSIONS.read_bytes():
        print(f"Installing Colab's libraries in {environment} ...", flush=True)
        subprocess.run([find_python(), "-m", "venv", "--clear", environment], check=True)
        # With three signs, pip takes torch's build for CUDA even where an index also offers "+cpu".
        pins = [line.replace("==", "===") for line in VERSIONS.read_text().splitlines() if line[:1].isalpha()]
        subprocess.run([python_in(environment), "-m", "pip", "install", "--quiet", "--no-compile", *pins], check=True)
        shutil.copy(VERSIONS, stamp)
    return environment


def after_first_cell(cell: str, libraries: Path, wheel: Path, layer: Path) -> Path:
    """The Python of a new environment that sees `libraries`, and in which the cell has installed an uploaded wheel."""
    subprocess.run([python_in(libraries), "-m", "venv", "--clear", "--without-pip", layer], check=True)
    below, above = (ask(python_in(folder), "sysconfig.get_path('purelib')") for folder in (libraries, layer))
    Path(above, "colab.pth").write_text(f"import site; site.addsitedir({below!r})\n", encoding="utf-8")
    with tempfile.TemporaryDirectory() as content:
        shutil.copy(wheel, content)
        pins = [line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith(ADDED_BY_THE_CELL)]
        Path(content, "pins.txt").write_text("\n".join(pins), encoding="utf-8")
        settings = {**os.environ, "PIP_CONSTRAINT": "pins.txt"}
        subprocess.run([python_in(layer), "-c", cell + _UNTOUCHED], cwd=content, env=settings, check=True)
    return python_in(layer)


def build_wheel(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("vramlab-*.whl"))
