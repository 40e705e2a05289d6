# On Colab, this cell installs the course. Where it is installed already, it does nothing.
SOURCE = ""  # the course's git URL; or leave this empty, and upload vramlab-*.whl in the Files pane

import importlib.metadata
import importlib.util
import pathlib
import subprocess
import sys

if importlib.util.find_spec("vramlab") is None:
    wheels = sorted(w for place in (".", "/content") for w in pathlib.Path(place).glob("vramlab-*.whl"))
    if not (SOURCE or wheels):
        raise SystemExit(
            "Put the course's git URL in SOURCE, or upload its wheel. Then run this cell again."
        )
    url = "git+" + SOURCE.removeprefix("git+") if SOURCE else wheels[-1].resolve().as_uri()
    present = [name for name in ("torch", "ipywidgets", "numpy") if importlib.util.find_spec(name)]
    keep = [f"{name}=={importlib.metadata.version(name)}" for name in present]  # so no restart is needed
    print("Installing VRAM Lab, which takes a minute or two ...")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", f"vramlab[lessons] @ {url}", *keep]
    if (done := subprocess.run(pip, capture_output=True, text=True)).returncode:
        raise SystemExit(f"The install failed. Check SOURCE, then run this cell again.\n{done.stderr}")
    importlib.invalidate_caches()
