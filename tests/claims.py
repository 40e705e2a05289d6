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

from vramlab import MiB, this_gpu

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
    yield "A CPU saves 6 tensors of the hidden size", lesson.of_hidden == (8 if this_gpu() else 6)
    yield "LoRA reduces gradients and optimizer state", lora.parts["optimizer"] < full.parts["optimizer"] / 20
    yield "checkpointing reduces activations", both.parts["activations"] < lora.parts["activations"] / 5
    yield "Neither changes the weights or the logits", near(both.largest["logits"], full.largest["logits"])
    yield "a LoRA step peaks before any exist", lora.parts["gradients"] == 0
    _, scale, eight = lesson.compared.values()
    gaps = [scale.parts[part] / scale.peak_bytes - eight.parts[part] / eight.peak_bytes for part in eight.parts]
    yield "its memory is divided like an 8B model's", max(map(abs, gaps)) < 0.03


def lesson_01(lesson):
    plain, mixed, half, _ = lesson.short.values()
    yield "Mixed precision alone takes *more* memory", mixed.peak_bytes > 1.05 * plain.peak_bytes
    yield "Loading in 16 bits halves the weights", near(half.parts["weights"], plain.parts["weights"] / 2)
    yield "autocast's copies of the weights", near(mixed.parts["other"], half.parts["weights"], 0.1)
    logits = [run.parts["logits"] for run in lesson.short.values()]
    yield "The logits, in pink, are the same in all four bars", near(max(logits), min(logits))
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


def lesson_03(lesson):
    eight, rank_64 = lesson.by_rank[8], lesson.by_rank[64]
    yield "The activations hardly changed", near(rank_64.parts["activations"], eight.parts["activations"])
    yield "when the activations are gone", lesson.full.parts["activations"] < eight.parts["activations"] / 50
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
    yield "eight bits hardly change this small model's loss", lesson.rise["int8"] < 0.05
    yield "What does a rise of 0.2 mean?", round(lesson.rise["NF4"], 1) == 0.2
    yield "Double quantization adds nothing", near(lesson.rise["NF4, double quantization"], lesson.rise["NF4"])


def lesson_05(lesson):
    eager, longest = lesson.eager, lesson.eager[4096]
    yield "the scores soon take most of the memory", longest.parts["attention"] > 0.8 * longest.peak_bytes
    yield "it grows four times at each doubling", near(longest.parts["attention"], 4 * eager[2048].parts["attention"])
    yield "by less than 2 with SDPA", max(lesson.factors(lesson.sdpa).values()) < 2
    scores = 4 * lesson.shape.heads * 4096**2
    at_the_peak = round(longest.parts["attention"] / scores) - lesson.shape.layers
    yield "On a GPU it needs a third", at_the_peak == (3 if this_gpu() else 2)
    yield "the formula is a few percent high", 1 < lesson.formulas["eager"](4096) / longest.peak_bytes < 1.06
    yield "That peak comes in the backward pass", longest.peak_phase == "backward"
    yield "SDPA, which stores no scores, is linear", follows(lesson.formulas["SDPA"], lesson.sdpa)


def lesson_06(lesson):
    eager, fused = lesson.eager[2048], lesson.fused[2048]
    yield "The fused kernel removes the scores", fused.parts["attention"] < eager.parts["attention"] / 100
    yield "The math kernel is as large as eager attention", near(lesson.math.peak_bytes, eager.peak_bytes)
    savings = list(lesson.saving.values())
    yield "The longer the sequence, the more flash attention saves", savings == sorted(savings)
    yield "checkpointing hides flash attention's saving", abs(lesson.hidden_saving) < 0.02
    yield "should be lesson 05's quadratic term", near(lesson.per_pair * 2048**2, eager.parts["attention"], 0.01)
    yield "The upper curve is a little high", 1 < lesson.formulas["eager"](2048) / eager.peak_bytes < 1.1
    yield "leaves a straight line", follows(lesson.formulas["flash attention"], lesson.fused)
    yield "so expect that on any GPU", ("attention_math" in printed(lesson.show_kernel)) == bool(this_gpu())


def lesson_07(lesson):
    _, checkpointed, chunked = lesson.runs.values()
    yield "about 40% *more* work", near(lesson.flops / lesson.plain_flops, 1.4)
    yield "The logits (pink) are then the peak", largest_beside_weights(checkpointed) == "logits"
    yield "reduces them to a quarter", near(chunked.largest["logits"], checkpointed.largest["logits"] / 4)
    last_three = [run.peak_bytes for run in lesson.split.values()][-3:]
    yield "The last three take almost the same memory", near(max(last_three), min(last_three))


def lesson_08(lesson):
    ddp, *stages = (lesson.runs[name] for name in lesson.stages)
    peaks = [run.peak_bytes for run in (ddp, *stages)]
    yield "each device needs *more* than one device alone", ddp.peak_bytes > lesson.alone.peak_bytes
    yield "every ZeRO stage takes some away", peaks == sorted(peaks, reverse=True)
    yield "Offload removes the optimizer's state", lesson.runs["ZeRO-3, offload optimizer"].parts["optimizer"] == 0
    yield "FSDP's peak is a little above ZeRO-3's", 1 < lesson.runs["FSDP"].peak_bytes / peaks[-1] < 1.3


def lesson_09(lesson):
    yield "More than 99% of the FLOPs", sum(n for kind, n in lesson.flop_shares.items() if "products" in kind) > 99
    yield "It also stores fewer tensors", lesson.compiled["saved"] < lesson.plain["saved"]


def lesson_10(lesson):
    fitted, longest = len(lesson.peaks), (lesson.cap - lesson.fixed) / lesson.per_token
    first_too_long = next(index for index, length in enumerate(lesson.lengths) if length > longest)
    yield "the run dies on the first sample that is too long", fitted == first_too_long
    formula = [lesson.fixed + lesson.per_token * length for length in lesson.lengths]
    yield "Lesson 00's formula gives you the memory", near(max(lesson.peaks), max(formula[:fitted]))
    yield "here even a *better* one", lesson.leaky < lesson.alone
    yield "Evaluation has a peak of its own", lesson.evaluation > 2 * lesson.training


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
    yield "Each ingredient lowers the peak", min(savings) > 0
    yield "offloading lowers it most", max(savings) == savings[-1]
    yield "About a quarter is left", 0.2 < lesson.left < 0.3


def lesson_14(lesson):
    twin, all_active, _, largest = lesson.costs.values()
    yield "almost no arithmetic", near(largest["Billion FLOPs"], twin["Billion FLOPs"], 0.1)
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
