"""A safetensors file with a header and a hole. It has its full size, reads as zeros, and takes no room on the disk."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import torch
from simulated_kernels.marks import is_small, mark_of


def write(path: Any, tensors: Mapping[str, Any], metadata: dict[str, str] | None = None) -> None:
    """A tensor that has values keeps them: it may hold settings, or the script's data."""
    from safetensors.torch import _TYPES

    type_names = {dtype: name for name, dtype in _TYPES.items()}
    # The widest types first, as safetensors does: each tensor then starts at a multiple of its element's size.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header: dict[str, Any] = {"__metadata__": metadata or {"format": "pt"}}
    end = 0
    for name, tensor in ordered:
        offsets = [end, end + tensor.nbytes]
        header[name] = {"dtype": type_names[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in ordered:
            if not tensor.is_meta and (is_small(tensor) or not mark_of(tensor)):
                file.write(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
            else:
                file.seek(tensor.nbytes, 1)
        file.truncate()
