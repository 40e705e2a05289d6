"""The GPU catalogue."""

import json
import re
from dataclasses import dataclass
from functools import cache

from ._files import DATA
from .errors import SetupError, did_you_mean
from .units import GiB


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One card. The rates are `None` for a card that the catalogue does not list."""

    name: str
    capacity_bytes: int  # the total that torch reports, a little under the figure on the box
    capability: float  # CUDA's "compute capability": 7.5 is a T4, 8.0 an A100
    tflops_16bit: float | None = None
    tflops_fp32: float | None = None
    memory_gb_per_s: float | None = None
    pcie_gb_per_s: float | None = None  # one way
    nvlink_gb_per_s: float | None = None  # one way
    is_low_power: bool = False

    @property
    def has_bf16(self) -> bool:
        return self.capability >= 8

    @property
    def has_flash_attention(self) -> bool:
        return self.capability >= 8

    @property
    def half_dtype(self) -> str:
        """The 16-bit type to train in on this card."""
        return "bf16" if self.has_bf16 else "fp16"

    def __str__(self) -> str:
        return self.name


def _plain(name: str) -> str:
    """'NVIDIA GeForce RTX 3090' and 'rtx-3090' both become '3090'."""
    return re.sub(r"nvidia|geforce|tesla|rtx|[\s_-]|gb$", "", name.lower().strip())


@cache
def _by_spelling() -> dict[str, Gpu]:
    cards = {}
    for name, entry in json.loads((DATA / "gpus.json").read_text(encoding="utf-8")).items():
        aliases = entry.pop("aliases")
        card = Gpu(name=name, capacity_bytes=round(entry.pop("capacity_gib") * GiB), **entry)
        cards.update({_plain(spelling): card for spelling in [name, *aliases]})
    return cards


def gpu_names() -> list[str]:
    """The names of the catalogue's cards."""
    return list(dict.fromkeys(card.name for card in _by_spelling().values()))


@cache
def find_gpu(name: str) -> Gpu:
    """The catalogue's card of that name. Letter case, spaces and nvidia-smi's long names are accepted."""
    if card := _by_spelling().get(_plain(name)):
        return card
    sizes = [known for known in gpu_names() if _plain(known.split("-")[0]) == _plain(name)]
    if sizes:
        raise SetupError(f"The {name} comes in more than one size. Use {' or '.join(map(repr, sizes))}.")
    raise SetupError(
        f"Unknown GPU {name!r}.{did_you_mean(name, gpu_names())} The catalogue has {', '.join(gpu_names())}. "
        "For this machine's own card, listed or not, pass gpu=this_gpu()."
    )
