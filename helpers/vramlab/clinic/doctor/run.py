"""`Run`: the job as the doctor understands it."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ...errors import SetupError
from ...gpus import Gpu, find_gpu, gpu_names
from ...settings import Setup
from .cards import count_gpus, find_card
from .fields import Fields
from .models import Model, find_model
from .pricing import Price, lower_bound, priced
from .readers.evidence import Evidence
from .readers.messages import Failure
from .trainers import Trainer, find_trainer
from .unmodelled import Unmodelled, find_unmodelled

if TYPE_CHECKING:
    from ..lengths import Lengths

_DIED = r"\bOOM|out[ -]of[ -](?:gpu |cuda )?memory|(?:not|n't|never) fit|爆显存|显存不[足够]|显存溢出|显存爆|爆了"
_LATER = (
    r"(?:after|at|around|on) (?:about |around |roughly |~)?(?:(?:step|iteration|iter) (?:[3-9]|\d{2,})|\d{1,2}%"
    r"|(?:[3-9]|\d[\d,]+k?|a few|some|several|many|\d? ?(?:hundred|thousand)s?(?: of)?) (?:training )?"
    r"(?:steps|iter|batches|hours|minutes|epochs)|a while|some time)|half[ -]?way|mid[ -]?(?:way|train|run|epoch)"
    r"|part[ -]?way|random(?:ly| step| point)|in the middle of|训练到|跑到|一段时间|中途|一半|几[十百]?步"
)


@dataclass(kw_only=True)
class Run:
    evidence: Evidence
    trainer: Trainer
    model: Model | None
    setup: Setup  # with a placeholder for the model, when that is unknown
    assumed: list[str]
    unmodelled: list[Unmodelled]
    cap: int | None  # the length at which rows are cut, if they are
    is_always_full: bool  # packing or padding makes every row that long
    asks_for_flash: bool
    pooled: int  # the cards that device_map spreads one copy over
    data: "Lengths | None"
    inferred: list[str] = field(default_factory=list)  # of the assumed fields, those that the error points to

    @property
    def failure(self) -> Failure | None:
        return self.evidence.failure

    @property
    def died(self) -> bool:
        denied = self.evidence.says(r"\b(?:no|not|never|without)(?: an| any| get| hit| run)? (?:OOM|out[ -]of)")
        return self.failure is not None or (not denied and (self.evidence.says(_DIED) or self.says_it_crashed))

    @property
    def says_it_crashed(self) -> bool:
        return self.evidence.says(r"\b(?:crash(?:es|ed)?|die[sd]|fail(?:s|ed) (?:in|at|after|during|when))\b")

    @property
    def is_running(self) -> bool:
        """It has a pace, so it fits, whatever its longest rows would need."""
        return not self.died and bool(self.evidence.facts.keys() & {"seconds", "hours", "in_use", "share_in_use"})

    @property
    def died_later(self) -> bool:
        """It took some steps first, so all that every step needs does fit."""
        if "step" in self.evidence.facts:
            return self.died and self.evidence.facts["step"] >= 3
        return self.died and self.evidence.says(_LATER)

    @property
    def place(self) -> str | None:
        return self.failure.place if self.failure else None

    @property
    def capacity(self) -> int | None:
        failure, card = self.failure, self.setup.card
        if failure and failure.capacity and self.pooled == 1:
            return min(failure.allowed or failure.capacity, failure.capacity)
        return card.capacity_bytes if card else None

    @property
    def is_priced(self) -> bool:
        """Whether `estimate` covers it. Otherwise there are only lower bounds."""
        return bool(self.model and self.model.is_priced) and not any(thing.matters for thing in self.unmodelled)

    def price(self, setup: Setup | None = None) -> Price | None:
        if self.is_priced:
            return priced(setup or self.setup)
        return lower_bound(setup or self.setup, self.model, self.unmodelled) if self.model else None

    def changed(self, base: Setup | None = None, /, **changes: Any) -> Setup | None:
        """The setup with these changes, or `None` if they clash with the rest."""
        try:
            return (base or self.setup).replace(**changes)
        except SetupError:
            return None


def understand(
    evidence: Evidence,
    gpu: str | Gpu | None,
    n_gpus: int | None,
    model_name: str | None,
    data: "str | os.PathLike[str] | None",
) -> Run:
    trainer, model = find_trainer(evidence), find_model(evidence, model_name)
    card, is_card_inferred = find_card(evidence, gpu)
    count, is_count_inferred = (n_gpus, False) if n_gpus is not None else count_gpus(evidence)
    fields = Fields(evidence, trainer, model, card)
    unmodelled = find_unmodelled(evidence, model)
    if any(thing.is_quantized for thing in unmodelled) and fields["method"] != "lora":
        unmodelled = [thing._replace(is_quantized=False) for thing in unmodelled]
    assumed = ["model"] * bool(model and model.stand_in) + ["gpu"] * is_card_inferred + fields.assumed
    assumed += ["n_gpus"] * is_count_inferred

    is_launched = (
        re.search(r"torchrun|distributed|accelerate +launch|deepspeed ", evidence.command) or "ranks" in evidence.facts
    )
    is_spread = re.match("auto|balanced|sequential", evidence.settings.word("device_map")) and not is_launched
    pooled = count if is_spread and not fields["sharding"] else 1
    if card and pooled > 1:
        card = Gpu(
            name=f"{pooled} × {card.name}, pooled",
            capacity_bytes=pooled * card.capacity_bytes,
            capability=card.capability,
        )

    is_capped = "seq_len" not in assumed or trainer.defaults["seq_len"]
    cap, rows = fields["seq_len"] if is_capped else None, None
    if data is not None:
        rows = _lengths(data, model, evidence)
    longest = rows.max if rows else int(evidence.facts.get("longest_row", 0))
    if longest and not (fields.is_always_full and cap):
        fields["seq_len"] = max(2, min(longest, cap or longest, 10**7))
        assumed = [name for name in assumed if name != "seq_len"]

    is_listed = card and card.name in gpu_names() and card == find_gpu(card.name)
    # A checkpoint that is not the catalogue's keeps its own name, so that nobody prices the one as the other.
    is_other = model and any(thing.is_the_model for thing in unmodelled) and model.is_priced
    name = (model.name if is_other else model.id) if model else "unknown"
    setup = Setup(
        model=name, gpu=card.name if card and is_listed else card, n_gpus=1 if pooled > 1 else count, **fields
    )
    return Run(
        evidence=evidence,
        trainer=trainer,
        model=replace(model, id=name) if model else None,
        setup=setup,
        assumed=list(dict.fromkeys(assumed)),
        unmodelled=unmodelled,
        cap=cap,
        is_always_full=fields.is_always_full,
        asks_for_flash=fields.asks_for_flash,
        pooled=pooled,
        data=rows,
    )


def _lengths(data: "str | os.PathLike[str]", model: Model | None, evidence: Evidence) -> "Lengths":
    from ..lengths import lengths

    # A stand-in or a bare shape has no tokenizer to offer.
    rows = lengths(
        data, model.id if model and model.is_priced and not model.is_rough and "shapes" not in model.id else None
    )
    evidence.notes += [f"Data: {note}" for note in rows.notes]
    if rows.bad_rows:
        numbers = ", ".join(map(str, list(rows.bad_rows)[:8])) + ", ..." * (len(rows.bad_rows) > 8)
        evidence.notes.append(
            f"Data: {len(rows.bad_rows):,} rows could not be read ({numbers}). See `vramlab lengths`."
        )
    return rows
