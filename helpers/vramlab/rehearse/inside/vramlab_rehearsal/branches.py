"""A shortened run never reaches step 500. What the user's code does there is run once if we can, and else reported."""

import atexit
import sys
from collections import defaultdict
from functools import reduce
from types import FrameType
from typing import Any

from simulated_kernels import notes, places

from . import loops

counters: dict[places.Place, list[int]] = defaultdict(list)  # the first values on the left of each `%`
were_due: set[places.Place] = set()
steps_seen: dict[places.Place, set[tuple[Any, ...]]] = defaultdict(set)  # in the test of each `if`
loop_of: dict[places.Place, int | None] = {}  # a trainer's callback has none
have_run: set[places.Place] = set()
cannot_come: set[places.Place] = set()


def run_in_training() -> Any:
    run = loops.current_run()
    is_training = run and (run.is_in_a_trainer or any(loop.number in loops.training for loop in loops.running))
    return run if is_training else None


def is_due(step: Any, period: Any, remainder: Any, is_named_as_a_step: bool) -> Any:
    """`step % period == remainder`. If that has not been true yet, it is true once, in the last update."""
    answer = step % period == remainder
    if not isinstance(answer, bool) or not isinstance(step, int) or not loops.current_run():
        return answer
    frame = sys._getframe(1)
    place = (frame.f_code.co_filename, frame.f_lineno)
    first_values = counters[place]
    if len(first_values) < 2 and step not in first_values:
        first_values.append(step)
    is_a_counter = is_named_as_a_step or first_values[-1] == first_values[0] + 1  # and not a length, say

    run = run_in_training()
    if run and run.is_cut_short and is_a_counter:
        if period == run.passes_per_update and run.wants_an_update:
            return True
        if run.planned_updates is not None and period > run.planned_updates * run.passes_per_update:
            cannot_come.add(place)
        elif place not in were_due:
            run.longest_period = max(run.longest_period, period)
            answer = True
    if answer:
        were_due.add(place)
    return answer


def watched(test: Any, steps: tuple[str, ...]) -> bool:
    """The test of an `if` that does some work. `steps` are its variables that are named like a counter."""
    is_true = bool(test)
    frame = sys._getframe(1)
    place = (frame.f_code.co_filename, frame.f_lineno)
    run = loops.current_run()
    if is_true:
        have_run.add(place)
    elif run and (loops.running or run.is_in_a_trainer) and len(steps_seen[place]) < 2:
        loop_of[place] = loops.running[-1].number if loops.running else None
        steps_seen[place].add(tuple(step for name in steps if type(step := value_of(name, frame)) is int))
    return is_true


def value_of(name: str, frame: FrameType) -> Any:
    variable, *attributes = name.split(".")
    owner = frame.f_locals.get(variable, frame.f_globals.get(variable))
    return reduce(lambda thing, attribute: getattr(thing, "__dict__", {}).get(attribute), attributes, owner)


@atexit.register
def report() -> None:
    run = loops.current_run()
    for place, loop in loop_of.items():
        if not run.is_cut_short or place in have_run | cannot_come:
            continue
        if len(steps_seen[place]) > 1 and (loop is None or loop in loops.training):
            notes.write_once("later_branch", places.as_text(place))
        elif loop in loops.training:  # it may be an option that is off
            notes.write_once("other_branch", places.as_text(place))
