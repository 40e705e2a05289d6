"""Compiles cuda/*.c into one library, once."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ..core.errors import Unsupported
from ..core.messages import say

SOURCES = Path(__file__).parent / "cuda"
LIBRARY = "libcuda.so.1"  # the driver's name, so that whatever looks for the driver finds ours
OTHER_NAMES = ("libcuda.so", "libnvidia-ml.so.1")


def built_folder() -> Path:
    """The folder that holds the library. Each version of the sources has its own, in the user's cache."""
    from filelock import FileLock

    if sys.platform != "linux":
        raise Unsupported(
            say("The simulated GPU needs Linux. On Windows, use WSL. On a Mac, use a Linux container or Colab.")
        )
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir()))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "vramlab" / f"simulator-{platform.machine()}-{hashlib.sha256(sources).hexdigest()[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / LIBRARY).exists():
                _compile(folder)
    except OSError as error:
        raise Unsupported(
            say(
                "Cannot build the simulated GPU in {folder} ({reason}). "
                "Set XDG_CACHE_HOME to a folder that you can write to.",
                folder=folder,
                reason=error.strerror,
            )
        ) from None
    return folder


def _compile(folder: Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise Unsupported(
            say(
                "The simulated GPU needs a C compiler, and there is no {compiler!r}. On Debian or Ubuntu, run "
                "`sudo apt install build-essential`. To use another compiler, set CC.",
                compiler=compiler[0],
            )
        )
    unfinished = folder / "unfinished.so"
    options = ["-O2", "-U_FORTIFY_SOURCE", "-w", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", str(unfinished)]
    command = [*compiler, *options, *map(str, sorted(SOURCES.glob("*.c"))), "-ldl", "-lpthread"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unsupported(
            say(
                "The C compiler could not build the simulated GPU. On Debian or Ubuntu, `sudo apt install "
                "build-essential` brings all that it needs. It said:\n{output}",
                output=done.stderr.strip(),
            )
        )
    for name in OTHER_NAMES:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(LIBRARY)
    unfinished.rename(folder / LIBRARY)  # last, so that a build that was cut off is done again
