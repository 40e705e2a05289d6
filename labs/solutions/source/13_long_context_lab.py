# %% [markdown]
# # Lab 13 · Checkpointing that offloads
#
# *About 16 minutes, after [lesson 13](../notebooks/13_long_context.ipynb). The stretch takes 15 minutes more.*
#
# A long context needs two kinds of memory: the GPU's and the host's. You will work out which one ends first, move the
# layer inputs from one to the other, and then divide a sequence between several GPUs.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from vramlab.bench.offloading import to_device, to_host
from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: which memory ends first?
#
# Return the most tokens that a run with offloaded inputs can take, as a whole number. Every number takes 2 bytes.
#
# - The GPU has `gpu_bytes` free beside the weights. It needs `one_layer` numbers per token.
# - The host has `host_bytes` free. It holds every layer's input: `width` numbers per token, for each of `layers`.
# - The machine has `n_gpus` GPUs. Each trains on a sequence of its own, and they share the host's RAM.


# %%
def most_tokens(gpu_bytes, host_bytes, one_layer, layers, width, n_gpus):
    # BEGIN SOLUTION
    on_gpu = gpu_bytes // (2 * one_layer)
    on_host = host_bytes // (2 * layers * width * n_gpus)
    return min(on_gpu, on_host)
    # END SOLUTION


check("13.1", most_tokens)

# %% [markdown] tags=["hints"]
# Work out two limits, one for each memory: its free bytes, divided by its bytes per token. The smaller one counts.
#
# More GPUs do not change what one GPU holds. But every GPU sends its own inputs to the same host.

# %% [markdown]
# ## 2 · Checkpointing that offloads
#
# `layers` is a list of modules. Return the result of running `x` through them in order, with a checkpoint around each
# layer, and with each layer's input waiting in host RAM. The gradients must not change, also when `x` itself requires
# none, as under LoRA.
#
# Inside `with saved_tensors_hooks(pack, unpack):`, autograd calls `pack(tensor)` for each tensor that it saves, and
# keeps what that returns. In the backward pass it calls `unpack` on what it kept, to get the tensor back.
#
# This lab runs on a CPU, where `.cpu()` does nothing. So use `to_host(tensor)` and `to_device(tensor)`. Each returns a
# copy, and tells the check on which side to count it.
#
# For 32 layers, your budget is **10** tensors the size of `x` on the device, and **32** on the host.


# %%
def run_offloaded(layers, x):
    # BEGIN SOLUTION
    with saved_tensors_hooks(to_host, to_device):
        for layer in layers:
            x = checkpoint(layer, x, use_reentrant=False)
    return x
    # END SOLUTION


check("13.2", run_offloaded)

# %% [markdown] tags=["hints"]
# Start with plain checkpointing: `checkpoint(layer, x, use_reentrant=False)` for each layer. That is right, and over
# the device's budget.
#
# A checkpoint saves its input as any other operation does, so hooks *around* it see that input. They do not see what
# the layer saves inside it.
#
# `to_host` can be your `pack`, and `to_device` your `unpack`.

# %% [markdown] tags=["solution"]
# transformers does the same, with PyTorch's ready-made hooks `torch.autograd.graph.save_on_cpu(pin_memory=True)`.
# Unsloth and TRL also copy on a second CUDA stream, so that the GPU can compute while the data moves.

# %% [markdown]
# ## 3 · Stretch: sequence parallelism
#
# We use lists in place of GPUs: item $i$ of a list is what GPU $i$ holds. `qs`, `ks` and `vs` are such lists, and each
# item has the shape heads × tokens × width. GPU 0 has the first tokens of the sequence, GPU 1 the next, and so on.
#
# Return the list of attention's outputs, divided between the GPUs in the same way. `attend(q, k, v)` is causal
# attention on one GPU. Call it once for each GPU, with *all* the tokens but only that GPU's share of the heads. The
# number of GPUs divides both the heads and the tokens.


# %%
def parallel_attention(qs, ks, vs, attend):
    # BEGIN SOLUTION
    n = len(qs)

    def exchange(held, cut, join):
        """Each GPU cuts its tensor into n pieces, and sends piece i to GPU i."""
        pieces = [tensor.chunk(n, dim=cut) for tensor in held]
        return [torch.cat([sent[i] for sent in pieces], dim=join) for i in range(n)]

    by_heads = [exchange(held, cut=0, join=1) for held in (qs, ks, vs)]
    outputs = [attend(q, k, v) for q, k, v in zip(*by_heads, strict=True)]
    return exchange(outputs, cut=1, join=0)
    # END SOLUTION


check("13.3", parallel_attention)

# %% [markdown] tags=["hints"]
# Heads never look at each other, so a GPU can compute some of the heads alone. But it needs every token of those heads.
#
# Cut each GPU's tensor into $n$ pieces along the heads, with `chunk`. GPU $i$ takes piece $i$ from every GPU, and joins
# them along the tokens with `torch.cat`.
#
# After `attend`, do the same exchange in the other direction: cut along the tokens, and join along the heads.

# %% [markdown] tags=["solution"]
# Between real GPUs this exchange is called **all-to-all**. No GPU ever holds more than $1/n$ of the queries, keys and
# values. It also shows the method's limit: it cannot use more GPUs than the model has heads.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("13", name="")

# %% [markdown]
# **Next:** [14 · Is a 30B mixture of experts a 3B model?](../notebooks/14_mixtures_of_experts.ipynb)
