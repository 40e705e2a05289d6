# %% [markdown]
# # Lab 08 · ZeRO and offload by hand
#
# *About 39 minutes, after [lesson 08](../notebooks/08_zero_and_offload.ipynb). The stretch takes 26 minutes more.*
#
# You will choose a DeepSpeed config for a budget (exercise 1), and offload an optimizer yourself (exercise 4). If you
# have more time, write DDP and ZeRO stage 1 too. Their checks run your code in **two real processes** on the CPU.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
import torch.distributed as dist

from vramlab import estimate
from vramlab.bench.offloading import to_device, to_host
from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: choose a config for a budget
#
# Shard no more than you must. Stage 3 has to send half as much again as stages 1 and 2, and offload costs far more
# time than that. So take the first of these six that works:
#
# > stage 1, stage 2, stage 3, stage 2 with the optimizer offloaded, stage 3 with the optimizer offloaded, stage 3
# > with the optimizer and the weights offloaded
#
# `setup` has a model, a card and `n_gpus`, all in one machine with `host_ram` bytes of free RAM. For a choice
# such as `estimate(setup.replace(sharding="zero3", offload="optimizer"))`, or `offload="all"`, the report has a
# `verdict` and `host_bytes`, which is what *each* rank offloads. A choice works if the verdict is `"fits"` and the
# RAM is enough.
#
# Return its DeepSpeed config as a dict, in the form of the lesson's JSON, or `None` if nothing works. Only
# `"zero_optimization"` is read, and in it the stage and the two offloads.


# %%
def deepspeed_config(setup, host_ram):
    # BEGIN SOLUTION
    for stage, offload in [(1, None), (2, None), (3, None), (2, "optimizer"), (3, "optimizer"), (3, "all")]:
        report = estimate(setup.replace(sharding=f"zero{stage}", offload=offload))
        if report.verdict == "fits" and setup.n_gpus * (report.host_bytes or 0) <= host_ram:
            zero = {"stage": stage}
            if offload:
                zero["offload_optimizer"] = {"device": "cpu"}
            if offload == "all":
                zero["offload_param"] = {"device": "cpu"}
            return {"zero_optimization": zero}
    return None
    # END SOLUTION


check("08.1", deepspeed_config)

# %% [markdown] tags=["hints"]
# Loop over six pairs of a stage and an offload, and return at the first that works. Without offload, `host_bytes` may
# be `None`.
#
# The ranks share one machine, so it needs `setup.n_gpus` times `host_bytes`.
#
# The last choice is `{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param":
# {"device": "cpu"}}}`. The others leave keys out.

# %% [markdown]
# ## 2 · Stretch: DDP, on two processes
#
# Both ranks run the same code, and communicate through `torch.distributed`. These calls are all that you need. The last
# three are **collectives**: each waits for the other rank to make the same call, with a tensor of the same size.
#
# | Call | What it does |
# |---|---|
# | `dist.get_rank()` | Returns 0 in one process and 1 in the other |
# | `dist.get_world_size()` | Returns the number of ranks, here 2 |
# | `dist.all_reduce(tensor)` | Replaces `tensor`, in place, by its sum over the ranks |
# | `dist.broadcast(tensor, src)` | Replaces `tensor`, in place, by rank `src`'s |
# | `dist.all_gather(pieces, tensor)` | Fills the list of tensors `pieces` with each rank's `tensor` |
#
# They work only inside a check, not in this notebook's own process. Whatever a rank prints is shown here.
#
# Each rank has run a backward pass on its own samples. Replace the gradient of each of `model`'s parameters by its mean
# over the ranks. Frozen or unused parameters have none. There is nothing to return.


# %%
def average_gradients(model):
    # BEGIN SOLUTION
    for p in model.parameters():
        if p.grad is not None:
            dist.all_reduce(p.grad)
            p.grad /= dist.get_world_size()
    # END SOLUTION


check("08.2", average_gradients)

# %% [markdown] tags=["hints"]
# Go through `model.parameters()`, and skip those whose `.grad` is `None`.
#
# `dist.all_reduce(p.grad)` leaves the sum in `p.grad`, and returns nothing. Then divide.

# %% [markdown]
# ## 3 · Stretch: shard Adam's state
#
# `weights` is the whole model as one flat tensor, the same on both ranks. Its length may be odd. On each call of
# `step`, a rank is given its *own* gradient for all of it.
#
# When `step` returns, `weights` must have changed in place, on both ranks, just as `torch.optim.AdamW([weights],
# lr=lr)` would change it for the mean of the gradients. You may use that class. But between steps a rank may hold
# only its half of the two moments: **4 bytes per parameter** in addition to the weights, not 8. The check allows 5.


# %%
class ShardedAdamW:
    def __init__(self, weights, lr):
        # BEGIN SOLUTION
        self.shards = weights.chunk(dist.get_world_size())  # views: to change one is to change `weights`
        self.mine = self.shards[dist.get_rank()]
        self.optimizer = torch.optim.AdamW([self.mine], lr=lr)
        # END SOLUTION

    def step(self, gradient):
        # BEGIN SOLUTION
        dist.all_reduce(gradient)
        gradient /= dist.get_world_size()
        self.mine.grad = gradient.chunk(dist.get_world_size())[dist.get_rank()]
        self.optimizer.step()
        self.optimizer.zero_grad()
        for owner, shard in enumerate(self.shards):
            dist.broadcast(shard, owner)
        # END SOLUTION


check("08.3", ShardedAdamW)

# %% [markdown] tags=["hints"]
# `weights.chunk(2)` gives two views, not copies. Give an AdamW this rank's view alone, and it updates that half of
# `weights` in place.
#
# A step has three parts. Average the gradient. Set your half of it as your view's `.grad`, and let the optimizer
# step. Then get the other half of the weights from the rank that updated it.
#
# The halves may differ in length, which `all_gather` refuses. Broadcast each from its owner, on both ranks. And set
# `.grad` to `None` afterwards: a slice keeps the whole gradient in memory.

# %% [markdown] tags=["solution"]
# That is stage 1. Each rank was sent the whole mean gradient and used half of it. Stage 2 sends each rank only its
# own half, with a collective called `reduce_scatter`, and does so piece by piece while the backward pass is still
# running.

# %% [markdown]
# ## 4 · Offload by hand
#
# `model` is on the device, in bf16, and some of its parameters may be frozen. Set it up for optimizer offload, and
# return a function `step`. A training step is then `loss.backward()` followed by `step()`.
#
# - The host keeps fp32 master weights, and a `torch.optim.AdamW(..., lr=lr)` that updates them.
# - The device has room for only **half** of the gradients. So send each one to the host as soon as it is ready:
#   `p.register_post_accumulate_grad_hook(function)` calls `function(p)` at that moment.
# - After `step()`, the model's weights are the new master weights, rounded to bf16.
#
# This lab runs on a CPU, where `.cpu()` does nothing. So use `to_host(tensor)` and `to_device(tensor)`. Each returns a
# copy, and tells the check on which side to count it.


# %%
def offload_optimizer(model, lr):
    # BEGIN SOLUTION
    masters = {p: to_host(p.float()) for p in model.parameters() if p.requires_grad}
    adam = torch.optim.AdamW(masters.values(), lr=lr)

    def send(p):
        masters[p].grad = to_host(p.grad.float())
        p.grad = None

    for p in masters:
        p.register_post_accumulate_grad_hook(send)

    def step():
        adam.step()
        for p, master in masters.items():
            p.data.copy_(to_device(master.bfloat16()))

    return step
    # END SOLUTION


check("08.4", offload_optimizer)

# %% [markdown] tags=["hints"]
# Make the master weights once, in a dict with the parameters as its keys: `to_host(p.float())` for each that trains.
# Give those to AdamW. Its moments are made where the master weights are.
#
# The hook sets the master's `.grad` to an fp32 copy on the host. Then it frees the device's, with `p.grad = None`.
#
# `step` calls the optimizer's `step`, and copies each master back with `p.data.copy_(...)`.

# %% [markdown] tags=["solution"]
# That is what DeepSpeed's stage 2 does with `offload_optimizer`. On a GPU it also copies in the background, so that
# the backward pass need not wait for PCIe.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("08", name="")

# %% [markdown]
# **Next:** [09 · Is my run slow?](../notebooks/09_speed.ipynb)
