# %% [markdown]
# # Lab 12 · Make it fit, and show that it learns
#
# *About 22 minutes, after [lesson 12](../notebooks/12_the_clinic.ipynb). The stretch takes 14 minutes more.*
#
# In the lesson, `Trainer` did the work. Here you write it yourself: two fixes, a way to grade answers, and then a
# whole training step that has to stay under a budget. Fill each gap and run the cell. If you are stuck, open a hint.

# %%
from vramlab import estimate
from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: trim the padding
#
# A batch is a dict of three tensors, each of sequences × tokens:
#
# | | A sequence with a question of three tokens and an answer of two |
# |---|---|
# | `input_ids` | `[104, 12, 1, 28, 29, 0, 0, ...]` |
# | `attention_mask` | `[1, 1, 1, 1, 1, 0, 0, ...]`: 0 marks padding |
# | `labels` | `[-100, -100, -100, 28, 29, -100, -100, ...]`: -100 means "no loss here" |
#
# Someone has padded every sequence to 64 tokens. Return the batch without the columns that no sequence needs.


# %%
def trimmed(batch):
    # BEGIN SOLUTION
    longest = batch["attention_mask"].sum(dim=1).max()
    return {name: tensor[:, :longest] for name, tensor in batch.items()}
    # END SOLUTION


check("12.1", trimmed)

# %% [markdown] tags=["hints"]
# The sum of a row of the mask is that sequence's real length.
#
# Find the largest of those lengths, and take `tensor[:, :longest]` of all three tensors.

# %% [markdown]
# ## 2 · Split the batch
#
# You are given a `Setup` for one GPU, and a budget in bytes. Return the same setup with the **largest** `batch_size`
# whose estimated peak is within the budget. Set `grad_accumulation` so that the effective batch stays exactly as it
# was. If nothing fits, return `None`.


# %%
def split_to_fit(setup, budget):
    # BEGIN SOLUTION
    rows = setup.batch_size * setup.grad_accumulation
    for batch_size in range(rows, 0, -1):
        split = setup.replace(batch_size=batch_size, grad_accumulation=rows // batch_size)
        if rows % batch_size == 0 and estimate(split).peak_bytes <= budget:
            return split
    return None
    # END SOLUTION


check("12.2", split_to_fit)

# %% [markdown] tags=["hints"]
# The effective batch is `setup.batch_size * setup.grad_accumulation`. Only a batch size that divides it can keep it.
#
# Try those sizes from the largest down. `setup.replace(...)` makes a changed copy, and `estimate(copy).peak_bytes`
# gives its peak.

# %% [markdown]
# ## 3 · Grade the answers
#
# A falling loss does not prove that a model gets anything right. You are given its `logits` (sequences × tokens ×
# vocabulary) and the `labels`. Return the fraction of samples, from 0 to 1, in which the highest score goes to the
# right token at **every** place of the answer. Remember that the logits at one place predict the token at the *next*.


# %%
def exact_match(logits, labels):
    # BEGIN SOLUTION
    guesses, targets = logits.argmax(dim=-1)[:, :-1], labels[:, 1:]
    is_right = (guesses == targets) | (targets == -100)
    return is_right.all(dim=1).float().mean().item()
    # END SOLUTION


check("12.3", exact_match)

# %% [markdown] tags=["hints"]
# `logits.argmax(dim=-1)` gives the guesses. Drop their last column and the labels' first, and the two line up.
#
# Count a place as right if its label is -100. Then a sample is right if `.all(dim=1)` of its places are.

# %% [markdown]
# ## 4 · Stretch: fit, and still learn
#
# This step is correct, and far too large:
#
# ```python
# model(**batch).loss.backward()
# optimizer.step()
# optimizer.zero_grad()
# ```
#
# The model is a tiny Llama, and the batch has 16 sequences padded to 64 tokens, with answers of different lengths.
# Write a step that makes the **same update** and takes at most **6 MiB** above the weights and the optimizer's state.
# The check measures that. Then it trains the model with your step, on a generated task, and grades it on samples that
# it never saw.


# %%
def train_step(model, optimizer, batch):
    # BEGIN SOLUTION
    rows_at_once = 4
    answer_tokens = (batch["labels"] != -100).sum()
    for start in range(0, len(batch["labels"]), rows_at_once):
        some = trimmed({name: tensor[start : start + rows_at_once] for name, tensor in batch.items()})
        share = (some["labels"] != -100).sum() / answer_tokens
        (share * model(**some).loss).backward()
    optimizer.step()
    optimizer.zero_grad()
    # END SOLUTION


check("12.4", train_step)

# %% [markdown] tags=["hints"]
# Start with the three lines above, and the check tells you how far over you are. Then apply one fix at a time, as the
# lesson did: first `trimmed`, and then micro-batches.
#
# Call `backward()` on each micro-batch before you start the next, so that its activations are freed. Update once, at
# the end.
#
# `model(...).loss` is a mean over the labels that are not -100. Multiply it by this micro-batch's share of all such
# labels in the batch.

# %% [markdown] tags=["solution"]
# Checkpointing would not be enough here. With two narrow layers the largest component is the logits, and only fewer
# tokens at once, or a chunked loss, can reduce that.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("12", name="")

# %% [markdown]
# **Next:** [the planner](../notebooks/planner.ipynb), for your own next run. Or go on to part two, with
# [13 · How do people train on 100,000 tokens?](../notebooks/13_long_context.ipynb)
