"""The values of CUDA's three fused attention kernels: flash, memory-efficient and cuDNN's."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from .host import next_seed, seeded

aten = torch.ops.aten
# Inside an operator, autograd is switched off for that thread. In this one it works.
helper = ThreadPoolExecutor(max_workers=1)


def compute(operator: Any, args: list[Any], kwargs: dict[str, Any], outputs: list[Any]) -> None:
    """The three kernels order their arguments differently, but use almost the same names."""
    schema = operator._schema
    given = {argument.name: value for argument, value in zip(schema.arguments, args, strict=False)} | kwargs
    if schema.name.endswith("backward"):
        helper.submit(backward, given, args[0], outputs).result()
    else:
        named_outputs = {one.name: output for one, output in zip(schema.returns, outputs, strict=True)}
        helper.submit(forward, given, named_outputs).result()


def forward(given: dict[str, Any], outputs: dict[str, Any]) -> None:
    seed = next_seed()
    if given.get("dropout_p"):  # the backward pass gets this tensor, and must drop the same scores
        outputs["rng_state" if "rng_state" in outputs else "philox_seed"].fill_(seed)
    outputs["output"].copy_(attend(given, seed, *inputs_in_fp32(given)))
    # Only the real backward kernel reads this one. Any other reader gets NaN, and not a number that looks right.
    for_backward = outputs.get("logsumexp", outputs.get("log_sumexp"))
    if for_backward is not None:  # cuDNN makes none when nothing trains
        for_backward.fill_(torch.nan)


def backward(given: dict[str, Any], gradient: torch.Tensor, outputs: list[Any]) -> None:
    seed = given["philox_seed"].flatten()[0].item() if given["dropout_p"] else 0
    inputs = inputs_in_fp32(given)
    wanted = [(one, output) for one, output in zip(inputs, outputs, strict=False) if output is not None]
    for one, _ in wanted:
        one.requires_grad_()
    attend(given, seed, *inputs).backward(gradient.float())
    for one, output in wanted:
        output.copy_(one.grad)


def inputs_in_fp32(given: dict[str, Any]) -> list[Any]:
    tensors = [given.get(name) for name in ("query", "key", "value", "attn_bias")]
    return [None if tensor is None else tensor.float() for tensor in tensors]


def attend(given: dict[str, Any], seed: int, query: Any, key: Any, value: Any, bias: Any) -> torch.Tensor:
    dropout, is_causal, scale = given.get("dropout_p", 0.0), given.get("is_causal", False), given.get("scale")
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)

    trains_the_bias = bias is not None and bias.requires_grad
    if dropout or trains_the_bias or query.shape[-1] != value.shape[-1]:  # the CPU's fused kernel cannot do these
        with seeded(seed):
            return aten._scaled_dot_product_attention_math(query, key, value, bias, dropout, is_causal, scale=scale)[0]
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    return fused(query, key, value, is_causal=is_causal, attn_mask=bias, scale=scale)[0]
