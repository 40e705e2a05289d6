"""A limit on memory, so that a small model can run out of it as a large one would."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..core.units import size
from ..formulas.allocator import segment_size
from .meter import Meter
from .models import weight_tensors
from .run import release_memory


@contextmanager
def memory_cap(n_bytes: float, model: torch.nn.Module) -> Iterator[None]:
    """Inside this block, going over `n_bytes`, the model included, raises `torch.OutOfMemoryError`.

    On a GPU the limit and the error are PyTorch's own. A CPU has no such limit, so there the meter raises the error,
    with the request rounded as PyTorch would round it.
    """
    device = next(model.parameters()).device
    if device.type != "cuda":
        meter = _CappedMeter(n_bytes)
        meter.label(weight_tensors(model), "weights")
        with meter:
            yield
        return
    # The weights may lie in large blocks that earlier work left behind, and those would count against the limit.
    model.cpu()
    release_memory()  # the limit is checked only when the allocator asks for more
    model.to(device)
    capacity = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, n_bytes / capacity), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


class _CappedMeter(Meter):
    def __init__(self, cap: float) -> None:
        super().__init__("cpu")
        self.cap = cap

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = self.live_bytes
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if self.live_bytes > max(self.cap, before):
            tried = segment_size(self.live_bytes - before)
            raise torch.OutOfMemoryError(  # it stands for PyTorch's error, so it is in English as that is
                f"Out of memory under a cap on the CPU. Tried to allocate {size(tried)}. "
                f"{size(self.cap)} allowed; {size(before)} is allocated."
            )
        return result
