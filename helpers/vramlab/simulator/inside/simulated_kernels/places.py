"""Tells the user's own code from the libraries' and from ours."""

import os
import sys
import threading
from collections.abc import Iterable
from functools import cache
from traceback import walk_stack

Place = tuple[str, int]  # a file and a line

OUR_FOLDERS = ("/simulator/inside/", "/rehearse/inside/")
PYTHONS_FOLDER = os.path.dirname(os.__file__)


@cache
def is_ours(file: str) -> bool:
    return any(folder in file for folder in OUR_FOLDERS)


@cache
def is_plumbing(file: str) -> bool:
    """Code that only does what its caller asks."""
    is_pythons = file.startswith(("<frozen", PYTHONS_FOLDER)) and "-packages/" not in file
    return is_ours(file) or is_pythons or "-packages/torch/" in file


@cache
def is_the_users(file: str) -> bool:
    is_installed = "-packages/" in file or file.startswith(f"{sys.prefix}/bin/")
    is_generated = "_compiled_cache/" in file or "/transformers_modules/" in file
    is_generated = is_generated or (file.startswith("<") and not file.startswith("<ipython"))
    return not (is_plumbing(file) or is_installed or is_generated)


def stack() -> list[Place]:
    """The innermost call first. The backward pass has a thread of its own, so the main thread's calls follow."""
    frames = list(walk_stack(sys._getframe(1)))  # with our own frame, a cycle would keep the callers' tensors alive
    if threading.current_thread() is not threading.main_thread():
        frames += walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return [(frame.f_code.co_filename, line) for frame, line in frames]


def caller(places: Iterable[Place]) -> Place | None:
    """The line that called torch."""
    return next((place for place in places if not is_plumbing(place[0])), None)


def users_line(places: Iterable[Place]) -> Place | None:
    return next((place for place in places if is_the_users(place[0])), None)


def short_name(file: str) -> str:
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return file.removeprefix(f"{os.environ['VRAMLAB_REHEARSAL_FOLDER']}/")


def as_text(place: Place | None) -> str:
    return f"{short_name(place[0])}:{place[1]}" if place else "?"
