"""Changes a library when the command imports it. We import none ourselves, so the command's own order stays."""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

from . import notes

Change = Callable[[Any], None]
changes: dict[str, list[Change]] = defaultdict(list)


def after_import(module: str) -> Callable[[Change], None]:
    """The function below gets that module, as soon as the module has loaded."""

    def register(change: Change) -> None:
        if module in sys.modules and not getattr(sys.modules[module].__spec__, "_initializing", False):
            change(sys.modules[module])
        else:
            changes[module].append(change)

    return register


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The function below takes the place of `owner.name`, and gets the original as its first argument."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: function(original, *args, **kwargs)))

    return replace


class Finder:
    """Finds a module as Python's other finders would, and adds our changes to its loading."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Most changes are registered once torch has loaded. A module of these may be what imports torch.
        may_get_changes = name.startswith(("transformers.", "safetensors.")) and "torch" not in sys.modules
        if name not in changes and not may_get_changes:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later_finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            if name == "torch":
                notes.write("wrong_torch", f"none {sys.executable}")
            return spec

        @around(spec.loader, "exec_module")
        def load_and_change(load: Any, module: Any) -> None:
            load(module)
            for change in changes.pop(module.__name__, []):
                change(module)

        return spec


sys.meta_path.insert(0, Finder())
