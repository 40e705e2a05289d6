# %% [markdown]
# # Lab 10 · Truncate and pack
#
# *About 24 minutes, after [lesson 10](../notebooks/10_data_lengths.ipynb). The stretch takes 21 minutes more.*
#
# You will choose a cutoff from the data, and then write a packer in two parts: which samples go together, and how to
# join them so that no sample can see or predict another. The checks use the lesson's real lengths.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: choose a cutoff
#
# `lengths` holds the tokens in each sample of a data set. A cutoff truncates the samples that are longer than it, and
# drops none. Return the smallest cutoff that is a positive multiple of 64 and keeps at least `share` of all the
# **tokens**. `share` is above 0, and at most 1.


# %%
def choose_cutoff(lengths, share):
    # BEGIN SOLUTION
    cutoff = 64
    while sum(min(n, cutoff) for n in lengths) < share * sum(lengths):
        cutoff += 64
    return cutoff
    # END SOLUTION


check("10.1", choose_cutoff)

# %% [markdown] tags=["hints"]
# A sample of `n` tokens keeps `min(n, cutoff)` of them.
#
# Start at 64, and go up in steps of 64 until the tokens kept reach `share * sum(lengths)`.

# %% [markdown]
# ## 2 · Which samples go together?
#
# The lesson joined several samples into one long sequence. Here we call that sequence a **pack**.
# Put the samples into packs of at most `capacity` tokens. No sample is longer than that, and none may be split.
# Return a list of packs, each a list of the samples' *indices* in `lengths`. Every sample goes into exactly one.
#
# The lesson's `packed` closes a pack as soon as one sample does not fit, which leaves a gap in each. Leave smaller
# gaps. The budget is 1% more packs than it would take if all were completely full, plus one. Any method that meets it
# passes.


# %%
def pack_rows(lengths, capacity):
    # BEGIN SOLUTION
    packs, room = [], []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        home = next((i for i in range(len(packs)) if lengths[row] <= room[i]), len(packs))
        if home == len(packs):
            packs.append([])
            room.append(capacity)
        packs[home].append(row)
        room[home] -= lengths[row]
    return packs
    # END SOLUTION


check("10.2", pack_rows)

# %% [markdown] tags=["hints"]
# Keep all the packs open, and put each sample into the first that has room.
#
# Place the longest samples first, and let the short ones fill the gaps. This method is called *first-fit decreasing*.
#
# `sorted(range(len(lengths)), key=lambda row: -lengths[row])` gives the indices, longest sample first.

# %% [markdown]
# ## 3 · Stretch: join them, and keep them independent
#
# In the lesson, transformers worked the mask out from `position_ids`. It stops doing so once you pass a mask, and
# older versions never did. So now make everything yourself, padding included.
#
# `rows` is one pack: a list of samples, each a list of tokens. Join them, and pad the end with token 0 up to
# `capacity`. Return a dict of four tensors for a transformers model:
#
# | Key | Shape | What it holds |
# |---|---|---|
# | `"input_ids"` | 1 × capacity | The tokens |
# | `"position_ids"` | 1 × capacity | Each token's place in its own sample, from 0. Padding may have any |
# | `"labels"` | 1 × capacity | The tokens again, with −100 for any that should not be predicted. The model shifts them itself |
# | `"attention_mask"` | 1 × 1 × capacity × capacity | Booleans, queries down the side: `True` where a query **may** see a key |
#
# That mask is all the model gets, so it must hide later tokens too. Padding may see whatever you like. Token 0 can
# also occur inside a sample.
#
# The check runs a tiny Llama on your batch. Its loss and gradients must be those of the same samples run one at a time.


# %%
def join_rows(rows, capacity):
    # BEGIN SOLUTION
    padding = [0] * (capacity - sum(len(row) for row in rows))
    pieces = [*rows, padding]
    tokens = torch.tensor([token for piece in pieces for token in piece])
    positions = torch.tensor([place for piece in pieces for place in range(len(piece))])
    owner = torch.tensor([number for number, piece in enumerate(pieces) for _ in piece])

    is_first, is_padding = positions == 0, owner == len(rows)
    same_row = owner.unsqueeze(1) == owner
    return {
        "input_ids": tokens.view(1, -1),
        "position_ids": positions.view(1, -1),
        "labels": tokens.masked_fill(is_first | is_padding, -100).view(1, -1),
        "attention_mask": same_row.tril().view(1, 1, capacity, capacity),
    }
    # END SOLUTION


check("10.3", join_rows)

# %% [markdown] tags=["hints"]
# Make a list that says which sample each place belongs to, and count the padding as one more sample. Two places may see
# each other if they belong to the same sample; `.tril()` then hides the later ones.
#
# With those numbers in a tensor `owner`, `owner.unsqueeze(1) == owner` compares every pair of places.
#
# As in the lesson, the first label of every sample is −100. So are those of the padding, which you can find with
# `owner`.

# %% [markdown] tags=["solution"]
# That mask is a square, so it brings back a term that grows with the length squared. The `flash-attn` package needs
# none: it reads where the samples begin from the positions that start again at 0.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("10", name="")

# %% [markdown]
# **Next:** [11 · What is the error telling me?](../notebooks/11_the_error.ipynb)
