"""The command `vramlab rehearse`."""

import argparse
import json
import os
import sys
from pathlib import Path

from ..catalog import find_gpu
from ..core.errors import SetupError
from ..core.messages import later, say

HELP = later("Run your script on a simulated NVIDIA card, with no weights, and see if it fits. This runs your code.")
EXIT_STATUS = {"fits": 0, "oom": 1, "unknown": 2}
MOST_GPUS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gpu", required=True, metavar="CARD", help=say("the card to simulate, such as T4 or H100"))
    add("--n-gpus", type=int, default=1, metavar="N", help=say("run as rank 0 of this many"))
    add("--steps", metavar="N|all", help=say("how many updates to make; by default three, and more if memory grows"))
    add("--snapshot", type=Path, metavar="FILE", help=say("save torch's memory snapshot, for pytorch.org/memory_viz"))
    add("--compute", action="store_true", help=say("run it whole, with real weights and real files: for small models"))
    add("command", nargs="+", metavar="COMMAND", help=say("a .py or .ipynb file; or after --, any command"))


def run(options: argparse.Namespace) -> int:
    from ..rehearse import rehearse
    from ..rehearse.text import as_text

    card = find_gpu(options.gpu)
    _check(options)
    rehearsal = rehearse(
        card,
        options.command,
        n_gpus=options.n_gpus,
        steps=options.steps,
        compute=options.compute,
        snapshot=options.snapshot,
        output=sys.stderr if options.json else None,
    )
    if options.json:
        print(json.dumps(rehearsal.to_dict()))
    else:
        print(f"\n{as_text(rehearsal)}", file=sys.stderr if options.compute else sys.stdout)
    return EXIT_STATUS[rehearsal.verdict]


def _check(options: argparse.Namespace) -> None:
    if not 1 <= options.n_gpus <= MOST_GPUS:
        raise SetupError(say("--n-gpus takes a number from 1 to {most:,}.", most=MOST_GPUS))
    steps = options.steps
    if steps not in (None, "all") and not (steps.isdecimal() and int(steps) > 0):
        raise SetupError(say("--steps takes a number from 1 up, or `all`, and not {value!r}.", value=steps))
    if not options.snapshot:
        return
    if os.path.lexists(options.snapshot):
        raise SetupError(say("{file} exists already. Give --snapshot a new name.", file=options.snapshot))
    if not os.access(options.snapshot.parent, os.W_OK):
        raise SetupError(
            say("Cannot write in {folder}. Give --snapshot another folder.", folder=options.snapshot.parent)
        )
