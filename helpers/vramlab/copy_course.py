"""`vramlab init`: a learner's own copy of the notebooks."""

import json
from pathlib import Path

from ._files import NOTEBOOKS
from .errors import SetupError


def copy_course(folder: Path) -> dict[str, list[str]]:
    """Write each notebook that `folder` lacks, with outputs cleared so that no guess is given away."""
    outcome: dict[str, list[str]] = {"created": [], "kept": []}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for original in sorted(NOTEBOOKS.glob("*.ipynb")):
            was_created = _create(folder / original.name, _without_outputs(original))
            outcome["created" if was_created else "kept"].append(original.name)
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise SetupError(f"Cannot write the course to {folder} ({reason}). Name another folder.") from None
    return outcome


def _without_outputs(path: Path) -> str:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _create(path: Path, text: str) -> bool:
    try:
        file = path.open("x", encoding="utf-8")  # "x" fails rather than overwrite
    except FileExistsError:
        return False
    try:
        with file:
            file.write(text)
    except BaseException:
        path.unlink()  # half a notebook would be kept for ever as the learner's own
        raise
    return True
