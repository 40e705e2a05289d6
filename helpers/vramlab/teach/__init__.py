"""What the lessons are made of: figures, widgets, guesses, verdicts on advice and the labs' checks."""

from ..errors import needs_the_course

with needs_the_course("vramlab.teach"):
    from ..drawing.bars import bars
    from .advice import advice
    from .explorer import Explorer
    from .figures import curves, timelines
    from .guess import Guess
    from .labs import check, summary
    from .paste_box import PasteBox
    from .plain import peak_of, quiet_libraries, saved_for_backward
    from .planner import Planner
    from .symptoms import Symptoms

__all__ = [
    "Explorer",
    "Guess",
    "PasteBox",
    "Planner",
    "Symptoms",
    "advice",
    "bars",
    "check",
    "curves",
    "peak_of",
    "quiet_libraries",
    "saved_for_backward",
    "summary",
    "timelines",
]
