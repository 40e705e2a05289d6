"""The card's memory is RAM, so a CPU tensor can lie over the same bytes as a CUDA tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

CPU = torch.device("cpu")


def on_host(thing: Any) -> Any:
    """An argument of a CUDA operator, as the CPU's operator takes it. Writing to a tensor writes to the card."""
    if isinstance(thing, list | tuple):
        return [on_host(item) for item in thing]
    if isinstance(thing, dict):
        return {name: on_host(item) for name, item in thing.items()}
    if isinstance(thing, torch.device):
        return CPU
    if isinstance(thing, torch.Generator):
        return None  # see next_seed
    if not isinstance(thing, torch.Tensor) or not thing.is_cuda:
        return thing
    if thing.numel() == 0:
        return torch.empty(thing.shape, dtype=thing.dtype, device=CPU)

    # We avoid tensor.untyped_storage(). It adds an owner, and autograd reuses only a gradient with one owner.
    last_place = sum((size - 1) * stride for size, stride in zip(thing.shape, thing.stride(), strict=True))
    n_bytes = (last_place + 1) * thing.element_size()
    storage = torch._C._construct_storage_from_data_pointer(thing.data_ptr(), CPU, n_bytes)
    return torch.empty(0, dtype=thing.dtype, device=CPU).set_(storage, 0, thing.shape, thing.stride())


def next_seed(generator: torch.Generator | None = None) -> int:
    """A seed that follows the card's generator. So manual_seed works, and checkpointing repeats its dropout."""
    generator = generator or torch.cuda.default_generators[0]
    return hash((generator.initial_seed(), generator.get_offset())) % 2**63


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The CPU's random numbers follow this seed, and afterwards go on as if none had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
