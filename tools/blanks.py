"""From a lab's solution to the lab: the answers come out, and the hints fold up."""

import re
from typing import Any

_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)^ *# END SOLUTION$\n?", re.MULTILINE | re.DOTALL)
_BLANK = r"\1raise NotImplementedError  # replace this line with your code\n"


def as_solution(cells: list[Any]) -> list[Any]:
    return _rewritten([cell for cell in cells if "hints" not in cell.metadata.get("tags", [])], r"\2")


def as_lab(cells: list[Any]) -> list[Any]:
    return _rewritten([cell for cell in cells if "solution" not in cell.metadata.get("tags", [])], _BLANK)


def _rewritten(cells: list[Any], answer: str) -> list[Any]:
    for cell in cells:
        if cell.cell_type == "code":
            cell.source = _SOLUTION.sub(answer, cell.source).rstrip()
        elif "hints" in cell.metadata.get("tags", []):
            cell.source = _folded(cell.source.split("\n\n"))
    return cells


def _folded(hints: list[str]) -> str:
    """Each hint lies inside the one before, so they open one at a time. This needs no kernel."""
    openings = (
        f"<details><summary><b>Hint {number} of {len(hints)}</b></summary>\n\n{hint}\n\n"
        for number, hint in enumerate(hints, start=1)
    )
    return "".join(openings) + "</details>" * len(hints)
