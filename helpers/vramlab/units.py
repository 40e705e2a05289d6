"""Sizes. They print in powers of 1,024, as PyTorch's errors do."""

MiB = 2**20
GiB = 2**30

BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}


def size(n_bytes: float) -> str:
    """`size(3 * GiB)` is '3.00 GiB'; below one GiB it counts in MiB."""
    if abs(n_bytes) >= GiB:
        return f"{n_bytes / GiB:,.2f} GiB"
    return f"{n_bytes / MiB:.1f} MiB"
