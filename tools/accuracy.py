"""Check the instruments against each other and against real GPUs, and write docs/accuracy.md.

python tools/accuracy.py      about 20 minutes on two cores; needs Linux, for DeepSpeed
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from statistics import mean, median
from string import Template

import fitcheck
import rehearsals_section
from build_notebooks import LESSONS, ROOT, shown_setups
from random_setups import random_setups, random_shapes, with_objective
from scores import (
    TRAINER_TARGET,
    Row,
    errors,
    floors_above_the_time,
    pairs,
    published,
    qlora_slowdowns,
    setup_of,
    trainer_runs,
    wrong_verdicts,
)
from tqdm import tqdm

from vramlab import GiB, MiB, Report, Setup, dry_run, estimate, model_shape, sweep
from vramlab.bench import trace_steps
from vramlab.core import report
from vramlab.formulas import slack, speed
from vramlab.formulas.replay import replay
from vramlab.views.style import finish, legend_above, new_axes

ZERO_MODES = [{}, {"sharding": "zero1"}, {"sharding": "zero2"}, {"sharding": "zero3"}]
ZERO_MODES += [{"sharding": "zero2", "offload": "optimizer"}, {"sharding": "zero3", "offload": "all"}]
ZERO_BASES = [
    Setup(layers=4, method="full", dtype="bf16", optimizer="adamw_fused", seq_len=4, n_gpus=2),
    Setup(layers=8, lora_rank=64, seq_len=128, n_gpus=2),
    Setup(layers=10, method="full", grad_accumulation=2, checkpointing=True, seq_len=16, n_gpus=2),
]
SCALE_MODEL = Setup(layers=6, vocab=2000, seq_len=96, n_gpus=3)
WITHOUT_DEEPSPEED = [
    SCALE_MODEL.replace(sharding=sharding, **changes)
    for sharding in ("fsdp", "tp")
    for changes in (
        {},
        {"method": "full", "optimizer": "adamw_fused", "grad_accumulation": 2},
        {"method": "full", "autocast": "bf16", "checkpointing": True, "vocab": None},
        {"dtype": "bf16", "checkpointing": True, "loss": "chunked"},
        {"dtype": "bf16", "autocast": "bf16"},
        {"method": "freeze", "seq_len": 512},
    )
]


def line(what: str, against: str, found: list[float], **targets: float | None) -> str:
    """A row of the table. `targets` names the statistics to show, each with its limit if it has one."""
    statistics = {"mean": mean(found), "median": median(found), "worst": max(found)}
    wanted = ", ".join(f"{name} {limit * 100:g}%" for name, limit in targets.items() if limit) or "none"
    reached = ", ".join(f"{name} {statistics[name]:.2%}" for name in targets)
    missed = any(limit and statistics[name] > limit for name, limit in targets.items())
    return f"| {what} | {against} | {len(found)} | {wanted} | {reached}{' **(missed)**' * missed} |"


def fitcheck_bytes(row: Row) -> dict[str, float]:
    setup = setup_of(row)
    shape = model_shape(setup.model)
    model = fitcheck.ModelConfig(
        name=setup.model,
        num_params=shape.parameters,
        hidden_size=shape.hidden,
        num_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_kv_heads=shape.kv_heads,
        intermediate_size=shape.intermediate,
        vocab_size=shape.vocab,
        head_dim=shape.head_dim,
        tie_word_embeddings=shape.tied,
    )
    training = fitcheck.TrainingConfig(
        precision=setup.dtype,
        quantization=setup.quantization or "none",
        double_quant=setup.double_quant,
        optimizer_dtype=setup.trained_dtype,
        batch_size=setup.batch_size,
        seq_len=setup.seq_len,
        lora_rank=setup.lora_rank if setup.method == "lora" else None,
        lora_targets=list(shape.linears if setup.lora_targets == "all-linear" else setup.lora_targets),
        grad_checkpoint=setup.checkpointing,
        flash_attn=setup.attention != "eager",
    )
    answer = fitcheck.estimate(model, training, fitcheck.get_gpu({"T4": "t4", "A100-80GB": "a100-80"}[str(setup.gpu)]))
    return {"allocated_bytes": (answer.total_mib - answer.overhead_mib) * MiB, "process_bytes": answer.total_mib * MiB}


def modelled_reserve(setup: Setup) -> int:
    return replay(trace_steps(setup, [setup.seq_len] * 2, dry=True)).peak_reserved


def fitcheck_can_describe(setup: Setup, card: str) -> bool:
    return setup.gpu == card and not setup.is_distributed and setup.loss == "standard" and not setup.fused_kernels


def by_source() -> str:
    """A line for each source and kind of row."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for match in ("exact", "close", "loose"):
        for row in published(match):
            groups.setdefault((row["source"], match), []).append(row)
    lines = []
    for (source, match), rows in groups.items():
        cards = ", ".join(dict.fromkeys(str(setup_of(row).gpu) for row in rows))
        found = [errors(pairs(rows, field)) for field in ("allocated_bytes", "process_bytes", "step_seconds")]
        scores = " | ".join(f"{mean(one):.1%}, {max(one):.1%}" if one else "" for one in found)
        lines.append(f"| {source} | `{match}` | {cards} | {len(rows)} | {scores} | {len(wrong_verdicts(rows))} |")
    return "\n".join(lines)


def in_real_trainers() -> list[str]:
    runs: dict[str, list[Row]] = {}
    for row in trainer_runs():
        runs.setdefault(row["trainer"], []).append(row)
    return [
        line(
            "`estimate`",
            f"{name} itself, rehearsed",
            errors(pairs(rows, "allocated_bytes")),
            median=None,
            worst=TRAINER_TARGET,
        )
        for name, rows in runs.items()
    ]


def comparison() -> str:
    lines = []
    for match, card in (("exact", "T4"), ("close", "A100-80GB")):
        for field, name in (("allocated_bytes", "Peak of tensors"), ("process_bytes", "Whole process")):
            rows = [row for row in published(match) if row.get(field) and fitcheck_can_describe(setup_of(row), card)]
            theirs, ours = (
                errors([(fitcheck_bytes(row)[field], row[field]) for row in rows]),
                errors(pairs(rows, field)),
            )
            scores = " | ".join(f"{mean(found):.1%}, {max(found):.1%}" for found in (ours, theirs))
            lines.append(f"| {name} | `{match}`, one {card} | {len(rows)} | {scores} |")
    return "\n".join(lines)


def plot() -> bytes:
    title = "Estimates against runs published from real GPUs: on the line is exact"
    frame = new_axes(title, "Source: estimated (up) against published (across).", 2.2, 0.75, 0.1, above=0.3)
    frame.axis("off")
    panels: dict[str, tuple[str, int, list[float]]] = {
        "allocated_bytes": ("Peak of tensors (GiB)", GiB, [2, 5, 10, 20, 50]),
        "process_bytes": ("Whole process (GiB)", GiB, [2, 5, 10, 20, 50]),
        "step_seconds": ("Seconds per step", 1, [0.3, 1, 3, 10, 30]),
    }
    looks = {"exact": ("o", "#0072B2"), "close": ("s", "#E69F00"), "loose": ("x", "#666666")}
    for index, (field, (name, unit, ticks)) in enumerate(panels.items()):
        axes = frame.inset_axes((index * 0.36, 0, 0.27, 1))
        for match, (marker, colour) in looks.items():
            predicted, real = zip(*((p / unit, r / unit) for p, r in pairs(published(match), field)), strict=True)
            axes.loglog(real, predicted, marker, color=colour, markersize=4.5, label=f"{match} rows")
        shown = [value / unit for pair in pairs(published(*looks), field) for value in pair]
        limits = (0.8 * min(shown), 1.25 * max(shown))
        axes.plot(limits, limits, color="#222222", linewidth=0.8, zorder=0)
        axes.set(xlim=limits, ylim=limits, xlabel="Published", ylabel="" if index else "Estimated")
        axes.set_title(name, size=10.5)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_yticks(ticks, map(str, ticks))
        axes.minorticks_off()
    legend_above(frame, axes.get_legend_handles_labels()[0], raised=0.25)
    return finish(frame, title).png


def constants() -> dict[str, str]:
    values = {name: v for module in (slack, speed, report) for name, v in vars(module).items() if name.isupper()}
    in_mib = ("CONTEXT", "CONTEXT_BEFORE_AMPERE", "COLLECTIVES")
    return {
        n: f"{v / MiB:,.0f} MiB" if n in in_mib else f"{v:g}" for n, v in values.items() if isinstance(v, int | float)
    }


def in_the_lessons() -> list[Setup]:
    """The lessons' setups that a dry run can follow, with large models cut to a few layers."""
    setups = []
    for lesson in LESSONS:
        for setup in shown_setups(lesson):
            if not setup.is_distributed and not setup.rollout_share:
                setups.append(setup.replace(layers=setup.layers or max(4, setup.trainable_layers or 0)))
    return list(dict.fromkeys(setups))


def verdicts_and_floors() -> list[str]:
    timed = [row for row in published("exact", "close", "loose") if row.get("step_seconds")]
    lines = []
    for what, rows, name, target, count in (
        ("`verdict`", published("exact", "close"), "`exact` and `close` rows", "0 wrong", wrong_verdicts),
        ("`verdict`", published("loose"), "`loose` rows", "none", wrong_verdicts),
        ("`floor_seconds`", timed, "every published time", "0 wrong", floors_above_the_time),
    ):
        lines.append(f"| {what} | {name} | {len(rows)} | {target} | {len(count(rows))} wrong |")
    return lines


def main(folder: Path) -> None:
    exact, close = published("exact"), published("close")
    single_close = [row for row in close if not setup_of(row).is_distributed]
    sharded_close = [row for row in close if row not in single_close]
    shallow = list(islice(random_setups(seed=100, layers=(2, 3, 4)), 150))
    deep = list(islice(random_setups(seed=101, layers=(None,)), 20))
    newer = list(islice(random_shapes(seed=102, folder=folder), 56))
    short = (setup for setup in random_setups(seed=103, layers=(2, 3)) if setup.tokens <= 4096)
    objectives = [setup for name in ("dpo", "grpo") for setup in with_objective(islice(short, 15), name)]
    shown = in_the_lessons()
    of_rows = [setup_of(row) for row in exact + single_close if row.get("allocated_bytes")]
    reserved = {setup_of(row): row["reserved_bytes"] for row in exact if row.get("reserved_bytes")}
    todo = list(dict.fromkeys(deep + shown + of_rows + shallow + newer + objectives))
    with ProcessPoolExecutor(min(4, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
        dry = dict(zip(todo, tqdm(pool.map(dry_run, todo), "Dry runs", len(todo), mininterval=20), strict=True))
        modelled = errors(list(zip(pool.map(modelled_reserve, reserved), reserved.values(), strict=True)))
    on_ranks = sweep(base.replace(**mode) for base in ZERO_BASES for mode in ZERO_MODES)
    on_three = sweep(WITHOUT_DEEPSPEED)
    if any(run.source != "measured" for run in on_ranks + on_three):
        raise SystemExit("A run on several ranks did not fit this machine's RAM, so docs/accuracy.md is unchanged.")

    def against(reports: list[Report], field: str = "peak_bytes") -> list[float]:
        return errors([(getattr(estimate(r.setup), field), getattr(r, field)) for r in reports if getattr(r, field)])

    def against_dry(setups: list[Setup]) -> list[float]:
        return against([dry[setup] for setup in setups])

    peak, scored, ranks = "allocated_bytes", exact + close, "DDP and DeepSpeed measured on 2 CPU ranks"
    three = "FSDP2 and tensor parallelism measured on 3 CPU ranks"
    table = [
        line("`estimate`", "`dry_run`: random setups, 2 to 4 layers", against_dry(shallow), median=0.01, worst=0.05),
        line("`estimate`", "`dry_run`: random setups, all layers", against_dry(deep), median=0.01, worst=0.05),
        line("`estimate`", "`dry_run`: Gemma, experts, Qwen3.5", against_dry(newer), median=0.01, worst=0.05),
        line("`estimate`", "`dry_run`: DPO and GRPO", against_dry(objectives), median=0.01, worst=0.05),
        line(
            "`estimate`", "`dry_run`: the lessons' setups, large models cut to 4 layers", against_dry(shown), worst=0.02
        ),
        *in_real_trainers(),
        line("`estimate`'s peak", "`exact` rows", errors(pairs(exact, peak)), mean=0.007, worst=0.03),
        line("`dry_run`'s peak", "`exact` rows", errors(pairs(exact, peak, dry.__getitem__)), mean=0.007, worst=0.03),
        line("`estimate`'s peak", "`close` rows, one GPU", errors(pairs(single_close, peak)), mean=None, worst=0.06),
        line("`estimate`'s peak", "`close` rows, sharded", errors(pairs(sharded_close, peak)), mean=None, worst=0.1),
        line(
            "`dry_run`'s peak", "`close` rows, one GPU", errors(pairs(single_close, peak, dry.__getitem__)), worst=0.1
        ),
        line("The allocator's model: reserved", "`exact` rows", modelled, mean=None, worst=None),
        line("Sharding: peak", ranks, against(on_ranks), worst=0.05),
        line("Sharding: `host_bytes`", ranks, against(on_ranks, "host_bytes"), worst=0.05),
        line("Sharding: `traffic_bytes`", ranks, against(on_ranks, "traffic_bytes"), worst=0.05),
        line("Sharding: peak", three, against(on_three), worst=0.05),
        line("Sharding: `traffic_bytes`", three, against(on_three, "traffic_bytes"), worst=0.05),
        line(
            "`process_bytes`", "`exact` and `close` rows", errors(pairs(scored, "process_bytes")), mean=0.08, worst=None
        ),
        line(
            "`step_seconds`", "`exact` and `close` rows", errors(pairs(scored, "step_seconds")), median=0.2, worst=None
        ),
        line("QLoRA's time over LoRA's", "timed pairs", errors(qlora_slowdowns()), median=None, worst=None),
        *verdicts_and_floors(),
    ]
    for setup in sorted(todo, key=lambda setup: -against_dry([setup])[0])[:3]:
        print(f"Furthest from its dry run, by {against_dry([setup])[0]:.1%}: {setup}")

    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "deepspeed"))
    template = Template((ROOT / "tools" / "accuracy.md.in").read_text(encoding="utf-8"))
    tables = {"table": "\n".join(table), "by_source": by_source(), "comparison": comparison()}
    page = template.substitute(libraries=libraries, **tables, **rehearsals_section.tables(), **constants())
    (ROOT / "docs" / "accuracy.md").write_text(page, encoding="utf-8")
    (ROOT / "docs" / "accuracy.png").write_bytes(plot())
    print("\n".join(table))


if __name__ == "__main__":
    os.environ["VRAMLAB_PROGRESS"] = "0"
    with tempfile.TemporaryDirectory() as configs:
        main(Path(configs))
