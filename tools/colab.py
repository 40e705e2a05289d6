"""Run the lessons and labs with Colab's Python and libraries, outside the checkout, each through its first cell.

python tools/colab.py [NAME ...]      `05` is a lesson, `lab05` its lab and solution; the default is everything

The libraries (several GB) are installed once and kept. Like Colab, which starts a new machine for each notebook,
this gives each one an empty folder and a new layer over those libraries, for the first cell to install into.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from opening import ROOT, stored_notebooks, with_source

VERSIONS = ROOT / "tools" / "colab-versions.txt"
PYTHON = "3.13"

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


def find_python(given: str | None) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    usual = [sys.executable, f"python{PYTHON}", *map(str, pyenv.glob(f"versions/{PYTHON}*/bin/python"))]
    for python in filter(None, map(shutil.which, [given] if given else usual)):
        if ask(python, "sysconfig.get_python_version()") == PYTHON:
            return python
    sys.exit(f"Colab has Python {PYTHON}, and none was found. Name one with --python.")


def colab_libraries(home: Path, python: str | None) -> Path:
    """The kept environment, built again only when its versions change."""
    environment, stamp = home / "libraries", home / "libraries" / VERSIONS.name
    if not stamp.exists() or stamp.read_bytes() != VERSIONS.read_bytes():
        print(f"Installing Colab's libraries in {environment} ...", flush=True)
        if environment.exists() and not (environment / "pyvenv.cfg").exists():
            sys.exit(f"{environment} exists and is not an environment. Give --home another folder.")
        subprocess.run([find_python(python), "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python_in(environment), "-m", "pip", "install", "--quiet", "-r", VERSIONS], check=True)
        shutil.copy(VERSIONS, stamp)
    return environment


def new_layer(libraries: Path, layer: Path) -> Path:
    """An environment that sees `libraries`. pip installs into the layer, and leaves them as they are."""
    subprocess.run([python_in(libraries), "-m", "venv", "--without-pip", layer], check=True)
    below, above = (ask(python_in(folder), "sysconfig.get_path('purelib')") for folder in (libraries, layer))
    Path(above, "colab.pth").write_text(f"import site; site.addsitedir({below!r})\n", encoding="utf-8")
    return python_in(layer)


def build_wheel(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("vramlab-*.whl"))


def _kernel(python: Path, specs: Path) -> AsyncKernelManager:
    (specs / "colab").mkdir(parents=True)
    path = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    spec = {"argv": [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"], "env": {"PATH": path}}
    (specs / "colab" / "kernel.json").write_text(json.dumps({**spec, "display_name": "Colab", "language": "python"}))
    return AsyncKernelManager(kernel_name="colab", kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(specs)]))


def run(path: Path, libraries: Path, source: str | Path, keep_at: Path) -> list[str]:
    """Run one notebook, and return what went wrong. `source` is a git URL, or a wheel to 'upload'."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = []
    notebook.cells[1].source = with_source(notebook.cells[1].source, source if isinstance(source, str) else "")
    notebook.cells.insert(2, nbformat.v4.new_code_cell(_UNTOUCHED))
    with tempfile.TemporaryDirectory() as scratch:
        python, content = new_layer(libraries, Path(scratch, "layer")), Path(scratch, "content")
        content.mkdir()
        if isinstance(source, Path):
            shutil.copy(source, content)
        client = NotebookClient(notebook, _kernel(python, Path(scratch, "kernels")), timeout=1800)
        try:
            client.execute(cwd=str(content), cleanup_kc=True)
            faults = faults_in(notebook, path)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            faults = [re.sub(r"\x1b\[[\d;]*m", "", str(error))]
    keep_at.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, keep_at)
    return faults


def faults_in(notebook: Any, path: Path) -> list[str]:
    """What a learner should not meet in a run that reached its end."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    # An error in a widget's callback is shown, but does not stop its cell.
    faults = [f"{output.ename}: {output.evalue}" for output in outputs if output.output_type == "error"]
    faults += [f"On stderr: {output.text}" for output in outputs if output.get("name") == "stderr"]
    if "labs" in path.parts[-3:-1]:
        text = "".join(output.get("data", {}).get("text/plain", "") for output in outputs)
        passed, total = (re.findall(r"\[(\d+) of (\d+) passed\]", text) or [("?", "")])[-1]
        if passed != (total if path.parent.name == "solutions" else "0"):
            faults.append(f"The summary says {passed} of {total} passed.")
    return faults


def chosen(names: list[str]) -> list[Path]:
    known = {path: ("" if path.parent.name == "notebooks" else "lab") + path.stem for path in stored_notebooks()}
    for name in names:
        if not any(other.startswith(name) for other in known.values()):
            sys.exit(f"No notebook starts with {name}. There are: {', '.join(dict.fromkeys(known.values()))}")
    return [path for path, name in known.items() if name.startswith(tuple(names or [""]))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    home = Path.home() / ".cache" / "vramlab-colab"
    parser.add_argument("--home", type=Path, default=home, help="for the libraries and the notebooks as they ran")
    parser.add_argument("--python", help=f"a Python {PYTHON} (default: this one, or one on PATH or in pyenv)")
    parser.add_argument(
        "--git", action="store_true", help="install the last commit by git URL, not a wheel of the files"
    )
    options = parser.parse_args()
    paths, home, failed = chosen(options.names), options.home.expanduser().resolve(), 0
    libraries = colab_libraries(home, options.python)
    os.environ.update(VRAMLAB_PROGRESS="0", PYDEVD_DISABLE_FILE_VALIDATION="1")  # the old kernel warns at length
    with tempfile.TemporaryDirectory() as scratch:
        source = ROOT.as_uri() if options.git else build_wheel(Path(scratch))
        for path in paths:
            started, name = time.perf_counter(), path.relative_to(ROOT)
            faults = run(path, libraries, source, home / "ran" / name)
            print(f"{'FAILED' if faults else 'ok':6} {name} ({time.perf_counter() - started:.0f} s)", flush=True)
            for fault in faults:
                print(fault, flush=True)
            failed += bool(faults)
    print(f"{len(paths) - failed} of {len(paths)} ran cleanly. Their outputs are in {home / 'ran'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
