# %% [markdown]
# # Lab 07 · Less memory, the same gradients
#
# *About 21 minutes, after [lesson 07](../notebooks/07_recompute.ipynb). The stretch takes 9 minutes more.*
#
# Each of the lesson's three fixes should give the same gradients in less memory. It is easy to write a version that
# changes the gradients, or that saves no memory, so every check here tests both.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: accumulate without a mean of means
#
# `micro_batches` is a list of pairs `(inputs, targets)`. `model(inputs)` gives logits, tokens × vocabulary, and
# `targets` holds the right token for each. A target of **−100** means "ignore this one". Trainers give it to padding
# and to the prompt, and `F.cross_entropy` skips it.
#
# Leave in the model's parameters the gradient of the mean loss over *all* the targets that count, as one large batch
# would. There is nothing to return. The budget holds one micro-batch's activations, and a little more.


# %%
def accumulate(model, micro_batches):
    # BEGIN SOLUTION
    counted = sum((targets != -100).sum() for _, targets in micro_batches)
    for inputs, targets in micro_batches:
        loss = F.cross_entropy(model(inputs), targets, reduction="sum") / counted
        loss.backward()
    # END SOLUTION


check("07.1", accumulate)

# %% [markdown] tags=["hints"]
# Count the targets that are not −100 first, over all the micro-batches. That needs no forward pass.
#
# For each micro-batch, take the loss with `reduction="sum"`, divide it by that count, and call `backward()` before
# you go on to the next.

# %% [markdown]
# ## 2 · A chunked loss that trains
#
# The lesson's chunked loss ran under `no_grad`. Write one for training.
#
# - `hidden` is batch × length × width, from the last layer. `head` is the `nn.Linear` that turns it into logits.
# - `labels` is batch × length, as transformers takes it: the token at each place, or −100. So the logits at one place
#   are scored against the label at the *next* place in the same sequence.
# - Return the mean loss over the labels that are scored. The check calls `backward()` on it, and compares the
#   gradients of `hidden` and of the head with those from transformers' own loss.
#
# Make logits for no more than `chunk` tokens at a time. On 4 × 256 tokens with a vocabulary of 2,048 and chunks of
# 64, your budget for both passes is **4 MiB**. One copy of all the logits would take 8 MiB.


# %%
def chunked_loss(hidden, head, labels, chunk):
    # BEGIN SOLUTION
    hidden, targets = hidden[:, :-1].flatten(0, 1), labels[:, 1:].flatten()

    def summed(some_hidden, some_targets):
        return F.cross_entropy(head(some_hidden), some_targets, reduction="sum")

    pieces = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    losses = [checkpoint(summed, *piece, use_reentrant=False) for piece in pieces]
    return sum(losses) / (targets != -100).sum()
    # END SOLUTION


check("07.2", chunked_loss)

# %% [markdown] tags=["hints"]
# Start from the lesson's loop, and get the loss right first. Shift within each sequence *before* you flatten, and
# divide by the number of targets that count.
#
# That will be right, and over budget: autograd keeps every chunk's probabilities. Put one chunk's work in a function,
# and call it as `checkpoint(function, some_hidden, some_targets, use_reentrant=False)`.
#
# Both the head and the loss belong inside that function. Whatever goes in or comes out is kept.

# %% [markdown] tags=["solution"]
# This runs the head twice. Liger's loss avoids that: it works out each chunk's gradients during the forward pass,
# while the logits are still in memory, and keeps those instead.

# %% [markdown]
# ## 3 · Stretch: checkpoint less often
#
# Checkpointing every layer still keeps one tensor per layer. In a deep enough model, those are the peak. You can keep
# fewer, and it costs no more arithmetic.
#
# `layers` is a list of modules, of any length. Return the result of running `x` through them in order, such that:
#
# - the backward pass gives the same gradients, also when `x` itself requires none, as under LoRA;
# - no layer runs more than twice;
# - 64 layers, each of which saves two tensors the size of `x`, peak at no more than **40** such tensors. Without
#   checkpointing they would take over 128, and with a checkpoint at every layer over 64.


# %%
def run_layers(layers, x):
    # BEGIN SOLUTION
    group = max(1, round(len(layers) ** 0.5))
    for start in range(0, len(layers), group):
        x = checkpoint(torch.nn.Sequential(*layers[start : start + group]), x, use_reentrant=False)
    return x
    # END SOLUTION


check("07.3", run_layers)

# %% [markdown] tags=["hints"]
# A checkpoint can wrap several layers. It keeps the group's input, and the backward pass runs the whole group again.
#
# With groups of $g$ you keep $64 / g$ inputs, plus $2g$ tensors for the one group that is being run again. Which $g$
# makes that small?
#
# `torch.nn.Sequential(*some_layers)` makes a group into one function. If you write your own, beware: it is called
# again in the backward pass, when your loop's variables hold their last values.

# %% [markdown] tags=["solution"]
# With groups of about $\sqrt{n}$ layers, memory grows as $\sqrt{n}$. transformers does not do this, because a real
# layer saves many times the size of its input: with two such layers in memory at once, you would lose most of what you
# gained.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("07", name="")

# %% [markdown]
# **Next:** [08 · What do ZeRO and offload move?](../notebooks/08_zero_and_offload.ipynb)
