"""One colour for each part, and the frame around every figure: title, source line and alt text."""

import base64
import html
import io
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..report import Report
from ..units import GiB, MiB

# Okabe and Ito's palette, which survives colour blindness. Blues for the model, warm colours for the batch.
COLOURS = {
    "weights": "#0072B2",
    "gradients": "#56B4E9",
    "optimizer": "#009E73",
    "activations": "#E69F00",
    "attention": "#B8410B",
    "logits": "#CC79A7",
    "other": "#BBBBBB",
}
INK, FAINT = "#222222", "#666666"
HATCHED: dict[str, Any] = {"facecolor": "white", "edgecolor": "#888888", "hatch": "////", "linewidth": 0.5}  # no tensor
WIDTH = 8.6  # inches
_DOTS_AN_INCH, _PIXELS_AN_INCH = 140, 96  # drawn finer than it is shown, for sharp text


@dataclass(frozen=True, repr=False)
class Picture:
    """A finished figure. Jupyter shows it; `png` holds the file's bytes."""

    png: bytes
    alt: str

    def __repr__(self) -> str:
        return f"[Figure] {self.alt}"

    def as_html(self) -> str:
        style = f"width:{WIDTH * _PIXELS_AN_INCH:.0f}px;max-width:100%"
        return f'<img src="data:image/png;base64,{self._encoded}" alt="{html.escape(self.alt)}" style="{style}">'

    @property
    def _encoded(self) -> str:
        return base64.b64encode(self.png).decode()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        shown = {"width": round(WIDTH * _PIXELS_AN_INCH), "alt": self.alt}
        return {"image/png": self._encoded, "text/plain": repr(self)}, {"image/png": shown}


def new_axes(title: str, source: str, height: float, left: float, right: float, above: float = 0.1) -> Axes:
    """Axes of `height` inches under a title. Margins are in inches too: a layout engine would slow the widgets."""
    title_lines, source_lines = textwrap.wrap(title, 84), textwrap.wrap(source, 135)
    top, bottom = 0.2 + 0.23 * len(title_lines) + above, 0.62 + 0.16 * len(source_lines)
    whole = top + height + bottom
    figure = Figure(figsize=(WIDTH, whole), dpi=_DOTS_AN_INCH, facecolor="white")
    text: dict[str, Any] = {"parse_math": False, "x": 0.1 / WIDTH}
    figure.text(y=1 - 0.1 / whole, s="\n".join(title_lines), va="top", size=12, weight="bold", color=INK, **text)
    figure.text(y=0.07 / whole, s="\n".join(source_lines), va="bottom", size=8.5, color=FAINT, **text)
    axes = figure.add_axes((left / WIDTH, bottom / whole, 1 - (left + right) / WIDTH, height / whole))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9.5)
    return axes


def room_for(labels: Iterable[str]) -> float:
    """The left margin, in inches, that these row labels need."""
    return min(3.2, 0.3 + 0.078 * max(len(line) for label in labels for line in [*label.splitlines(), ""]))


def finish(axes: Axes, alt: str) -> Picture:
    figure, file = axes.get_figure(), io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format="png", metadata={"Software": None})
    return Picture(file.getvalue(), alt)


def unit_for(n_bytes: float) -> tuple[int, str]:
    return (GiB, "GiB") if n_bytes >= 4 * GiB else (MiB, "MiB")


def in_unit(n_bytes: float, unit: int) -> str:
    """Within one figure all sizes use one unit, so that they can be compared."""
    return f"{n_bytes / GiB:,.2f} GiB" if unit == GiB else f"{n_bytes / MiB:,.0f} MiB"


def legend_above(axes: Axes, entries: list[Any], columns: int = 9, raised: float = 0) -> None:
    """Between the title and the axes, `raised` inches clear of them, where it can cover no mark."""
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    corner = (0, axes.get_position().y1 + raised / figure.get_figheight())
    look: dict[str, Any] = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.1, "fontsize": 9.5}
    figure.legend(handles=entries, loc="lower left", bbox_to_anchor=corner, ncols=columns, frameon=False, **look)


def sources(reports: Iterable[Report]) -> str:
    """'Source: measured, CPU.', so that no figure hides where its numbers come from."""
    devices: dict[str, dict[str, None]] = {}
    for report in reports:
        devices.setdefault(report.source, {})[re.sub(r"^\d+ × ", "", report.device)] = None
    return "Source: " + "; ".join(f"{source}, {' and '.join(on)}" for source, on in devices.items()) + "."
