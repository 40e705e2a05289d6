"""What the lessons train on, and what they compare with. data/README.md says where each comes from."""

import json

from .._files import DATA
from ..published import published_runs

__all__ = ["passages", "published_runs", "token_counts"]


def passages() -> list[str]:
    """Ten paragraphs of plain English, model-written for this course."""
    return (DATA / "passages.txt").read_text(encoding="utf-8").strip().split("\n\n")


def token_counts() -> dict[str, list[int]]:
    """The tokens in each row of five public data sets, in their files' order."""
    sets = json.loads((DATA / "token-counts.json").read_text(encoding="utf-8"))
    return {name: one["tokens"] for name, one in sets.items()}
