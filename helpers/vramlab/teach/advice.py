"""A piece of forum advice, with its verdict and the number behind it."""

import html

from IPython.display import display

from ..errors import SetupError

_COLOURS = {"holds": "#007A59", "false": "#B8410B", "depends": "#0072B2", "not settled here": "#666666"}


def advice(claim: str, verdict: bool | str, evidence: str) -> None:
    """Show one verdict: a comparison that came out true or false, "depends" or "not settled here"."""
    word = verdict if isinstance(verdict, str) else "holds" if verdict else "false"
    if word not in _COLOURS:
        raise SetupError(f"{verdict!r} is not a verdict. Use True, False, 'depends' or 'not settled here'.")
    colour = _COLOURS[word]
    badge = f'<b style="background:{colour};color:white;padding:1px 7px;border-radius:3px">{word}</b>'
    card = (
        f'<div style="border-left:4px solid {colour};padding:2px 10px;margin:6px 0;max-width:800px">'
        f"<b>“{html.escape(claim)}”</b> {badge}<br>{html.escape(evidence)}</div>"
    )
    display({"text/html": card, "text/plain": f'"{claim}" [{word}] {evidence}'}, raw=True)
