# %% [markdown]
# # Lab 03 · Write LoRA yourself
#
# *About 20 minutes, after [lesson 03](../notebooks/03_lora_rank.ipynb). The stretch takes 12 minutes more.*
#
# LoRA takes about ten lines of PyTorch. You will count its parameters, build its layer and
# then do its backward pass by hand, and each check compares your result with peft's.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
from torch import nn

from vramlab.teach import check, quiet_libraries, summary

quiet_libraries()

# %% [markdown]
# ## 1 · Warm-up: count the adapters
#
# `model` is any PyTorch model, and `targets` is a list such as `["q_proj", "v_proj"]`. An `nn.Linear` gets an adapter
# when the last part of its dotted name is in that list, as in `model.layers.0.self_attn.q_proj`. Return the number of
# parameters that LoRA of this rank would train, without changing the model.


# %%
def adapter_parameters(model, rank, targets):
    # BEGIN SOLUTION
    return sum(
        rank * (module.in_features + module.out_features)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and name.split(".")[-1] in targets
    )
    # END SOLUTION


check("03.1", adapter_parameters)

# %% [markdown] tags=["hints"]
# `model.named_modules()` gives every module with its dotted name. An `nn.Linear` has `in_features` and
# `out_features`.
#
# $A$ is rank × inputs and $B$ is outputs × rank. The last part of a name is `name.split(".")[-1]`.

# %% [markdown]
# ## 2 · A LoRA layer that equals peft's
#
# Wrap `base`, an `nn.Linear`, so that the layer computes
#
# $$y = \text{base}(x) + \frac{\alpha}{r}\,B(Ax)$$
#
# - `base` is frozen. Only `self.A` (rank × inputs) and `self.B` (outputs × rank) train; each is an `nn.Parameter`.
# - `A` starts as small random numbers and `B` as zeros, so that training starts from the model that you had.
# - Both are fp32, even when `base` and `x` are 16-bit. The result has the dtype of `x`.
# - `x` has the inputs in its last dimension, and any number of dimensions before it.
#
# There is a memory budget: a forward and backward pass may make nothing as large as the base's matrix.


# %%
class LoraLinear(nn.Module):
    def __init__(self, base, rank, alpha):
        super().__init__()
        # BEGIN SOLUTION
        self.base = base.requires_grad_(False)
        self.A = nn.Parameter(torch.randn(rank, base.in_features) / base.in_features**0.5)
        self.B = nn.Parameter(torch.zeros(base.out_features, rank))
        self.scale = alpha / rank
        # END SOLUTION

    def forward(self, x):
        # BEGIN SOLUTION
        update = x.float() @ self.A.T @ self.B.T
        return (self.base(x) + self.scale * update).to(x.dtype)
        # END SOLUTION


check("03.2", LoraLinear)

# %% [markdown] tags=["hints"]
# `base.requires_grad_(False)` freezes it. `nn.Parameter(tensor)` makes a tensor train.
#
# Tokens are the rows of `x`, so $Ax$ is written `x @ self.A.T`. Cast `x` to fp32 for the adapter, and the sum back.
#
# Order matters. $(BA)x$ builds a matrix as large as the base's; $B(Ax)$ goes through only rank numbers per token.

# %% [markdown] tags=["solution"]
# That `x.float()` is lesson 01's fp32 copy of each adapter's input. Autograd keeps it until the backward pass, and
# the next exercise shows why.

# %% [markdown]
# ## 3 · Stretch: the backward pass, by hand
#
# Why do LoRA's activations not shrink with the rank? You will see why if you compute the gradients yourself. The
# forward pass was
#
# ```python
# y = x @ W.T + scale * (x @ A.T) @ B.T  # x is tokens × inputs
# ```
#
# You are given `grad_y`, the gradient of the loss for `y`. Return the three gradients `grad_x, grad_A, grad_B`, each
# shaped like its tensor. Autograd is switched off, and again you may make nothing as large as `W`. Two rules are all
# that you need:
#
# - If `out = a @ M.T`, then `grad_a = grad_out @ M` and `grad_M = grad_out.T @ a`.
# - If a tensor is used twice, its two gradients add up.


# %%
def lora_backward(grad_y, x, W, A, B, scale):
    # BEGIN SOLUTION
    squeezed = x @ A.T
    grad_B = scale * grad_y.T @ squeezed
    grad_squeezed = scale * grad_y @ B
    grad_A = grad_squeezed.T @ x
    grad_x = grad_y @ W + grad_squeezed @ A
    return grad_x, grad_A, grad_B
    # END SOLUTION


check("03.3", lora_backward)

# %% [markdown] tags=["hints"]
# Name the intermediate result: `squeezed = x @ A.T`, which is tokens × rank. Then there are three products of the
# form `a @ M.T`.
#
# Go backwards. The product with `B` comes first, and its `grad_out` is `scale * grad_y`. It gives you `grad_B` and
# the gradient of `squeezed`, which is the `grad_out` of the product with `A`.
#
# `x` is used twice, by `W` and by `A`. `W` needs no gradient of its own, but it still passes one on.

# %% [markdown] tags=["solution"]
# Look at what each line reads. `grad_A` needs all of `x`, tokens × inputs, at rank 1 as at rank 64: that is the
# activation that an adapter keeps. And `grad_y @ W` is a full-size product, so the frozen matrix costs as many FLOPs
# in the backward pass as in the forward pass. All that LoRA skips is `grad_W`.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("03", name="")

# %% [markdown]
# **Next:** [04 · What does QLoRA save?](../notebooks/04_qlora.ipynb)
