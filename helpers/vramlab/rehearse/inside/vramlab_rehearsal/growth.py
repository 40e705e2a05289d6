"""Finds memory that a run never gives back.

The bytes in use change with the length of each batch. The number of blocks does not. So we look for a line whose
living blocks are more each time that we count them.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from . import holders
from .holders import Site

LEAST_BYTES = 2**14  # less than this, such as a list of losses, takes a million steps to matter


class Census(NamedTuple):
    blocks: Counter[Site]
    sizes: Counter[Site]
    is_typical: bool  # the largest batch leaves more behind than the others


def count(is_typical: bool) -> Census:
    census = Census(Counter(), Counter(), is_typical)
    for site, size in holders.live_blocks():
        census.blocks[site] += 1
        census.sizes[site] += size
    return census


def rising(counts: list[Census]) -> Counter[Site]:
    """The bytes that each growing line adds from one count to the next."""
    added: Counter[Site] = Counter()
    if len(counts) < 2:
        return added
    typical = [census for census in counts if census.is_typical]
    measured = typical if len(typical) > 1 else counts
    for site in counts[-1].blocks:
        if all(earlier.blocks[site] < later.blocks[site] for earlier, later in pairwise(counts)):
            added[site] = (measured[-1].sizes[site] - measured[0].sizes[site]) // (len(measured) - 1)
    return +added if added.total() >= LEAST_BYTES else Counter()
