"""Errors meant for the learner: each names its cause and a way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class VramLabError(Exception):
    """The family of every error that VRAM Lab raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # Jupyter shows these lines in place of a traceback through our code.
        return [f"{type(self).__name__}: {self}"]


class SetupError(VramLabError, ValueError):
    """A wrong value, or settings that cannot go together."""


class Unsupported(VramLabError):
    """A valid setup that this instrument, or this machine, cannot answer."""


class DownloadError(VramLabError):
    """A model could not be fetched."""


class TooBig(VramLabError):
    """A run was refused before it started, because it would not fit this machine."""


class OutOfMemory(VramLabError):
    """A run started and ran out of GPU memory. Its tensors have been released."""


@contextmanager
def needs_the_course(what: str) -> Iterator[None]:
    """Around an import of torch or another heavy library: if it is missing, say how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"{what} needs {error.name}, which is not installed. In the project's folder, run "
            '`python course.py setup` or `pip install ".[course]"`.'
        ) from None


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, or nothing when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
