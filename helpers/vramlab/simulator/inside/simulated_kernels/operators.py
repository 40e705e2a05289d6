"""Gives every CUDA operator its values.

torch's own CUDA code runs first. It checks the arguments, allocates the outputs and its scratch, and launches kernels
that do nothing. If it did launch one, the same operator then runs on the CPU, over the same memory.
"""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import attention, hollow, notes
from .cpu_versions import cpu_version
from .host import CPU, next_seed, on_host, seeded
from .launches import card, first_sentence

libraries: list[Any] = []  # torch takes our kernels away again when their library is freed
on_out_of_memory: list[Callable[[Exception], None]] = []  # called while the tensors that filled the card still exist
# torch lists these as code for every device, but their kernels get no values from any operator below them.
FOR_EVERY_DEVICE = {"aten::copy_", "aten::convolution"}
# `2 ** x` calls this with an argument that torch cannot hand to Python. So its caller gives the values.
LEFT_TO_THE_CALLER = {"aten::pow.Tensor_Tensor_out"}
# These need cuSOLVER. New rows of an embedding, PiSSA and GaLore are made with them.
DECOMPOSITIONS = {"aten::linalg_cholesky_ex", "aten::linalg_qr", "aten::_linalg_svd", "aten::_linalg_eigh"}
WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def give_values_to(namespace: str) -> None:
    for_cuda = set(torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"))
    for name in (for_cuda | FOR_EVERY_DEVICE) - LEFT_TO_THE_CALLER:
        if name.startswith(f"{namespace}::") and not torch._library.utils.lookup_op(name).is_view:
            needs_cusolver = notes.IS_HOLLOW and name.partition(".")[0] in DECOMPOSITIONS
            replace_kernel(name, "CUDA", only_outputs if needs_cusolver else with_values)


def replace_kernel(name: str, device: str, around: Callable[[Any, Any], Any]) -> None:
    """`around` gets the operator and torch's own kernel, and returns the kernel that takes its place."""
    library = torch.library.Library(name.partition("::")[0], "IMPL")
    libraries.append(library)
    kernel = around(torch._library.utils.lookup_op(name), torch.library.get_kernel(name, device))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # older torch warns that we replace its kernel
        library.impl(name, kernel, device, with_keyset=True, allow_override=True)


def with_values(operator: Any, cuda_kernel: Any) -> Callable[..., Any]:
    name = operator.name()
    tensor_places = places_of_tensors(operator)
    give_values = hollow.Operator(operator, compute).give_values if notes.IS_HOLLOW else partial(compute, operator)
    only_allocates = notes.IS_HOLLOW and name in hollow.ONLY_ALLOCATE

    def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
        args = numbers_as_tensors(args, tensor_places)
        # If the operator that called us has launched a kernel, our inputs may be garbage. It will compute everything.
        has_no_values, label = card.simulator_waiting(), name
        card.simulator_enter()
        try:
            result = cuda_kernel.call_boxed(keys, *args, **kwargs)
            if only_allocates:
                hollow.mark_as_new(result)
            elif card.simulator_waiting() and not has_no_values:
                try:
                    with torch._C.DisableTorchFunction():
                        result = give_values(args, kwargs, result)
                except RuntimeError as error:
                    has_no_values, label = True, f"{name} ({first_sentence(error)})"
            return result
        except torch.OutOfMemoryError as error:
            for listener in on_out_of_memory:
                listener(error)
            raise
        finally:
            card.simulator_leave(has_no_values, label.encode())

    return run


def only_outputs(operator: Any, cuda_kernel: Any) -> Callable[..., Any]:
    """In place of an operator whose CUDA code cannot run here. Its scratch is then missing."""

    def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
        card.simulator_no_values(operator.name().encode())
        outputs = [kwargs[argument.name] for argument in operator._schema.arguments if argument.is_out]
        return tuple(outputs) or unwritten_result(operator, args, kwargs, "cuda")

    return run


def unwritten_result(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: str) -> Any:
    """torch's meta device tells the shapes, and computes nothing."""
    shapes = tree_map_only(torch.Tensor, partial(torch.empty_like, device="meta"), args)
    return tree_map_only(torch.Tensor, partial(torch.empty_like, device=device), operator(*shapes, **kwargs))


def places_of_tensors(operator: Any) -> list[int]:
    return [i for i, one in enumerate(operator._schema.arguments) if one.type == torch.TensorType.get()]


def numbers_as_tensors(args: tuple[Any, ...], tensor_places: list[int]) -> tuple[Any, ...]:
    """The 2 in `x * 2` reaches us as a number, but torch's kernel takes only a tensor there."""
    converted = list(args)
    for place in tensor_places:
        if place < len(args) and type(number := args[place]) in WIDEST:
            partner = next(arg for arg in args if isinstance(arg, torch.Tensor))
            converted[place] = torch.tensor(number, dtype=WIDEST[type(number)], device=CPU)
            result_type = torch.result_type(partner, number)
            if torch.result_type(partner, converted[place]) != result_type:
                converted[place] = converted[place].to(result_type)
    return tuple(converted)


def compute(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Write the operator's values into `result`, and into the arguments that it changes in place."""
    host_args, host_kwargs = on_host(args), on_host(kwargs)
    if operator.__name__.startswith("_scaled_dot_product"):
        attention.compute(operator, host_args, host_kwargs, on_host(result))
        return result

    for argument in operator._schema.arguments:
        if argument.is_out and isinstance(kwargs[argument.name], torch.Tensor):
            host_kwargs[argument.name] = host_kwargs[argument.name].new_empty(0)  # the CPU chooses its size

    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    with seeded(next_seed(kwargs.get("generator"))) if is_random else nullcontext():
        values = cpu_version(operator)(*host_args, **host_kwargs)
    return filled(result, values)


def filled(result: Any, values: Any) -> Any:
    """The CUDA operator's result, with the CPU's values in it."""
    if isinstance(result, list | tuple):
        return type(result)(filled(one, value) for one, value in zip(result, values, strict=True))
    if result is None or values is None:
        return result
    if not isinstance(result, torch.Tensor):
        return values
    if result.shape != values.shape:  # its size is a count that the kernel never made, as in nonzero
        result.resize_(values.shape)
    target = on_host(result)
    if target.data_ptr() != values.data_ptr():
        target.copy_(values)
    return result
