"""Record Liger's real loss for lesson 13, and then build the lesson as a machine without Liger runs it.

python tools/liger_recording.py      Linux only. Liger and Triton are installed in a temporary folder
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIGER = ["liger-kernel==0.8.7", "triton==3.9.0"]

if __name__ == "__main__":
    build = [sys.executable, str(Path(__file__).with_name("build_notebooks.py")), "13"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *LIGER])
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        subprocess.check_call(build, env=os.environ | {"PYTHONPATH": path})
    subprocess.check_call(build)
