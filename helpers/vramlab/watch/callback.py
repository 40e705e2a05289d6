"""`Watch`: a callback for transformers' `Trainer` that says what really took effect, and what it took."""

import inspect
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from tqdm.auto import tqdm
from transformers import Trainer, TrainerCallback

from ..bench.chatter import in_one_line
from ..bench.machine import this_gpu
from ..core.errors import SetupError, Unsupported
from ..core.messages import say
from ..core.setup import Setup
from . import in_effect, text
from .findings import Findings, Step
from .prediction import Prediction, predict
from .probes import GuestMeter, Probe, batch_of
from .whole_run import KEYS, WholeRun

_PROBED_STEPS = 2  # these carry the hooks and the meter, so they are never timed


def _harmless(method: Callable[..., None]) -> Callable[..., None]:
    """Whatever goes wrong in a method becomes a note. It never reaches the training."""

    @wraps(method)
    def guarded(self: "Watch", *args: Any, **kwargs: Any) -> None:
        self._noting_failures(method)(self, *args, **kwargs)

    return guarded


class Watch(TrainerCallback):
    """`Trainer(..., callbacks=[Watch()])` prints one report after the first `steps` steps.

    On a CUDA card it later adds a note on memory that keeps growing, and one on the evaluation's peak.
    """

    def __init__(self, steps: int = 5) -> None:
        if type(steps) is not int or steps < 1:
            raise SetupError(
                say(
                    "steps={steps!r} is not valid. Use a whole number from 1 up, and 3 or more for a time.", steps=steps
                )
            )
        self._steps_wanted = steps
        self._patches = ExitStack()
        self._folder = TemporaryDirectory()
        self._forget()

    def _forget(self) -> None:
        self._patches.close()  # an earlier run may have been interrupted
        self._trainer: Any = None  # these three are set only while we watch, so that they keep no model alive
        self._probe: Probe | None = None
        self._meter: GuestMeter | None = None
        self._steps: list[Step] = []
        self._ended_at: float | None = None
        self._mishaps: list[str] = []  # notes on our own failures, and on an error that ended the training
        self._has_reported = False
        self._found: Findings | None = None
        self._prediction = Prediction()
        self._run: WholeRun | None = None  # only on CUDA
        self._told: set[str] = set()  # the topics of the whole run that have been printed

    @property
    def setup(self) -> Setup | None:
        """The step that the prediction is for."""
        return self._prediction.setup

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON can hold it. docs/watch.md lists the keys."""
        if self._found is None:
            return {"steps": 0, "notes": self._notes()}
        of_the_run = {key: getattr(self._run, key) if self._run else None for key in KEYS}
        return {**self._found.to_dict(), **self._prediction.to_dict(), **of_the_run, "notes": self._notes()}

    def __repr__(self) -> str:
        return text.as_text(self._found, self._prediction, self._run, self._notes())

    def _notes(self) -> list[str]:
        last = [*self._mishaps, *text.news(self._run).values()]
        if self._found is None:
            return last
        return [*text.waste(self._found), *text.limits_of_the_figures(self._found, self._prediction), *last]

    @_harmless
    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        self._forget()
        self._device = args.device
        trainer = _calling_trainer()
        # Hooks and the meter would break a compiled graph into pieces, and so change the run.
        if not in_effect.is_compiled(trainer):
            self._probe = Probe(trainer.model, self._device.type, self._noting_failures)
        # No callback sees a batch, or hears of an error. So these two calls are wrapped while we watch.
        self._patches.enter_context(patch.object(trainer, "training_step", self._micro_batch(trainer.training_step)))
        self._patches.enter_context(patch.object(trainer.optimizer, "step", self._watched(trainer.optimizer.step)))
        self._trainer = trainer
        if self._is_cuda:
            self._run = WholeRun(trainer)
            self._patches.enter_context(patch.object(trainer, "evaluate", self._watched(trainer.evaluate, "evaluate")))

    @_harmless
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        if not self._trainer:
            return
        step = Step(is_probed=len(self._steps) < _PROBED_STEPS)
        self._steps.append(step)
        self._highest_before = torch.cuda.max_memory_allocated(self._device) if self._is_cuda else 0
        self._began_at = self._now()
        if self._ended_at:
            step.waited = self._began_at - self._ended_at
        if step.is_probed and self._can_meter():
            self._meter = GuestMeter(self._trainer.model, in_effect.optimizer_of(self._trainer))

    def _can_meter(self) -> bool:
        """Other kinds of attention, such as FlexAttention, are compiled too."""
        config = getattr(self._trainer.model, "config", None)
        has_plain_attention = getattr(config, "_attn_implementation", "eager") in ("eager", "sdpa")
        return self._device.type == "cpu" and self._probe is not None and has_plain_attention

    @_harmless
    def on_substep_end(self, *_: Any, **__: Any) -> None:
        if self._run:
            self._run.micro_batch_ended()

    @_harmless
    def on_step_end(self, *_: Any, optimizer: Any = None, **__: Any) -> None:
        if self._run:
            self._run.step_ended(was_skipped=getattr(optimizer, "step_was_skipped", False))
            self._tell_news()
        if self._trainer:
            self._read_counters(self._steps[-1])
            if len(self._steps) >= self._steps_wanted:
                self._report()
            else:
                self._ended_at = self._now()

    @_harmless
    def on_evaluate(self, *_: Any, **__: Any) -> None:
        if self._run:
            self._run.evaluation_ended()
            self._tell_news()

    @_harmless
    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._finish()

    @_harmless
    def _read_counters(self, step: Step) -> None:
        if not step.is_probed:
            step.seconds = self._now() - self._began_at
        meter = self._meter
        self._meter = None
        if self._is_cuda:  # never reset: the script may read this counter too
            step.peak_bytes = torch.cuda.max_memory_allocated(self._device)
            step.raised_the_peak = step.peak_bytes > self._highest_before
            step.reserved_bytes = torch.cuda.max_memory_reserved(self._device)
        elif meter:
            step.peak_bytes = meter.peak()

    @_harmless
    def _finish(self, error: BaseException | None = None, stage: str = "train") -> None:
        self._patches.close()
        if self._run:
            self._run.end(stage if isinstance(error, torch.OutOfMemoryError) else None)
        if self._has_reported:
            self._tell_news()
            return
        if error and stage == "train":
            self._mishaps.append(text.stopped(type(error).__name__, self._steps))
        self._report()

    @_harmless
    def _report(self) -> None:
        trainer = self._trainer
        probe = self._probe
        self._trainer = self._probe = self._meter = None
        self._has_reported = True
        self._told.update(text.news(self._run))
        if not self._run:
            self._patches.close()
        if trainer and self._steps:
            self._summarise(trainer, probe)
        if not trainer or trainer.is_world_process_zero():
            tqdm.write(repr(self))

    @_harmless
    def _tell_news(self) -> None:
        """After the report, each topic is printed once."""
        if not (self._has_reported and self._run and self._run.state.is_world_process_zero):
            return
        for topic, note in text.news(self._run).items():
            if topic not in self._told:
                self._told.add(topic)
                tqdm.write(text.wrapped(say("Watch: {note}", note=note)))

    @_harmless
    def _summarise(self, trainer: Any, probe: Probe | None) -> None:
        card = this_gpu() if self._is_cuda else None
        self._found = Findings(trainer, card, self._steps, probe)
        self._prediction = predict(trainer, card, probe, self._found, Path(self._folder.name))

    def _micro_batch(self, training_step: Callable[..., Any]) -> Callable[..., Any]:
        watched = self._watched(training_step)

        def wrapper(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            with ExitStack() as hooks:
                self._look_at(inputs, hooks)
                return watched(model, inputs, *args, **kwargs)

        return wrapper

    @_harmless
    def _look_at(self, inputs: Any, hooks: ExitStack) -> None:
        if self._has_reported:
            return
        step = self._steps[-1]
        batch = batch_of(inputs) if "input_ids" in inputs else None
        if batch:
            step.batches.append(batch)
        if step.is_probed and self._probe:
            hooks.enter_context(self._probe.attached(batch))

    def _watched(self, work: Callable[..., Any], stage: str = "train") -> Callable[..., Any]:
        @wraps(work)  # a learning-rate scheduler looks for its own mark on optimizer.step
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                with self._meter or nullcontext():
                    return work(*args, **kwargs)
            except BaseException as error:  # out of memory, above all: that is when the report is wanted most
                self._finish(error, stage)
                raise

        return wrapper

    def _noting_failures(self, work: Callable[..., object]) -> Callable[..., None]:
        def guarded(*args: Any, **kwargs: Any) -> None:
            try:
                work(*args, **kwargs)
            except Exception as error:
                reason = in_one_line(error)
                note = say("Watch could not read something ({error}). The training is unaffected.", error=reason)
                if note not in self._mishaps:
                    self._mishaps.append(note)

        return guarded

    @property
    def _is_cuda(self) -> bool:
        return self._device.type == "cuda"

    def _now(self) -> float:
        if self._device.type != "cpu":  # a GPU runs asynchronously
            torch.accelerator.synchronize(self._device)
        return time.perf_counter()


def _calling_trainer() -> Any:
    """A callback is handed the model and the optimizer, but not the trainer that calls it."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        caller = frame.f_locals.get("self")
        if isinstance(caller, Trainer):
            return caller
    raise Unsupported(say("No transformers Trainer is running."))
