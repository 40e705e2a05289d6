"""`vramlab init`: a learner's own copy of the lessons, the labs and the pages that go with them."""

import json
import re
from pathlib import Path

from ._files import DOCS, LABS, NOTEBOOKS
from .errors import SetupError

_PAGES = ("advice.md", "cheat-sheet.md", "glossary.md")  # the docs that the lessons link to


def copy_course(folder: Path) -> dict[str, list[str]]:
    """Write each file that `folder` lacks, with outputs cleared so that no guess is given away."""
    outcome: dict[str, list[str]] = {"created": [], "kept": []}
    try:
        for name, text in _course().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            outcome["created" if _create(folder / name, text) else "kept"].append(name)
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise SetupError(f"Cannot write the course to {folder} ({reason}). Name another folder.") from None
    return outcome


def _course() -> dict[str, str]:
    """Each file's text, by its name in the copy. There the lessons lie at the top, so the links change."""
    lessons = {path.name: _without_outputs(path).replace("](../", "](") for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    labs = [*sorted(LABS.glob("*.ipynb")), *sorted(LABS.glob("solutions/*.ipynb"))]
    others = {path.relative_to(LABS.parent).as_posix(): _without_outputs(path) for path in labs}
    others |= {f"docs/{name}": (DOCS / name).read_text(encoding="utf-8") for name in _PAGES}
    return lessons | {name: text.replace("../notebooks/", "../") for name, text in others.items()}


def _without_outputs(path: Path) -> str:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    title = notebook["cells"][0]  # its badge opens the public notebook, and is a broken picture without a network
    title["source"] = re.sub(r"\n\n\[!\[Open in Colab\].*", "", "".join(title["source"])).splitlines(keepends=True)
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
