# %% [markdown]
# # Lab 02 · The optimizer, to the byte
#
# *About 31 minutes, after [lesson 02](../notebooks/02_optimizers.ipynb). The stretch takes 13 minutes more.*
#
# You will predict three optimizers' state exactly, write the one that keeps almost none, and then save the memory
# that no choice of optimizer can save: that of the gradients.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import math

import torch

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: the state, to the byte
#
# `shapes` lists the shapes of the fp32 tensors that train, such as `[(1536, 576), (576,)]`. Each is a matrix or a
# vector. Return the bytes of state that the optimizer `name` keeps for them all. Each tensor is treated on its own:
#
# | `name` | What it keeps for a tensor |
# |---|---|
# | `"adamw"` | Two fp32 moments, each as large as the tensor |
# | `"adafactor"` | For a matrix, one fp32 number per row and one per column. For a vector, one for each of its numbers |
# | `"adamw_8bit"` | Two moments. Each has one byte per number, and one fp32 scale for every block of 256 numbers, even a last short block. A tensor of fewer than 4,096 numbers is not quantized, and gets AdamW's state |
#
# (Each also keeps a step counter and the like. Leave those few bytes out.)


# %%
def state_bytes(name, shapes):
    # BEGIN SOLUTION
    total = 0
    for shape in shapes:
        numbers = math.prod(shape)
        if name == "adafactor":
            total += 4 * sum(shape)
        elif name == "adamw_8bit" and numbers >= 4096:
            total += 2 * (numbers + 4 * math.ceil(numbers / 256))
        else:
            total += 2 * 4 * numbers
    return total
    # END SOLUTION


check("02.1", state_bytes)

# %% [markdown] tags=["hints"]
# Loop over the shapes and add up. `math.prod(shape)` is the count of numbers in a tensor.
#
# `math.ceil(numbers / 256)` is the count of blocks. Each of the two moments has scales of its own.

# %% [markdown]
# ## 2 · Write Adafactor
#
# How can one number per row and one per column replace a whole matrix of second moments? Adafactor assumes that a
# weight's moment is its row's number times its column's number, divided by the mean of the rows' numbers. For a
# gradient $G$, one update is:
#
# 1. `rows` becomes `beta` × `rows` + (1 − `beta`) × the mean of $G^2$ along each row. So does `columns`, with the
#    mean down each column.
# 2. The second moment of the weight in row $i$ and column $j$ is $V_{ij}$ = `rows[i] * columns[j] / rows.mean()`.
# 3. `weight` moves by −`lr` × $G / \sqrt{V}$.
#
# Change `weight`, `rows` and `columns` in place, and return nothing. You may overwrite `grad`.
#
# An optimizer also needs temporary tensors during its update. You may hold only **one** temporary as large as the
# matrix at a time.


# %%
def adafactor_step(weight, grad, rows, columns, beta, lr):
    # BEGIN SOLUTION
    squared = grad.square()
    rows.mul_(beta).add_((1 - beta) * squared.mean(dim=1))
    columns.mul_(beta).add_((1 - beta) * squared.mean(dim=0))
    grad /= (rows / rows.mean()).sqrt().unsqueeze(1)
    grad /= columns.sqrt()
    grad *= lr
    weight -= grad
    # END SOLUTION


check("02.2", adafactor_step)

# %% [markdown] tags=["hints"]
# Get the result right first. `.mean(dim=1)` gives one number per row. `rows *= beta` works in place; `rows = beta *
# rows` makes a new tensor, and the caller never sees it.
#
# Now the budget. In `weight -= lr * grad / V.sqrt()`, each operation makes a whole matrix. With `/=` and `*=` on
# `grad`, none does.
#
# You never need $V$ itself. Divide `grad` by the rows' part of $\sqrt{V}$, as a column (`.unsqueeze(1)`), and then by
# the columns' part.

# %% [markdown]
# ## 3 · Stretch: update during the backward pass
#
# Even with plain SGD, the gradients were as large as the weights. But they need not all exist at once. The backward
# pass finishes them one at a time, and each can be used and freed immediately. PyTorch has a hook for it:
#
# ```python
# p.register_post_accumulate_grad_hook(function)  # calls function(p) as soon as p.grad is ready
# ```
#
# Set `model` up so that `loss.backward()` alone trains it, exactly as `torch.optim.AdamW(..., lr=lr)` would with its
# `step()` and `zero_grad()` after every backward pass. Some parameters may be frozen. There is nothing to return. The
# check gives a step room for less than half of the gradients.


# %%
def update_during_backward(model, lr):
    # BEGIN SOLUTION
    optimizers = {p: torch.optim.AdamW([p], lr=lr) for p in model.parameters() if p.requires_grad}

    def update(p):
        optimizer = optimizers[p]
        optimizer.step()
        optimizer.zero_grad()

    for p in optimizers:
        p.register_post_accumulate_grad_hook(update)
    # END SOLUTION


check("02.3", update_during_backward)

# %% [markdown] tags=["hints"]
# Adam treats each tensor on its own, so each can have an optimizer of its own: `torch.optim.AdamW([p], lr=lr)`.
#
# Make the optimizers once, outside the hook, or their moments start from zero in every step. A dict can use the
# parameters as its keys.
#
# The hook looks up the optimizer of its `p`, and calls `step()` and then `zero_grad()`, which frees the gradient.

# %% [markdown] tags=["solution"]
# Why is this not the default? Because some things need all the gradients together: scaling them down when their total
# size is too large (*clipping*, which `Trainer` does), or adding them up over several batches (lesson 07).

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("02", name="")

# %% [markdown]
# **Next:** [03 · Does LoRA rank matter?](../notebooks/03_lora_rank.ipynb)
