"""Runs the settings that we write in transformers' `Trainer` or in TRL's trainers. torch's own allocator counts.

Neither our training step nor our meter takes part. `vramlab verify --full` uses this on the machine's own device.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import transformers
from torch.profiler import ProfilerActivity, profile
from transformers.integrations import sdpa_attention

from ..core.setup import Setup
from ..simulator import simulated_gpu
from ..trainers.trainer import Trainer
from ..trainers.trl import Trl
from .chatter import quiet
from .models import empty_model, weight_tensors
from .objectives import objective_file
from .objectives.in_trl import made_up_tokenizer
from .run import outside_torch, release_memory

STEPS = 2  # the optimizer's state exists from the second step on


class TrainerRun(NamedTuple):
    peak_bytes: int
    trainable_parameters: int
    step_seconds: float | None  # of the last step. On a CPU, counting slows it down
    reserved_bytes: int | None = None  # these two exist on a GPU
    process_bytes: int | None = None


def run_in_trainer(setup: Setup, trainer: type[Trainer]) -> TrainerRun:
    """Trains the setup's shape, with random weights and tokens, on one device. It downloads nothing."""
    assert trainer.write_config
    # The script may replace this function. Left in place, it would keep the script's model on the card.
    restoring = patch.object(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet(), restoring:
        with torch.device("cuda" if setup.gpu else "cpu"):  # a GPU draws the random weights far sooner
            model = empty_model(setup.replace(attention="sdpa"))
        model.save_pretrained("model")
        del model
        as_saved = setup.pinned().replace(model=f"{folder}/model", layers=None, vocab=None)
        names: dict[str, Any] = {}  # those that the script defines
        exec(trainer.write_config(as_saved), names)
        release_memory()
        # The trainers print progress bars and a summary of their own.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return _train(_trainer(setup, trainer, names), on_cuda=setup.gpu is not None)


def _trainer(setup: Setup, kind: type[Trainer], names: dict[str, Any]) -> Any:
    model = names["model"]
    args = names["args"]
    args.max_steps = STEPS
    args.save_strategy = "no"
    args.disable_tqdm = True
    args.dataloader_pin_memory = False
    if setup.objective != "sft":
        args.pad_to_multiple_of = None  # on an H100 TRL would round the lengths up to 128
        model.generation_config.update(eos_token_id=None, use_cache=True)  # every completion runs to its full length
        return names["make_trainer"](**objective_file(setup).data_for_trl(setup, model.config.vocab_size, STEPS))
    shape = (STEPS * setup.grad_accumulation * setup.batch_size, setup.seq_len)
    rows = torch.randint(1, model.config.vocab_size, shape, generator=torch.Generator().manual_seed(0)).tolist()
    if kind is Trl:
        import datasets
        import trl

        data = datasets.Dataset.from_dict({"input_ids": rows})
        return trl.SFTTrainer(model, args, train_dataset=data, processing_class=made_up_tokenizer(1))
    return transformers.Trainer(model, args, train_dataset=[{"input_ids": row, "labels": row} for row in rows])


def _train(trainer: Any, on_cuda: bool) -> TrainerRun:
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if on_cuda:
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    trainer.add_callback(Clock())
    trainable = sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad)
    if not on_cuda:
        models = filter(None, [trainer.model, getattr(trainer, "ref_model", None)])
        weights = {tensor.data_ptr(): tensor.nbytes for model in models for tensor in weight_tensors(model)}
        peak = sum(weights.values()) + _cpu_allocator_peak(trainer.train)
        return TrainerRun(peak, trainable, step_seconds=ends[-1] - ends[-2])
    torch.cuda.reset_peak_memory_stats()
    trainer.train()
    seconds = None if simulated_gpu() else ends[-1] - ends[-2]
    reserved = torch.cuda.max_memory_reserved()
    return TrainerRun(torch.cuda.max_memory_allocated(), trainable, seconds, reserved, reserved + outside_torch())


def _cpu_allocator_peak(work: Callable[[], object]) -> int:
    """The most that torch's CPU allocator held at once of what it handed out during `work()`."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        work()
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))
