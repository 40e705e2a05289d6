"""Finds what the user docs and the lessons show of the package: its names, their members, and the calls to them."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from opening import ROOT, stored_notebooks

import vramlab
import vramlab.teach

FOR_CONTRIBUTORS = ("developing.md", "translating.md")


def shown_code() -> Iterator[ast.Module]:
    """Every cell of a lesson or a lab, and every piece of Python in their text or in a user's page."""
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page.name not in FOR_CONTRIBUTORS]
    texts = [page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *pages]]
    pieces: list[str] = []
    for path in stored_notebooks():
        for cell in json.loads(path.read_bytes())["cells"]:
            (pieces if cell["cell_type"] == "code" else texts).append("".join(cell["source"]))
    for text in texts:
        pieces += re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        pieces += re.findall(r"(?<!`)`([^`\n]+)`", text)
    for piece in pieces:
        with suppress(SyntaxError):  # not all that stands in backticks is Python
            yield ast.parse(piece.replace(", *,", ","))  # the docs write some signatures out


def find(key: str) -> Any:
    """The thing that "module:name" or "module:Class.member" stands for. A field with no default gives `None`."""
    module, _, path = key.partition(":")
    name, _, member = path.partition(".")
    thing = getattr(import_module(module), name)
    if not member:
        return thing
    if member not in members_of(thing):
        raise AttributeError(f"{name} has no {member}")
    return getattr(thing, member, None)


def members_of(kind: type) -> set[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("vramlab")]
    return {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)] if name[0] != "_"}


def signature_of(thing: Any) -> inspect.Signature | None:
    """Of a function, a class or a method, without `self`."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter for parameter in parameters if parameter.name != "self"])


def takes(signature: inspect.Signature, call: str) -> dict[str, Any] | None:
    """The arguments of a call such as "_, _, timed", or `None` if it would fail. `_` is one given by position."""
    arguments = call.split(", ") if call else []
    keywords = {name: None for name in arguments if name != "_"}
    try:
        return signature.bind(*[None] * arguments.count("_"), **keywords).arguments
    except TypeError:
        return None


def shown_names() -> dict[str, dict[str, Any]]:
    """For each name: the calls that are shown, and the defaults of named arguments that those calls rely on."""
    nodes = [node for code in shown_code() for node in ast.walk(code)]
    words = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "arg")}
    keys = {f"{package.__name__}:{name}" for package in (vramlab, vramlab.teach) for name in package.__all__}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("vramlab"):
            keys |= {f"{node.module}:{alias.name}" for alias in node.names}
    keys.add("vramlab.catalog:Shape")  # no lesson names the class, and nearly all use what `model_shape` returns
    for key in [key for key in keys if inspect.isclass(find(key))]:
        keys |= {f"{key}.{member}" for member in members_of(find(key)) & words}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return {key: _as_shown(key, calls, words) for key in sorted(keys)}


def _as_shown(key: str, calls: list[ast.Call], words: set[Any]) -> dict[str, Any]:
    signature, name = signature_of(find(key)), re.split("[:.]", key)[-1]
    if signature is None:
        return {}
    shown, defaults = set(), {}
    for node in calls:
        if name not in (getattr(node.func, "id", None), getattr(node.func, "attr", None)):
            continue
        call = ", ".join(["_"] * len(node.args) + sorted(keyword.arg for keyword in node.keywords if keyword.arg))
        given = takes(signature, call)
        if given is None:  # another function of the same name
            continue
        shown.add(call)
        for parameter in signature.parameters.values():
            if parameter.name in words - given.keys() and parameter.default is not parameter.empty:
                defaults[parameter.name] = repr(parameter.default)
    return {"calls": sorted(shown), "defaults": defaults}
