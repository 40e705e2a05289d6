"""Counts of the work that a function does. Unlike its seconds, they are the same on every machine."""

import tracemalloc
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode


def flops_of(work: Callable[[], object]) -> int:
    """The FLOPs of the matrix products in `work()`."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def kept_outside_torch(work: Callable[[], object]) -> int:
    """The bytes that `work()` leaves in NumPy's arrays and Python's objects, while its result lives."""
    tracemalloc.start()
    try:
        _result = work()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


class Operators(TorchDispatchMode):
    """Inside `with Operators() as ran:`, `ran.calls` counts each of torch's operators by name.

    `ran.products` has the shape and the dtype of each matrix product's result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls = Counter[str]()
        self.products: list[tuple[torch.Size, torch.dtype]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        result = func(*args, **(kwargs or {}))
        self.calls[name] += 1
        if name in ("mm", "bmm", "addmm"):
            self.products.append((result.shape, result.dtype))
        return result
