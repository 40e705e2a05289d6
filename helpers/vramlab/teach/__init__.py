"""What the lessons are made of: figures, widgets, guesses and verdicts on advice."""

from ..drawing.bars import bars
from .advice import advice
from .explorer import Explorer
from .figures import curves, timelines
from .guess import Guess
from .plain import quiet_libraries, saved_for_backward
from .planner import Planner

__all__ = [
    "Explorer",
    "Guess",
    "Planner",
    "advice",
    "bars",
    "curves",
    "quiet_libraries",
    "saved_for_backward",
    "timelines",
]
