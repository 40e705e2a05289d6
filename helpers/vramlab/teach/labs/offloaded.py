"""Lab 08's last exercise: an optimizer that is offloaded by hand."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from ...bench.meter import HOST, Meter, tensors_in
from .expect import expect, expect_kind, expect_within
from .grading import Wrong

_STEPS, _LEARNING_RATE = 6, 1e-4  # so small that bf16 weights would round most of each update away


class _TwoSides(Meter):
    """As on a machine with a GPU, what is made from the host's tensors is on the host too."""

    def _part(self, operator: str, tensor: torch.Tensor, args: tuple[Any, ...]) -> str:
        if any(map(self.is_on_host, tensors_in(args))):
            return HOST
        return super()._part(operator, tensor, args)


def _trained(start: nn.Module, batches: torch.Tensor, dtype: torch.dtype, lr: float, forgets: bool = False) -> Any:
    """All the weights, after AdamW has trained master weights of this dtype. With `forgets`, it is new in each step."""
    model = deepcopy(start)
    masters = {p: p.detach().to(dtype, copy=True) for p in model.parameters() if p.requires_grad}
    adam = torch.optim.AdamW(masters.values(), lr=lr)
    for batch in batches:
        model(batch).square().mean().backward()
        for p, master in masters.items():
            assert p.grad is not None
            master.grad, p.grad = p.grad.to(dtype), None
        adam.step()
        for p, master in masters.items():
            p.data.copy_(master)
        if forgets:
            adam.state.clear()
    return _flat(model)


def _flat(model: nn.Module) -> torch.Tensor:
    return torch.cat([p.detach().flatten() for p in model.parameters()])


def _expect_the_same_training(start: nn.Module, model: nn.Module, batches: torch.Tensor, lr: float) -> None:
    got = _flat(model)
    expect(got.dtype == torch.bfloat16, f"The model's weights are now {got.dtype}. Copy into them, and they stay bf16.")

    def share_unlike(other: torch.Tensor) -> float:
        return (got != other).float().mean().item()

    wrong = share_unlike(_trained(start, batches, torch.float32, lr))
    if wrong < 0.01:  # a fused AdamW rounds a few numbers the other way
        return
    mistakes = {
        "No weight has changed. Call the optimizer's `step`, and copy the master weights back.": _flat(start),
        "bf16 has rounded the updates away. Keep the master weights in fp32.": (
            _trained(start, batches, torch.bfloat16, lr)
        ),
        "The learning rate is AdamW's default. Pass `lr` on.": _trained(start, batches, torch.float32, 1e-3),
        "The moments start again in each step. Make the optimizer once.": (
            _trained(start, batches, torch.float32, lr, forgets=True)
        ),
    }
    known = (text for text, weights in mistakes.items() if share_unlike(weights) < 0.01)
    otherwise = "Give AdamW an fp32 master for every parameter that trains, with `lr` and its other defaults."
    if any(p.grad is not None for p in model.parameters()):
        otherwise = "Each update must use only its own step's gradients, so free `p.grad` once it is sent."
    raise Wrong(f"After {_STEPS} steps, {wrong:.0%} of the weights are not AdamW's. {next(known, otherwise)}")


def offload_optimizer(answer: Callable[[nn.Module, float], Any]) -> str:
    start = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128)) for _ in range(16))).bfloat16()
    start[3].requires_grad_(False)
    model: Any = deepcopy(start)
    batches = torch.randn(_STEPS, 2, 128, dtype=torch.bfloat16)
    parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)

    meter = _TwoSides("cpu")
    meter.label(model.parameters(), "weights")
    weights = meter.live_bytes
    with meter:
        step = answer(model, _LEARNING_RATE)
        expect_kind(step, Callable, "a function")
        for batch in batches:
            before = model[0][0].weight[0].tolist()
            model(batch).square().mean().backward()
            is_unchanged = model[0][0].weight[0].tolist() == before
            expect(is_unchanged, "The weights changed during `backward()`. Only `step()` may make the update.")
            step()
    _expect_the_same_training(start, model, batches, _LEARNING_RATE)
    expect(not any(map(meter.is_on_host, model.parameters())), "The weights are on the host now. Use `to_device`.")

    moments, on_host = meter.timeline()
    peak = max(moment.total for moment in moments) - weights
    if on_host < 12 * parameters:
        cause = "The master weights and the moments are not all on the host. On a CPU only `to_host` puts them there."
    else:
        cause = (
            "Move one tensor at a time, with `to_host` and `to_device`. Send each gradient in its hook, and free it."
        )
    measured = expect_within(peak, parameters, cause)  # half of the gradients, at 2 bytes each
    expect(on_host >= 12 * parameters, f"The device is within its budget. {cause}")

    model = deepcopy(start)
    step = answer(model, 3 * _LEARNING_RATE)
    for batch in batches:
        model(batch).square().mean().backward()
        step()
    _expect_the_same_training(start, model, batches, 3 * _LEARNING_RATE)
    return f"The same weights as with AdamW. {measured} The host held {on_host / parameters:.0f} bytes per parameter."
