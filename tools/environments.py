"""Python environments with other libraries than the course's, kept in the user's cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vramlab" / "environments"


def python_with(versions: dict[str, str]) -> Path:
    """uv shares one torch between all environments. With pip, each takes about 7 GB."""
    pins = [f"{name}=={version}" for name, version in sorted(versions.items())]
    folder = CACHE / "_".join(pins).replace("==", "-")
    python = folder / "bin" / "python"
    if (folder / "complete").exists():
        return python

    if uv := shutil.which("uv"):
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", python, *pins], check=True)
        # uv compiles nothing, and a rehearsal throws away what it compiles.
        own_cache = os.environ | {"HF_HOME": str(folder)}  # an old transformers writes there when it is imported
        subprocess.run([python, "-c", "import peft, transformers.trainer"], check=True, env=own_cache)
    else:
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
    (folder / "complete").touch()
    return python
