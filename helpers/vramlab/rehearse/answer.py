"""From the notes of a command's processes to one verdict."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..catalog import Gpu
from ..core.messages import say
from ..core.units import size
from ..formulas.slack import COLLECTIVES, context_bytes
from . import doubts
from .advice import Advice, advice_for

Notes = dict[str, list[str]]


@dataclass(frozen=True, kw_only=True)
class Moment:
    """One stage of one update."""

    stage: str  # load, train, generate, evaluate or save
    step: int
    is_largest_batch: bool
    peak_bytes: int
    reserved_bytes: int
    host_bytes: int


@dataclass(frozen=True, kw_only=True)
class Growth:
    bytes_per_step: int
    full_at_step: int  # at the latest
    file: str | None
    line: int | None


@dataclass(frozen=True, kw_only=True)
class Failure:
    stage: str
    step: int
    file: str | None
    line: int | None
    message: str
    batch: list[int] | None = None  # its rows and its length
    held: dict[str, int] | None = None  # the card's bytes by kind, when it was full
    is_foreseen: bool = False  # the rehearsal ended before the step at which the card fills


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    card: Gpu
    n_gpus: int
    verdict: str  # "fits", "oom" or "unknown"
    exit_status: int  # the command's own
    is_computed: bool
    timeline: tuple[Moment, ...]  # empty if no process used the card
    steps: int
    planned_steps: int | None
    growth: Growth | None
    failure: Failure | None
    needless_padding: float  # the share of all tokens that lie beyond the longest sample of their batch
    not_checked: list[str]
    advice: Advice | None = None

    def most(self, counter: str) -> int | None:
        return max((getattr(moment, counter) for moment in self.timeline), default=None)

    @property
    def stages(self) -> dict[str, int]:
        peaks: dict[str, int] = {}
        for moment in self.timeline:
            peaks[moment.stage] = max(peaks.get(moment.stage, 0), moment.peak_bytes)
        return peaks

    @property
    def process_bytes(self) -> int | None:
        """What nvidia-smi would show."""
        reserved = self.most("reserved_bytes")
        return (
            None
            if reserved is None
            else min(reserved + _beside_torch(self.card, self.n_gpus), self.card.capacity_bytes)
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "gpu": self.card.name,
            "source": "simulated",
            **{name: getattr(self, name) for name in ("n_gpus", "verdict", "exit_status", "steps", "planned_steps")},
            **{counter: self.most(counter) for counter in ("peak_bytes", "reserved_bytes", "host_bytes")},
            "process_bytes": self.process_bytes,
            "stages": self.stages,
            "timeline": [asdict(moment) for moment in self.timeline],
            "growth_bytes_per_step": self.growth.bytes_per_step if self.growth else 0,
            "growth": asdict(self.growth) if self.growth else None,
            "failure": asdict(self.failure) if self.failure else None,
            "needless_padding": self.needless_padding,
            "not_checked": self.not_checked,
            "estimated": self.advice.to_dict() if self.advice else None,
        }


def _beside_torch(card: Gpu, n_gpus: int) -> int:
    return context_bytes(card) + (COLLECTIVES if n_gpus > 1 else 0)


def answer_from(notes: Notes, card: Gpu, n_gpus: int, status: int, is_computed: bool) -> Rehearsal:
    timeline = _timeline(_facts(notes, "moment")) if notes["used_the_card"] else ()
    runs = _facts(notes, "run")
    # Of several trainings, the one that grows most stands for all.
    run = max(runs, key=lambda run: (run["growth"] or {}).get("bytes_per_step", 0), default={})
    growth = Growth(**run["growth"]) if run.get("growth") else None
    ranks = max(map(int, notes["ranks"]), default=1)

    failure = _death(notes, status) or _foreseen_death(growth, run)
    is_out_of_memory = failure is not None
    if not failure and notes["error"]:
        failure = Failure(**_facts(notes, "error")[0])

    if not is_out_of_memory:
        notes["swallowed_out_of_memory"] = [f"{one['file']}:{one['line']}" for one in _facts(notes, "out_of_memory")]
    if failure:
        notes["skipped_update"] = []  # it did not get that far
    elif growth and run["planned"] is None:
        notes["endless_growth"] = [""]
    if is_computed:
        notes["not_computed"] = notes.pop("no_values", [])
    elif timeline and not runs and not failure:
        notes["no_training"] = [""]
    if ranks > 1:
        notes["other_ranks"] = [""]
    elif n_gpus > 1 and timeline:
        notes["no_ranks"] = [""]

    grave = doubts.sentences(doubts.GRAVE, notes)
    # Wrong values can change what a program allocates, in either direction.
    if notes["not_computed"] or notes["made_up_size"]:
        verdict = "unknown"
    elif is_out_of_memory:
        verdict = "oom"
    elif grave or failure or status or not timeline:
        verdict = "unknown"
    else:
        verdict = "fits"
    batches: dict[str, Any] = next(iter(_facts(notes, "batches")), {"shapes": [], "tokens": {}})
    tokens = Counter(batches["tokens"])
    rehearsal = Rehearsal(
        card=card,
        n_gpus=ranks,
        verdict=verdict,
        exit_status=status,
        is_computed=is_computed,
        timeline=timeline,
        steps=run.get("updates", 0),
        planned_steps=run.get("planned"),
        growth=growth,
        failure=failure,
        needless_padding=tokens["needless"] / max(tokens["all"], 1),
        not_checked=grave + doubts.sentences(doubts.MILD, notes),
    )
    if len(runs) != 1 or not notes["job"] or not batches["shapes"]:
        return rehearsal
    died_in_training = bool(is_out_of_memory and failure and failure.stage == "train" and not growth)
    peak = None if died_in_training else rehearsal.stages.get("train", 0)
    job = _facts(notes, "job")[0] | {"gpu": card, "padded": tokens["padding"] > 0}
    return replace(rehearsal, advice=advice_for(job, batches["shapes"], peak))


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
    if not growth or not run["is_cut"] or growth.full_at_step > (run["planned"] or 0):
        return None
    message = say(
        "Memory grows by {size} in each step. The card is full by step {step:,} of {steps:,}.",
        size=size(growth.bytes_per_step),
        step=growth.full_at_step,
        steps=run["planned"],
    )
    place = {"file": growth.file, "line": growth.line}
    return Failure(stage="train", step=growth.full_at_step, message=message, is_foreseen=True, **place)  # type: ignore[arg-type]
