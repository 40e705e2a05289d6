"""What each lesson's text says about its measurements. It must hold on a CPU and on every simulated card.

tools/notebook_checks.py runs `check` in the lesson's own kernel, so `lesson` holds the lesson's variables. Each
function gives words from the lesson, with whether they are true.
"""

import io
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from vramlab import GiB, MiB, Setup, estimate, this_gpu
from vramlab.formulas.speed import LINK_EFFICIENCY

SOURCES = Path(__file__).parents[1] / "notebooks" / "source"


def check(number, variables):
    (source,) = SOURCES.glob(f"{number}_*.py")
    text = " ".join(source.read_text(encoding="utf-8").replace("\n#", " ").split())
    claims = list(globals()[f"lesson_{number}"](SimpleNamespace(**variables)))
    gone = [words for words, _ in claims if words not in text]
    assert not gone, f"The lesson no longer says {gone}"
    false = [words for words, is_true in claims if not is_true]
    assert not false, f"On {this_gpu() or 'a CPU'}, it is not true that {false}"


def near(value, wanted, share=0.05):
    return abs(value / wanted - 1) <= share


def follows(formula, runs):
    """Whether a formula of one number gives the peaks of the runs, which have those numbers as keys."""
    return all(near(formula(n), run.peak_bytes) for n, run in runs.items())


def largest_beside_weights(run):
    return max((part for part in run.parts if part != "weights"), key=run.parts.get)


def printed(work):
    with redirect_stdout(io.StringIO()) as output:
        work()
    return output.getvalue()


def lesson_00(lesson):
    full, lora, both = lesson.full, lesson.with_lora, lesson.with_both
    yield "A CPU saves 6 tensors of the hidden size", lesson.widths.count(lesson.shape.hidden) == lesson.of_hidden
    yield "LoRA reduces gradients and optimizer state", lora.parts["optimizer"] < full.parts["optimizer"] / 20
    yield "checkpointing reduces activations", both.parts["activations"] < lora.parts["activations"] / 5
    yield "Neither changes the weights or the logits", near(both.largest["logits"], full.largest["logits"])
    yield "a LoRA step peaks before any exist", lora.parts["gradients"] == 0
    _, scale, eight = lesson.compared.values()
    gaps = [scale.parts[part] / scale.peak_bytes - eight.parts[part] / eight.peak_bytes for part in eight.parts]
    yield "its memory is divided like an 8B model's", max(map(abs, gaps)) < 0.03
    seven = lesson.big["Full, in fp32"]
    fixed = sum(seven.largest[part] for part in ("weights", "gradients", "optimizer"))
    yield "16 bytes per parameter", near(fixed, 16 * seven.trainable_parameters, 0.01)


def lesson_01(lesson):
    plain, mixed, half, _ = lesson.short.values()
    yield "Mixed precision alone takes *more* memory", mixed.peak_bytes > 1.05 * plain.peak_bytes
    yield "Loading in 16 bits halves the weights", near(half.parts["weights"], plain.parts["weights"] / 2)
    yield "autocast's copies of the weights", near(mixed.parts["other"], half.parts["weights"], 0.1)
    logits = [run.parts["logits"] for run in lesson.short.values()]
    yield "The logits, in pink, are the same in all four bars", near(max(logits), min(logits))
    yield "In the third bar the activations hardly shrink", half.parts["activations"] > 0.8 * plain.parts["activations"]
    long = lesson.long
    yield "holds here too", all(near(lesson.predicted[name], long[name].peak_bytes) for name in long)
    in_fp32, with_autocast, in_half, _ = (run.parts["activations"] for run in long.values())
    yield "Autocast reduces the activations by about a third", near(with_autocast, in_fp32 * 2 / 3, 0.1)
    yield "reduces them much less", in_fp32 - in_half < (in_fp32 - with_autocast) / 2


def lesson_02(lesson):
    adafactor = lesson.full["Adafactor"]
    yield "The 8-bit state is a little over 2 bytes", 2 < lesson.state["8-bit AdamW"] < 2.1
    yield "A quarter of the state is not a quarter of the memory", lesson.ratio > 0.5
    yield "Adafactor peaks later, during the update", adafactor.peak_phase == "optimizer"
    yield "Gradients differ a lot from one matrix to the next", lesson.spreads["SGD"] > 5
    yield "every matrix moves about equally far", lesson.spreads["AdamW"] < 1.5


def lesson_03(lesson):
    eight, rank_64 = lesson.by_rank[8], lesson.by_rank[64]
    yield "The activations hardly changed", near(rank_64.parts["activations"], eight.parts["activations"])
    yield (
        "LoRA keeps the weights and the activations",
        eight.parts["activations"] > 0.7 * lesson.full.largest["activations"],
    )
    yield "It trains more parameters than rank 8", lesson.freeze.trainable_parameters > eight.trainable_parameters
    yield "and takes less memory", lesson.freeze.peak_bytes < eight.peak_bytes
    changes = [abs(run.peak_bytes - eight.peak_bytes) for run in lesson.others.values()]
    yield "change the memory more than a low rank does", min(changes) > eight.peak_bytes - lesson.by_rank[1].peak_bytes


def lesson_04(lesson):
    qlora = lesson.runs["QLoRA"].peak_bytes
    yield "the peak is more than a quarter", 0.25 < lesson.ratio < 0.4
    yield "The preparing line adds some memory back", lesson.runs["QLoRA, prepared for k-bit"].peak_bytes > qlora
    short, long = (runs["16-bit"].peak_bytes - runs["QLoRA"].peak_bytes for runs in (lesson.runs, lesson.long_runs))
    yield "QLoRA saves about the same number of bytes as before", near(long, short, 0.15)
    in_16_bits, int8, in_4_bits = (run.largest["activations"] for run in lesson.long_runs.values())
    yield "int8 even *adds* activations", int8 > 1.05 * in_16_bits
    yield "it does not reduce activations", near(in_4_bits, in_16_bits)
    yield "eight bits hardly change this small model's loss", lesson.rise["int8"] < 0.05
    yield "What does a rise of 0.2 mean?", round(lesson.rise["NF4"], 1) == 0.2
    yield "Double quantization adds nothing", near(lesson.rise["NF4, double quantization"], lesson.rise["NF4"])


def lesson_05(lesson):
    eager, longest = lesson.eager, lesson.eager[4096]
    yield "it grows four times at each doubling", near(longest.parts["attention"], 4 * eager[2048].parts["attention"])
    scores = 4 * lesson.shape.heads * 4096**2
    at_the_peak = round(longest.parts["attention"] / scores) - lesson.shape.layers
    yield "On a GPU it needs a third", at_the_peak == (3 if this_gpu() else 2)
    yield "Eager attention is quadratic in the length", follows(lesson.with_eager, eager)
    yield "expect a small saving", lesson.cache_share < 0.1
    yield "SDPA, which stores no scores, is linear", follows(lesson.formulas["SDPA"], lesson.sdpa)


def lesson_06(lesson):
    eager, fused = lesson.eager[2048], lesson.fused[2048]
    yield "The fused kernel removes the scores", fused.parts["attention"] < eager.parts["attention"] / 100
    yield "The math kernel is as large as eager attention", near(lesson.math.peak_bytes, eager.peak_bytes)
    savings = list(lesson.saving.values())
    yield "The longer the sequence, the more flash attention saves", savings == sorted(savings)
    yield "and nothing else", near(fused.largest["activations"], eager.largest["activations"], 0.1)
    yield "switch flash attention on, and nothing changes", abs(lesson.hidden_saving) < 0.02
    yield "so expect that on any GPU", ("attention_math" in printed(lesson.show_kernel)) == bool(this_gpu())


def lesson_07(lesson):
    _, checkpointed, chunked = lesson.runs.values()
    yield "about 40% *more* work", near(lesson.flops / lesson.plain_flops, 1.4)
    yield "The logits (pink) are then the peak", largest_beside_weights(checkpointed) == "logits"
    yield "reduces them to a quarter", near(chunked.largest["logits"], checkpointed.largest["logits"] / 4)
    last_three = [run.peak_bytes for run in lesson.split.values()][-3:]
    yield "The last three take almost the same memory", near(max(last_three), min(last_three))


def lesson_08(lesson):
    alone, ddp, _, _, stage_3 = lesson.runs.values()
    yield "It even adds a copy of the gradients", near(ddp.parts["other"], alone.parts["weights"])
    yield "It never divides the activations", near(stage_3.largest["activations"], alone.largest["activations"])
    yield "which together is an **all-reduce**: 2 copies", near(lesson.copies["DDP"], 2)
    yield "So it sends 3 copies in every stage", all(near(lesson.copies[name], 3) for name in lesson.stages)
    optimizer_moved, all_moved = lesson.optimizer_moved, lesson.all_moved
    yield "leaves little but the weights", optimizer_moved.parts["weights"] > 0.6 * optimizer_moved.peak_bytes
    yield "Parameter offload removes those too", all_moved.parts["weights"] < optimizer_moved.parts["weights"] / 100
    yield (
        "That is 22 bytes per parameter",
        near(lesson.before.peak_bytes, 22 * lesson.before.trainable_parameters, 0.01),
    )
    plain = estimate(lesson.before.setup.replace(sharding=None, dtype="fp32", autocast="bf16"))
    yield "this run takes 100 GiB", near(plain.peak_bytes, 100 * GiB, 0.01)
    added = lesson.after.step_seconds - lesson.before.step_seconds
    yield "Most of the added time is the CPU's update", lesson.crosses / lesson.rate / LINK_EFFICIENCY < added / 2
    yield "FSDP's peak is above ZeRO-3's", lesson.four["FSDP"].peak_bytes > stage_3.peak_bytes


def lesson_09(lesson):
    yield "More than 99% of the FLOPs", sum(n for kind, n in lesson.flop_shares.items() if "products" in kind) > 99
    yield "It also stores fewer tensors", lesson.compiled["saved"] < lesson.plain["saved"]
    published = [Setup(**run["setup"]) for run in lesson.known if "-7b" in run["id"]]
    on_a_t4 = [setup for setup in published if setup.gpu == "T4"]
    yield "prepared for k-bit training without autocast", all(s.prepare_kbit and not s.autocast for s in on_a_t4)
    shares = [1 - estimate(s.replace(prepare_kbit=False)).step_seconds / estimate(s).step_seconds for s in on_a_t4]
    yield "a quarter to a third of their time", min(shares) > 0.22 and max(shares) < 0.34
    in_the_post, checkpointed, short, accumulated = (run.step_seconds_range for run in lesson.readings.values())
    yield "Three seconds is a little slow", in_the_post[1] < 3 < 1.3 * in_the_post[1]
    yield "Then three seconds is normal", checkpointed[0] < 3 < checkpointed[1]
    yield "That is normal too", accumulated[0] < 3 < accumulated[1]
    yield "the card is **waiting** most of the time", short[1] < 3 / 2


def lesson_10(lesson):
    fitted, longest = len(lesson.peaks), (lesson.cap - lesson.fixed) / lesson.per_token
    first_too_long = next(index for index, length in enumerate(lesson.lengths) if length > longest)
    yield "the run dies on the first sample that is too long", fitted == first_too_long
    formula = [lesson.fixed + lesson.per_token * length for length in lesson.lengths]
    yield "Lesson 00's formula gives you the memory", near(max(lesson.peaks), max(formula[:fitted]))
    yield "here even a *better* one", lesson.leaky < lesson.alone
    yield "Evaluation has a peak of its own", lesson.evaluation > 2 * lesson.training
    math_kernel, fused, _ = (lesson.plan(setup).largest_seq_len for setup in lesson.presets.values())
    yield "4,096 is safe with a fused kernel", fused > 4096
    yield "With the math kernel it is just over the safe length", 4000 < math_kernel < 4096


def lesson_11(lesson):
    yield "It was the logits", "Tried to allocate 226.0" in printed(lambda: lesson.try_step(at_once=4))
    yield "Do two fit?</summary> Yes.", printed(lambda: lesson.try_step(at_once=2)) == "It ran.\n"
    shape, tokens = lesson.model_shape(lesson.MODEL, layers=2), 2 * lesson.length
    yield "The weights take 135 MiB", near(4 * shape.parameters, 135 * MiB)
    yield "three copies of their logits, about 340 MiB", near(3 * 4 * tokens * shape.vocab, 340 * MiB)
    if this_gpu():
        yield "the real counter is printed beside it", near(lesson.roomy.peak_reserved, lesson.trace.reserved_bytes)


def lesson_12(lesson):
    yield "The optimizer's state alone is over the budget", lesson.as_found.parts["optimizer"] > lesson.BUDGET
    yield "Now it is the activations", largest_beside_weights(lesson.with_lora) == "activations"
    yield "The activations are still the largest", largest_beside_weights(lesson.unpadded) == "activations"
    yield "The peak has moved to the logits", largest_beside_weights(lesson.checkpointed) == "logits"
    yield "the last run that was over the budget", lesson.final.peak_bytes < lesson.BUDGET
    yield "Almost there", lesson.checkpointed.peak_bytes > lesson.BUDGET
    if this_gpu():
        first, second = (run_the_7b_cell(lesson) for _ in range(2))
        yield "`Watch` will put the measured peak beside the prediction", "MiB simulated, " in first
        yield "forget_earlier_peaks()", peak_line(second) == peak_line(first)


def run_the_7b_cell(lesson):
    """With one layer of the small model in its place, and a few short steps."""

    def short(**arguments):
        return lesson.TrainingArguments(**arguments | {"max_steps": 5, "gradient_accumulation_steps": 1})

    with TemporaryDirectory() as folder:
        lesson.AutoModelForCausalLM.from_pretrained(lesson.MODEL, num_hidden_layers=1).save_pretrained(folder)
        lesson.tokenizer.save_pretrained(folder)
        cell = lesson.fine_tune_the_big_model
        with patch.dict(cell.__globals__, BIG_MODEL=folder, TrainingArguments=short):
            return printed(cell)


def peak_line(report):
    return next(line for line in report.splitlines() if line.split()[:1] == ["peak"])


def lesson_13(lesson):
    peaks = [run.peak_bytes for run in lesson.runs.values()]
    savings = [before - after for before, after in pairwise(peaks)]
    yield "Each ingredient reduces one thing", min(savings) > 0
    yield "About a quarter is left", 0.2 < lesson.left < 0.3


def lesson_14(lesson):
    twin, all_active, _, largest = lesson.costs.values()
    yield "FLOPs follow the active parameters", near(largest["Billion FLOPs"], twin["Billion FLOPs"], 0.1)
    yield "the peak is still above the twin's", all_active["Peak (MiB)"] > twin["Peak (MiB)"]
    loop, uneven_loop, grouped, uneven_grouped = (run["peak"] for run in lesson.routings.values())
    yield "uneven routing leaves the peak as it was", near(uneven_loop, loop) and near(uneven_grouped, grouped)
    yield "the fallback's pair is higher than the loop's", (grouped > 1.2 * loop) == lesson.falls_back
    yield "The experts stay as they were", lesson.left["MoE, LoRA on attention"] > 0.9


def lesson_15(lesson):
    sft, dpo = lesson.lora_runs
    yield "That is far from double", dpo.peak_bytes < 1.3 * sft.peak_bytes
    yield "The logits (pink) and the activations (orange) do double", near(dpo.parts["logits"], 2 * sft.parts["logits"])
    full = lesson.runs["DPO, full"]
    yield "the reference has to be a real copy", near(full.parts["reference"], full.parts["weights"])
    yield "is the same on both sides", near(lesson.small.largest["kv_cache"], lesson.large.largest["kv_cache"])
    yield (
        "a smaller batch with more accumulation saves nothing",
        near(lesson.smallest.peak_bytes, lesson.small.peak_bytes),
    )
