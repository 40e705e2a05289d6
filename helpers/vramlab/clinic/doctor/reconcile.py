"""Holds the error against the settings. A wrong assumption is revised; a setting that it disproves is reported."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import combinations
from typing import Any

from ...settings import Setup
from ...units import size
from .findings import WATCH, Finding, Weight, remedy
from .run import Run
from .tensors import Tensor

_GAP = 1.3  # the error shows this many times the predicted peak, or more: something is not as described
_IN_A_STEP = ("head", "loss", "scores", "sdpa", "mask", "layer", "backward", "forward", "optimizer")
# What a field's other value means, how to check it, and the lesson.
_OTHERWISE = {
    "checkpointing": ("no checkpointing", "print(model.is_gradient_checkpointing, model.training)", 7),
    "dtype": ("weights in fp32", "print(model.dtype)", 1),
    "attention": ("eager attention", "print(model.config._attn_implementation)", 6),
    "quantization": ("weights not quantized", "print(model.get_memory_footprint() / 2**30)", 4),
    "loss": ("the loss not chunked", "look for the line in the log that says the kernel was applied", 7),
    "sharding": ("nothing sharded", "print(trainer.is_deepspeed_enabled, trainer.is_fsdp_enabled)", 8),
    "method": ("every weight training", "model.print_trainable_parameters()", 3),
}
_SHAPE_CHECK = 'print(next(iter(trainer.get_train_dataloader()))["input_ids"].shape)'


def longest_that(run: Run, setup: Setup, holds: Callable[[int], bool]) -> int:
    """The longest row, in steps of 64 tokens, whose peak `holds` is true of. 0 if there is none."""

    def fails(length: int) -> bool:
        price = run.price(setup.replace(seq_len=length))
        return price is None or not holds(price.peak)

    return 64 * bisect_left(range(64, 2**20, 64), True, key=fails)


def reconcile(run: Run, tensors: list[Tensor]) -> tuple[Setup, list[Finding]]:
    """The setup that the failure shows, and what it disproves. Revises `run.setup` where that was only assumed."""
    if run.is_running and "checkpointing" in run.assumed and _peak(run, run.setup, {}) > (run.capacity or 2**60):
        _revise(run, checkpointing=True)
    if not run.died or (run.failure and run.failure.is_on_host):
        return run.setup, []
    _make_room_for_the_weights(run)
    shown, findings = dict[str, Any](), list[Finding]()
    for field, value, proof in _proofs(run, tensors):
        if getattr(run.setup, field) == value or not run.changed(**{field: value}):
            continue
        if field in run.assumed or field not in _OTHERWISE:
            _revise(run, **{field: value})
        else:
            shown[field] = value
            what, check, lesson = _OTHERWISE[field]
            title = f"{_as_written(run, field)} cannot have taken effect"
            fix = remedy(f"Find out why the run has {what}. To check:", lesson, check)
            findings.append(Finding("ignored_setting", title, proof, lesson, Weight.CONTRADICTED, fix))
    seen = run.changed(**shown, **({"offload": None} if "sharding" in shown else {})) or run.setup
    if tensors and tensors[0].part != "weights":
        return _with_the_tensors_size(run, seen, tensors, findings), findings
    return _closing_the_gap(run, seen, findings), findings


def _revise(run: Run, **changes: Any) -> None:
    if changed := run.changed(**changes):
        different = [field for field in changes if getattr(run.setup, field) != changes[field]]
        run.setup = changed
        run.assumed += [field for field in different if field not in run.assumed]
        run.inferred += different


def _as_written(run: Run, field: str) -> str:
    value = getattr(run.setup, field)
    return {"checkpointing": "Checkpointing", "loss": "The chunked loss", "method": "LoRA"}.get(
        field, f"{field}={value}"
    )


def _make_room_for_the_weights(run: Run) -> None:
    """A run that reached a step had loaded its weights, so they are no larger than what was allocated."""
    failure = run.failure
    if not failure or not failure.allocated or not (run.place in _IN_A_STEP or run.died_later) or run.pooled > 1:
        return
    half = run.setup.autocast or (run.setup.card.half_dtype if run.setup.card else "bf16")
    options: list[dict[str, Any]] = [
        {"n_gpus": n}
        for n in (2, 4, 8, 16, 32)
        if run.setup.sharding and "n_gpus" in run.assumed and n > run.setup.n_gpus
    ]
    options += [{"dtype": half}] * ("dtype" in run.assumed)
    if "method" in run.assumed and not run.trainer.is_known:  # nothing was pasted but a name and the error
        options += [{"method": "lora", "dtype": half}, {"method": "lora", "dtype": half, "quantization": "nf4"}]
    for changes in [{}, *options]:
        price = run.price(setup) if (setup := run.changed(**changes)) else None
        has_state = run.died_later or (run.setup.uses_zero and run.place != "optimizer")
        if price and price.parts["weights"] + price.parts["optimizer"] * has_state < 1.05 * failure.allocated:
            return _revise(run, **changes)


def _proofs(run: Run, tensors: list[Tensor]) -> list[tuple[str, Any, str]]:
    proofs: list[tuple[str, Any, str]] = []
    first, setup = tensors[0] if tensors else None, run.setup
    is_scores = bool(first and first.part == "attention" and "scores" in first.name)
    is_large = bool(run.failure and run.capacity and (run.failure.tried or 0) > run.capacity / 25)
    if run.place == "scores" and not run.evidence.mentions(r"flash_attn_interface|softmax_lse"):
        proofs.append(
            ("attention", "eager", "It died while making attention's scores, which a fused kernel never stores.")
        )
    elif is_scores and first and (first.fit != "loose" or is_large) and setup.attention != "eager":
        kernel = "sdpa_math" if run.place == "sdpa" else "eager"
        proofs.append(
            ("attention", kernel, "The request has the size of attention's scores, which a fused kernel never stores.")
        )
    if first and first.part == "logits" and (first.fit != "loose" or is_large):
        proofs.append(
            ("loss", "standard", "The request is for all the logits at once, which a chunked loss never makes.")
        )
    if run.place == "replication" or run.evidence.mentions(r"in replica \d"):
        proofs.append(("n_gpus", max(2, setup.n_gpus), ""))
        if setup.sharding and (not setup.offload or "sharding" not in run.assumed):
            proofs.append(("offload", None, ""))
            proofs.append(
                ("sharding", None, "It died inside PyTorch's own data parallelism, which ZeRO and FSDP replace.")
            )
    if run.place == "upcast":
        proofs += [("method", "lora", ""), ("prepare_kbit", True, "")]
    if first and "whole model" in first.name and not setup.uses_zero:
        proofs.append(("method", "full", f"The request is {first.name}: {first.arithmetic}."))
    if first and first.name == "a copy of the whole model" and run.place == "replication":
        dtype = "fp32" if first.implies["width"] == 4 else setup.dtype
        proofs.append(("dtype", dtype, f"The request is {first.arithmetic}, so the model is in fp32."))
    return proofs


def _with_the_tensors_size(run: Run, seen: Setup, tensors: list[Tensor], findings: list[Finding]) -> Setup:
    """The tensor says how many tokens the batch really had."""
    stated = run.setup
    tensor = next((t for t in tensors if t.implies["seq_len"] <= (run.cap or 2**20)), tensors[0])
    batch, length = tensor.implies["batch_size"], tensor.implies["seq_len"]
    if tensor.fit == "loose" and (run.failure and run.failure.tried or 0) < (run.capacity or 0) / 50:
        return _closing_the_gap(run, seen, findings)  # so small a request may be a part of that tensor
    differing = [name for name in ("batch_size", "seq_len") if tensor.implies[name] != getattr(stated, name)]
    is_larger = batch * length > 1.02 * stated.tokens
    is_explained = run.place == "evaluation" or any(
        thing.matters and not thing.is_the_model for thing in run.unmodelled
    )
    is_explained |= (
        run.setup.n_gpus > 1 and batch * length == stated.tokens * stated.n_gpus
    )  # DataParallel gathers them
    if differing and all(name in run.assumed for name in differing):
        if run.model and (is_larger or run.cap is None):
            _revise(run, **tensor.implies)
    elif is_larger and not is_explained:
        expected = (run.failure and run.failure.tried or 0) * (stated.tokens / (batch * length))
        expected *= (stated.seq_len / length) if tensor.part == "attention" else 1
        detail = (
            f"Batch {stated.batch_size} and {stated.seq_len:,} tokens would make that tensor {size(expected)}. "
            f"The run had {batch * length:,} tokens in its batch, such as {batch} × {length:,}."
        )
        fix = remedy(
            "Find out why the batch is larger than you set: a flag that this script ignores, or packing. To check:",
            10,
            _SHAPE_CHECK,
        )
        findings.append(
            Finding(
                "ignored_setting",
                "The batch size or the length cannot have taken effect",
                detail,
                10,
                Weight.CONTRADICTED,
                fix,
            )
        )
    seen = run.changed(seen, **tensor.implies) or seen
    is_large = (run.failure and run.failure.tried or 0) > (run.capacity or 0) / 25
    return seen if is_large else _closing_the_gap(run, seen, findings, may_stretch=False)


def _closing_the_gap(run: Run, seen: Setup, findings: list[Finding], may_stretch: bool = True) -> Setup:
    """It died, though it should have fitted. Look for the least that would have to be different."""
    price, failure, capacity = run.price(seen), run.failure, run.capacity
    if not price or not capacity or run.place in ("evaluation", "generation", "saving", "replication", "upcast"):
        return seen
    needed = failure.allocated + min(failure.tried or 0, capacity) if failure and failure.allocated else 0.95 * capacity
    is_loading = run.place == "loading"
    if (price.parts["weights"] if is_loading else price.peak) * _GAP > needed:
        return seen
    if may_stretch and not is_loading and run.place != "optimizer" and run.cap is None and not run.data:
        return seen.replace(seq_len=max(seen.seq_len, longest_that(run, seen, lambda peak: peak < needed)))
    if not run.is_priced:
        return seen

    def explains(changes: dict[str, Any]) -> bool:
        other = run.price(setup) if (setup := run.changed(seen, **_whole(changes))) else None
        if not other or is_loading:
            return bool(other and other.parts["weights"] > 0.9 * needed)
        return other.peak > 0.9 * needed and other.parts["weights"] < (failure and failure.allocated or capacity)

    others = _other_values(run, seen)
    trials = [dict(chosen) for count in (1, 2) for chosen in combinations(others.items(), count)]
    readings = [changes for changes in trials if explains(changes)]
    readings = [changes for changes in readings if not any(other.keys() < changes.keys() for other in readings)]
    # Doubt our own assumptions before the user's word.
    readings.sort(key=lambda changes: (sum(field not in run.assumed for field in changes), _peak(run, seen, changes)))
    shown = f"The error shows {size(needed)}" if failure and failure.allocated else f"It ran out of {size(capacity)}"
    gap = f"{shown}, but these settings need {size(price.peak)}."
    if not readings:
        detail = f"{gap} No usual mistake explains that. Something else holds tensors, or another config ran."
        is_far = price.peak < needed / 2 and seen.checkpointing
        weight = Weight.LARGEST_PART + 1 if is_far else Weight.UNKNOWN
        findings.append(Finding("unexplained", "The settings do not explain this", detail, 11, weight, WATCH))
        return seen
    if stated := [field for field in readings[0] if field not in run.assumed]:
        findings.append(_probably_ignored(run, seen, readings[:2], stated[0], gap))
    else:
        _revise(run, **_whole(readings[0]))
    return seen.replace(**_whole(readings[0]))


def _peak(run: Run, setup: Setup, changes: dict[str, Any]) -> int:
    price = run.price(setup.replace(**_whole(changes)))
    return price.peak if price else 0


def _other_values(run: Run, seen: Setup) -> dict[str, Any]:
    """The ways in which a run is most often heavier than its owner thinks, the commonest first."""
    others = {"checkpointing": False, "dtype": "fp32", "attention": "eager", "loss": "standard", "sharding": None}
    if run.trainer.name in ("LLaMA-Factory", "axolotl"):  # these load in 16 bits themselves
        del others["dtype"]
    others |= {"method": "full"} if "method" in run.assumed or run.place == "optimizer" else {}
    others |= {"quantization": None} if run.place == "loading" else {}
    others |= {"batch_size": 8} if "batch_size" in run.assumed and not run.trainer.is_known else {}
    return {field: value for field, value in others.items() if getattr(seen, field) != value}


def _whole(changes: dict[str, Any]) -> dict[str, Any]:
    """With the fields that would clash."""
    along: dict[str, dict[str, Any]] = {"sharding": {"offload": None}, "quantization": {"double_quant": False}}
    return {name: value for field in changes for name, value in along.get(field, {}).items()} | changes


def _probably_ignored(run: Run, seen: Setup, readings: list[dict[str, Any]], field: str, gap: str) -> Finding:
    def named(changes: dict[str, Any]) -> str:
        return " and ".join(_OTHERWISE[name][0] if name in _OTHERWISE else "a batch of 8" for name in changes)

    def limit(changes: dict[str, Any]) -> int:
        return longest_that(run, seen.replace(**_whole(changes)), lambda peak: peak < 0.985 * (run.capacity or 0))

    ways = [f"{size(_peak(run, seen, changes))} with {named(changes)}" for changes in readings]
    detail = f"{gap} They would need {', or '.join(ways)}."
    if run.place != "loading" and not (run.failure and run.failure.allocated):
        singles = [{name: value} for name, value in _other_values(run, seen).items() if name in ("dtype", field)]
        ends = [f"{limit(changes):,} with {named(changes)}" for changes in singles if changes not in readings]
        detail += f" Rows fit up to {limit({}):,} tokens as described" + "".join(f"; {end}" for end in ends) + "."
    what, check, lesson = _OTHERWISE[field]
    fix = remedy(f"Find out whether it runs with {what}:", lesson, check)
    weight = Weight.EXPLAINS_THE_GAP if seen.checkpointing or run.place == "loading" else Weight.ASIDE
    title = f"{_as_written(run, field)} has probably not taken effect"
    return Finding("ignored_setting", title, detail, lesson, weight, fix)
