"""What holds the card's memory. torch records the calls that led to each allocation, and we read them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from simulated_kernels import places

# A block belongs to the first of these kinds that has a function among its calls.
KINDS = {
    "gathered": {"nested_concat", "torch_pad_and_concatenate", "distributed_concat", "pad_across_processes"},
    "generation": {"generate"},
    "optimizer": {"step", "_init_group", "init_state", "initialize_optimizer_states"},
    "weights": {"from_pretrained", "_materialize_copy", "_apply", "__init__", "prepare_model_for_kbit_training"},
    "logits": {"cross_entropy", "ForCausalLMLoss", "log_softmax", "convert_to_fp32", "selective_log_softmax"},
    "attention": {"eager_attention_forward", "sdpa_attention_forward"},
}


class Site(NamedTuple):
    """Where blocks were allocated."""

    kind: str
    users_line: places.Place | None
    caller: places.Place | None  # the line that called torch. It may be a library's


def record(events: int) -> None:
    """`events` is how many of the latest allocations a snapshot lists, beside the blocks that are alive."""
    torch.cuda.memory._record_memory_history("all" if events else "state", "alloc", "python", max(events, 1))


def live_blocks() -> Iterator[tuple[Site, int]]:
    for segment in torch.cuda.memory._snapshot()["segments"]:
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield site_of(block["frames"]), block["size"]


def site_of(frames: list[dict[str, Any]]) -> Site:
    stack = [(frame["filename"], frame["line"]) for frame in frames]
    return Site(kind_of(frames), places.users_line(stack), places.caller(stack))


def kind_of(frames: list[dict[str, Any]]) -> str:
    theirs = [frame for frame in frames if not places.is_ours(frame["filename"])]
    functions = {frame["name"] for frame in theirs if not places.is_the_users(frame["filename"])}
    for kind, signs in KINDS.items():
        if functions & signs:
            return kind
    if not theirs or theirs[-1]["name"] == "apply":  # the backward pass has a thread with no Python of its own
        return "backward"
    return "activations" if "_call_impl" in functions or "forward" in functions else "other"


def by_kind(growing: set[Site]) -> dict[str, int]:
    held: Counter[str] = Counter()
    for site, size in live_blocks():
        held["growth" if site in growing else site.kind] += size
    return dict(held.most_common())
