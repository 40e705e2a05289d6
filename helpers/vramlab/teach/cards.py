"""The small card that shows a verdict: a heading, a coloured badge and a few lines."""

import html

from IPython.display import display

GREEN, RED, BLUE, GREY = "#007A59", "#B8410B", "#0072B2", "#666666"


def show_card(heading: str, badge: str, text: str, colour: str) -> None:
    badge_style = f"background:{colour};color:white;padding:1px 7px;border-radius:3px;white-space:nowrap"
    card = (
        f'<div style="border-left:4px solid {colour};padding:2px 10px;margin:6px 0;max-width:800px;'
        f'white-space:pre-wrap"><b>{html.escape(heading)}</b> <b style="{badge_style}">{html.escape(badge)}</b>\n'
        f"{html.escape(text)}</div>"
    )
    display({"text/html": card, "text/plain": f"{heading} [{badge}]\n{text}"}, raw=True)
