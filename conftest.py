"""Settings for every test, and for the kernels that nbval starts."""

import os

os.environ["VRAMLAB_PROGRESS"] = "0"  # a progress bar is an output that never repeats

collect_ignore_glob = ["notebooks/source/*", "notebooks/.ipynb_checkpoints/*"]

# The stored outputs come from a CPU. VRAMLAB_TEST_GPU=1 shows the card to the tests that need one.
if not os.environ.get("VRAMLAB_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
