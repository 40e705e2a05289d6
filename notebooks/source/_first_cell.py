# On Colab, this cell installs the course. Where it is installed already, it does nothing.
# SOURCE says where the course comes from: its git URL, or the path of its wheel.
SOURCE = ""

import importlib.metadata
import importlib.util
import pathlib
import subprocess
import sys
import warnings

if not getattr(importlib.util.find_spec("vramlab"), "origin", None):  # a mere folder of that name has none
    warnings.filterwarnings("ignore", "To exit: use")  # IPython's remark on SystemExit
    wheels = sorted(w for place in (".", "/content") for w in pathlib.Path(place).glob("vramlab-*.whl"))
    url = SOURCE.strip() or (str(wheels[-1]) if wheels else "")
    if not url:
        raise SystemExit(
            "Where is the course? Paste its git URL between the quotes after SOURCE, at the top of this cell.\n"
            "Or, if you were given a file named vramlab-...whl, upload it in the Files pane on the left.\n"
            "Then run this cell again."
        )
    if pathlib.Path(url).exists():
        url = pathlib.Path(url).resolve().as_uri()
    elif not url.endswith(".whl"):
        url = "git+" + url.removeprefix("git+")
    present = [name for name in ("torch", "ipywidgets", "numpy") if importlib.util.find_spec(name)]
    keep = [f"{name}=={importlib.metadata.version(name)}" for name in present]  # so no restart is needed
    print("Installing VRAM Lab, which takes a minute or two ...")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input"]
    done = subprocess.run([*pip, f"vramlab[lessons] @ {url}", *keep], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"The install failed. Check SOURCE, then run this cell again.\n{done.stderr}")
    importlib.invalidate_caches()
