# %% [markdown]
# # Lab 06 · Attention in tiles
#
# *About 32 minutes, after [lesson 06](../notebooks/06_flash_attention.ipynb). The stretch takes 27 minutes more.*
#
# The lesson's `blockwise_attention` had the right idea and three faults. It built the whole square mask, it scored
# every query at once, and it had no backward pass of its own, so autograd would have saved every block. You will fix
# all three, and then you will have written flash attention.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: a piece of the mask
#
# A **tile** is a small rectangle of the scores: some queries down the side, some keys along the top. `queries` and
# `keys` are ranges of positions, such as `range(256, 384)`. Return that tile's mask, a boolean tensor with a row for
# each query. It is `True` where the key must be hidden, because it comes *later* than the query.
#
# Do not build the whole mask and slice it: the check has a memory budget.


# %%
def tile_mask(queries, keys):
    # BEGIN SOLUTION
    return torch.tensor(keys) > torch.tensor(queries).unsqueeze(1)
    # END SOLUTION


check("06.1", tile_mask)

# %% [markdown] tags=["hints"]
# `torch.tensor(keys)` is a row of positions. `.unsqueeze(1)` turns such a row into a column.
#
# If you compare a row with a column, PyTorch compares every pair. A token may see itself.

# %% [markdown]
# ## 2 · The forward pass, within a memory budget
#
# `q`, `k` and `v` are batch × heads × $n$ × width. Return what `F.scaled_dot_product_attention(q, k, v,
# is_causal=True)` returns, without calling it, and holding only `tile` × `tile` scores for each head at a time.
#
# - $n$ need not be a multiple of `tile`.
# - Scores can be large enough to overflow `exp`, so keep the lesson's running softmax.
# - Skip the tiles that are wholly masked. The check counts your FLOPs.
#
# Autograd is off. On 2,048 tokens, with 4 heads of width 8 and tiles of 128, your budget is **3.5 MiB**. The scores
# alone would take 64 MiB.


# %%
def tiled_attention(q, k, v, tile):
    n, width = q.shape[-2:]
    # BEGIN SOLUTION
    out, position = torch.empty_like(q), torch.arange(n)
    for first_query in range(0, n, tile):
        rows = slice(first_query, first_query + tile)
        largest = torch.full_like(q[:, :, rows, :1], -torch.inf)
        weights_sum = values_sum = 0
        for first_key in range(0, first_query + 1, tile):
            keys = slice(first_key, first_key + tile)
            scores = q[:, :, rows] @ k[:, :, keys].mT / width**0.5
            if first_key >= first_query:  # the tiles before the diagonal hide nothing
                scores.masked_fill_(position[keys] > position[rows, None], -torch.inf)
            new_largest = torch.maximum(largest, scores.amax(-1, keepdim=True))
            rescale, weights = (largest - new_largest).exp(), (scores - new_largest).exp()
            weights_sum = weights_sum * rescale + weights.sum(-1, keepdim=True)
            values_sum = values_sum * rescale + weights @ v[:, :, keys]
            largest = new_largest
        out[:, :, rows] = values_sum / weights_sum
    return out
    # END SOLUTION


check("06.2", tiled_attention)

# %% [markdown] tags=["hints"]
# Put the lesson's loop over keys inside a loop over queries. Each tile of queries starts again, with its own
# `largest` and its own two sums, and fills its own rows of the result.
#
# For the queries that start at `first`, the keys run over `range(0, first + 1, tile)`. Every later tile is wholly
# masked.
#
# A slice that runs past the end stops there, but a range does not. For `tile_mask`, use `range(first, min(first +
# tile, n))`.

# %% [markdown]
# ## 3 · Stretch: the backward pass
#
# The backward pass needs the softmax's weights $P$, which you threw away. Flash attention keeps one number for each
# query instead: `lse`, the logarithm of the sum of `exp` of its scores. With that, any tile of $P$ can be made again
# from the scores $S = QK^\top / \sqrt{\text{width}}$, and no running maximum is needed.
#
# You get the forward pass's `out` and `lse` (batch × heads × $n$ × 1), and `grad_out`, called $G$ here. First work
# out $D$, one number for each query: `grad_out * out`, summed over the width. Then, for each tile, with each tensor
# cut to that tile's queries or keys:
#
# | Work out | As |
# |---|---|
# | $P$ | $\exp(S - \text{lse})$, and 0 where the key is hidden |
# | $E$, the gradient of $QK^\top$ | $P \times (GV^\top - D) / \sqrt{\text{width}}$, where × is elementwise |
# | The tile's contribution to `grad_q` | $EK$ |
# | Its contribution to `grad_k` | $E^\top Q$ |
# | Its contribution to `grad_v` | $P^\top G$ |
#
# Return `grad_q, grad_k, grad_v`, within the same budget.


# %%
def tiled_backward(grad_out, q, k, v, out, lse, tile):
    n, width = q.shape[-2:]
    # BEGIN SOLUTION
    grad_q, grad_k, grad_v = torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
    D, position = (grad_out * out).sum(-1, keepdim=True), torch.arange(n)
    for first_query in range(0, n, tile):
        rows = slice(first_query, first_query + tile)
        Q, G = q[:, :, rows], grad_out[:, :, rows]
        for first_key in range(0, first_query + 1, tile):
            keys = slice(first_key, first_key + tile)
            K, V = k[:, :, keys], v[:, :, keys]
            P = (Q @ K.mT / width**0.5 - lse[:, :, rows]).exp()
            if first_key >= first_query:
                P.masked_fill_(position[keys] > position[rows, None], 0)
            E = P * (G @ V.mT - D[:, :, rows]) / width**0.5
            grad_q[:, :, rows] += E @ K
            grad_k[:, :, keys] += E.mT @ Q
            grad_v[:, :, keys] += P.mT @ G
    return grad_q, grad_k, grad_v
    # END SOLUTION


check("06.3", tiled_backward)

# %% [markdown] tags=["hints"]
# The two loops are those of the forward pass. Start the three gradients as zeros, and add each tile's contribution with
# `+=`.
#
# `q`, `grad_out`, `lse`, $D$ and `grad_q` are cut by the tile's queries. `k`, `v` and their gradients are cut by its
# keys. Keep $D$ as a column, with `keepdim=True`.
#
# `.mT` is the transpose of the last two dimensions. Fill the hidden scores with `-torch.inf` before `exp`, and their
# $P$ comes out as 0.

# %% [markdown] tags=["solution"]
# If the forward pass keeps `lse`, which is `largest + weights_sum.log()`, these two functions are enough to train with.
# What a real kernel adds is speed: it runs these loops on the GPU itself, with each tile in on-chip memory. Notice
# that the backward pass computes the scores a second time. That trade of arithmetic for memory is the subject of the
# next lesson.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("06", name="")

# %% [markdown]
# **Next:** [07 · What can you recompute?](../notebooks/07_recompute.ipynb)
