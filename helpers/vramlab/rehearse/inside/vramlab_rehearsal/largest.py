"""Finds the largest batch among those that a shortened run leaves out."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from simulated_kernels import notes

MOST_SECONDS = 20


class Search(NamedTuple):
    largest: Any
    size: int
    batches: int
    is_complete: bool


def size_of(batch: Any) -> int:
    """Elements of tensors, and letters of texts."""
    if hasattr(batch, "shape") and hasattr(batch, "reshape"):
        return batch.numel() if hasattr(batch, "numel") else batch.size
    if isinstance(batch, str):
        return len(batch)
    if isinstance(batch, Mapping):
        return sum(map(size_of, batch.values()))
    if not isinstance(batch, list | tuple):  # such as a dataclass
        return sum(size_of(part) for part in getattr(batch, "__dict__", {}).values() if hasattr(part, "shape"))
    if isinstance(batch, list) and batch and isinstance(batch[0], int):  # token ids
        return len(batch)
    sizes = list(map(size_of, batch))
    is_unpadded = len(batch) > 1 and all(isinstance(row, str) for row in batch)
    return len(sizes) * max(sizes) if is_unpadded else sum(sizes)


def search(batches: Iterable[Any]) -> Search:
    deadline = time.monotonic() + MOST_SECONDS
    largest, most, count = None, -1, 0
    for batch in batches:
        count += 1
        size = batch if isinstance(batch, int) else size_of(batch)
        if size >= most:  # of equal ones the last, since a loop often does something special at its end
            largest, most = batch, size
        if time.monotonic() > deadline:
            notes.write_once("search_stopped", f"{count:,}")
            return Search(largest, most, count, is_complete=False)
    return Search(largest, most, count, is_complete=True)


def longest_first(dataset: Any, batches: list[list[int]]) -> list[list[int]]:
    """A search can run out of time. A `datasets.Dataset` tells its rows' lengths at once, so begin with the longest."""
    if type(dataset).__module__ != "datasets.arrow_dataset":
        return batches
    import pyarrow.compute
    from pyarrow import types

    lengths: list[int] = []
    for table in dataset.with_format("arrow").iter(batch_size=10_000):
        columns = [[0] * len(table)]
        for column in table.columns:
            if types.is_list(column.type) or types.is_large_list(column.type):
                columns.append(pyarrow.compute.list_value_length(column).fill_null(0).to_pylist())
            elif types.is_string(column.type) or types.is_large_string(column.type):
                columns.append(pyarrow.compute.utf8_length(column).fill_null(0).to_pylist())
        lengths += map(sum, zip(*columns, strict=True))
    return sorted(batches, key=lambda rows: -max(lengths[row] for row in rows))
