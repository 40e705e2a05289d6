"""The top of the screen: what was read, what was assumed, and the verdict."""

import re

from ...gpus import find_gpu, gpu_names
from ...units import size
from .readers import names
from .run import Run

_KERNELS = {
    "sdpa": "SDPA",
    "sdpa_math": "SDPA's math kernel",
    "eager": "eager attention",
    "flash_attention_2": "FlashAttention-2",
}
_PLACES = {
    "head": "in the head", "loss": "in the loss", "scores": "in attention", "sdpa": "in attention",
    "mask": "making the mask", "layer": "inside a layer", "forward": "going forward", "backward": "going backward",
    "optimizer": "in the optimizer", "evaluation": "in evaluation", "generation": "while generating",
    "replication": "while copying the model", "upcast": "casting to fp32", "loading": "while loading",
    "saving": "while saving", "pinning": "pinning host memory",
}  # fmt: skip


def what_was_read(run: Run) -> list[str]:
    kinds = run.evidence.kinds + ["your data"] * bool(run.data)
    trainer = f" ({run.trainer.name})" if run.trainer.is_known else ""
    words = _words(run) if run.model or run.evidence.settings.keys() & names.KNOWN else {}
    words |= {"model": f"a {words['model']} model"} if re.fullmatch(r"[\d.]+[bB]", words.get("model", "")) else {}
    stated = [word for field, word in words.items() if field not in run.assumed]
    lines = [f"Read {_listed(kinds) or 'your description'}{trainer}{': ' if stated else ''}{', '.join(stated)}."]
    lines += _the_error(run)
    defaults = [
        word for field, word in words.items() if field in run.assumed and field not in (*run.inferred, "model", "gpu")
    ]
    lines += [f"Assumed, as in {run.trainer.label}: {', '.join(defaults)}."] if defaults and run.model else []
    inferred = [
        word for field, word in words.items() if field in run.inferred or (field == "gpu" and field in run.assumed)
    ]
    lines += [f"Assumed, to match what you saw: {', '.join(inferred)}."] if inferred and run.model else []
    if run.model and run.model.stand_in:
        how = (
            "a model of about that size; the real shape may differ"
            if run.model.is_rough
            else "its nearest relative here"
        )
        lines.append(f"Assumed: the shape of {run.model.stand_in}, {how}.")
    return lines + run.evidence.notes + _missing(run)


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _words(run: Run) -> dict[str, str]:
    setup, is_lora = run.setup, run.setup.method == "lora"
    targets = (
        "all linear layers"
        if setup.lora_targets == "all-linear"
        else "/".join(name.removesuffix("_proj") for name in setup.lora_targets)
    )
    is_worst_case = not run.is_always_full and "seq_len" not in run.inferred and run.cap == setup.seq_len
    words = {
        "model": run.model.name if run.model else "",
        "gpu": str(setup.card or ""),
        "n_gpus": "" if run.pooled > 1 else f"{setup.n_gpus} GPU{'s' * (setup.n_gpus > 1)}",
        "method": {"lora": "LoRA", "full": "full fine-tuning", "freeze": "freeze"}[setup.method],
        "trainable_layers": f"{setup.trainable_layers} layers trained" * bool(setup.trainable_layers),
        "lora_rank": f"rank {setup.lora_rank}" * is_lora,
        "lora_targets": f"adapters on {targets}" * is_lora,
        "modules_to_save": f"{_listed(list(setup.modules_to_save))} in full" * bool(setup.modules_to_save),
        "quantization": setup.quantization or "",
        "prepare_kbit": "k-bit preparation" * setup.prepare_kbit,
        "dtype": setup.dtype if setup.quantization else f"{setup.dtype} weights",
        "batch_size": f"batch {setup.batch_size}",
        "grad_accumulation": f"accumulation {setup.grad_accumulation}" * (setup.grad_accumulation > 1),
        "seq_len": f"{'up to ' * is_worst_case}{setup.seq_len:,} tokens",
        "checkpointing": "checkpointing" if setup.checkpointing else "no checkpointing",
        "attention": _KERNELS[setup.attention],
        "loss": "chunked loss" * (setup.loss == "chunked"),
        "optimizer": setup.optimizer,
        "sharding": (setup.sharding or "").upper().replace("ZERO", "ZeRO-"),
        "offload": {None: "", "optimizer": "optimizer offload", "all": "full offload"}[setup.offload],
    }
    return {field: word for field, word in words.items() if word and (run.model or field not in run.assumed)}


def _the_error(run: Run) -> list[str]:
    failure = run.failure
    if not failure or failure.is_on_host:
        return []
    figures = {"asked for": failure.tried, "allocated": failure.allocated, "reserved but unused": failure.unallocated}
    figures |= {"free": failure.free, "capacity": failure.capacity}
    words = [f"{name} {size(n_bytes)}" for name, n_bytes in figures.items() if n_bytes is not None]
    step = f" after {int(run.evidence.facts['step']):,} steps" if run.evidence.facts.get("step") else ""
    place = f" {_PLACES[failure.place]}" if failure.place else ""
    lines = [f"The error{place}{step}: {', '.join(words) or 'no figures'}."]
    if failure.allocated and failure.capacity and failure.allocated > failure.capacity and failure.memory == "CUDA":
        lines.append("More is allocated than the card has: Windows was already spilling into host RAM.")
    return lines


def _missing(run: Run) -> list[str]:
    """What the user could add, to get a better answer."""
    evidence, settings, wanted = run.evidence, run.evidence.settings, []
    if not run.model or not run.model.parameters:
        wanted.append("the model (--model)")
    if not run.setup.card and not (run.failure and run.failure.is_on_host):
        wanted.append("the card (--gpu)")
    if run.setup.sharding and "n_gpus" in run.assumed:
        wanted.append("the number of GPUs (--n-gpus)")
    if settings.text("deepspeed", "deepspeed_config_file") and "a DeepSpeed config" not in evidence.kinds:
        wanted.append("the DeepSpeed config")
    if re.search("accelerate +launch", evidence.command) and "an accelerate config" not in evidence.kinds:
        wanted.append("accelerate's config (`accelerate env` prints it)")
    if settings.text("config") and "YAML" not in evidence.kinds:
        wanted.append("the YAML file")
    unread = [
        g.name
        for g in settings.all(*names.BATCH[:2], *names.LENGTH[:4], *names.RANK[:2])
        if isinstance(g.value, str) and g.value != "auto"
    ]
    wanted += [f"a number for {name}" for name in unread]
    return [f"For a better answer, also give {_listed(wanted)}."] if wanted else []


def verdict(run: Run) -> str:
    price, card, setup = run.price(), run.setup.card, run.setup
    if not price:
        return "No prediction without the model's size."
    if not price.report:
        bounds = ", ".join(f"{part} {size(price.parts[part])}" for part in price.certain)
        if not bounds:
            return "No prediction: the formulas do not cover this run."
        outcome = ""
        if card:
            is_over = price.at_least > card.capacity_bytes
            outcome = f" That {'already exceeds' if is_over else 'does not rule out'} the {size(card.capacity_bytes)} of {card.name}."
        return f"Lower bounds only, as the formulas do not cover this run: {bounds}.{outcome}"
    report, each = price.report, " on each GPU" * (setup.n_gpus > 1)
    if not card:
        by_size = sorted(gpu_names(), key=lambda name: find_gpu(name).capacity_bytes)
        roomy = next((name for name in by_size if find_gpu(name).capacity_bytes * 0.85 > report.peak_bytes), None)
        fitting = (
            f"A card the size of the {roomy} would take it." if roomy else "No single card in the catalogue takes that."
        )
        return f"Estimated: tensors peak at {size(report.peak_bytes)}{each}. {fitting}"
    outcome = {"fits": "Should fit", "tight": "May or may not fit", "oom": "Does not fit"}[str(report.verdict)]
    if run.is_running and report.verdict != "fits":
        outcome = "Yours runs, but full-length rows " + ("would not fit" if report.verdict == "oom" else "may not fit")
    overhead = f", about {size(report.process_bytes or 0)} with overhead" * (report.verdict == "fits")
    return f"{outcome} (estimated): tensors peak at {size(report.peak_bytes)}{each}{overhead}, against {size(card.capacity_bytes)}."
