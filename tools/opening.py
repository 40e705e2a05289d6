"""What every notebook opens with: the cell that installs the course on Colab."""

from pathlib import Path
from typing import Any

import nbformat

FIRST_CELL = Path(__file__).resolve().parents[1] / "notebooks" / "source" / "_first_cell.py"


def add_opening(notebook: Any, path: Path) -> None:
    """Put the install cell under the title of the notebook that will be stored at `path`."""
    code = FIRST_CELL.read_text(encoding="utf-8").strip()
    if path.parent.name == "notebooks" and path.name.startswith("08"):
        code = code.replace("vramlab[lessons]", "vramlab[lessons,zero]")
    folded = {"jupyter": {"source_hidden": True}}  # in JupyterLab; Colab, which needs the cell, shows it
    notebook.cells.insert(1, nbformat.v4.new_code_cell(code, metadata=folded))
