"""A save moves its tensors to the host, as it always does. Those without values then leave a hole in the file."""

from typing import Any

import torch
from simulated_kernels import marks
from simulated_kernels.imports import after_import, around

from . import hollow_files, timeline


class WithHoles:
    """Stands in front of the zip file that `torch.save` writes."""

    def __init__(self, archive: Any) -> None:
        self.archive = archive

    def write_record(self, name: str, data: Any, n_bytes: int) -> None:
        if isinstance(data, torch.UntypedStorage) and data.data_ptr() in marks.marks:
            self.archive.write_record_metadata(name, n_bytes)
        else:
            self.archive.write_record(name, data, n_bytes)


@around(torch.serialization, "_save")
def save_with_holes(save: Any, thing: Any, archive: Any, *args: Any) -> None:
    if timeline.stage == "load":  # a script may store its data before it trains
        return save(thing, WithHoles(archive), *args)
    with timeline.during("save"):
        save(thing, WithHoles(archive), *args)


@after_import("torch.distributed.checkpoint.filesystem")
def let_sharded_checkpoints_have_holes(filesystem: Any) -> None:
    @around(filesystem._StorageWriterTransforms, "transform_save_stream")
    def with_seek(transform: Any, transforms: Any, item: Any, file: Any) -> Any:
        stream, descriptors = transform(transforms, item, file)
        stream.seek = file.seek
        return stream, descriptors


@after_import("safetensors.torch")
def save_safetensors_with_holes(safetensors: Any) -> None:
    @around(safetensors, "save_file")
    def save_file(_: Any, tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
        with timeline.during("save"):
            hollow_files.write(filename, {name: tensor.cpu() for name, tensor in tensors.items()}, metadata)


@after_import("transformers.trainer_pt_utils")
def gather_without_ram(utils: Any) -> None:
    """With eval_accumulation_steps the logits are joined by numpy, which would write all of them."""

    @around(utils, "numpy_pad_and_concatenate")
    def with_torch(with_numpy: Any, first: Any, second: Any, padding_index: int = -100) -> Any:
        if first.dtype.kind != "f" or not first.ndim:
            return with_numpy(first, second, padding_index)
        return utils.torch_pad_and_concatenate(torch.from_numpy(first), torch.from_numpy(second), padding_index).numpy()
