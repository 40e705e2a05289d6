"""What to do, best first: the cause's own remedy, then `plan`'s sets of changes."""

from dataclasses import replace
from typing import Any

from ...settings import Setup
from ..levers import LEVERS, SHORTEST_USEFUL_ROW
from ..planning import plan
from .findings import LESSONS, WATCH_CODE, Finding, Remedy, Weight, remedy
from .run import Run
from .speed import asks_about_speed
from .spelling import remedy_for

_MOST = 4
# The fields that shrink each part, the gentlest first.
_AGAINST = {
    "weights": ("prepare_kbit", "dtype", "sharding", "quantization"),
    "replicated": ("sharding", "dtype", "quantization"),
    "optimizer": ("modules_to_save", "sharding", "offload", "optimizer", "method"),
    "activations": ("checkpointing", "batch_size", "seq_len"),
    "attention": ("attention", "batch_size", "seq_len"),
    "logits": ("loss", "batch_size", "seq_len"),
}


def find_remedies(run: Run, seen: Setup, findings: list[Finding]) -> list[Remedy]:
    part = next((finding for finding in findings if finding.cause in _AGAINST), None)
    if run.is_running or (not part and not run.died):
        general = _faster(run) if asks_about_speed(run) else []
    else:
        general = _smaller(run, seen, part.cause) if part else []
    # A setting that did not take effect comes before any new setting. A mere aside comes after them.
    own = [finding for finding in findings if finding.remedy]
    urgent = [f for f in own if not part or f.weight >= part.weight or f.cause == "ignored_setting"]
    first = [f.remedy for f in urgent if f.remedy and f.weight > Weight.SUSPECT]
    later = [f.remedy for f in own if f.remedy and f.remedy not in first]
    if any("seq_len" in fix.changes for fix in first):
        general = [fix for fix in general if "seq_len" not in fix.changes]
    remedies = [*first[:2], *general[: _MOST - 1 - len(first[:1])], *first[2:], *later]
    return list({fix.settings or fix.summary: fix for fix in remedies}.values())[:_MOST]


def _smaller(run: Run, seen: Setup, cause: str) -> list[Remedy]:
    """Whole plans where the run is known well enough to search, and single levers where it is not."""
    is_stretched = seen.seq_len != run.setup.seq_len and run.cap is None
    prices = [run.price(setup) for setup in (run.setup, seen)]
    report = next((price.report for price in prices if price and price.report and run.overflows(price)), None)
    # A plan saves just enough for the estimate. Where a tight estimate died, that may be too little.
    if not report or is_stretched or (run.died and report.verdict == "tight"):
        return _levers(run, seen, cause)
    answer = plan(report.setup)
    if not answer.fixes:
        ways_out = answer.summary.partition("(estimated). ")[2].replace("offload='all'", "offloading the weights")
        return [*_levers(run, seen, cause)[: 2 * (report.verdict == "tight")], remedy(ways_out, 8)]
    fixes = [
        replace(remedy_for(run, report.setup, f.setup, f.effects), time_factor=f.time_factor) for f in answer.fixes
    ]
    # Setting again what was set, and ignored, is no fix.
    return [fix for fix in fixes if fix.settings and any(getattr(run.setup, k) != v for k, v in fix.changes.items())]


def _levers(run: Run, seen: Setup, cause: str) -> list[Remedy]:
    if not run.price(seen):  # what the paste leaves out may be anything, so offer every lever
        unknown = {"batch_size": 2, "attention": "eager", "method": "full" if cause == "optimizer" else "lora"}
        for field in (field for field in unknown if field in run.assumed and field not in run.inferred):
            seen = run.changed(seen, **{field: unknown[field]}) or seen
    remedies = []
    for field in _AGAINST[cause]:
        for lever in LEVERS:
            changes: dict[str, Any] = {k: v for k, v in lever.pull(seen).items() if getattr(seen, k) != v}
            if "seq_len" in changes:
                changes["seq_len"] = max(SHORTEST_USEFUL_ROW, 2 ** ((seen.seq_len - 1).bit_length() - 1))
            is_idle = (field == "seq_len" and not (run.cap or run.model)) or changes.get("optimizer") == "adamw_fused"
            is_another_lever = any(name in changes for name in {"quantization", "offload"} - {field})
            after = run.changed(seen, **changes) if field in changes and not (is_idle or is_another_lever) else None
            if after and (fix := remedy_for(run, seen, after, (lever.remark,) if lever.remark else ())).settings:
                remedies.append(fix)
                break
    return remedies


def _faster(run: Run) -> list[Remedy]:
    remedies, setup, before = list[Remedy](), run.setup, run.price()
    trials: dict[str, dict[str, Any]] = {
        "Stop sharding: the whole model fits each card.": {"sharding": None},
        "Quantize, so that each card holds it all and nothing is gathered.": {"sharding": None, "quantization": "nf4"},
        "Switch checkpointing off: there is room.": {"checkpointing": False},
        "Leave the weights in 16 bits: there is room.": {"quantization": None},
    }
    for summary, changes in trials.items():
        after = run.changed(**changes)
        price = run.price(after) if after and after != setup else None
        if not (after and price and before and run.capacity):
            continue
        fits = price.report.verdict == "fits" if price.report else price.peak < 0.75 * run.capacity
        old, new = (one.report.step_seconds if one.report else None for one in (before, price))
        factor = new / old if old and new else None
        stops_gathering = setup.sharding in ("zero3", "fsdp") and "sharding" in changes and not remedies
        if fits and (stops_gathering or (factor and factor < 0.9 and "sharding" not in changes)):
            effects = ("rounds the frozen weights to 4 bits",) if changes.get("quantization") else ()
            fix = remedy_for(run, setup, after, effects)
            factor = None if stops_gathering else factor  # the estimate does not know the user's links
            remedies.append(replace(fix, summary=summary, lesson=LESSONS[9], time_factor=factor))
    return [*remedies, remedy("Measure the real tokens a second, and how much is padding:", 9, WATCH_CODE)]
