"""A card of the catalogue, as the figures that cuda/card.c gives to torch."""

from typing import NamedTuple

from ..catalog import Gpu
from ..core.errors import Unsupported
from ..core.messages import say
from ..formulas.slack import context_bytes


class Generation(NamedTuple):
    """Kernels choose their tiles by these figures, which changes their scratch memory a little."""

    multiprocessors: int  # of the card that is named in the comment; the other cards borrow its number
    threads: int  # on one multiprocessor
    shared_kib: int  # the most shared memory that one block can ask for


# By compute capability. The limits are in NVIDIA's CUDA programming guide, under "Compute Capabilities".
GENERATIONS = {
    6.0: Generation(56, 2048, 48),  # P100
    6.1: Generation(30, 2048, 48),  # P40
    7.0: Generation(80, 2048, 96),  # V100
    7.5: Generation(40, 1024, 64),  # T4
    8.0: Generation(108, 2048, 163),  # A100
    8.6: Generation(82, 1536, 99),  # RTX 3090
    8.9: Generation(128, 1536, 99),  # RTX 4090
    9.0: Generation(132, 2048, 227),  # H100
    10.0: Generation(148, 2048, 227),  # B200
    12.0: Generation(170, 1536, 99),  # RTX 5090
}


def card_variables(card: Gpu, count: int) -> dict[str, str]:
    """The environment variables that describe the card."""
    if card.capability not in GENERATIONS:
        raise Unsupported(
            say(
                "The simulator has only NVIDIA's cards, and knows none with the {card}'s compute capability "
                "({capability}). Choose an NVIDIA card of a similar size, or use `vramlab estimate`.",
                card=card,
                capability=card.capability,
            )
        )
    generation = GENERATIONS[card.capability]
    return {
        "VRAMLAB_SIMULATED_GPU": card.name,
        "VRAMLAB_CARDS": str(count),
        "VRAMLAB_CARD_BYTES": str(card.capacity_bytes),
        "VRAMLAB_CARD_CONTEXT_BYTES": str(context_bytes(card)),
        "VRAMLAB_CARD_CAPABILITY": str(round(10 * card.capability)),
        "VRAMLAB_CARD_MULTIPROCESSORS": str(generation.multiprocessors),
        "VRAMLAB_CARD_THREADS": str(generation.threads),
        "VRAMLAB_CARD_SHARED_BYTES": str(1024 * generation.shared_kib),
    }
