# %% [markdown]
# # Lab 11 · Diagnose five messages
#
# *About 42 minutes, after [lesson 11](../notebooks/11_the_error.ipynb). The stretch takes 19 minutes more.*
#
# Five people send you their out-of-memory errors. You could read each yourself, but more will come, so you
# will write the code that reads them. The wording below is PyTorch's, without its closing advice; the numbers are made
# up.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import math
import re
from contextlib import suppress

from vramlab import GiB, MiB
from vramlab.teach import check, summary

# %%
messages = [
    """RuntimeError: CUDA out of memory. Tried to allocate 172.00 MiB (GPU 0; 23.68 GiB total capacity;
    22.41 GiB already allocated; 94.19 MiB free; 22.63 GiB reserved in total by PyTorch)""",
    """torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.96 GiB. GPU 0 has a total capacity of
    39.39 GiB of which 612.50 MiB is free. Including non-PyTorch memory, this process has 38.78 GiB memory in
    use. Of the allocated memory 30.12 GiB is allocated by PyTorch, and 8.15 GiB is reserved by PyTorch but
    unallocated.""",
    """[rank1]: torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 500.00 MiB. GPU 1 has a total
    capacty of 79.15 GiB of which 0 bytes is free. Process 4121 has 58.20 GiB memory in use. Process 5077 has
    20.95 GiB memory in use. Of the allocated memory 20.11 GiB is allocated by PyTorch, and 310.44 MiB is
    reserved by PyTorch but unallocated.""",
    """Loading checkpoint shards: 100%| 4/4 [00:09, 1.62 GiB/s]
    RuntimeError: CUDA out of memory. Tried to allocate 16.13 GiB (GPU 0; 14.75 GiB total capacity; 6.02
    GiB already allocated; 7.71 GiB free; 6.24 GiB reserved in total by PyTorch)""",
    """torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 5.56 GiB. GPU 0 has a total capacity of
    31.74 GiB of which 1.31 GiB is free. Process 88210 has 30.43 GiB memory in use. Of the allocated memory
    29.58 GiB is allocated by PyTorch, and 420.06 MiB is reserved by PyTorch but unallocated.""",
]

# %% [markdown]
# ## 1 · Warm-up: read the numbers
#
# Return a dict with the keys `"tried"`, `"capacity"`, `"free"`, `"allocated"` and `"unallocated"`, all in bytes.
# *Unallocated* is what PyTorch has reserved and no tensor is using. It lies in free blocks between the tensors,
# called *holes* here.
#
# The check uses other messages than these five, with the same variations. There is an older form, in brackets, and a
# newer one. Sizes come in `bytes`, `KiB`, `MiB` or `GiB`. A line may break at any space, and log lines may come
# first. One version of PyTorch misspells "capacity".


# %%
def read_message(text):
    # BEGIN SOLUTION
    text = " ".join(text.split())

    def find(phrase):
        number, unit = re.search(phrase.replace("SIZE", r"([\d.]+) (bytes|KiB|MiB|GiB)"), text).groups()
        return float(number) * {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}[unit]

    allocated = find("SIZE (?:already|is) allocated")
    if "reserved in total" in text:
        capacity, unallocated = find("SIZE total capacity"), find("SIZE reserved in total") - allocated
    else:
        capacity, unallocated = find("capaci?ty of SIZE"), find("SIZE is reserved")
    return {
        "tried": find("Tried to allocate SIZE"),
        "capacity": capacity,
        "free": find("SIZE (?:is )?free"),
        "allocated": allocated,
        "unallocated": unallocated,
    }
    # END SOLUTION


check("11.1", read_message)

# %% [markdown] tags=["hints"]
# `" ".join(text.split())` undoes the line breaks. Then find each size by the words next to it, not by its place: the
# number of sizes in a message varies.
#
# `re.search(r"([\d.]+) (\w+) is free", text).groups()` gives a number and its unit. Write one small function that
# takes such a pattern and returns bytes.
#
# The older form has no figure for unallocated. It gives everything that is reserved, tensors included.

# %% [markdown]
# ## 2 · Name the cause
#
# You get those five numbers, in bytes. Return two things, `cause, short`. The cause is the first of these strings
# that applies. It is the lesson's table made exact:
#
# | Cause | When |
# |---|---|
# | `"another process"` | More than 2 GiB of the card is neither free nor reserved |
# | `"fragmentation"` | The holes add up to 1 GiB or more, and together with the free memory they would cover the request |
# | `"one tensor"` | The request is more than a tenth of the card |
# | `"simply full"` | Otherwise |
#
# `short` is the bytes that the request would still lack under a perfect allocator, one that could use every free byte
# and every hole. It is never below 0. While it is above 0, no allocator setting can make the run fit.


# %%
def diagnose(tried, capacity, free, allocated, unallocated):
    # BEGIN SOLUTION
    short = max(0, tried - free - unallocated)
    if capacity - free - allocated - unallocated > 2 * GiB:
        return "another process", short
    if unallocated >= GiB and tried <= unallocated + free:
        return "fragmentation", short
    if tried > capacity / 10:
        return "one tensor", short
    return "simply full", short
    # END SOLUTION


check("11.2", diagnose)

# %% [markdown] tags=["hints"]
# The card's memory is divided into four: free, allocated, unallocated, and a remainder that the message does not
# name. The holes are the unallocated part.
#
# Reserved is allocated and unallocated together. A perfect allocator would have `free + unallocated` to give.

# %% [markdown]
# When exercises 1 and 2 both pass, this cell answers the five people.

# %%
with suppress(NotImplementedError):
    for number, message in enumerate(messages, start=1):
        cause, short = diagnose(**read_message(message))
        print(f"{number}: {cause}; with no holes it would be {short / MiB:,.0f} MiB short")

# %% [markdown] tags=["solution"]
# The third and the fifth message both say "Process ... has". In the fifth that process is the run itself, as it often
# is, which is why the rule subtracts and does not read that list. The rule is a first guess: on a large job with many
# GPUs, CUDA and its libraries alone can take over 2 GiB. And 0 MiB short means only that *this* request would have
# fitted. The first person has too little unallocated memory to get much further.

# %% [markdown]
# ## 3 · Stretch: which sample caused it?
#
# The fifth person trains Llama-3-8B at batch size 1, and the run failed after several hours. The size in "Tried to
# allocate 5.56 GiB" can identify the sample that caused it. So large a request is usually for one of two tensors,
# both fp32. For a sample of $n$ tokens:
#
# - `"logits"` has $n$ × `vocab` numbers;
# - `"scores"` has `heads` × $n$ × $n$.
#
# But the message does not print the tensor's size. It prints the segment that the allocator asked for, by the rule
# of the lesson's `segment_size`:
#
# | The tensor | Its segment |
# |---|---|
# | up to 1 MiB | 2 MiB |
# | above that, and under 10 MiB | 20 MiB |
# | 10 MiB or more | its size, rounded up to a multiple of 2 MiB |
#
# A segment above 1 GiB is printed in GiB and any other in MiB, to two decimals. `printed` is such a text, and
# `lengths` holds the samples' lengths. Return every pair `(n, name)` that would print exactly that, as a set or a list.


# %%
def guilty_rows(printed, lengths, vocab, heads):
    # BEGIN SOLUTION
    def as_printed(n_bytes):
        if n_bytes < 10 * MiB:
            segment = 2 * MiB if n_bytes <= MiB else 20 * MiB
        else:
            segment = math.ceil(n_bytes / (2 * MiB)) * 2 * MiB
        return f"{segment / GiB:.2f} GiB" if segment > GiB else f"{segment / MiB:.2f} MiB"

    return {
        (n, name)
        for n in lengths
        for name, numbers in (("logits", n * vocab), ("scores", heads * n * n))
        if as_printed(4 * numbers) == printed
    }
    # END SOLUTION


check("11.3", guilty_rows)

# %% [markdown] tags=["hints"]
# Do not work backwards from the text, because the size was rounded twice. Work forwards: for each sample and each
# tensor, make the text that PyTorch would print, and compare.
#
# To round up to a multiple of `unit`, use `math.ceil(n_bytes / unit) * unit`. `f"{x:.2f}"` gives two decimals.

# %% [markdown] tags=["solution"]
# A large request can identify a single sample. "20.00 MiB" matches many tensors, and "2.00 MiB" nearly every small
# one. Such a request failed only because the card was already full, so you must ask what filled the card before it.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("11", name="")

# %% [markdown]
# **Next:** [12 · The clinic: can you make it fit?](../notebooks/12_the_clinic.ipynb)
