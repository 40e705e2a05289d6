"""What to do, best first: the cause's own remedy, then `plan`'s sets of changes, in the user's trainer's settings."""

from dataclasses import replace
from typing import Any

from ...settings import Setup
from ..levers import LEVERS, SHORTEST_USEFUL_ROW
from ..planning import plan
from ..trainer_settings import changed_settings
from .findings import LESSONS, Finding, Remedy, Weight, remedy
from .run import Run
from .speed import asks_about_speed
from .spelling import spelt

MOST_REMEDIES = 4
# What changing a field is called, and its lesson.
_WORDS = {
    "method": ("train LoRA adapters", 3),
    "modules_to_save": ("leave the embedding and the head frozen", 3),
    "quantization": ("quantize to 4 bits", 4),
    "offload": ("offload the optimizer", 8),
    "sharding": ("shard the model", 8),
    "dtype": ("load in 16 bits", 1),
    "prepare_kbit": ("skip the cast to fp32", 4),
    "checkpointing": ("switch checkpointing on", 7),
    "attention": ("use a fused attention kernel", 6),
    "loss": ("chunk the loss", 7),
    "batch_size": ("use a smaller batch with more accumulation", 7),
    "optimizer": ("use a leaner AdamW", 2),
    "seq_len": ("cut the rows shorter", 10),
    "lora_rank": ("lower the rank", 3),
    "lora_dropout": ("drop LoRA's dropout", 3),
    "double_quant": ("quantize the scales too", 4),
    "keep_logits": ("let the logits go", 5),
    "autocast": ("compute in the card's own 16-bit type", 1),
}
_AGAINST = {
    "weights": ("prepare_kbit", "dtype", "quantization", "sharding"),
    "replicated": ("sharding", "dtype", "quantization"),
    "optimizer": ("modules_to_save", "offload", "optimizer", "method", "sharding"),
    "activations": ("checkpointing", "batch_size", "seq_len"),
    "attention": ("attention", "batch_size", "seq_len"),
    "logits": ("loss", "batch_size", "seq_len"),
}


def find_remedies(run: Run, seen: Setup, findings: list[Finding]) -> list[Remedy]:
    own = [(finding.weight, finding.remedy) for finding in findings if finding.remedy]
    part = next((finding for finding in findings if finding.cause in _AGAINST), None)
    price = run.price()
    if price and price.report and price.report.verdict in ("tight", "oom") and not run.is_running:
        general = _planned(run)
    elif part:
        general = _against(run, seen, part.cause)
    else:
        general = _faster(run) if asks_about_speed(run) and not run.died else []
    # What disproves a setting comes before more settings; a mere aside comes after them.
    bar = min(Weight.EXPLAINS_THE_GAP, part.weight) if part else 0
    first = [
        fix for weight, fix in own if weight >= bar and not (part and part.weight > weight and "Cut the" in fix.summary)
    ]
    later = [fix for _, fix in own if fix not in first]
    if findings and findings[0].cause == "long_sample":
        general = [fix for fix in general if "seq_len" not in fix.changes]
    return [*first, *general[: max(2, MOST_REMEDIES - 1 - len(first))], *later][:MOST_REMEDIES]


def _planned(run: Run) -> list[Remedy]:
    answer = plan(run.setup)
    if not answer.fixes:
        return [
            remedy(answer.summary.partition("(estimated). ")[2].replace("offload='all'", "ZeRO-3's offload_param"), 8)
        ]
    return [
        replace(_written(run, run.setup, fix.setup, fix.effects), time_factor=fix.time_factor) for fix in answer.fixes
    ]


def _against(run: Run, seen: Setup, cause: str) -> list[Remedy]:
    """Single levers on the part to blame, where there is no prediction to search with."""
    if not run.trainer.is_known:  # what the paste leaves out may be anything, so offer every lever
        unknown = {"batch_size": 2, "attention": "eager", "method": "full" if cause == "optimizer" else "lora"}
        for field in (field for field in unknown if field in run.assumed and field not in run.inferred):
            seen = run.changed(seen, **{field: unknown[field]}) or seen
    remedies = []
    for field in _AGAINST[cause]:
        for lever in LEVERS:
            changes: dict[str, Any] = {k: v for k, v in lever.pull(seen).items() if getattr(seen, k) != v}
            if "seq_len" in changes:
                changes["seq_len"] = max(SHORTEST_USEFUL_ROW, 2 ** ((seen.seq_len - 1).bit_length() - 1))
            is_idle = field == "seq_len" and run.cap is None and not run.model
            is_idle |= changes.get("optimizer") == "adamw_fused" or (
                field != "quantization" and "quantization" in changes
            )
            if field in changes and not is_idle and (after := run.changed(seen, **changes)):
                remedies.append(_written(run, seen, after, (lever.remark,) if lever.remark else ()))
                break
    return remedies


def _faster(run: Run) -> list[Remedy]:
    remedies, setup, before = [], run.setup, run.price()
    trials: dict[str, dict[str, Any]] = {
        "Stop sharding: the whole model fits each card.": {"sharding": None, "offload": None},
        "Quantize, so that the whole model fits each card and nothing is gathered.": {
            "sharding": None,
            "offload": None,
            "quantization": "nf4",
        },
        "Switch checkpointing off: there is room.": {"checkpointing": False},
        "Leave the weights in 16 bits: there is room.": {"quantization": None, "double_quant": False},
    }
    for summary, changes in trials.items():
        after = run.changed(**changes)
        price = run.price(after) if after and after != setup else None
        is_gathering = setup.sharding in ("zero3", "fsdp") and "sharding" in changes and not remedies
        if not (after and price and before and run.capacity):
            continue
        fits = price.report.verdict == "fits" if price.report else price.peak < 0.75 * run.capacity
        times = [one.report.step_seconds if one.report else None for one in (before, price)]
        factor = times[1] / times[0] if times[0] and times[1] else None
        if fits and (is_gathering or (factor and factor < 0.9)):
            fix = _written(
                run, setup, after, ("rounds the frozen weights to 4 bits",) if changes.get("quantization") else ()
            )
            remedies.append(
                replace(fix, summary=summary, lesson=LESSONS[9], time_factor=None if is_gathering else factor)
            )
    return [
        *remedies,
        remedy(
            "Measure the real tokens a second, and how much of each batch is padding:",
            9,
            "Trainer(..., callbacks=[vramlab.Watch()])",
        ),
    ]


def _written(run: Run, before: Setup, after: Setup, effects: tuple[str, ...]) -> Remedy:
    changes = {name: value for name, value in vars(after).items() if value != getattr(before, name)}
    fields = [field for field in _WORDS if field in changes]
    implied = {"double_quant": "quantization", "sharding": "offload", "autocast": "dtype"}
    fields = [field for field in fields if implied.get(field) not in fields or changes[field] in ("zero3", "fsdp")]
    values, remarks = changed_settings(before, after, run.trainer.name)
    if "batch_size" in run.assumed and not run.trainer.is_known:  # the number would rest on a guess
        values.pop("gradient_accumulation_steps", None)
    words = [_WORDS[field][0] for field in fields] or ["change these settings"]
    summary = " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
    old, new = run.price(before), run.price(after)
    return Remedy(
        summary=f"{summary[0].upper()}{summary[1:]}.",
        lesson=LESSONS[_WORDS[fields[0]][1] if fields else 12],
        settings=(*spelt(run, values), *remarks),
        changes=changes,
        report=new.report if new else None,
        saved_bytes=old.peak - new.peak if old and new and new.report else None,
        effects=effects,
    )
