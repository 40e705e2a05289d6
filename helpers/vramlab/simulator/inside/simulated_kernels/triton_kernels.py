"""A Triton kernel is really compiled, and launched to no effect. Triton's own interpreter then gives its values."""

from functools import cache, wraps
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.language.extra import libdevice

from . import hollow, notes
from .launches import card, first_sentence

# CUDA's maths library is empty in the interpreter. torch has these of its functions under the same names.
MATHS = ("erf", "exp", "exp2", "expm1", "log", "log1p", "log2", "rsqrt", "sqrt", "tanh")


def give_values() -> None:
    launch = triton.JITFunction.run

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup or card.simulator_is_in_an_operator():  # that operator will compute everything
            return launch(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        card.simulator_enter()
        try:
            compiled = launch(kernel, *args, grid=grid, warmup=False, **kwargs)
        finally:
            card.simulator_leave(False, b"")
        if notes.IS_HOLLOW and not hollow.all_have_values([*args, *kwargs.values()]):
            card.simulator_no_values(kernel.__name__.encode())
            return compiled
        try:
            interpret(kernel, args, grid, kwargs)
            hollow.mark_as_real([*args, *kwargs.values()])
        except triton.TritonError as error:
            card.simulator_no_values(f"the Triton kernel {kernel.__name__} ({first_sentence(error)})".encode())
        return compiled

    triton.JITFunction.run = run
    for name in MATHS:
        setattr(libdevice, name, from_torch(getattr(libdevice, name)))


def from_torch(empty_function: Any) -> Any:
    @wraps(empty_function)  # the compiler finds CUDA's own function by this name
    def function(block: Any) -> Any:
        values = getattr(torch, empty_function.__name__)(torch.from_numpy(block.handle.data))
        return triton.language.tensor(type(block.handle)(values.numpy(), block.handle.dtype), block.type)

    return function


def interpret(kernel: Any, args: tuple[Any, ...], grid: Any, kwargs: dict[str, Any]) -> None:
    from triton.runtime import interpreter

    # The interpreter would copy the tensors to the host and back. Ours are there already.
    interpreter.GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None

    # A kernel calls other Triton functions, such as tl.sum. Those must be interpreted too.
    library_functions = interpreter._patch_lang(triton.language.cdiv.fn)
    try:
        with patch.object(triton.JITFunction, "__call__", call_interpreted):
            interpreted(kernel.fn).run(*args, grid=grid, warmup=False, **kwargs)
    finally:
        library_functions.restore()


def call_interpreted(function: Any, *args: Any, **kwargs: Any) -> Any:
    return interpreted(function.fn).rewrite()(*args, **kwargs)


@cache
def interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)
