# %% [markdown]
# # 08 · What do ZeRO and offload move?
#
# *About 30 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 15.*
#
# Three cases meet here. [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md) runs on two 32 GB
# cards, which people often count as 64 GB. In [**Ten hours per epoch**](../docs/cases/ten-hours-per-epoch.md),
# someone adds DeepSpeed's ZeRO-2 to a LoRA run on one card, and it hardly helps.
# [**32B on one card**](../docs/cases/32b-on-one-card.md) ends by recommending ZeRO-3 with optimizer offload, also on
# one card.

# %%
import torch

from vramlab import GiB, MiB, Setup, estimate, measure, size, sweep, this_gpu
from vramlab.teach import (
    Explorer,
    Guess,
    advice,
    bars,
    curves,
    diagram,
    finish_lesson,
    quiet_libraries,
    source_of,
)
from vramlab.teach.panels import panels

quiet_libraries()
MODEL = "HuggingFaceTB/SmolLM2-135M"
gpu = this_gpu() if torch.cuda.device_count() >= 3 else None  # with fewer than three, we use CPU processes
print("Measuring on:", gpu or "CPU")

# %% [markdown]
# ## ★ Guess
#
# Training on several GPUs runs one process for each, called a **rank** (nothing to do with LoRA's). Launch a script
# on several cards with `torchrun` or `accelerate launch`, change nothing else, and you get **DDP** (distributed data
# parallel).
#
# This lesson is mostly about the fixed cost, so we train every weight. We use
# [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, in fp32, with two micro-batches per step. First on one
# device:

# %%
scale_model = Setup(model=MODEL, gpu=gpu, count_workspace=False, layers=6, vocab=2000)
small = scale_model.replace(method="full", optimizer="adamw_fused")
one_device = small.replace(seq_len=96, grad_accumulation=2)
alone = measure(one_device, timed=False)
print(f"One device peaks at {size(alone.peak_bytes)} ({alone.source})")

# %%
guess = Guess("On three devices with DDP, what is the peak on each?", 25, 175, "% of one device", step=5)
guess

# %% [markdown]
# ## ★ Measure
#
# In DDP each rank holds the whole model and reads different samples. After the backward pass the ranks average their
# gradients, and each makes the same update. So every rank keeps the same optimizer state.
#
# That is wasteful, because Adam treats each weight on its own. **ZeRO** (the zero redundancy optimizer) gives each
# rank one piece, a **shard**. Here is the whole idea, with a list in place of the ranks.


# %%
def textbook_zero(weights, steps, n_ranks):
    shards = [shard.clone() for shard in weights.chunk(n_ranks)]
    optimizers = [torch.optim.AdamW([shard]) for shard in shards]  # each has the state of one shard
    for gradients in steps:  # one gradient from each rank's samples
        pieces = gradients.mean(0).chunk(n_ranks)  # "reduce-scatter": each rank gets its piece of the mean
        for rank in range(n_ranks):
            shards[rank].grad = pieces[rank]
            optimizers[rank].step()
        weights = torch.cat(shards)  # "all-gather": each rank gets all the new weights
    return weights


torch.manual_seed(0)
start, steps = torch.randn(900), torch.randn(5, 3, 900)
print(
    "Three shards train like one:",
    torch.allclose(textbook_zero(start, steps, 3), textbook_zero(start, steps, 1)),
)

# %% [markdown]
# The DeepSpeed library does this in three **stages**. Stage 1 shards the optimizer's state, stage 2 the gradients
# too, and stage 3 the weights too. The diagram counts the usual mixed precision: 16-bit weights and gradients, and in
# the optimizer two moments and an fp32 copy of the weights, the **master weights**.

# %%
diagram("zero")

# %% [markdown]
# **Offload** goes further, and moves a rank's shard into the computer's own RAM, the **host**.
#
# The next cell starts three real ranks and trains in seven ways. (We come to the last two later.) It takes about a
# minute. On Windows and macOS you get recordings of these runs, and the figures say so.

# %%
ranks = one_device.replace(n_gpus=3)
runs = sweep(
    {
        "DDP": ranks,
        "ZeRO-1": ranks.replace(sharding="zero1"),
        "ZeRO-2": ranks.replace(sharding="zero2"),
        "ZeRO-3": ranks.replace(sharding="zero3"),
        "ZeRO-3, offload optimizer": ranks.replace(sharding="zero3", offload="optimizer"),
        "FSDP": ranks.replace(sharding="fsdp"),
        "Tensor parallelism": ranks.replace(sharding="tp"),
    }
)
guess.reveal(100 * runs["DDP"].peak_bytes / alone.peak_bytes, source_of(alone, runs["DDP"]))

# %%
stages = ["DDP", "ZeRO-1", "ZeRO-2", "ZeRO-3"]
shown = {"One device": alone} | {name: runs[name] for name in [*stages, "ZeRO-3, offload optimizer"]}
bars(
    shown,
    f"On {ranks.n_gpus} ranks, DDP adds memory to each; every ZeRO stage takes some away",
    note="In fp32, stages 1 and 2 also keep master weights in the optimizer.",
)

# %% [markdown]
# With DDP, each device needs *more* than one device alone. DDP copies the gradients into flat buffers, called
# **buckets**, to send them: that is the grey component. DDP gives speed, but no room.
#
# Each ZeRO stage then shards one more component: green, light blue, dark blue. Offload removes the optimizer's state
# from the device, and the host has to hold it.
#
# (On CPU ranks every buffer is really in the same RAM. The bytes are measured, and we read "device" or "host" from
# the role that DeepSpeed gives each buffer.)
#
# ### ★ The price: traffic
#
# What a rank does not hold must be sent to it. `measure` also counted the bytes that each rank sends in a step.

# %%
panels(
    {
        "Peak per device (MiB)": {name: runs[name].peak_bytes / MiB for name in stages},
        "Sent per device in a step (MiB)": {name: runs[name].traffic_bytes / MiB for name in stages},
    },
    "Each ZeRO stage needs less memory, and more traffic between the devices",
    f"{source_of(*(runs[name] for name in stages))}, {runs['DDP'].device}",
    digits=0,
)

# %% [markdown]
# DDP sends the gradients once per step. Stage 1 also sends the new weights. Stage 2 has no room for whole gradients,
# so it sends them after every micro-batch. Stage 3 also gathers the weights for every forward and every backward
# pass, *frozen weights included*. For LoRA that is a very large change:

# %%
lora = Setup(model="Llama-3-8B", gpu="RTX 4090", dtype="bf16", seq_len=1024, checkpointing=True, n_gpus=2)
link = lora.card.pcie_gb_per_s * 10**9  # PCIe, the slot that a card sits in, at its published best

for sharding in (None, "zero3"):
    report = estimate(lora.replace(sharding=sharding))
    print(
        f"{sharding or 'DDP':5}: peak {size(report.peak_bytes)}, sends {size(report.traffic_bytes)} per step,",
        end=" ",
    )
    print(f"which takes at least {report.traffic_bytes / link:.3f} s over PCIe (estimated)")

# %% [markdown]
# Data-centre cards can have **NVLink**, a direct connection that is many times faster. Without it, use stage 3 only
# when the weights do not fit.
#
# ## Explain
#
# The textbook formula divides whatever is sharded by the number of ranks, $n$. In fp32 a parameter has 4 bytes of
# weight, 4 of gradient and 8 of optimizer state. In stages 1 and 2, DeepSpeed's master weights add 4 more.


# %%
def bytes_per_parameter(stage, n):
    weights = 4 / n if stage == 3 else 4
    gradients = 4 / n if stage >= 2 else 4
    state = {0: 8, 1: 12 / n, 2: 12 / n, 3: 8 / n}[stage]
    return weights + gradients + state


parameters, activations = alone.trainable_parameters, alone.largest["activations"]
predicted = {
    name: parameters * bytes_per_parameter(stage, ranks.n_gpus) + activations
    for stage, name in enumerate(stages)
}
title = "The textbook formula predicts each stage, apart from the buffers for sending"
bars({name: runs[name] for name in stages}, title, formula=predicted)

# %% [markdown]
# `estimate` counts those buffers too.
#
# ### ★ FSDP and tensor parallelism
#
# **FSDP** (fully sharded data parallel) is PyTorch's own version of stage 3. **Tensor parallelism** is different: it
# divides each matrix among the GPUs, and they all work on the *same* samples. Neither needs DeepSpeed.

# %%
diagram("parallel")

# %%
four = {name: runs[name] for name in ("DDP", "ZeRO-3", "FSDP", "Tensor parallelism")}
panels(
    {
        "Peak (MiB)": {name: run.peak_bytes / MiB for name, run in four.items()},
        "Weights (MiB)": {name: run.largest["weights"] / MiB for name, run in four.items()},
        "Activations (MiB)": {name: run.largest["activations"] / MiB for name, run in four.items()},
    },
    "ZeRO-3, FSDP and tensor parallelism all divide the weights; only tensor parallelism reduces the activations",
    f"{source_of(*four.values())}, {runs['DDP'].device}",
    digits=0,
)

# %% [markdown]
# FSDP's peak is a little above ZeRO-3's, because it gathers a whole layer at a time, and the next one in advance.
# Tensor parallelism divides the wide activations inside a layer, but not those between layers. So it can fit a
# sequence that is too long for one card. Its price is that the GPUs wait for each other four times in every layer, so
# it needs NVLink. And they share one batch, where the others get through one batch each.
#
# None of these changes what the model learns. Each has the loss of one device that trains on the same samples:

# %%
three_samples = measure(one_device.replace(batch_size=ranks.n_gpus), timed=False)
for name, run in runs.items():
    same_samples = alone if run.setup.sharding == "tp" else three_samples
    if run.losses:  # an estimate has none
        print(f"{name:26} the same loss: {abs(run.losses[0] / same_samples.losses[0] - 1) < 1e-4}")

# %% [markdown]
# ### One GPU
#
# What does ZeRO-2 do for LoRA on a single device?

# %%
one = scale_model.replace(seq_len=128)
without, with_zero = sweep([one, one.replace(sharding="zero2")])
print(f"LoRA: {without.peak_bytes / MiB:.0f} MiB ({without.source})")
print(f"LoRA with ZeRO-2 on one device: {with_zero.peak_bytes / MiB:.0f} MiB ({with_zero.source})")

# %% [markdown]
# ## ★ Scale up
#
# Here are the three stages for a 7B model in mixed precision, on more and more GPUs.

# %%
seven = Setup(
    model="Llama-2-7B",
    gpu="A100-40GB",
    method="full",
    dtype="bf16",
    optimizer="adamw_fused",
    seq_len=2048,
    checkpointing=True,
)
lines = {
    f"ZeRO-{stage}": [estimate(seven.replace(sharding=f"zero{stage}", n_gpus=n)) for n in (2, 4, 8, 16, 32)]
    for stage in (1, 2, 3)
}
curves(
    lines,
    "n_gpus",
    f"Full fine-tuning of {seven.model}: each extra GPU saves less, and ZeRO-3 goes lowest",
    limit=True,
)

# %% [markdown]
# Stage 1 is left with all the weights and gradients, stage 2 with all the weights, and stage 3 with neither. (On two
# GPUs, stages 1 and 2 have the same peak, because it comes in the update.)
#
# Now the recipe from "32B on one card", beside the things that would really have helped.

# %%
recipe = Setup(
    model="Qwen2.5-32B",
    gpu="A100-80GB",
    dtype="bf16",
    autocast="bf16",
    trainable_dtype="fp32",  # so that every kind of sharding trains in the same mixed precision
    lora_targets=["q_proj", "v_proj"],
    optimizer="adamw_fused",
    checkpointing=True,
)
presets = {
    "LoRA, 1 GPU": recipe,
    "+ ZeRO-3, offload optimizer": recipe.replace(sharding="zero3", offload="optimizer"),
    "+ ZeRO-3, offload all": recipe.replace(sharding="zero3", offload="all"),
    "LoRA, 2 GPUs, ZeRO-3": recipe.replace(sharding="zero3", n_gpus=2),
    "Full, 16 GPUs, ZeRO-3": recipe.replace(method="full", sharding="zero3", n_gpus=16),
}
big = {name: estimate(setup) for name, setup in presets.items()}
bars(
    big,
    f"{recipe.model} at {recipe.seq_len:,} tokens: offloading LoRA's optimizer saves almost nothing",
    note="Offloading all the weights makes every step several seconds slower.",
)

# %% [markdown]
# The recipe fits because the 61 GiB of weights fit, and would do just as well without DeepSpeed. LoRA's optimizer
# state is small. The frozen weights are the problem.
#
# Start from the last preset and choose Llama-3-8B. With ZeRO-3, how few of these cards can train it in full? With the
# optimizer offloaded, how much host RAM would one card need? Then take 4 cards without offload, and compare ZeRO-3,
# FSDP and tensor parallelism. The widget shows their traffic and time too.

# %%
Explorer(presets, ["method", "n_gpus", "sharding", "offload", "seq_len", "checkpointing"])

# %% [markdown]
# <details><summary><b>Answer</b></summary>
#
# Two cards are enough, with 65.5 GiB on each. One card is enough with the optimizer offloaded, but then the computer
# needs 134.6 GiB of RAM for it. On 4 cards, ZeRO-3 takes 35.6 GiB, FSDP 32.1 GiB and tensor parallelism 41.7 GiB. All
# three update fp32 weights. Under tensor parallelism each card also keeps the whole embedding and head.
#
# </details>
#
# ## ★ Check the advice

# %%
# @title The code behind these verdicts
pair = Setup(model="Llama-3-8B", gpu="V100-32GB", dtype="fp16", seq_len=4096, checkpointing=True)
single, ddp, sharded = (
    estimate(s) for s in (pair, pair.replace(n_gpus=2), pair.replace(n_gpus=2, sharding="zero3"))
)
advice(
    "Two 32 GB cards make 64.",
    ddp.peak_bytes < single.peak_bytes,
    f"{pair.model} with LoRA at {pair.seq_len:,} tokens takes {size(single.peak_bytes)} on one card and {size(ddp.peak_bytes)} on each of "
    f"two. Even ZeRO-3 leaves {size(sharded.peak_bytes)} on each (estimated): ZeRO never divides a sequence's activations and logits.",
)
advice(
    "ZeRO-2 helps LoRA on one GPU.",
    with_zero.peak_bytes < without.peak_bytes,
    f"The scale model took {without.peak_bytes / MiB:.0f} MiB without it and {with_zero.peak_bytes / MiB:.0f} MiB with it ({source_of(without, with_zero)}). "
    "ZeRO-2 shards gradients and optimizer state among GPUs. LoRA has little of either, and there is one GPU.",
)
offloaded = estimate(recipe.replace(sharding="zero3", offload="all"))
fetch_seconds = 2 * estimate(recipe).parts["weights"] / (recipe.card.pcie_gb_per_s * 10**9)
advice(
    "Offload is free.",
    offloaded.host_bytes < GiB,
    f"Offloading {recipe.model} takes {size(offloaded.host_bytes)} of host RAM. Fetching its weights for the forward and the "
    f"backward pass keeps PCIe, the card's slot, busy for at least {fetch_seconds:.0f} s per batch (estimated). An offloaded optimizer also runs on the CPU.",
)
in_bf16 = Setup(model="Llama-2-7B", gpu="A100-80GB", dtype="bf16", autocast="bf16", seq_len=1024)
fp32_step, plain_step, zero_step = (
    estimate(setup).step_seconds
    for setup in (in_bf16.replace(dtype="fp32", autocast=None), in_bf16, in_bf16.replace(sharding="zero2"))
)
advice(
    "DeepSpeed makes one card faster.",
    "depends",
    f"On what else it changes. ZeRO removes no arithmetic: a LoRA step of {in_bf16.model} in bf16 takes "
    f"{plain_step:.2f} s without it and {zero_step:.2f} s with it, because it also casts the adapters to bf16. And a DeepSpeed config often switches bf16 on, and in "
    f"fp32 that step took {fp32_step:.1f} s (estimated). You get the same gain without DeepSpeed.",
)

# %% [markdown]
# With a fused attention kernel, "Out of memory at 50%" would fit at 4,096 tokens. But it allowed sequences of 100,000
# tokens, and each sequence must fit on one card. Lesson 10 continues that case.
#
# ## In your own run
#
# DeepSpeed reads a JSON file. This one is stage 3 with both offloads; delete the lines that you do not need.
#
# ```json
# {
#   "bf16": {"enabled": "auto"},
#   "fp16": {"enabled": "auto"},
#   "train_micro_batch_size_per_gpu": "auto",
#   "gradient_accumulation_steps": "auto",
#   "zero_optimization": {
#     "stage": 3,
#     "offload_optimizer": {"device": "cpu"},
#     "offload_param": {"device": "cpu"},
#     "reduce_bucket_size": "auto",
#     "stage3_prefetch_bucket_size": "auto",
#     "stage3_param_persistence_threshold": "auto"
#   }
# }
# ```
#
# | | |
# |---|---|
# | transformers, TRL | `deepspeed="ds.json"` and `bf16=True` (`fp16=True` on a T4 or V100) in the training arguments. Start with `torchrun --nproc_per_node 2`, not plain `python` |
# | LLaMA-Factory | `deepspeed: ds.json`. Without it, `llamafactory-cli train` runs DDP on every card that it sees |
#
# Keep the `"auto"` sizes, which transformers fills in from the model's width, and which this lesson used. Leave
# `reduce_bucket_size` out and DeepSpeed takes 500 million numbers: 1 GB per bucket in 16 bits and 2 GB in fp32,
# however small the model. A `Setup` takes such a size as `zero_bucket`.
#
# For FSDP, run `accelerate config` and choose FSDP version 2, then start with `accelerate launch`. With `bf16=True`,
# accelerate casts every weight that trains to fp32, even if you loaded it in bf16. So full fine-tuning takes 16 bytes
# per parameter there too, not 8.
#
# More than 8 GPUs usually means several computers, called **nodes**. The network between them is far slower than the
# links inside one, so the time of stage 3 and FSDP depends on it. A `Setup` has `gpus_per_node` and `network_gb_per_s`.
#
# To see that DeepSpeed took effect, once training has begun:
#
# ```python
# print(type(trainer.model_wrapped).__name__)  # DeepSpeedEngine, not DistributedDataParallel
# print(trainer.model_wrapped.zero_optimization_stage())
# ```
#
# ## ★ Key points
#
# 1. A second GPU under DDP adds speed, **not room**. Every card holds everything.
# 2. ZeRO divides the **fixed** cost by the number of GPUs: the optimizer's state, then gradients, then weights. It
#    never divides activations; only tensor parallelism does.
# 3. Each stage costs more **traffic**. Offload moves bytes to the host, and costs RAM and traffic too.

# %% [markdown]
# ## Test yourself
#
# Answer first, then click the question.
#
# <details><summary>A 7B model trains in full, in mixed precision, with ZeRO-3 on 8 GPUs. What is the fixed cost on each?</summary>
#
# 7 billion × 16 bytes ÷ 8 = 14 GB. Activations and buffers come on top.
#
# </details>
#
# <details><summary>Why does ZeRO-2 hardly reduce the memory of a LoRA run, even on 8 GPUs?</summary>
#
# It shards gradients and optimizer state, and LoRA has very little of those. Only stage 3 or FSDP shards the frozen
# weights.
#
# </details>
#
# <details><summary>One long sequence does not fit on one card, because of its activations. Does ZeRO-3 on more cards divide them?</summary>
#
# No. It only makes room by sharding the fixed cost. Tensor parallelism divides most of them.
#
# </details>
#
# ## Sources
#
# - [DeepSpeed: ZeRO](https://deepspeed.readthedocs.io/en/stable/zero3.html). What each ZeRO stage splits between
#   GPUs, and what can move to the CPU.
# - [PyTorch: FSDP2 (fully_shard)](https://docs.pytorch.org/docs/stable/distributed.fsdp.fully_shard.html). How
#   PyTorch splits weights between GPUs and gathers them when needed.
# - [PyTorch: Tensor Parallel tutorial](https://docs.pytorch.org/tutorials/intermediate/TP_tutorial.html). How several
#   GPUs share the matrix multiplications of one layer.

# %%
finish_lesson("08")

# %% [markdown]
# **Lab:** [shard Adam's state yourself, and choose a config for a budget](../labs/08_zero_and_offload_lab.ipynb)
#
# **Next:** [09 · Is my run slow?](09_speed.ipynb)
#
# On the ★ path, skip to [12 · The clinic: can you make it fit?](12_the_clinic.ipynb)
