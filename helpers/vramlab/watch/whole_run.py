"""What only a whole run shows on a CUDA card: memory that grows, and the evaluation's peak."""

from collections import deque
from itertools import pairwise
from statistics import mean
from typing import Any

import torch

from ..core.units import MiB
from ..simulator import source_on

LASTING_STEPS = 20  # a cache grows too, until it is full. Growth that lasts this long is called a leak
KEYS = (
    "growth_bytes_per_step",
    "full_by_step",
    "evaluation_peak_bytes",
    "evaluation_at_most_bytes",
    "out_of_memory_in",
)
_SMALLEST_RISE = MiB // 10  # the batches' own tokens differ by less


class WholeRun:
    """It reads the allocator's counters, and never resets them. It keeps no tensor."""

    def __init__(self, trainer: Any) -> None:
        args = trainer.args
        self.device = args.device
        self.source = source_on(args.device)
        self.state = trainer.state
        self.accumulation = args.gradient_accumulation_steps
        has_a_fix = trainer.preprocess_logits_for_metrics or args.eval_accumulation_steps or args.batch_eval_metrics
        self.gathers_logits = bool(trainer.compute_metrics) and not has_a_fix
        self.room = torch.cuda.mem_get_info(args.device)[0] + torch.cuda.memory_reserved(args.device)
        self.peaks = {"train": 0, "evaluate": 0}  # a stage that never moved CUDA's counter keeps its 0
        self.evaluation_at_most_bytes: int | None = None
        self.out_of_memory_in: str | None = None
        self.has_ended = False
        self._counter = self._read("peak")
        self._after_steps: deque[int] = deque(maxlen=LASTING_STEPS)  # each has the optimizer's state, and no gradients
        self._after_micro_batch = 0  # within one step, each has the gradients
        self._micro_rises: deque[int] = deque(maxlen=LASTING_STEPS)

    def micro_batch_ended(self) -> None:
        allocated = self._read("current")
        if self._after_micro_batch:
            self._micro_rises.append(allocated - self._after_micro_batch)
        self._after_micro_batch = allocated

    def step_ended(self, was_skipped: bool) -> None:
        self._credit_the_peak_to("train")
        self._after_micro_batch = 0
        if self._after_steps or not was_skipped:  # fp16 may skip the first updates: the optimizer has no state yet
            self._after_steps.append(self._read("current"))

    def evaluation_ended(self) -> None:
        self._credit_the_peak_to("evaluate")
        self.evaluation_at_most_bytes = max(self._counter, self.peaks["evaluate"])

    def end(self, out_of_memory_in: str | None) -> None:
        self.has_ended = True
        self.out_of_memory_in = out_of_memory_in
        self._counter = self._read("peak")

    @property
    def growth_bytes_per_step(self) -> int | None:
        """Bytes per step. It is 0 unless every recent step added some, and `None` while it is too early to say."""
        rises = [after - before for before, after in pairwise(self._after_steps)]
        per_step = 1
        if self.out_of_memory_in and len(rises) < 3 and self._micro_rises:
            rises = list(self._micro_rises)
            per_step = self.accumulation
        explains_the_end = self.out_of_memory_in and sum(rises) > self._counter / 100
        if len(rises) < 3 and not explains_the_end:
            return None
        return round(mean(rises) * per_step) if min(rises) >= _SMALLEST_RISE else 0

    @property
    def is_leaking(self) -> bool:
        return bool(self.growth_bytes_per_step) and (self.has_ended or len(self._after_steps) == LASTING_STEPS)

    @property
    def full_by_step(self) -> int | None:
        if not self.growth_bytes_per_step or self.out_of_memory_in:
            return None
        left = self.room - max(self.peaks["train"], self._after_steps[-1])
        return self.state.global_step + max(0, left) // self.growth_bytes_per_step + 1

    @property
    def evaluation_peak_bytes(self) -> int | None:
        return self.peaks["evaluate"] or None

    def _credit_the_peak_to(self, stage: str) -> None:
        counter = self._read("peak")
        if counter != self._counter:  # it is lower if the script has reset it
            self.peaks[stage] = max(self.peaks[stage], counter)
        self._counter = counter

    def _read(self, which: str) -> int:
        return torch.cuda.memory_stats(self.device)[f"allocated_bytes.all.{which}"]
