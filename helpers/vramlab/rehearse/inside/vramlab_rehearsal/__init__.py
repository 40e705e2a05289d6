"""What `vramlab rehearse` adds to each Python process of the command. It needs only torch.

- timeline.py follows the stages, and progress.py the updates. holders.py and growth.py say what holds the memory.
- trainer.py and evaluation.py shorten a `Trainer`'s run to the parts that can kill it. users_code.py, loops.py and
  branches.py do that for a plain loop. ending.py notes how it ended.
- weights.py and hub.py give hollow weights, saving.py writes them, and ranks.py stands in for the other GPUs.
"""

import os
import sys
from importlib import import_module
from typing import Any

from simulated_kernels import notes
from simulated_kernels.imports import after_import

STEPS = os.environ.get("VRAMLAB_REHEARSAL_STEPS", "")  # a number, "all", or nothing
HAS_ONLY_RANK_0 = notes.IS_HOLLOW or "VRAMLAB_REHEARSAL_RANKS" in os.environ  # else real ranks can run on the CPU


def begin() -> None:
    if HAS_ONLY_RANK_0 and os.environ.get("RANK", "0") != "0":
        os._exit(0)  # a launcher started this rank. Rank 0 stands for all
    if STEPS != "all":
        import_module(f"{__name__}.users_code").rewrite_when_it_loads()
    if notes.IS_HOLLOW:
        for name in ("hub", "libraries"):  # these can be imported before torch is
            import_module(f"{__name__}.{name}")
    after_import("torch")(follow_the_run)


def follow_the_run(_: Any) -> None:
    names = ["timeline", "ending", "ranks"]
    if "ipykernel" not in sys.modules:  # a Jupyter kernel runs many jobs, one after the other
        names += ["progress", "trainer", "generation"]
    if notes.IS_HOLLOW:
        names += ["weights", "saving"]
    for name in names:
        import_module(f"{__name__}.{name}")
