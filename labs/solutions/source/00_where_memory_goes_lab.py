# %% [markdown]
# # Lab 00 · Count it yourself
#
# *About 15 minutes, after [lesson 00](../notebooks/00_where_memory_goes.ipynb). The stretch takes 17 minutes more.*
#
# Each exercise has a function with a gap in it. Fill the gap and run the cell: `check` tries your code on several
# inputs, and tells you what is wrong if something is. Try as often as you like. If you are stuck, open a hint.

# %%
import torch

from vramlab.teach import check, summary

# %% [markdown]
# ## 1 · Warm-up: the fixed cost
#
# Full fine-tuning in fp32 with AdamW needs a fixed amount of memory, whatever the data. Return that amount, **in GiB**,
# for a model with this many parameters.


# %%
def full_fine_tuning_gib(parameters):
    # BEGIN SOLUTION
    weight, gradient, moments = 4, 4, 2 * 4
    return parameters * (weight + gradient + moments) / 2**30
    # END SOLUTION


check("00.1", full_fine_tuning_gib)

# %% [markdown] tags=["hints"]
# List what exists for every parameter while the optimizer updates it. Each item is one fp32 number.
#
# There are four: the weight, its gradient and two moments. A GiB is `2**30` bytes.

# %% [markdown]
# ## 2 · Count the weights
#
# Every model comes with a `config.json`, and that small file is enough to count its parameters before you download
# it. These are the keys that matter, with Llama-3-8B's values:
#
# ```python
# {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256,
#  "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": False}
# ```
#
# A Llama model is made of these tensors, and no others:
#
# | Where | Tensor | Size |
# |---|---|---|
# | Once | the embedding, which turns each token into a vector | vocabulary × hidden |
# | In each layer | `q_proj` and `o_proj` | hidden × (`num_attention_heads` × `head_dim`), each |
# | | `k_proj` and `v_proj` | hidden × (`num_key_value_heads` × `head_dim`), each |
# | | the MLP's three matrices | hidden × intermediate, each |
# | | two norms | hidden, each |
# | Once | a final norm | hidden |
# | Once | the head, unless it is *tied*: the embedding's matrix, used again | vocabulary × hidden |
#
# Return the exact number of parameters.


# %%
def count_parameters(config):
    hidden = config["hidden_size"]
    # BEGIN SOLUTION
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer = hidden * (2 * queries + 2 * keys + 3 * config["intermediate_size"] + 2)
    tables = 1 if config["tie_word_embeddings"] else 2
    return tables * config["vocab_size"] * hidden + config["num_hidden_layers"] * layer + hidden
    # END SOLUTION


check("00.2", count_parameters)

# %% [markdown] tags=["hints"]
# Work out one layer first, and multiply by `num_hidden_layers`. Then add what exists once.
#
# Every size in a layer has a factor `hidden`, so a layer is `hidden * (2 * queries + 2 * keys + ...)`.
#
# There are two tables of vocabulary × hidden, or one if `config["tie_word_embeddings"]` is true.

# %% [markdown]
# ## 3 · Stretch: what did autograd save?
#
# **Autograd** is the part of PyTorch that records the forward pass so that it can run the backward pass. Run
# `module(x)`, and return the bytes of activations that autograd keeps in memory. Three things make this harder than a
# sum:
#
# - The module's weights are saved too, and they are not activations.
# - A tensor may be saved twice, and takes memory once.
# - A saved tensor may be a **view**, such as a slice, of a larger piece of memory, its **storage**. The whole
#   storage stays in memory.


# %%
def saved_bytes(module, x):
    # BEGIN SOLUTION
    weights = {p.untyped_storage().data_ptr() for p in module.parameters()}
    saved = {}

    def remember(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        module(x)
    return sum(saved.values())
    # END SOLUTION


check("00.3", saved_bytes)

# %% [markdown] tags=["hints"]
# Inside `with torch.autograd.graph.saved_tensors_hooks(pack, unpack):`, autograd calls `pack(tensor)` for everything
# that it saves. Both functions can return the tensor as it is.
#
# `tensor.untyped_storage()` has a `data_ptr()`, its address, and an `nbytes()`. A dict keyed by address counts each
# storage once.
#
# Collect the addresses of `module.parameters()` first, and skip those.

# %% [markdown] tags=["solution"]
# Counting by storage is how `measure` works too. It also notices when each storage is freed, so it can report the
# peak and not only the total.

# %% [markdown]
# ## What you have done
#
# Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.

# %%
summary("00", name="")

# %% [markdown]
# **Next:** [01 · What does precision buy?](../notebooks/01_precision.ipynb)
