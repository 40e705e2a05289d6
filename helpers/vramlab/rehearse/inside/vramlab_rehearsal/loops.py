"""Shortens the user's own training loop. It makes the first updates, then skips to the largest batch, and ends.

Of a loop over epochs, the first and the last run. Every loop in the user's code comes through here. One in which no
update is made runs as it always does. This file loads before torch does, so it imports our other files late.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from itertools import count, islice
from math import ceil, prod
from typing import Any

from simulated_kernels import notes

from . import STEPS, largest

MOST_TURNS_TO_RUN = 50  # if a loop is this short, and we cannot search its batches, all of it runs

running: list["Loop"] = []
numbers = count(1)
training: set[int] = set()  # the numbers of the loops in which an update was made


def current_run() -> Any:
    """There is none until torch has been imported."""
    return getattr(sys.modules.get(f"{__package__}.progress"), "run", None)


def rehearsed(items: Iterable[Any] | None, may_end_early: bool) -> Iterator[Any]:
    return Loop(items, may_end_early).shortened()


class Loop:
    def __init__(self, items: Iterable[Any] | None, may_end_early: bool) -> None:
        """A `while` loop has no items."""
        self.items = items
        self.may_end_early = may_end_early
        self.turns = 0
        self.turns_per_update = 1.0
        self.number = next(numbers)
        self.has_inner_training_loop = False
        self.sizes: set[int] = set()  # of its items so far
        self.run = current_run()
        self.optimizer_count = self.run.optimizer_count if self.run else 0

    def shortened(self) -> Iterator[Any]:
        self.remaining = count() if self.items is None else iter(self.items)
        if not self.optimizer_count:
            # With `yield from`, a `break` would close the user's file or generator.
            for item in self.remaining:  # noqa: UP028
                yield item
            return
        running.append(self)
        try:
            yield from self.until_enough()
        finally:
            running.remove(self)

    def until_enough(self) -> Iterator[Any]:
        from . import job

        run = self.run
        first_pass = run.passes
        first_update = updates = run.updates
        for item in self.remaining:
            self.turns += 1
            if not run.is_in_a_trainer:
                job.see_padding(item)
            yield item
            if run.passes == first_pass or not self.is_the_same_job():
                continue
            self.sizes.add(largest.size_of(item))
            if run.updates == updates:
                continue
            updates = run.updates
            training.add(self.number)
            if self.has_inner_training_loop:
                # A list may hold stages of growing length, and not epochs.
                has_seen_enough = run.is_cut_short or run.has_seen_enough(with_one_more=False)
                if has_seen_enough and isinstance(item, int) and not isinstance(self.items, list | tuple):
                    yield from self.last_epoch()
                    return
            elif updates > first_update + 1 or self.turns != self.length():  # else it goes through one update's parts
                self.turns_per_update = self.turns / (updates - first_update)
                self.plan(self.length())
                if run.has_seen_enough(with_one_more=self.turns_per_update == 1) and self.can_skip(item):
                    yield from self.last_turns(item)
                    return

    def is_the_same_job(self) -> bool:
        """A loop that makes its own optimizers, or trainers, goes through several jobs. Each of them must run."""
        run = self.run
        return current_run() is run and run.optimizer_count == self.optimizer_count and not run.is_in_a_trainer

    def hides_its_batches(self) -> bool:
        """Its items are steps, or indices: they do not change in size, although the model's inputs do."""
        input_sizes = {self.run.input_sizes[one] for one in range(self.run.passes)}
        return len(self.sizes) == 1 and len(input_sizes) > 1

    def can_skip(self, item: Any) -> bool:
        if isinstance(self.items, list | tuple) and self.sizes == {0}:
            can_skip = isinstance(item, int)  # of a list of settings, we cannot tell which is the largest
        else:
            can_skip = bool(STEPS) or not self.hides_its_batches() or (self.length() or sys.maxsize) > MOST_TURNS_TO_RUN
        if not can_skip:
            self.run.spare_updates += 1
        return can_skip

    def last_turns(self, item: Any) -> Iterator[Any]:
        from . import timeline

        run = self.run
        are_indices = getattr(item, "ndim", None) == 1 and "int" in str(item.dtype) and len(self.sizes) == 1
        has_batches = self.sizes != {0} and not are_indices
        has_made_its_only_update = STEPS == "1" and self.turns_per_update == 1
        last_items = [] if has_made_its_only_update else self.last_item(item, has_batches)
        for last in last_items:
            timeline.move_to("train", run.updates + 1)
            timeline.is_largest_batch = has_batches and not self.hides_its_batches()
            run.is_cut_short = True
            passes, updates = run.passes, run.updates
            yield last
            if run.passes == passes and has_batches:
                notes.write_once("largest_skipped")
            # With accumulation it comes again, to meet its own gradients, and until they are used.
            run.wants_an_update = self.turns_per_update > 1
            for _ in range(ceil(self.turns_per_update)):
                if run.wants_an_update:
                    yield last
                run.wants_an_update &= run.updates == updates
            run.wants_an_update = False
        run.is_cut_short = run.planned_updates is None or run.updates < run.planned_updates
        run.see_what_was_freed(after_updates=run.longest_period)

    def last_item(self, item: Any, has_batches: bool) -> list[Any]:
        """There is none if the loop is at its end anyway."""
        if has_batches or isinstance(self.items, list | tuple):
            found = largest.search(self.remaining)
            if found.is_complete:
                self.plan(self.turns + found.batches)
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                notes.write_once("other_ranks_batches")
            last = [found.largest] if found.batches else []
            if last and isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], int):
                last = [(item[0] + 1, found.largest[1])]  # from `enumerate`: a late number could end the loop
        else:  # it only counts, and may have no end
            last = list(islice(self.remaining, 1))
            if last and isinstance(self.items, range):
                last = [self.items[-1]]  # a loop often evaluates or saves in its last step
        if last and self.hides_its_batches() and not isinstance(self.items, list | tuple):
            notes.write_once("batches_unseen" if STEPS else "batches_vary")
        elif last and not has_batches and not isinstance(self.items, list | tuple):
            notes.write_once("batches_unseen")
        return last

    def last_epoch(self) -> Iterator[Any]:
        from . import growth

        epochs = self.length()
        self.run.is_cut_short |= self.turns != epochs
        if STEPS or not epochs or self.turns == epochs:
            return
        self.run.see_what_was_freed(after_updates=0)
        after_the_first = growth.count(is_typical=True)
        *_, last = self.remaining
        yield last
        self.run.see_what_was_freed(after_updates=self.run.updates_per_epoch)
        self.run.see_what_an_epoch_keeps(after_the_first, epochs)

    def length(self) -> int | None:
        try:
            return len(self.items) if isinstance(self.items, Sized) else None
        except TypeError:  # a loader over a stream has the method, but no length
            return None

    def plan(self, turns: int | None) -> None:
        """How many updates the real run makes, if the lengths of its loops tell."""
        outer_loops = running[: running.index(self)]
        for outer in outer_loops:
            outer.has_inner_training_loop = True
            training.add(outer.number)
        outer_loops = [loop for loop in outer_loops if loop.is_the_same_job()]
        if turns:
            self.run.updates_per_epoch = round(turns / self.turns_per_update)
        lengths = [turns, *(loop.length() for loop in outer_loops)]
        if None not in lengths and not any(loop.may_end_early for loop in (self, *outer_loops)):
            self.run.planned_updates = round(prod(filter(None, lengths)) / self.turns_per_update)
