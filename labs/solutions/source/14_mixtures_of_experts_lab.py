# %% [markdown]
# # Lab 14 · A layer of experts
#
# *About 21 minutes, after [lesson 14](../notebooks/14_mixtures_of_experts.ipynb). The stretch takes 3 minutes more.*
#
# You will count a layer of experts, write one, and predict its memory. Each check compares your answer with the layer
# that transformers runs for Qwen3-30B-A3B, at a smaller size.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
import torch.nn.functional as F

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: stored and active
#
# A layer has a router and `experts` MLPs, and picks `k` of them for each token. The router is one matrix, from `hidden`
# numbers to a score for each expert. An expert has three matrices: gate and up go from `hidden` to `width`, and down
# goes back. There are no biases.
#
# Return two numbers: the parameters that are stored, and those that one token goes through.


# %%
def count_parameters(hidden, width, experts, k):
    # BEGIN SOLUTION
    router, expert = hidden * experts, 3 * hidden * width
    return router + experts * expert, router + k * expert
    # END SOLUTION


check("14.1", count_parameters)

# %% [markdown] tags=["hints"]
# Work out one expert first, and then the router.
#
# The router has to score every expert, so all of it is active.

# %% [markdown]
# ## 2 · A top-k expert layer
#
# | Argument | Shape | |
# |---|---|---|
# | `x` | tokens × hidden | The input |
# | `router` | experts × hidden | `x @ router.T` gives the scores |
# | `gate_up` | experts × (2 × width) × hidden | For each expert, the gate's rows and then those of up |
# | `down` | experts × hidden × width | |
#
# For each token:
#
# 1. Take the softmax of its scores, and keep the `k` largest. Divide those by their sum. These are the **shares**.
# 2. Each picked expert computes `down(silu(gate) * up)`.
# 3. The token's result is the sum of these, each times its share.
#
# Return the results, tokens × hidden. The check compares gradients too, and counts FLOPs: an expert must run only on
# the tokens that picked it.


# %%
def expert_layer(x, router, gate_up, down, k):
    # BEGIN SOLUTION
    shares, picked = (x @ router.T).softmax(dim=-1).topk(k)
    shares = shares / shares.sum(dim=-1, keepdim=True)

    result = torch.zeros_like(x)
    for expert in range(len(router)):
        token, place = torch.where(picked == expert)
        gate, up = (x[token] @ gate_up[expert].T).chunk(2, dim=-1)
        output = (F.silu(gate) * up) @ down[expert].T
        result = result.index_add(0, token, output * shares[token, place, None])
    return result
    # END SOLUTION


check("14.2", expert_layer)

# %% [markdown] tags=["hints"]
# `topk(k)` returns the values and their indices, each tokens × k.
#
# Loop over the experts, not over the tokens. `token, place = torch.where(picked == expert)` gives the tokens that picked
# this expert, and where it stands among their `k`.
#
# `x[token]` are this expert's inputs, and `shares[token, place, None]` their shares. `result.index_add(0, token, rows)`
# adds the rows to those tokens' results.

# %% [markdown] tags=["solution"]
# This is the lesson's loop: two small products for each expert. The grouped product does the same arithmetic. It
# sorts the copies of the tokens by expert first, and then needs only two calls for all the experts.

# %% [markdown]
# ## 3 · Stretch: predict its bytes
#
# Now predict what transformers' grouped layer saves for the backward pass. The weights are frozen, as under LoRA on
# attention, and everything is in fp32. For each *copy* of a token it saves:
#
# - what the gradient of `silu(gate) * up` needs;
# - the expert's result, which the gradient of its share needs. Some versions of transformers save it twice, in two
#   orders. Count it once.
#
# A frozen matrix does not need its input. Leave out the router's small tensors: the check allows 2%. One of the
# arguments does not matter.


# %%
def saved_bytes(tokens, hidden, width, experts, k):
    # BEGIN SOLUTION
    return 4 * tokens * k * (3 * width + hidden)
    # END SOLUTION


check("14.3", saved_bytes)

# %% [markdown] tags=["hints"]
# How many copies of the tokens are there?
#
# SiLU keeps its input, the gate. A product keeps both of its factors, which here are `silu(gate)` and `up`.

# %% [markdown] tags=["solution"]
# The number of experts is not in the formula. More experts add weights, and no activations. Compare it with a dense
# MLP of the same FLOPs, whose width is `k * width`: that saves the `3 * k * width`, and not the `k * hidden`.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("14", name="")

# %% [markdown]
# **Next:** [15 · What do DPO and GRPO add?](../notebooks/15_dpo_and_grpo.ipynb)
