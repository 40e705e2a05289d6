"""Runs a command on a simulated card, and says whether it survives. docs/rehearse.md is the manual.

inside/ is what the command's own processes get. They write notes, and verdict.py reads them.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from .. import simulator
from ..catalog import Gpu
from ..core.errors import SetupError
from ..core.messages import say
from . import isolation
from .answer import Rehearsal
from .command import as_a_command, needs_another_torch
from .verdict import answer_from

INSIDE = Path(__file__).parent / "inside"


def rehearse(
    card: Gpu,
    command: list[str],
    *,
    n_gpus: int = 1,
    steps: str | None = None,
    compute: bool = False,
    snapshot: Path | None = None,
    output: IO[str] | None = None,
) -> Rehearsal:
    """`steps` is a number or "all". `output` takes what the command prints."""
    with ExitStack() as clean_up:
        # Jupyter kills its kernels. The notes' file has no name, so that nothing stays behind even then.
        file = clean_up.enter_context(tempfile.TemporaryFile())
        path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        scratch = None
        if snapshot or not compute:
            scratch = Path(clean_up.enter_context(tempfile.TemporaryDirectory(prefix="vramlab-"))).resolve()
            path = scratch / "notes"  # a confined command cannot reach our open files
            path.touch()

        variables = simulator.environment(card, n_gpus, path, is_hollow=not compute)
        variables["PYTHONPATH"] = f"{INSIDE}:{variables['PYTHONPATH']}"
        variables["VRAMLAB_REHEARSAL_FOLDER"] = os.getcwd()
        variables["VRAMLAB_REHEARSAL_STEPS"] = steps or ("all" if compute else "")
        if n_gpus > 1:
            variables |= _as_rank_0(n_gpus)
        if scratch and snapshot:
            variables["VRAMLAB_REHEARSAL_SNAPSHOT"] = str(scratch / "snapshot")
        confine = None
        if scratch and not compute:
            variables |= isolation.prepare(scratch)
            confine = isolation.confiner([scratch, Path(variables["VRAMLAB_SIMULATOR_CACHE"])])

        notes: dict[str, list[str]] = defaultdict(list)
        status = _run(as_a_command(command), variables, output, confine, notes["interrupted"])

        for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
            word, _, text = line.partition(" ")
            notes[word].append(text)
        if notes["wrong_torch"] and not notes["used_the_card"]:
            raise needs_another_torch(notes["wrong_torch"][0])
        if scratch and snapshot and (scratch / "snapshot").exists():
            shutil.move(scratch / "snapshot", snapshot)
        return answer_from(notes, card, n_gpus, status, compute)


def _as_rank_0(n_gpus: int) -> dict[str, str]:
    """What torchrun would set. If the command is itself a launcher, it sets them again."""
    counts = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "VRAMLAB_REHEARSAL_RANKS"], str(n_gpus))
    return counts | {"RANK": "0", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


def _run(
    command: list[str],
    variables: dict[str, str],
    output: IO[str] | None,
    first: Callable[[], None] | None,
    signals: list[str],
) -> int:
    """`first` is called in the new process. `signals` gets the names of those that arrive meanwhile."""
    try:
        process = subprocess.Popen(command, env=variables, stdout=output, preexec_fn=first)
    except OSError as error:
        raise SetupError(
            say(
                "Cannot run {program!r} ({reason}). Give the command as you would type it, as in `-- python train.py`.",
                program=command[0],
                reason=error.strerror,
            )
        ) from None

    def on_signal(number: int, _: object) -> None:
        signals.append(signal.Signals(number).name)
        if number != signal.SIGINT:  # Ctrl-C reaches the command too, so leave it to answer: Jupyter asks first
            process.terminate()

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        return process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
