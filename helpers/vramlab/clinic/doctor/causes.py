"""Causes that are no part of a step's bar: another memory, another process, the allocator, evaluation, one long row."""

from ...settings import Setup
from ...units import GiB, size
from .findings import Finding, Weight, remedy
from .readers import names
from .readers.messages import Failure
from .reconcile import longest_that
from .run import Run
from .spelling import spelt
from .tensors import Tensor

_OWN_OVERHEAD = 1.6 * GiB  # the most seen outside the allocator with no other job on the card
_OWN_OVERHEAD_DISTRIBUTED = 3.3 * GiB  # the same, in jobs on several GPUs
_FAILS = r"(?:OOM|out[ -]of[ -]memory|crash|dies|died|fail|爆显存)"
_EVALUATION = r"(?:\beval|validation|评估|验证)"
_WATCH = remedy(
    "Paste the command or config with the whole traceback. Or let your script report what takes effect:",
    12,
    "Trainer(..., callbacks=[vramlab.Watch()])",
)


def other_findings(run: Run, seen: Setup, tensors: list[Tensor]) -> list[Finding]:
    failure, found = run.failure, [_evaluation(run, seen, tensors), _long_sample(run, seen, tensors)]
    if failure:
        found += [
            _other_process(run, failure),
            _fragmentation(run, failure),
            _limited(failure),
            _impossible(run, failure, tensors),
        ]
    return [finding for finding in found if finding]


def host_memory(run: Run, failure: Failure) -> Finding:
    setup, price = run.setup, run.price()
    if failure.memory == "killed":
        title = "The system killed the process, most likely for want of host RAM"
        detail = "A GPU that runs out raises an error in Python. A kill with no error comes from the system; `dmesg` confirms it."
    else:
        title = "Host RAM ran out, not GPU memory"
        detail = (
            f"The CPU's allocator refused {size(failure.tried)}."
            if failure.tried
            else "The error is about the CPU's memory."
        )
    advice = "Use fewer data loader and preprocessing workers, load in 16 bits, or take a machine with more RAM."
    if setup.offload:
        host = price.report.host_bytes if price and price.report else None
        detail += (
            f" Offload keeps {size(host * setup.n_gpus)} there (estimated)."
            if host
            else " Offload keeps the optimizer's state there."
        )
        advice = "Offload less (LoRA's state is small), turn pin_memory off, or take a machine with more RAM."
    elif run.model and run.model.parameters:
        width = 4 if setup.dtype == "fp32" else 2
        detail += (
            f" Each process may load its own copy of the weights there first: {setup.n_gpus} × "
            f"{size(run.model.parameters * width)}."
        )
    return Finding("host_memory", title, detail, 8, Weight.NOT_THIS_JOB, remedy(advice, 8))


def _other_process(run: Run, failure: Failure) -> Finding | None:
    if not failure.capacity or failure.free is None or (outside := failure.outside) is None:
        return None
    held = (failure.allocated or 0) + (failure.unallocated or 0)
    # In a container the job cannot recognise itself, and is listed as "Process N". It is the nearest above `held`.
    own = failure.own or min((n for n in failure.processes if n >= 0.98 * held), default=0)
    is_listed = 0.98 * held <= own < held + 2 * _OWN_OVERHEAD_DISTRIBUTED
    usual = _OWN_OVERHEAD_DISTRIBUTED if run.setup.n_gpus > 1 and failure.capacity > 20 * GiB else _OWN_OVERHEAD
    others = failure.capacity - failure.free - own if is_listed else outside - GiB // 2
    if others < (GiB // 2 if is_listed else min(usual, failure.capacity / 3)) or others < failure.capacity / 16:
        return None
    detail = (
        f"Of {size(failure.capacity)}, {size(failure.free)} is free and this job's allocator holds {size(held)}. "
        f"About {size(others)} belongs to something else."
    )
    if is_listed and not failure.own and len(failure.processes) > 1:
        detail += f" The process with {size(own)} is the job itself."
    advice = "Find the other processes and end them, or choose an empty card. In a notebook, restart the kernel."
    if run.setup.n_gpus > 1 and len(failure.processes) >= run.setup.n_gpus - 1 > 0:
        detail += " They may be this job's other ranks, all loading onto one card."
        advice = 'End the other processes. If they are your own ranks, load with device_map={"": local_rank}.'
    would_have_fitted = (failure.tried or 0) <= failure.free + others + (failure.unallocated or 0)
    is_decisive = others > failure.capacity / 8 and (would_have_fitted or others > failure.capacity / 3)
    weight = Weight.NOT_THIS_JOB if is_decisive else Weight.ASIDE
    return Finding(
        "other_process", "Another process holds part of the card", detail, 11, weight, remedy(advice, 11, "nvidia-smi")
    )


def _fragmentation(run: Run, failure: Failure) -> Finding | None:
    tried, spare, capacity = failure.tried, failure.unallocated, failure.capacity
    if not (tried and spare and capacity) or spare + (failure.free or 0) < tried or spare < capacity / 20:
        return None
    is_ample = spare > 0.12 * capacity and spare >= 1.5 * tried
    detail = f"PyTorch holds {size(spare)} that no tensor uses, but not {size(tried)} of it in one piece."
    if run.place == "optimizer":
        detail += " More of the optimizer's state follows, so it may fail again."
    elif not is_ample:
        detail += " Joining the pieces would only just serve this request."
    variable = "PYTORCH_HIP_ALLOC_CONF" if failure.memory == "HIP" else "PYTORCH_CUDA_ALLOC_CONF"
    fix = remedy(
        "Let the allocator join its free pieces. Set this before Python starts:",
        11,
        f"{variable}=expandable_segments:True",
    )
    if "expandable_segments:True" in run.evidence.settings.text(*names.ALLOCATOR):
        fix = remedy(
            "expandable_segments is set. Check that it is exported before Python starts, and that no warning calls it unsupported.",
            11,
        )
    elif failure.is_old:
        fix = remedy(
            "On torch 2.1 or later, set this before Python starts (before that, max_split_size_mb:128):",
            11,
            *fix.settings,
        )
    weight = (
        Weight.SCATTERED
        if is_ample
        else Weight.DIED_LATER + 1
        if run.died_later and run.is_always_full
        else Weight.ASIDE
    )
    return Finding("fragmentation", "The free memory is in pieces", detail, 11, weight, fix)


def _limited(failure: Failure) -> Finding | None:
    if not (failure.allowed and failure.capacity) or failure.allowed > 0.93 * failure.capacity:
        return None
    detail = f"The process may use only {size(failure.allowed)} of the card's {size(failure.capacity)}."
    fix = remedy("Remove the call of torch.cuda.set_per_process_memory_fraction, or raise its fraction.", 11)
    has_room = (failure.free or 0) > (failure.tried or 0)
    return Finding(
        "invalid_setting",
        "A memory fraction caps this process",
        detail,
        11,
        Weight.CANNOT_FIT if has_room else Weight.ASIDE,
        fix,
    )


def _impossible(run: Run, failure: Failure, tensors: list[Tensor]) -> Finding | None:
    """One request larger than the whole card, that is no tensor of this run."""
    if not (failure.tried and failure.capacity) or failure.tried < failure.capacity:
        return None
    is_named = any(t.fit != "loose" or t.implies["seq_len"] <= 1.02 * (run.cap or 2**20) for t in tensors)
    is_placed = run.place in (
        "head",
        "loss",
        "scores",
        "sdpa",
        "mask",
        "evaluation",
        "generation",
        "loading",
        "optimizer",
    )
    if is_named or (is_placed and not (run.cap and run.model and tensors)):
        return None
    detail = f"It asked for {size(failure.tried)} at once, on a card of {size(failure.capacity)}. "
    if run.cap and run.model:
        detail += "No batch size and length like yours give a tensor of that size. Suspect a bug, or versions that do not go together."
        advice = "Compare your library versions with those that the trainer pins, and report it with the traceback."
    else:
        detail += "Only attention's scores or the logits of a very long row grow so large. Otherwise suspect a bug."
        advice = "Check that long rows are cut, then paste the config and the whole traceback."
    return Finding(
        "unexplained", "No setting explains this request", detail, 11, Weight.CANNOT_FIT + 3, remedy(advice, 11)
    )


def _evaluation(run: Run, seen: Setup, tensors: list[Tensor]) -> Finding | None:
    evidence, settings, setup = run.evidence, run.evidence.settings, run.setup
    batch = settings.count(*names.EVAL_BATCH) or (setup.batch_size if run.trainer.name == "axolotl" else 8)
    strategy = settings.word(*names.EVAL_STRATEGY)
    is_on = strategy in ("steps", "epoch") or (not strategy and bool(settings.count("eval_steps", "evals_per_epoch")))
    step, every = int(evidence.facts.get("step", 0)), settings.count("eval_steps")
    is_said = evidence.says(
        rf"{_FAILS}[^.\n]{{0,40}}(?:during|in|at|on|when|with|while) (?:\w+ ){{0,2}}`?{_EVALUATION}|{_EVALUATION}[^.\n]{{0,30}}{_FAILS}"
    )
    is_said &= not evidence.says(rf"(?:without|no|not (?:during|in)|disabl\w+|before) (?:\w+ )?{_EVALUATION}")
    has_no_frames = run.place in (None, "loss", "head", "forward") and not evidence.mentions(r"in training_step")
    is_due = run.died and is_on and has_no_frames and bool(step and every and step % every == 0)
    is_logged = has_no_frames and evidence.mentions(r"Running Evaluation[^%]{0,600}(?:Traceback|out of memory)")
    is_its_size = (
        is_on
        and has_no_frames
        and batch > setup.batch_size
        and any(t.fit == "round" and t.implies == {"batch_size": batch, "seq_len": setup.seq_len} for t in tensors)
    )
    price, vocab = run.price(setup), run.model.vocab if run.model else None
    logits = 10 * batch * setup.seq_len * (vocab or 0)  # 16-bit, an fp32 copy and its log-softmax
    is_too_large = is_on and batch > setup.batch_size and price and run.capacity and price.fixed + logits > run.capacity
    if run.place in ("evaluation", "generation"):
        weight: float = Weight.STAGE if run.place == "evaluation" else Weight.FRAME + 1
    elif run.died and ((is_said and has_no_frames) or is_due or is_logged or is_its_size):
        weight = Weight.CANNOT_FIT - 1
    elif is_too_large:
        weight = Weight.ASIDE + 8 if run.died else Weight.LARGEST_PART - 1
    else:
        return None
    if run.place == "generation" and not evidence.mentions("trainer"):
        detail = (
            "It died in generate(), not in a training step. The cache of keys and values grows with batch × length."
        )
        return Finding(
            "evaluation",
            "It ran out while generating",
            detail,
            10,
            weight,
            remedy("Generate fewer or shorter rows at a time.", 10),
        )
    whose = "" if settings.count(*names.EVAL_BATCH) else ", the default"
    detail = f"Evaluation has a batch size of its own: {batch}{whose}"
    detail += f", against {setup.batch_size} in training." if "batch_size" not in run.assumed else "."
    detail += f" At {setup.seq_len:,} tokens its logits and loss take {size(logits)}." if logits else ""
    wanted: dict[str, object] = (
        {"eval_batch_size" if run.trainer.name == "axolotl" else "per_device_eval_batch_size": 1} if batch > 1 else {}
    )
    if evidence.mentions("compute_metrics|nested_concat|pad_and_concatenate") or batch == 1:
        detail += " With compute_metrics, the logits of every row also pile up on the card until the end."
        wanted |= {"eval_accumulation_steps": 1}
    fix = remedy(
        "Evaluate one row at a time." if batch > 1 else "Move each batch's logits off the card.",
        10,
        *spelt(run, wanted),
    )
    title = "It ran out in evaluation, not in training" if weight > Weight.LARGEST_PART else "Evaluation will not fit"
    return Finding("evaluation", title, detail, 10, weight, fix)


def _long_sample(run: Run, seen: Setup, tensors: list[Tensor]) -> Finding | None:
    """Batches are padded to their longest row, so memory differs from step to step."""
    setup, capacity, facts = run.setup, run.capacity, run.evidence.facts
    if run.is_always_full or run.place in ("loading", "upcast", "saving", "replication", "evaluation", "optimizer"):
        return None
    fitting = longest_that(run, seen, lambda peak: peak < 0.9 * capacity) if capacity and run.is_priced else 0
    found = min((t.implies["seq_len"] for t in tensors if t.part != "weights"), default=0)
    is_cap_idle = (run.cap or 0) > 40_000 and run.cap == setup.seq_len and facts.get("step", 1) > 0
    has_tail = bool(run.data and run.data.percentile(90) <= fitting < setup.seq_len)
    has_tail |= run.cap is None and 0 < fitting < facts.get("longest_row", 0)
    if run.died_later or has_tail or (is_cap_idle and (run.died or 0 < fitting < setup.seq_len)):
        is_at_the_cap = any(t.fit == "stated" for t in tensors) and run.cap is not None
        weight = Weight.DIED_LATER if is_at_the_cap else Weight.TENSOR + 1
    elif run.died and run.cap is None and found >= 4096:
        weight = Weight.FRAME - 1
    else:
        return None
    step = f"{int(facts['step']):,} steps" if facts.get("step") else "Earlier steps"
    detail = f"{step} fitted, and only the rows' length changes from step to step. " if run.died_later else ""
    if run.cap:
        detail += f"The cutoff of {run.cap:,} reserves nothing: it only lets rows that long through."
    else:
        detail += "Nothing that you gave cuts long rows."
    detail += f" Rows of up to about {fitting:,} tokens fit." if fitting else ""
    if run.data:
        row = run.data.row_numbers[run.data.counts.index(run.data.max)]
        longer = sum(count > fitting for count in run.data.counts)
        detail += f" Row {row:,} has {run.data.max:,}" + (
            f", and {longer:,} of {run.data.rows:,} are too long." if fitting else "."
        )
    elif "longest_row" in facts:
        detail += f" Yours reach {int(facts['longest_row']):,}."
    if _epochs_done(run) > 1:
        detail += (
            " But every row had passed once already, so a long row is not the whole story: it only just fitted, and "
            "the second time the free memory was probably in pieces."
        )
    limit = min(
        fitting or 4096, (run.cap or 2**20) // (1 if 0 < fitting < (run.cap or 0) else 2), found * 3 // 4 or 2**20
    )
    cutoff = max(256, 2 ** (limit.bit_length() - 1)) if limit else 256
    key = {"LLaMA-Factory": "cutoff_len", "axolotl": "sequence_len"}.get(run.trainer.name, "max_length")
    fix = remedy(
        "Cut the long rows. `vramlab lengths FILE` shows what each cutoff loses.", 10, *spelt(run, {key: cutoff})
    )
    return Finding(
        "long_sample",
        "One long row is too much" if run.died else "The longest rows will not fit",
        detail,
        10,
        weight,
        fix,
    )


def _epochs_done(run: Run) -> float:
    facts, epochs = run.evidence.facts, run.evidence.settings.count("num_train_epochs", "num_epochs") or 0
    share = facts["step"] / facts["steps"] if "steps" in facts else facts.get("percent_done", 0) / 100
    return facts.get("epochs_done") or epochs * share


def when_nothing_is_known(run: Run) -> list[Finding]:
    """A message alone still rules causes out, and the size of its request says where to look first."""
    failure = run.failure
    title, detail = (
        "The cause cannot be told from this alone",
        "It ran out of GPU memory, and there are no figures to go by.",
    )
    suspects = ["activations", "weights"]
    if failure and failure.allocated and failure.capacity and failure.tried:
        title = "The job's own tensors filled the card; which ones, the message cannot say"
        detail = f"They hold {size(failure.allocated)} of {size(failure.capacity)}. "
        if failure.unallocated is not None:
            detail += f"Only {size(failure.unallocated)} is unused, so allocator settings and empty_cache() will not do much. "
        is_large = failure.tried > failure.capacity / 20
        suspects = ["logits", "attention"] if is_large else suspects
        detail += f"A request of {size(failure.tried)} is " + (
            "large: usually the logits or attention's scores." if is_large else "only the last straw."
        )
    elif failure and failure.tried:
        detail = f"The message gives only the request, {size(failure.tried)}."
    elif failure:
        detail += " If it failed at once, the card may already be full: look at nvidia-smi."
    lessons = {"activations": 7, "weights": 0, "logits": 5, "attention": 6}
    return [
        Finding("unexplained", title, detail, 11, Weight.NOT_MODELLED + 1, _WATCH),
        *(Finding(part, f"A usual suspect: the {part}", "", lessons[part], Weight.SUSPECT) for part in suspects),
    ]
