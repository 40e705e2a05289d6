"""Runs a notebook's cells from top to bottom: `python -m vramlab_rehearsal.notebook FILE`."""

import ast
import asyncio
import json
import linecache
import os
import sys
from importlib.util import find_spec
from types import ModuleType

from . import STEPS, users_code


def run(path: str) -> None:
    with open(path, "rb") as file:
        cells = ["".join(cell["source"]) for cell in json.load(file)["cells"] if cell["cell_type"] == "code"]
    os.chdir(os.path.dirname(path))  # as Jupyter does
    sys.path[0] = ""
    sys.argv = [path]
    names = sys.modules["__main__"] = ModuleType("__main__")

    shell = None
    if find_spec("IPython"):  # lines that begin with % or ! need it
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(user_module=names)
        vars(shell)["enable_gui"] = lambda gui=None: None  # for %matplotlib
        if STEPS != "all":
            shell.ast_transformers.append(users_code.Rewriter())  # for the code below %%time
    for number, source in enumerate(cells, start=1):
        name = f"{path}, code cell {number}"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        code = shell.transform_cell(source) if shell else source
        running = eval(users_code.compiled(code, name, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(names))
        if running:  # the cell has an `await`
            asyncio.run(running)


if __name__ == "__main__":
    this_module = sys.modules["__main__"]  # it must stay alive when the notebook takes its name
    run(os.path.abspath(sys.argv[1]))
