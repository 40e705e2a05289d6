"""Weights and optimizer state also pass through the host: when they are loaded, offloaded and saved.

The CPU's operators leave those tensors unwritten too. So they take addresses, which are counted, and no RAM.
"""

from collections.abc import Callable
from typing import Any

import torch

from .hollow import OVERWRITE
from .launches import card
from .marks import UNKNOWN, is_small, mark_a_change, mark_of, set_mark, tensors_in
from .operators import numbers_as_tensors, places_of_tensors, replace_kernel, unwritten_result

# What initialising, converting, and an optimizer on the CPU use. Any other operator computes on zeros, and takes RAM.
OPERATORS = """copy_ fill_.Scalar zero_ normal_ uniform_ erfinv_ clamp_ add_.Tensor mul_.Tensor div_.Tensor lerp_.Scalar
    addcmul_ addcdiv_ add.Tensor mul.Tensor div.Tensor sqrt cat _fused_adam_ _fused_adamw_"""
HUGE_BYTES = 2**26  # such a tensor of zeros, or of random numbers, is state and not data

is_loading_weights = False


def spare_the_ram() -> None:
    for name in OPERATORS.split():
        replace_kernel(f"aten::{name}", "CPU", unless_hollow)


def unless_hollow(operator: Any, cpu_kernel: Any) -> Callable[..., Any]:
    tensor_places = places_of_tensors(operator)
    name = operator._schema.name.partition("::")[2]
    is_in_place = operator._schema.is_mutable

    def is_hollow(args: tuple[Any, ...]) -> bool:
        large = [tensor for tensor in tensors_in(args) if not is_small(tensor) and tensor.is_cpu]
        if not large:
            return False
        if name == "copy_":
            is_for_the_card = args[0].is_floating_point() and args[0].is_pinned()
            return is_loading_weights or is_for_the_card or bool(mark_of(args[1]))
        if name in OVERWRITE and args[0].nbytes >= HUGE_BYTES and args[0].is_floating_point():
            return True
        return is_loading_weights or any(map(mark_of, large))

    def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
        args = numbers_as_tensors(args, tensor_places)
        if card.simulator_is_in_an_operator():  # that one decides which values are needed
            if name == "copy_" and not is_small(args[0]):  # on its way to the card, a tensor changes its type here
                return args[0]
            return cpu_kernel.call_boxed(keys, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            if not is_hollow(args):
                if name == "copy_":
                    mark_a_change(args[0], None)
                return cpu_kernel.call_boxed(keys, *args, **kwargs)
            result = args[0] if is_in_place else unwritten_result(operator, args, kwargs, "cpu")
            for tensor in tensors_in(result):
                set_mark(tensor, UNKNOWN)
            return result if operator._schema.returns else None

    return run
