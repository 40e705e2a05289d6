"""A step's seconds, placed between the hardware's floor and the range of healthy runs."""

import html
import math
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..drawing.style import HATCHED, INK, Picture, finish, legend_above, new_axes, room_for, sources
from ..errors import SetupError, Unsupported
from ..report import Report
from ..settings import Setup
from .controls import look
from .explorer import Explorer

_USUAL: dict[str, Any] = {"facecolor": "#CFCFCF", "label": "healthy runs"}
_IMPOSSIBLE: dict[str, Any] = {**HATCHED, "hatch": "xxxx", "label": "below the floor"}
_FIELDS = ["method", "dtype", "autocast", "quantization", "batch_size", "seq_len", "grad_accumulation", "checkpointing"]


def pace(reports: Mapping[str, Report], seconds: float, title: str, seen_by: str = "reported") -> Picture:
    """Each estimate's floor and healthy range, against the `seconds` a step that someone saw."""
    times = {label: _times(report) for label, report in reports.items()}
    left = room_for(times)
    axes = new_axes(title, sources(reports.values()), 0.3 + 0.42 * len(times), left, right=1.35, above=0.3)
    described = []
    for row, (label, (floor, low, high)) in enumerate(times.items()):
        axes.barh(row, floor, 0.55, **_IMPOSSIBLE)
        axes.barh(row, high - low, 0.55, left=low, **_USUAL)
        least, usual = f"floor {floor:.2f} s", f"{low:.1f} to {high:.1f} s"
        axes.text(1.02, row, f"{least}\n{usual}", transform=axes.get_yaxis_transform(), va="center", size=9)
        described.append(f"{label}: {least}, healthy {usual}")
    axes.axvline(seconds, color=INK, linewidth=2)
    axes.set_yticks(range(len(times)), list(times), parse_math=False)
    longest = max(seconds, *(high for _, _, high in times.values()))
    axes.set(xlabel="Seconds a step", xlim=(0, 1.04 * longest), ylim=(len(times) - 0.45, -0.55))
    axes.tick_params(axis="y", length=0)
    seen = Line2D([], [], color=INK, linewidth=2, label=f"{seen_by}: {seconds:.3g} s")
    legend_above(axes, [Patch(**_IMPOSSIBLE), Patch(**_USUAL), seen])
    return finish(axes, f"{title}. {'; '.join(described)}; {seen.get_label()}. {sources(reports.values())}")


class SpeedCheck(Explorer):
    """Describe a run, type its seconds a step, and see whether that is slow."""

    def __init__(self, presets: Mapping[str, Setup], seconds: float) -> None:
        self.seconds = widgets.FloatText(seconds, description="Your s/step", step=0.1, **look())
        super().__init__(presets, [*_FIELDS, "n_gpus", "sharding"])
        self.children = (self.preset_menu, self.control_box, self.seconds, self.view)
        self.seconds.observe(lambda _: self._redraw(), "value")

    def _picture(self, report: Report) -> str:
        seconds = self.seconds.value
        if not 0 < seconds < math.inf:
            raise SetupError("Type the seconds that one step takes, above 0. If your log shows it/s, take 1 / that.")
        floor, low, high = _times(report)
        if seconds < floor:
            finding, remark = "Faster than the card can be", "Your rows must be shorter than this, or the step smaller."
        elif seconds <= high:
            finding = "Unusually fast" if seconds < low else "A healthy speed"
            remark = f"No tuning can make this work more than {seconds / floor:.1f} times as fast."
        else:
            finding, remark = "Slow for this much work", "Time the wait for data first, then take a profile."
        if report.verdict == "oom":
            remark += " This setup would also not fit the card, so check its settings."
        picture = pace({"your run": report}, seconds, f"{finding}: {floor / seconds:.0%} of the card's limit", "yours")
        return f"{picture.as_html()}<p>{html.escape(remark)}</p>"


def _times(report: Report) -> tuple[float, float, float]:
    if report.floor_seconds is None or report.step_seconds_range is None:
        raise Unsupported("A time needs an estimate for a card whose speed is known. Name one from gpu_names().")
    return report.floor_seconds, *report.step_seconds_range
