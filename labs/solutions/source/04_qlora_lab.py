# %% [markdown]
# # Lab 04 · Four bits per weight
#
# *About 15 minutes, after [lesson 04](../notebooks/04_qlora.ipynb). The stretch takes 12 minutes more.*
#
# The lesson's `rounded` showed the error, but saved nothing: its result was still fp32. You will build real 4-bit
# storage in three steps, in bitsandbytes' own format. You do not need that library for it.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch
import torch.nn.functional as F

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: two codes in a byte
#
# PyTorch's smallest ordinary dtype is a byte, `torch.uint8`, so 4-bit numbers are stored in pairs. `codes` is a flat
# uint8 tensor of numbers from 0 to 15. Return a uint8 tensor half as long. The first code of each pair goes in the
# high four bits, so `[1, 2, 15, 0]` becomes `[18, 240]`. If the length is odd, the last code is paired with a 0.


# %%
def pack(codes):
    # BEGIN SOLUTION
    pairs = F.pad(codes, (0, len(codes) % 2)).view(-1, 2)
    return 16 * pairs[:, 0] + pairs[:, 1]
    # END SOLUTION


check("04.1", pack)

# %% [markdown] tags=["hints"]
# `codes[0::2]` holds the first of every pair, and `codes[1::2]` the second. Multiplying by 16 moves a number up four
# bits.
#
# `F.pad(codes, (0, 1))` adds one zero at the end.

# %% [markdown]
# ## 2 · A blockwise quantizer
#
# NF4's values are not evenly spaced, so `.round()` does not work here. You are given `levels`, a sorted tensor of the
# 16 allowed values from −1 to 1, and one of them is 0. Flatten `matrix`, cut it into blocks of `block` weights, and
# return `codes, scales`:
#
# - `scales` is a flat fp32 tensor with each block's largest absolute value.
# - `codes` is a flat uint8 tensor with one number per weight, not yet packed: the index of the level that is nearest to
#   the weight divided by its block's scale.
#
# The last block may be short. A block may be all zeros: its scale is 0, and its codes are those of the level 0.


# %%
def quantize(matrix, levels, block):
    # BEGIN SOLUTION
    blocks = F.pad(matrix.flatten(), (0, -matrix.numel() % block)).view(-1, block)
    scales = blocks.abs().amax(dim=1)
    scaled = blocks / torch.where(scales == 0, 1, scales).unsqueeze(1)
    codes = (scaled.unsqueeze(-1) - levels).abs().argmin(dim=-1)
    return codes.flatten()[: matrix.numel()].to(torch.uint8), scales
    # END SOLUTION


check("04.2", quantize)

# %% [markdown] tags=["hints"]
# A loop over `matrix.flatten().split(block)` is fine, and takes care of the short block. Join the pieces with
# `torch.cat`, and the scales with `torch.stack`.
#
# `scaled.unsqueeze(-1) - levels` holds every weight's distance from every level. You want the `argmin` of its
# absolute value.
#
# 0 / 0 is nan. Where a scale is 0, divide by 1 instead.

# %% [markdown]
# ## 3 · Stretch: backpropagate through 4-bit weights
#
# The obvious way to use such a matrix is `x @ unpacked.T`. But autograd saves `unpacked` for the backward pass, in
# every layer, and by the end of the forward pass the whole model is back at full size.
#
# A `torch.autograd.Function` lets you choose what is saved. `forward` computes the result and saves the tensors that
# you choose with `ctx.save_for_backward(a, b)`. `backward` gets those back from `ctx.saved_tensors`, and returns a
# gradient for each argument of `forward`, or `None` where there is none.
#
# `codes` is shaped like the matrix here, outputs × inputs, with one uint8 per weight. Its blocks are as in exercise 2,
# with 64 weights each and no short one. A weight is `levels[code] * scale`. Compute `x @ W.T` and, as in lab 03, the
# gradient `grad_y @ W`. The budget holds a few unpacked matrices, and the check runs 32 layers.


# %%
class QuantizedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, codes, scales, levels):
        # BEGIN SOLUTION
        ctx.save_for_backward(codes, scales, levels)
        W = (levels[codes.long()].view(-1, 64) * scales.unsqueeze(1)).view(codes.shape)
        return x @ W.T
        # END SOLUTION

    @staticmethod
    def backward(ctx, grad_y):
        # BEGIN SOLUTION
        codes, scales, levels = ctx.saved_tensors
        W = (levels[codes.long()].view(-1, 64) * scales.unsqueeze(1)).view(codes.shape)
        return grad_y @ W, None, None, None
        # END SOLUTION


check("04.3", QuantizedProduct)

# %% [markdown] tags=["hints"]
# `levels[codes.long()]` looks every code up. Without `.long()`, PyTorch would treat a uint8 index as a mask.
#
# View that as rows of 64, multiply each row by its scale (`scales.unsqueeze(1)`), and view it as `codes.shape` again.
#
# Save `codes`, `scales` and `levels`, which exist anyway, and unpack a second time in `backward`. It returns four
# things, and the last three are `None`.

# %% [markdown] tags=["solution"]
# bitsandbytes' 4-bit layer does the same. Every matrix is unpacked twice per step, which is why QLoRA is usually
# slower than LoRA. Notice that `x` was not saved either: only a gradient for the matrix would need it, and the matrix
# is frozen.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("04", name="")

# %% [markdown]
# **Next:** [05 · Is length really squared?](../notebooks/05_sequence_length.ipynb)
