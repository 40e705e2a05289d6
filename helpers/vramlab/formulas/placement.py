"""Joins a micro-batch's walk with what a device holds all through the step: weights, state and gradients."""

from ..settings import Setup
from ..shapes import Shape
from ..units import BYTES
from .optimizer import scratch_bytes, state_bytes
from .placed import Placed, Timeline
from .timeline import Walk
from .weights import Weights
from .zero import zero_1_or_2, zero_3


def keeps_gradients(setup: Setup) -> bool:
    """Whether gradients pile up during backward, as opposed to being added to older ones or sent away."""
    return setup.sharding in (None, "zero1") and setup.grad_accumulation == 1


def place(setup: Setup, shape: Shape, weights: Weights, walk: Walk) -> Placed:
    by_sharding = {None: _whole, "zero1": zero_1_or_2, "zero2": zero_1_or_2, "zero3": zero_3, "fsdp": _fsdp}
    return by_sharding[setup.sharding](setup, shape, weights, walk)


def _whole(setup: Setup, shape: Shape, weights: Weights, walk: Walk) -> Placed:
    """One device, or DDP: every device holds everything."""
    trained, accumulates = weights.trained, setup.grad_accumulation > 1
    gradients = trained.n_bytes
    buckets = gradients * (setup.n_gpus > 1)  # DDP averages a second copy of the gradients
    timeline = Timeline(setup, weights.n_bytes, state_bytes(setup.optimizer, trained), buckets)
    for moment in walk.moments:
        timeline.add(moment, gradients=gradients * accumulates)
    timeline.note("optimizer", gradients, scratch_bytes(setup.optimizer, trained, on_gpu=bool(setup.gpu)))
    return timeline.done(exchanged=2 * gradients)  # an all-reduce has two rounds


def _fsdp(setup: Setup, shape: Shape, weights: Weights, walk: Walk) -> Placed:
    """Each device holds 1/n of everything, and gathers one layer at a time while it fetches the next."""
    n, trained, accumulation = setup.n_gpus, weights.trained, setup.grad_accumulation
    state, gradients = state_bytes(setup.optimizer, trained) // n, trained.n_bytes // n
    layer = sum(weight.n_bytes for weight in weights.runs[2][1])
    layer_gradients = sum(weight.n_bytes for weight in trained.runs[2][1])
    outside_layers = sum(weight.n_bytes for weight in weights.runs[0][1] + weights.runs[3][1])
    head_gradient = shape.vocab * shape.hidden * BYTES[setup.trained_dtype] * (setup.method == "full")
    gathers = n > 1 or setup.offload == "all"
    stays = not setup.offload  # gradients and state, on the device
    timeline = Timeline(setup, 0 if setup.offload == "all" else weights.n_bytes // n, state * stays, 0)

    # A gather arrives in one flat buffer and is copied out. The embedding and the head come first, together.
    timeline.note("forward", gradients * stays * (accumulation > 1), 2 * (outside_layers + layer) * gathers)
    for moment, depth in zip(walk.moments, walk.depths, strict=True):
        in_layers, is_backward = 0 < depth <= shape.layers, moment.phase == "backward"
        done = 1 if accumulation > 1 else is_backward * max(0, 1 - depth / shape.layers)
        # A layer's whole gradient exists, and is copied once, before it is scattered. The head's waits to the end.
        whole = 2 * layer_gradients * in_layers + head_gradient * (depth <= shape.layers) * (not shape.tied)
        timeline.add(
            moment,
            gradients=round(gradients * done) * stays + whole * is_backward * gathers,
            other=(outside_layers + layer * (1 + in_layers)) * gathers,
        )
    scratch = scratch_bytes(setup.optimizer, trained, on_gpu=bool(setup.gpu) and stays) // n
    timeline.note("optimizer", gradients * stays, scratch * stays)
    shards = weights.n_bytes // n * (setup.offload == "all")
    return timeline.done(
        exchanged=accumulation * (2 * weights.n_bytes - outside_layers + trained.n_bytes),
        host=state + gradients + scratch + shards,
        state=state,
        to_and_from_host=accumulation * (gradients + 2 * shards) + (0 if shards else gradients),
    )
