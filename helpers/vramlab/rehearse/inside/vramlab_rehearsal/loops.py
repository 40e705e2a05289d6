"""Shortens the user's own training loop. It makes the first updates, then skips to the largest batch, and ends.

Every loop in the user's code comes through here. One in which no update is made runs as it always does.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from itertools import count
from math import prod
from typing import Any

from simulated_kernels import notes

from . import STEPS, largest

running: list["Loop"] = []
were_due: set[tuple[str, int]] = set()


def current_run() -> Any:
    """There is none until torch has been imported."""
    return getattr(sys.modules.get(f"{__package__}.progress"), "run", None)


def rehearsed(items: Iterable[Any] | None, may_end_early: bool) -> Iterator[Any]:
    return Loop(items, may_end_early).shortened()


def is_due(step: Any, period: Any, remainder: int) -> Any:
    """A loop evaluates or saves every so many steps. What has not been due yet is due once, in its last turn."""
    answer = step % period == remainder
    if not isinstance(answer, bool) or not any(loop.trains for loop in running):
        return answer
    run, frame = current_run(), sys._getframe(1)
    place = (frame.f_code.co_filename, frame.f_lineno)
    if run.is_cut_short and place not in were_due:
        answer |= run.planned_updates is None or period <= run.planned_updates * run.passes_per_update
    if answer:
        were_due.add(place)
    return answer


class Loop:
    def __init__(self, items: Iterable[Any] | None, may_end_early: bool) -> None:
        """A `while` loop has no items."""
        self.items = items
        self.may_end_early = may_end_early
        self.trains = False
        self.has_inner_training_loop = False
        self.run = current_run()
        self.optimizer_count = self.run.optimizer_count if self.run else 0

    def shortened(self) -> Iterator[Any]:
        remaining = count() if self.items is None else iter(self.items)
        if not self.optimizer_count:
            yield from remaining
            return
        running.append(self)
        try:
            yield from self.until_enough(remaining)
        finally:
            running.remove(self)

    def until_enough(self, remaining: Iterator[Any]) -> Iterator[Any]:
        from . import job

        run = self.run
        first_pass = run.passes
        first_update = updates = run.updates
        for turns, item in enumerate(remaining, start=1):
            if not run.is_in_a_trainer:
                job.see_padding(item)
            yield item
            has_trained = run.updates > updates and run.passes > first_pass
            if not has_trained or not self.is_the_same_job():
                continue
            updates = run.updates
            self.trains = True
            if self.has_inner_training_loop:
                if run.is_cut_short and self.counts_epochs(item):
                    return
                continue
            if updates == first_update + 1 and turns == self.length():  # it goes through the parts of one update
                continue

            for outer in running[: running.index(self)]:
                outer.trains = outer.has_inner_training_loop = True
            turns_per_update = turns / (updates - first_update)
            self.plan(self.length(), turns_per_update)
            if run.has_seen_enough(with_one_more=turns_per_update == 1) and self.can_skip(item):
                yield from self.skip_to_the_largest(remaining, item, turns, turns_per_update)
                return

    def is_the_same_job(self) -> bool:
        """A loop that makes its own optimizers, or trainers, goes through several jobs. Each of them must run."""
        run = self.run
        return current_run() is run and run.optimizer_count == self.optimizer_count and not run.is_in_a_trainer

    def counts_epochs(self, item: Any) -> bool:
        """A list may hold stages of growing length instead."""
        return isinstance(item, int) and not isinstance(self.items, list | tuple)

    def can_skip(self, item: Any) -> bool:
        """Of a list of settings, we cannot tell which is the largest."""
        return isinstance(item, int) or largest.size_of(item) > 0 or not isinstance(self.items, list | tuple)

    def skip_to_the_largest(self, remaining: Iterator[Any], item: Any, turns: int, per_update: float) -> Iterator[Any]:
        from . import job, timeline

        run = self.run
        has_batches = largest.size_of(item) > 0
        if has_batches or isinstance(self.items, list | tuple):
            found = largest.search(remaining)
            if has_batches and int(os.environ.get("WORLD_SIZE", 1)) > 1:
                notes.write_once("other_ranks_batches")
            left, last = found.batches, found.largest
            if found.is_complete:
                self.plan(turns + left, per_update)
        else:  # it only counts, and may have no end
            if len(set(job.batches)) > 1:
                notes.write_once("batches_unseen")
            last = next(remaining, None)
            left = 0 if last is None else 1
            if left and isinstance(self.items, range):
                last = self.items[-1]  # a loop often evaluates or saves in its last step

        if STEPS == "1" and per_update == 1:
            left = 0
        if left:
            timeline.move_to("train", run.updates + 1)
            timeline.is_largest_batch = has_batches
            run.is_cut_short = True
            yield last
        if left and per_update > 1:  # the second time it meets the gradients of the first
            yield last
        run.is_cut_short = run.planned_updates is None or run.updates < run.planned_updates

    def length(self) -> int | None:
        try:
            return len(self.items) if isinstance(self.items, Sized) else None
        except TypeError:  # a loader over a stream has the method, but no length
            return None

    def plan(self, turns: int | None, turns_per_update: float) -> None:
        """How many updates the real run makes, if the lengths of its loops tell."""
        outer_loops = [loop for loop in running if loop.has_inner_training_loop and loop.run is self.run]
        lengths = [turns, *(loop.length() for loop in outer_loops)]
        if None not in lengths and not any(loop.may_end_early for loop in (self, *outer_loops)):
            self.run.planned_updates = round(prod(filter(None, lengths)) / turns_per_update)
