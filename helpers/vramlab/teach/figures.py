"""Figures with a horizontal axis: memory through a step, and memory against a setting."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, groupby, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..drawing.caption import caption
from ..drawing.labels import COLOURS, PART_NAMES, in_unit, unit_for
from ..drawing.style import FAINT, INK, Picture, finish, legend_above, new_axes
from ..report import Report
from ..units import size

_AXIS_NAMES = {
    "seq_len": "Sequence length (tokens)",
    "batch_size": "Batch size (sequences)",
    "lora_rank": "LoRA rank",
    "n_gpus": "Number of GPUs",
}
# Not the parts' colours, which keep their one meaning.
_SERIES: list[dict[str, Any]] = [  # the first is a ring, so that it shows around a series that lies on top of it
    {"color": "#222222", "marker": "o", "markersize": 10, "markerfacecolor": "none"},
    {"color": "#6A3D9A", "marker": "s", "markersize": 5},
    {"color": "#808080", "marker": "^"},
    {"color": "#8C5A2B", "marker": "D"},
    {"color": "#1B2A7A", "marker": "v"},
]
_PHASE_WIDTHS = {"forward": 3.3, "backward": 4.1, "optimizer": 2.8, "reference": 3.6, "generation": 4.4}
_FLOOR_FIRST = ["weights", "reference", "vllm", "optimizer", "gradients", "kv_cache"]
_FLOOR_FIRST += ["activations", "attention", "logits", "other"]


def timelines(reports: Mapping[str, Report], title: str) -> Picture:
    """Memory through one step, by part. Several reports stand side by side on the same scale."""
    highest = max(report.peak_bytes for report in reports.values())
    unit, unit_name = unit_for(highest)
    labels = [textwrap.fill(label, 62 // len(reports)) for label in reports]
    room_for_labels = 0 if len(reports) == 1 else 0.1 + 0.17 * max(len(label.splitlines()) for label in labels)
    frame = new_axes(title, caption(reports.values()), 2.4, left=0.75, right=0, above=room_for_labels)
    frame.axis("off")
    gap = 0.05 if len(reports) == 2 else 0.02  # where there is room, so that two panels' phase names stay apart
    for index, (label, report) in enumerate(zip(labels, reports.values(), strict=True)):
        axes = frame.inset_axes((index / len(reports), 0, 1 / len(reports) - gap, 1))
        _one_timeline(axes, report, unit)
        axes.set_ylim(0, 1.12 * highest / unit)
        axes.tick_params(labelleft=index == 0)
        axes.set_ylabel("" if index else f"Live tensors ({unit_name})")
        if len(reports) > 1:
            axes.set_title(label, size=10, parse_math=False)
    frame.text(0.5, -0.19, "One step, in order of events (not to scale in time)", ha="center", size=10)
    largest = [report.largest for report in reports.values()]
    shown = [part for part in _FLOOR_FIRST if max(one.get(part, 0) for one in largest) > highest / 500]
    entries = [Patch(color=COLOURS[part], label=PART_NAMES.get(part, part)) for part in shown]
    legend_above(frame, entries, raised=room_for_labels)
    peaks = (f"{label}: peak {size(r.peak_bytes)} in the {r.peak_phase} phase" for label, r in reports.items())
    return finish(frame, f"{title}. Stacked areas. {'; '.join(peaks)}. {caption(reports.values())}")


def _one_timeline(axes: Axes, report: Report, unit: int) -> None:
    totals = np.array([moment.total for moment in report.timeline])
    # A few events move far more memory than the rest. They get more room, or their spikes would be hairlines.
    room = np.maximum(np.abs(np.diff(totals, prepend=totals[0])), (totals.max() - totals.min()) / 150)
    room = np.minimum(room, 12 * room.min()) + 1
    edges, centres, names = [0.0], [], []
    for phase, group in groupby(zip(report.timeline, room, strict=True), key=lambda pair: pair[0].phase):
        widths, start = np.array([width for _, width in group]), edges[-1]
        edges += list(start + widths.cumsum() / widths.sum() * _PHASE_WIDTHS[phase])
        centres.append((start + edges[-1]) / 2)
        names.append("update" if phase == "optimizer" else phase)
        axes.axvline(edges[-1], color=FAINT, linewidth=0.6, linestyle=":", zorder=0)
    moments = [*report.timeline, report.timeline[-1]]
    heights = [[moment.parts.get(part, 0) / unit for moment in moments] for part in _FLOOR_FIRST]
    axes.stackplot(edges, heights, colors=[COLOURS[part] for part in _FLOOR_FIRST], linewidth=0, step="post")
    peak = int(totals.argmax())
    top = ((edges[peak] + edges[peak + 1]) / 2, report.peak_bytes / unit)
    side = "right" if top[0] > 0.85 * edges[-1] else "center"
    text: dict[str, Any] = {"textcoords": "offset points", "size": 9.5, "bbox": {"color": "white", "pad": 0}}
    axes.annotate(in_unit(report.peak_bytes, unit), top, (0, 4), ha=side, **text)
    if names.count("forward") > 1:  # there is no room to name each pass
        first = names.index("forward")
        centres[first:-1], names[first:-1] = [(centres[first] + centres[-2]) / 2], ["micro-batches"]
    axes.set_xticks(centres, names)
    axes.set_xlim(0, edges[-1])
    axes.tick_params(axis="x", length=0, labelsize=9.5)
    axes.spines[["top", "right"]].set_visible(False)


def curves(
    series: Mapping[str, Sequence[Report]],
    x: str,
    title: str,
    *,
    formulas: Mapping[str, Callable[[Any], float]] | None = None,
    limit: bool = False,
    mark: float | None = None,
) -> Picture:
    """Peak memory against the `Setup` field `x`. `formulas` lays a function of that field over a series.

    A run that did not fit is a cross, at the size that it was predicted to need. `limit` draws the card's, and
    `mark` a vertical line.
    """
    everything = [report for reports in series.values() for report in reports]
    card = everything[0].setup.card if limit else None
    highest = max(report.peak_bytes for report in everything)
    top = min(1.08 * highest, 2.2 * card.capacity_bytes) if card else 1.1 * highest
    top = max(top, 1.1 * card.capacity_bytes) if card else top
    unit, unit_name = unit_for(top)
    axes = new_axes(title, caption(everything), 2.6, left=0.8, right=0.3, above=0)
    described = []
    for (label, reports), look in zip(series.items(), cycle(_SERIES)):
        colour = look["color"]
        xs = np.array([getattr(report.setup, x) for report in reports])
        ys = np.array([report.peak_bytes / unit for report in reports])
        died = np.array([report.verdict == "oom" and not limit for report in reports])
        formula = (formulas or {}).get(label)
        every = max(1, len(xs) // 8)
        line = "none" if formula else "-"
        axes.plot(xs[~died], ys[~died], markevery=every, linestyle=line, label=label, **look)
        if died.any():
            axes.plot(xs[died], ys[died], "X", color=colour, markersize=10, label=f"{label}: did not fit")
        if formula:
            smooth = np.linspace(xs.min(), xs.max(), 100)
            axes.plot(smooth, [formula(at) / unit for at in smooth], color=colour, linewidth=1, zorder=1)
        ends = (f"{size(r.peak_bytes)} at {getattr(r.setup, x):,}" for r in (reports[0], reports[-1]))
        described.append(f"{label}: from {' to '.join(ends)}" + (f", {died.sum()} did not fit" if died.any() else ""))
    if formulas:
        axes.plot([], [], color=FAINT, linewidth=1, label="formula")
    if card:
        name = f"{card.name}: {size(card.capacity_bytes)}"
        axes.axhline(card.capacity_bytes / unit, color=INK, linestyle="--", linewidth=1.3, label=name)
    axes.set(xlabel=_AXIS_NAMES.get(x, x), ylabel=f"Peak memory per device ({unit_name})", ylim=(0, top / unit))
    axes.set_xlim(left=0)
    values = sorted({getattr(report.setup, x) for report in everything})
    if len(values) <= 6:
        # Values that lie close together would print on top of each other.
        axes.set_xticks([n for n, after in pairwise([*values, math.inf]) if after - n > values[-1] / 25])
    if mark:
        axes.axvline(mark, color=FAINT, linestyle=":")
        axes.text(mark, 0.02, f" {mark:,}", transform=axes.get_xaxis_transform(), color=FAINT)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="y", color="#E5E5E5")
    axes.set_axisbelow(True)
    legend_above(axes, axes.get_legend_handles_labels()[0])
    return finish(axes, f"{title}. Peak memory against {x}. {'; '.join(described)}. {caption(everything)}")
