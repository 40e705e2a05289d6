"""From the notes of a command's processes to one verdict."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from ..catalog import Gpu
from ..core.messages import say
from ..core.units import size
from ..formulas.slack import HEADROOM
from . import doubts
from .advice import Advice, advice_for
from .answer import Failure, Growth, Moment, Rehearsal, beside_torch

Notes = dict[str, list[str]]
NO_RUN: dict[str, Any] = {"updates": 0, "planned": None, "is_cut": False, "growth": None}


def answer_from(notes: Notes, card: Gpu, n_gpus: int, status: int, is_computed: bool) -> Rehearsal:
    # Of several trainings, the one that grows most stands for all.
    run = max(_facts(notes, "run"), key=lambda run: (run["growth"] or {}).get("bytes_per_step", 0), default=NO_RUN)
    growth = Growth(**run["growth"]) if run["growth"] else None
    death = _death(notes, status) or _foreseen_death(growth, run)
    errors = [Failure(**facts) for facts in _facts(notes, "error") if not notes["interrupted"]]
    tokens: Counter[str] = sum((Counter(facts["tokens"]) for facts in _facts(notes, "batches")), Counter())
    found = Rehearsal(
        card=card,
        n_gpus=max(map(int, notes["ranks"]), default=1),
        verdict="oom" if death else "fits",
        exit_status=status,
        is_computed=is_computed,
        timeline=_timeline(_facts(notes, "moment")) if notes["used_the_card"] else (),
        steps=run["updates"],
        planned_steps=run["planned"],
        growth=growth,
        failure=death or next(iter(errors), None),
        needless_padding=tokens["needless"] / max(tokens["all"], 1),
        not_checked=[],
    )

    notes |= _doubts_about_the_end(found, notes) | _doubts_about_the_card(found, n_gpus)
    grave = doubts.sentences(doubts.GRAVE, notes)
    has_wrong_sizes = notes["not_computed"] or notes["made_up_size"]  # they can be too small, or too large
    has_survived = found.timeline and not status and not errors and not grave
    if has_wrong_sizes or not (death or has_survived):
        found = replace(found, verdict="unknown")
    advice = _advice(found, notes, is_padded=tokens["padding"] > 0)
    return replace(found, not_checked=grave + doubts.sentences(doubts.MILD, notes), advice=advice)


def _doubts_about_the_end(found: Rehearsal, notes: Notes) -> Notes:
    added: Notes = {}
    if found.is_computed:
        added |= {"not_computed": notes["no_values"], "no_values": []}
    if set(notes["used_the_card"]) - set(notes["ended"]):
        added["killed"] = [""]
    if found.verdict != "oom":
        added["swallowed_out_of_memory"] = [f"{one['file']}:{one['line']}" for one in _facts(notes, "out_of_memory")]
    if found.failure:
        return added | {word: [] for word in doubts.UNREACHED}
    if found.growth and found.growth.lasts_steps is None:
        added["endless_growth"] = [""]
    elif (
        found.growth
        and found.steps < found.growth.may_be_full_at_step <= (found.growth.lasts_steps or 0)
        and found.steps != found.planned_steps
    ):
        added["growth_may_fill"] = [f"{found.growth.may_be_full_at_step:,}"]
    if found.timeline and not notes["trained"] and not found.is_computed:
        added["idle_optimizer" if notes["run"] else "no_training"] = [""]
    return added


def _doubts_about_the_card(found: Rehearsal, n_gpus: int) -> Notes:
    added: Notes = {}
    if not found.timeline or found.failure:
        return added
    if found.n_gpus > 1:
        added["other_ranks"] = [""]
    elif n_gpus > 1:
        added["no_ranks"] = [""]
    capacity = found.card.capacity_bytes
    left = capacity - max(found.stages.values()) - beside_torch(found.card, found.n_gpus)
    if left < 0:
        added["too_close"] = [""]
    elif left < HEADROOM * capacity:
        added["tight"] = [size(left)]
    return added


def _advice(found: Rehearsal, notes: Notes, is_padded: bool) -> Advice | None:
    shapes = [shape for facts in _facts(notes, "batches") for shape in facts["shapes"]]
    if len(notes["run"]) != 1 or not notes["job"] or not shapes or found.verdict == "unknown":
        return None
    job = _facts(notes, "job")[0] | {"gpu": found.card, "padded": is_padded}
    job.setdefault("n_gpus", found.n_gpus)
    has_a_step_too_large = found.failure and found.failure.stage == "train" and not found.growth
    return advice_for(job, shapes, None if has_a_step_too_large else found.stages.get("train", 0))


def _facts(notes: Notes, word: str) -> list[dict[str, Any]]:
    return [json.loads(text) for text in notes[word]]


def _timeline(pieces: list[dict[str, Any]]) -> tuple[Moment, ...]:
    """A stage can come in several pieces: GRPO goes back and forth between generating and training."""
    joined: dict[tuple[str, int], dict[str, Any]] = {}
    for piece in pieces:
        earlier = joined.setdefault((piece["stage"], piece["step"]), piece)
        earlier.update({name: max(earlier[name], value) for name, value in piece.items()})
    moments = [Moment(**moment) for moment in joined.values()]
    return tuple(sorted(moments, key=lambda moment: (moment.step, moment.stage != "generate" or not moment.step)))


def _death(notes: Notes, status: int) -> Failure | None:
    """A command may also print torch's error itself, and then exit."""
    has_died = notes["died_of_memory"] or (status and not notes["error"])
    return Failure(**_facts(notes, "out_of_memory")[-1]) if has_died and notes["out_of_memory"] else None


def _foreseen_death(growth: Growth | None, run: dict[str, Any]) -> Failure | None:
    if not growth or not run["is_cut"] or growth.full_at_step > (growth.lasts_steps or 0):
        return None
    message = say(
        "Memory grows by {size} in each step. The card is full by step {step:,} of {steps:,}.",
        size=size(growth.bytes_per_step),
        step=growth.full_at_step,
        steps=growth.lasts_steps,
    )
    place = {"file": growth.file, "line": growth.line}
    return Failure(stage="train", step=growth.full_at_step, message=message, is_foreseen=True, **place)  # type: ignore[arg-type]
