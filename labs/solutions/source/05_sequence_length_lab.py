# %% [markdown]
# # Lab 05 · Predict a long run from short ones
#
# *About 17 minutes, after [lesson 05](../notebooks/05_sequence_length.ipynb). The stretch takes 7 minutes more.*
#
# The lesson built its formula from the model's shape. For a model that you do not know, there is a quicker way:
# measure three short steps, and fit the terms to them. You will do that, turn it into a length limit, and then
# fix it for a case where it is badly wrong.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import numpy as np

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: three runs, three terms
#
# $$\text{peak} = \text{fixed} + \text{per token} \times n + \text{per pair} \times n^2$$
#
# `lengths` is a list of three different values of $n$, and `peaks` holds the bytes that each took. Return the three
# numbers `fixed, per_token, per_pair` that go through all three points. Use any library you like.


# %%
def fit_terms(lengths, peaks):
    # BEGIN SOLUTION
    fixed, per_token, per_pair = np.linalg.solve([[1, n, n**2] for n in lengths], peaks)
    return fixed, per_token, per_pair
    # END SOLUTION


check("05.1", fit_terms)

# %% [markdown] tags=["hints"]
# Each run is one equation in three unknowns, with the coefficients 1, $n$ and $n^2$.
#
# `np.linalg.solve(rows, peaks)` solves them. So does `np.polyfit(lengths, peaks, 2)`, but it returns the squared term
# first.

# %% [markdown]
# ## 2 · The longest sequence that fits
#
# Now use such terms, measured at batch size 1, the other way round. A batch holds `batch_size` sequences of $n$ tokens
# each. Return the largest whole $n$ whose peak is at most `budget` bytes, or 0 if not even one token fits.
#
# Think about which terms a second sequence adds to, and by how much. `per_token` is always positive, but `per_pair`
# is 0 under SDPA.


# %%
def longest_row(fixed, per_token, per_pair, batch_size, budget):
    # BEGIN SOLUTION
    def fits(n):
        return fixed + batch_size * (per_token * n + per_pair * n**2) <= budget

    n = 0
    while fits(n + 1):
        n += 1
    return n
    # END SOLUTION


check("05.2", longest_row)

# %% [markdown] tags=["hints"]
# Write the peak as a function of $n$ first. The weights are there once, however many sequences there are.
#
# A token attends only to the tokens of its own sequence. So four sequences have $4n^2$ pairs, not $(4n)^2$.
#
# You need no algebra. Count up from 0 for as long as the next length still fits.

# %% [markdown]
# ## 3 · Stretch: when the peak moves
#
# With checkpointing on, a short step peaks at the loss, when no attention scores are in memory. So three short peaks
# lie on a straight line, and `fit_terms` finds no squared term at all. But the term exists at another moment of the
# step, and on long sequences that moment becomes the peak.
#
# The short runs do show this, if you record the whole step and not only its peak. `timelines` holds a list for each
# of the three `lengths`: the bytes in use at every moment of that step. The lists are equally long, and the same
# place in each is the same moment. Return the peak, in bytes, of a step on `n` tokens.


# %%
def predict_peak(lengths, timelines, n):
    # BEGIN SOLUTION
    fixed, per_token, per_pair = np.linalg.solve([[1, m, m**2] for m in lengths], timelines)
    at_every_moment = fixed + per_token * n + per_pair * n**2
    return at_every_moment.max()
    # END SOLUTION


check("05.3", predict_peak)

# %% [markdown] tags=["hints"]
# The peak does not follow one formula, but each moment does, with three terms of its own.
#
# `zip(*timelines)` gives each moment's three sizes. Fit them, and work out that moment's size at `n`.
#
# The peak is the largest of those predictions. Take the maximum last.

# %% [markdown] tags=["solution"]
# `np.linalg.solve` takes all the moments at once, as columns, so each term here is an array. `estimate` works in the
# same way: it has a formula for each moment of the step, and reports the largest.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("05", name="")

# %% [markdown]
# **Next:** [06 · What does flash attention change?](../notebooks/06_flash_attention.ipynb)
