"""Shortens a run of transformers' `Trainer`, and so of TRL, LLaMA-Factory and all else that is built on it.

It makes the first updates, one with the largest batch, one evaluation and one save. Then the script goes on.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

import torch
from simulated_kernels import notes
from simulated_kernels.imports import after_import, around

from . import STEPS, growth, job, largest, progress, timeline
from .evaluation import ShortEvaluation

FIRST_MICRO_BATCHES = 2  # the second meets the gradients of the first. Those after it add nothing new

trainings: "weakref.WeakKeyDictionary[Any, ShortTraining]" = weakref.WeakKeyDictionary()


@after_import("transformers.trainer")
def follow_every_trainer(module: Any) -> None:
    callback = type("Rehearsal", (ShortTraining, module.TrainerCallback), {})

    @around(module.Trainer, "__init__")
    def follow(initialise: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        initialise(trainer, *args, **kwargs)
        trainings[trainer] = callback(trainer)
        trainer.add_callback(trainings[trainer])
        enclose_the_methods(trainer.__class__)
        job.see_trainer(trainer)


@cache
def enclose_the_methods(kind: Any) -> None:
    """On the trainer's own class, so that ours enclose those that it overrides."""
    for method in ("evaluate", "predict"):
        timeline.name_the_stage(kind, method, "evaluate")
    for method in ("_save_checkpoint", "save_model"):
        timeline.name_the_stage(kind, method, "save")

    def enclose(method: str, ours: Callable[..., Any]) -> None:
        @around(kind, method)
        def enclosed(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
            if type(trainer) is not kind or trainer not in trainings:  # a subclass has called its parent's
                return original(trainer, *args, **kwargs)
            return ours(trainings[trainer], partial(original, trainer), *args, **kwargs)

    if hasattr(kind, "get_batch_samples"):
        enclose("get_batch_samples", ShortTraining.batches_of_an_update)
    enclose("training_step", ShortTraining.micro_batch)
    if STEPS != "all" and notes.IS_HOLLOW:
        enclose("evaluation_loop", ShortTraining.evaluation_loop)
        enclose("prediction_step", ShortTraining.evaluation_batch)


class ShortTraining:
    def __init__(self, trainer: Any) -> None:
        self.trainer = weakref.proxy(trainer)  # `del trainer` must still free its model
        self.evaluation: ShortEvaluation | None = None
        self.is_last_update = False
        self.micro_batches = 0  # in this update
        self.loss: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.loader = others["train_dataloader"]
        self.is_last_update = False
        progress.run.is_in_a_trainer = True
        progress.run.planned_updates = state.max_steps - state.global_step
        progress.run.passes_per_update = args.gradient_accumulation_steps

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        if hasattr(self.trainer, "get_batch_samples"):
            return
        # Before transformers 4.46 there is no place to put another batch in.
        self.micro_batches = 0
        self.is_last_update = STEPS != "all" and progress.run.has_seen_enough(with_one_more=True)
        if self.is_last_update:
            notes.write_once("batches_unseen")

    def batches_of_an_update(self, fetch: Any, epoch: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        run = progress.run
        timeline.move_to("train", run.updates + 1)
        batches, token_count = fetch(epoch, *args, **kwargs)
        self.micro_batches = 0
        for batch in batches:
            job.see_padding(batch)
        is_the_end = self.trainer.state.global_step + 1 >= self.trainer.state.max_steps
        self.is_last_update = STEPS != "all" and (is_the_end or run.has_seen_enough(with_one_more=True))
        if self.is_last_update and batches:
            found = largest.search(self.all_batches(epoch))
            timeline.is_largest_batch = True
            run.is_cut_short = not is_the_end
            if found.size > max(map(largest.size_of, batches)):
                batches[0] = found.largest  # GRPO generates for the first
                batches[-1] = found.largest
            else:
                batches.sort(key=largest.size_of)
        return batches, token_count

    def all_batches(self, epoch: Iterator[Any]) -> Iterator[Any]:
        """Those of every rank, as far as the real run goes in its first epoch."""
        args, loader = self.trainer.args, self.loader
        count = self.trainer.state.max_steps * args.gradient_accumulation_steps
        sampler = getattr(loader, "batch_sampler", None)
        if sampler is None or isinstance(loader.dataset, torch.utils.data.IterableDataset):
            yield from islice(epoch, count)
            return
        if type(sampler).__module__ == "accelerate.data_loader":  # it picks this rank's from those of another sampler
            sampler, count = sampler.batch_sampler, count * args.world_size
        elif args.world_size > 1:
            notes.write_once("other_ranks_batches")
        for rows in largest.longest_first(loader.dataset, list(islice(sampler, count))):
            yield loader.collate_fn([loader.dataset[row] for row in rows])

    def micro_batch(self, training_step: Any, *args: Any, **kwargs: Any) -> Any:
        self.micro_batches += 1
        if self.adds_nothing():
            return self.loss
        with timeline.during("train", progress.run.updates + 1):
            self.loss = training_step(*args, **kwargs)
        return self.loss

    def adds_nothing(self) -> bool:
        if STEPS == "all" or not notes.IS_HOLLOW or self.micro_batches <= FIRST_MICRO_BATCHES:
            return False
        makes_the_update = self.trainer.accelerator.sync_gradients
        counts_its_steps = "generate" in timeline.most_allocated  # GRPO generates again after a number of them
        return not (makes_the_update or counts_its_steps or growth.rising(progress.run.after_passes))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        run = progress.run
        if run.passes > run.passes_at_last_update:
            notes.write_once("skipped_update")
            self.is_last_update = STEPS != "all"
        if not self.is_last_update:
            return
        run.is_cut_short = state.global_step < state.max_steps
        control.should_training_stop = True
        control.should_evaluate |= args.eval_strategy == "steps"
        control.should_save |= args.save_strategy == "steps"

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate |= self.is_last_update and args.eval_strategy == "epoch"  # even with eval_delay

    def on_train_end(self, *_: Any, **__: Any) -> None:
        progress.run.is_in_a_trainer = False
        progress.run.optimizer_count += 1  # a loop around the trainer goes through several jobs

    def evaluation_loop(self, loop: Any, *args: Any, **kwargs: Any) -> Any:
        self.evaluation = ShortEvaluation(self.trainer)
        try:
            return loop(*args, **kwargs)
        finally:
            self.evaluation = None

    def evaluation_batch(self, prediction_step: Any, *args: Any, **kwargs: Any) -> Any:
        if self.evaluation is None:
            return prediction_step(*args, **kwargs)
        return self.evaluation.batch(prediction_step, *args, **kwargs)
