"""The values of a hollow card. It has no weights, so it computes only what steers a program: masks, indices, counts.

What follows from the weights is unknown. Where a program needs such a value, we make one up, and remember it.
"""

import linecache
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from . import notes, places
from .cpu_versions import cpu_version
from .host import CPU, on_host
from .marks import NEW, UNKNOWN, Mark, address, is_small, mark_a_change, mark_of, marks, set_mark, tensors_in

ONLY_ALLOCATE = {"aten::empty.memory_format", "aten::empty_strided"}
# These do not read the tensor that they change.
OVERWRITE = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "exponential_"}
# These pick positions by the size of unknown scores.
CHOOSE = {"argmax", "argmin", "max", "min", "topk", "sort", "multinomial"}
ANNOUNCED = {"cudnn_convolution": "convolution", "int8_vectorwise_quant": "no_outliers"}
MOST_EXPERTS = 1024  # a choice among more is a choice of tokens
FEW = 256  # a size that cannot pass this many elements does not matter

stage = "load"  # of the rehearsal


class Operator:
    def __init__(self, operator: Any, compute: Callable[..., Any]) -> None:
        self.operator, self.compute = operator, compute
        self.name = operator._schema.name.partition("::")[2]
        arguments = operator._schema.arguments
        self.out_names = {argument.name for argument in arguments if argument.is_out}
        self.changes_its_first = bool(arguments and arguments[0].is_write)
        self.write_mark = mark_a_change if operator._schema.is_mutable else set_mark
        # Two of those with this tag leave the counting to `nonzero`.
        self.counts = torch.Tag.dynamic_output_shape in operator.tags and self.name not in ("index", "masked_select")

    def give_values(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        inputs = self.inputs(args, kwargs)
        outputs = tensors_in(args[0] if self.changes_its_first else result)
        input_marks = [mark for mark in map(mark_of, inputs) if mark]
        # `tensor.item()` gives a number and no tensor.
        is_for_the_host = not outputs[0].is_cuda if outputs else result is not None
        follows_from_weights = UNKNOWN in input_marks and not is_for_the_host and bool(outputs)

        if self.name in ANNOUNCED:
            notes.write_once(ANNOUNCED[self.name])
        mark: Mark | None
        if follows_from_weights and self.name in CHOOSE and outputs[-1].dtype == torch.int64:
            self.choose(args, kwargs, outputs)
            return result
        if follows_from_weights and outputs[0].is_floating_point():
            mark = UNKNOWN  # nearly all of a model's work ends here
        elif all(map(is_small, inputs + outputs)):
            mark = made_up_from(input_marks)
            result = self.computed(args, kwargs, result, inputs, bool(mark))
        else:
            mark = self.on_one_element(args, kwargs, outputs)

        if mark and not mark.is_announced and (self.counts or is_for_the_host):
            self.doubt(inputs)
        for output in outputs:
            self.write_mark(output, mark)
        return result

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        inputs = tensors_in(args[1:] if self.name in OVERWRITE else args)
        if kwargs:
            inputs += tensors_in([value for name, value in kwargs.items() if name not in self.out_names])
        return inputs

    def computed(self, args: Any, kwargs: Any, result: Any, inputs: list[torch.Tensor], is_made_up: bool) -> Any:
        for tensor in inputs:
            mark = mark_of(tensor)
            if mark and mark.filler is not None and tensor.is_cuda:
                on_host(tensor).fill_(mark.filler)
        # Made-up numbers can be refused, for example as an index. What was in the output then has to do.
        with suppress(*([RuntimeError, IndexError] if is_made_up else [])):
            return self.compute(self.operator, args, kwargs, result)
        return result

    def on_one_element(self, args: Any, kwargs: Any, outputs: list[torch.Tensor]) -> Mark:
        """Large tensors are taken to be the same everywhere. So "is any gradient infinite?" gets the answer no."""
        if not outputs or (outputs[0].is_floating_point() and not is_small(outputs[0]) and self.name != "copy_"):
            return UNKNOWN
        with suppress(Exception):  # many operators do not work on such shapes
            options = {name: one_element(value) for name, value in kwargs.items()}
            value = tensors_in(cpu_version(self.operator)(*one_element(args), **options))[0].flatten()[0].item()
            if abs(value) < float("inf"):
                return Mark(filler=value)
        return UNKNOWN if outputs[0].is_floating_point() else Mark(filler=0)

    def choose(self, args: Any, kwargs: Any, outputs: list[torch.Tensor]) -> None:
        """Each position in turn. So every expert gets as many tokens, and the token that ends a text never comes."""
        names = [argument.name for argument in self.operator._schema.arguments]
        usual_dim = None if self.name.startswith("arg") else -1
        dim = (dict(zip(names, args, strict=False)) | kwargs).get("dim", usual_dim)
        choices = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
        positions = on_host(outputs[-1])
        if self.name in ("topk", "sort") and positions.dim():
            positions = positions.movedim(dim, -1)
        # Special tokens stand at the two ends of a vocabulary, so we begin in its middle.
        in_turn = (torch.arange(positions.numel(), device=CPU) + choices // 2) % choices
        positions.copy_(in_turn.view(positions.shape))

        is_routing = self.name == "topk" and choices <= MOST_EXPERTS
        if is_routing:
            notes.write_once("even_routing")
        set_mark(outputs[0], UNKNOWN)
        set_mark(outputs[-1], Mark(filler=None, is_announced=is_routing or stage == "generate"))

    def doubt(self, inputs: list[torch.Tensor]) -> None:
        """Tell where a made-up value decides a size, or reaches the user's code, which may do anything with it."""
        if not self.counts and not all(map(is_small, inputs)):  # a large tensor is only being moved
            return
        stack = places.stack()
        caller = places.caller(stack)
        is_the_users = caller is not None and places.is_the_users(caller[0])
        if self.counts and stage == "load" and not is_the_users:  # Unsloth looks for tokens that were never trained
            notes.write_once("made_up_before_training", places.as_text(caller))
        elif self.counts and (is_the_users or inputs[0].numel() > FEW):
            notes.write_once("made_up_size", places.as_text(caller))
        elif is_the_users and not is_about_the_loss(caller) and not is_read_by_torch(stack):
            notes.write_once("made_up_value", places.as_text(caller))


def is_about_the_loss(place: Any) -> bool:
    """Nearly every script reads its loss, to print it."""
    return "loss" in linecache.getline(*place).lower()


def is_read_by_torch(stack: list[places.Place]) -> bool:
    """torch itself reads values to save them, and in a gradient scaler."""
    file = next(file for file, _ in stack if not places.is_ours(file))
    return places.is_plumbing(file)


def made_up_from(input_marks: list[Mark]) -> Mark | None:
    if not input_marks:
        return None
    return Mark(filler=None, is_announced=all(mark.is_announced for mark in input_marks))


def one_element(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return [one_element(item) for item in thing]
    if not isinstance(thing, torch.Tensor):
        return on_host(thing)
    mark = mark_of(thing)
    ones = [1] * thing.dim()
    if mark and mark.filler is not None:
        return torch.tensor(mark.filler, device=CPU).to(thing.dtype).view(ones)
    if thing.is_floating_point() and not is_small(thing):
        return torch.ones(ones, dtype=thing.dtype, device=CPU)
    return on_host(thing).as_strided(ones, ones).clone()


def mark_as_new(tensor: torch.Tensor) -> None:
    marks[tensor.data_ptr()] = NEW


def all_have_values(arguments: list[Any]) -> bool:
    """Whether a kernel can be computed whose inputs we cannot tell from its outputs."""
    tensors = [tensor for tensor in tensors_in(arguments) if marks.get(address(tensor)) is not NEW]
    return all(map(is_small, tensors_in(arguments))) and not any(map(mark_of, tensors))


def mark_as_real(arguments: list[Any]) -> None:
    for tensor in tensors_in(arguments):
        set_mark(tensor, None)
