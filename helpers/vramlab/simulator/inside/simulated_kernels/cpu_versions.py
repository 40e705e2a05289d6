"""Most CUDA operators run on the CPU as they are. These are the ones that do not, or that are too slow there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten


def in_fp32(thing: Any) -> Any:
    is_16_bit = isinstance(thing, torch.Tensor) and thing.dtype in (torch.float16, torch.bfloat16)
    return thing.float() if is_16_bit else thing


def product(function: Callable[..., Any], *args: Any, out: Any = None, **options: Any) -> Any:
    """A card adds up 16-bit products in fp32. So do we, which on most CPUs is also many times faster."""
    factors = [in_fp32(arg) for arg in args if not isinstance(arg, torch.dtype)]
    return function(*factors, **options)


def softmax(function: Callable[..., Any], x: torch.Tensor, dim: int, gives_fp32: bool) -> Any:
    return function(in_fp32(x), dim)


def softmax_backward(function: Callable[..., Any], gradient: Any, output: Any, dim: int, input_type: Any) -> Any:
    return function(gradient, output, dim, gradient.dtype)


def histogram(x: torch.Tensor, *args: Any) -> Any:
    return torch.histc(x.double(), *args)  # the CPU takes no integers


def rms_norm_backward(gradient: Any, x: Any, shape: list[int], inverse_rms: Any, weight: Any, wanted: Any) -> Any:
    last_dims = list(range(-len(shape), 0))
    normed = x * inverse_rms
    of_normed = gradient if weight is None else gradient * weight
    of_x = inverse_rms * (of_normed - normed * (of_normed * normed).mean(last_dims, keepdim=True))
    return of_x, (gradient * normed).reshape(-1, *shape).sum(0)


CPU_VERSIONS: dict[str, Callable[..., Any]] = {
    "aten::mm": partial(product, torch.mm),
    "aten::bmm": partial(product, torch.bmm),
    "aten::addmm": partial(product, torch.addmm),
    "aten::addmm_": partial(product, torch.addmm),
    "aten::baddbmm": partial(product, torch.baddbmm),
    "aten::_grouped_mm": partial(product, aten._grouped_mm),
    "aten::_softmax": partial(softmax, torch.softmax),
    "aten::_log_softmax": partial(softmax, torch.log_softmax),
    "aten::_softmax_backward_data": partial(softmax_backward, aten._softmax_backward_data),
    "aten::_log_softmax_backward_data": partial(softmax_backward, aten._log_softmax_backward_data),
    "aten::histc": histogram,
    "aten::_fused_rms_norm_backward": rms_norm_backward,
}
# On a card these keep fp32 statistics, or fp32 sums, beside 16-bit inputs.
IN_FP32 = {"aten::native_layer_norm", "aten::native_layer_norm_backward", "bitsandbytes::gemm_4bit"}


def cpu_version(operator: Any) -> Callable[..., Any]:
    name = operator._schema.name
    if name in IN_FP32:
        return lambda *args: operator(*map(in_fp32, args))
    return CPU_VERSIONS.get(name, operator)
