"""Which tensors of a hollow card have real values. Memory that no kernel wrote holds garbage, and is never read."""

from typing import Any, NamedTuple

import torch

# Small tensors get their values. Masks and indices decide shapes, so they get them up to a much larger size.
MOST_ELEMENTS = {torch.bool: 2**27, torch.int64: 2**25, torch.int32: 2**20}
MOST_OTHER_ELEMENTS = 2**16
SEQUENCES = (list, tuple)


class Mark(NamedTuple):
    """A tensor without real values has one of these."""

    filler: float | None  # every element is taken to be this; None if made-up values stand in its memory
    is_announced: bool = False  # the report says how such values are chosen, so they may decide a size


# One is harmless as a loss and as a norm: it is finite, and a program can divide by it.
UNKNOWN = Mark(filler=1)
NEW = Mark(filler=0)  # allocated, and not yet written

marks: dict[int, Mark] = {}  # by the address of the tensor's storage, so that views share their base's


def address(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()


def is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() <= MOST_ELEMENTS.get(tensor.dtype, MOST_OTHER_ELEMENTS)


def mark_of(tensor: torch.Tensor) -> Mark | None:
    if torch.nn.Parameter in type(tensor).__mro__:  # whatever was written there, it is not the model's real weights
        return UNKNOWN
    mark = marks.get(address(tensor))
    # A kernel that we do not know may have written there, as flash-attn's and Triton's do.
    return UNKNOWN if mark is NEW and tensor.is_floating_point() else mark


def set_mark(tensor: torch.Tensor, mark: Mark | None) -> None:
    # On the host only a large tensor has an address that is never used again. A small one must get its values.
    if mark and (tensor.is_cuda or not is_small(tensor)) and tensor.numel():
        marks[address(tensor)] = mark
    else:
        marks.pop(address(tensor), None)


def mark_a_change(tensor: torch.Tensor, mark: Mark | None) -> None:
    """After a write in place. If that reached only a part of the storage, the rest is as unknown as before."""
    before = marks.get(address(tensor))
    is_a_part = tensor._base is not None and tensor._base.numel() > tensor.numel()
    if not is_a_part or before is None or before is NEW or (mark and before.filler is None):
        set_mark(tensor, mark)


def tensors_in(things: Any) -> list[Any]:
    found = []
    for thing in things if isinstance(things, SEQUENCES) else [things]:
        if isinstance(thing, torch._C.TensorBase):  # quicker than torch.Tensor, and this runs for every operator
            found.append(thing)
        elif isinstance(thing, SEQUENCES):
            found += tensors_in(thing)
    return found
