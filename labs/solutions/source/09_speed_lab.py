# %% [markdown]
# # Lab 09 · Find what slows a loop
#
# *About 40 minutes, after [lesson 09](../notebooks/09_speed.ipynb). The stretch takes 10 minutes more.*
#
# Timings differ from one machine to the next, so nothing here is timed. You
# will read a profile, and then make a loop faster in ways that can be counted.
#
# Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
# exercises in any order. If you are stuck, open a hint.

# %%
import torch

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: how busy was the GPU?
#
# A profile of a GPU lists its kernels, each as a pair `(begin, end)` in milliseconds. They come in no order, and some
# overlap, since a GPU can copy while it computes. Return the fraction of the time from `start` to `stop` in which at
# least one kernel was running, as a number from 0 to 1. Kernels may lie partly or wholly outside that window.


# %%
def utilisation(kernels, start, stop):
    # BEGIN SOLUTION
    busy, counted_to = 0, start
    for begin, end in sorted(kernels):
        begin, end = max(begin, counted_to), min(end, stop)
        if end > begin:
            busy += end - begin
            counted_to = end
    return busy / (stop - start)
    # END SOLUTION


check("09.1", utilisation)

# %% [markdown] tags=["hints"]
# Sort the kernels by when they begin, and remember how far you have counted. At first that is `start`.
#
# Of each kernel, count only the part after that point and before `stop`. There may be none.

# %% [markdown] tags=["solution"]
# This is the "GPU-Util" of `nvidia-smi`. A tiny kernel counts as much as a huge one, so a low figure proves that
# the GPU waits, and a high one does not prove that it computes efficiently. Model FLOPs utilisation (MFU) measures
# that.

# %% [markdown]
# ## 2 · Fix a slow loop
#
# This loop trains correctly, and wastes time in **five** ways. `tokenize(text)` returns a list of at most 64 tokens.
# `model(tokens)` takes a batch of any width, padded with zeros, and returns its loss. Padding does not change the
# loss.


# %%
def slow_training(model, tokenize, texts, epochs):
    adapters = [p for name, p in model.named_parameters() if "adapter" in name]
    optimizer = torch.optim.SGD(adapters, lr=0.5)
    log = []
    for _ in range(epochs):
        for first in range(0, len(texts), 4):
            rows = [tokenize(text) for text in texts[first : first + 4]]
            tokens = torch.tensor([row + [0] * (64 - len(row)) for row in rows])
            log.append(model(tokens).item())
            model(tokens).backward()
            optimizer.step()
            optimizer.zero_grad()
    return log


# %% [markdown]
# Copy its body into `fast_training` and remove the waste. It must train on the same batches in the same order, end
# with the same weights, and return the same list of numbers. The check counts your work, and names what is still too
# high.
#
# One of the five costs nothing on a CPU. On a GPU, Python runs ahead, and queues kernels for the card to run. Asking
# for a tensor's *value* makes it stop and wait until that queue is empty.


# %%
def fast_training(model, tokenize, texts, epochs):
    # BEGIN SOLUTION
    for name, p in model.named_parameters():
        p.requires_grad = "adapter" in name
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5)
    tokenized = [tokenize(text) for text in texts]
    log = []
    for _ in range(epochs):
        for first in range(0, len(texts), 4):
            rows = tokenized[first : first + 4]
            width = max(len(row) for row in rows)
            loss = model(torch.tensor([row + [0] * (width - len(row)) for row in rows]))
            log.append(loss.detach())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return [float(loss) for loss in log]
    # END SOLUTION


check("09.2", fast_training)

# %% [markdown] tags=["hints"]
# Paste the slow loop in as it is, and run the check. It lists five counts. Bring them down one at a time.
#
# Which work is the same in every epoch? Which is done twice in every step? Which is done on padding?
#
# Leaving a weight out of the optimizer does not freeze it: its gradient is still computed unless `requires_grad` is
# false. And log `loss.detach()`, which you can turn into numbers when training is over.

# %% [markdown] tags=["solution"]
# The five do not cost the same. The padding, the second forward pass and the unused gradients add FLOPs, so they
# raise the lower bound on the step's time. The other two only make the card wait, and compared with a 7B model's step
# those waits are short.

# %% [markdown]
# ## 3 · Stretch: prefetch the batches
#
# A loop that asks for a batch only when it needs one leaves the GPU idle while the batch is made. The lesson's worker
# fixed that, but `worker.map` requests every batch at once, and on a real data set they would fill your RAM. A
# `DataLoader` **prefetches** instead: it requests only a few batches in advance. Write that.
#
# `order(i)` asks a worker for batch `i`, and returns at once with a **future**, an object that stands for a result
# that may not be ready yet. `future.result()` waits until that batch is ready, and returns it. Write a **generator**,
# a function that uses `yield`, of the batches 0 to `count - 1` in order.
#
# Whenever you yield a batch, the next `ahead` batches must already be requested, or all that are left. Request no
# more than that, since ready batches take memory, and do not wait for a batch before you need it. `ahead` may be 0.
# Let go of each future once you have used it.


# %%
def load_ahead(order, count, ahead):
    # BEGIN SOLUTION
    futures = [order(i) for i in range(min(ahead, count))]
    for i in range(count):
        if i + ahead < count:
            futures.append(order(i + ahead))
        yield futures.pop(0).result()
    # END SOLUTION


check("09.3", load_ahead)

# %% [markdown] tags=["hints"]
# Keep the futures in a list, oldest first. Before the loop, request the first `ahead` batches, if there are that many.
#
# In each iteration, request one more if any is left, and *then* yield the result of the oldest future. A generator
# pauses at its `yield` while the step runs, so a request made after it comes a whole step late.

# %% [markdown] tags=["solution"]
# Python's `concurrent.futures` returns such futures, so this works as it is with `order=lambda i:
# pool.submit(load, i)`. PyTorch's `DataLoader` prefetches two batches per worker (`prefetch_factor=2`).

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("09", name="")

# %% [markdown]
# **Next:** [10 · Why did it die halfway?](../notebooks/10_data_lengths.ipynb)
