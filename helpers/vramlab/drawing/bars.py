"""The stacked bar: one row a report, one colour a part."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..catalog import model_label
from ..errors import SetupError
from ..report import PARTS, Report
from ..settings import Setup
from ..units import size
from .style import COLOURS, HATCHED, INK, Picture, finish, in_unit, legend_above, new_axes, room_for, sources, unit_for

_VERDICTS = {"fits": "fits", "tight": "tight", "oom": "out of memory"}


def report_bar(report: Report) -> Picture:
    setup = report.setup
    model = model_label(setup.model) + (f" (first {setup.layers} layers)" if setup.layers else "")
    title = f"{model} peaks at {size(report.peak_bytes)}, in the {report.peak_phase} phase"
    return bars({row_label(setup): report}, title, note=" ".join(report.warnings))


def row_label(setup: Setup) -> str:
    return f"{setup.method}, {setup.quantization or setup.dtype}\n{setup.batch_size} × {setup.seq_len:,} tokens"


def bars(
    reports: Mapping[str, Report],
    title: str,
    *,
    formula: Mapping[str, float] | None = None,
    between_steps: bool = False,
    note: str = "",
    budget: float | None = None,
) -> Picture:
    """Each report's peak by part, or what it holds `between_steps`. `formula` marks predicted totals.

    Predictions for one card are drawn against its limit, with the allocator's slack and a verdict.
    `budget` draws a limit of your own.
    """
    if not reports:
        raise SetupError("There is nothing to draw. Pass a dict of labels and reports.")
    rows = [report.between_steps if between_steps else report.parts for report in reports.values()]
    totals = [sum(parts.values()) for parts in rows]
    cards = {report.setup.card if report.source in ("estimated", "dry run") else None for report in reports.values()}
    card = cards.pop() if len(cards) == 1 and not between_steps else None
    # Where the tensors alone overflow the card, there is no process whose overhead could be drawn.
    processes = [report.process_bytes if card and report.verdict != "oom" else None for report in reports.values()]
    ends = [process or total for process, total in zip(processes, totals, strict=True)]
    limit = card.capacity_bytes if card else budget or 0
    longest = max(*ends, limit, *(formula or {}).values())
    unit, unit_name = unit_for(longest)

    source = f"{sources(reports.values())} {note}"
    left, right = (
        room_for(reports),
        1.9 if any(r.host_bytes for r in reports.values()) else 1.35,
    )
    axes = new_axes(title, source, 0.3 + 0.5 * len(rows), left, right, above=0.5 if limit else 0.3)
    legend: list[Any] = _stack(axes, rows, unit, longest, limit)
    remarks = []
    for row, (report, total, end) in enumerate(zip(reports.values(), totals, ends, strict=True)):
        remarks.append(_remarks(report, in_unit(total, unit), with_verdict=bool(card)))
        axes.text(1.02, row, "\n".join(remarks[-1]), transform=axes.get_yaxis_transform(), va="center", size=9.5)
        if end > total:
            axes.barh(row, (end - total) / unit, 0.62, left=total / unit, **HATCHED)
    if card:
        legend.append(Patch(label="overhead", **HATCHED))
    if limit:
        _limit(axes, limit / unit, f"{card or 'Budget'}: {size(limit)}", longest / unit)
    if formula:
        marked = [(formula[label] / unit, row - 0.31) for row, label in enumerate(reports) if label in formula]
        style: dict[str, Any] = {
            "color": INK,
            "markeredgecolor": "white",
            "markersize": 8,
            "label": "formula",
        }
        legend += axes.plot(*zip(*marked, strict=True), "D", **style)

    axes.set_yticks(range(len(rows)), list(reports), parse_math=False)
    axes.set(xlim=(0, 1.02 * longest / unit), ylim=(len(rows) - 0.45, -0.55))
    axes.set_xlabel(f"Memory {'held between steps' if between_steps else 'at the peak'}, per device ({unit_name})")
    axes.tick_params(axis="y", length=0)
    legend_above(axes, legend, raised=0.2 * bool(limit))
    described = (f"{label}: {', '.join(remark)}" for label, remark in zip(reports, remarks, strict=True))
    return finish(axes, f"{title}. Stacked bars. {'; '.join(described)}. {source}".replace("\n", ", ").strip())


def _stack(axes: Axes, rows: list[dict[str, int]], unit: int, longest: float, limit: float) -> list[Patch]:
    """Draws the parts, with a number on each that is wide enough. Returns the legend's entries."""
    starts, legend = [0.0] * len(rows), []
    for part in PARTS:
        widths = [parts[part] / unit for parts in rows]
        if max(widths) * unit > longest / 1000:
            axes.barh(range(len(rows)), widths, 0.62, left=starts, color=COLOURS[part], edgecolor="white", lw=0.5)
            legend.append(Patch(color=COLOURS[part], label=part))
        for row, width in enumerate(widths):
            text = f"{width:,.0f}" if width >= 100 or unit == 2**20 else f"{width:.1f}"
            start, end, room = starts[row], starts[row] + width, longest / unit * 0.018 * len(text)
            if start < limit / unit < end and abs((start + end) / 2 - limit / unit) < room / 2:
                # The limit's line would run through the number, which moves to the wider side of it.
                start, end = max((start, limit / unit), (limit / unit, end), key=lambda side: side[1] - side[0])
            if end - start > room:
                ink = "white" if part in ("weights", "optimizer", "attention") else INK
                axes.text((start + end) / 2, row, text, ha="center", va="center", size=9, c=ink)
            starts[row] += width
    return legend


def _remarks(report: Report, first: str, with_verdict: bool) -> list[str]:
    if report.verdict and (with_verdict or report.verdict == "oom"):
        verdict = _VERDICTS[report.verdict]
        return (
            [f"{first}: {verdict}", f"+ {size(report.host_bytes)} on host"] if report.host_bytes else [first, verdict]
        )
    return [first, f"+ {size(report.host_bytes)} on host"] if report.host_bytes else [first]


def _limit(axes: Axes, at: float, label: str, longest: float) -> None:
    axes.axvline(at, color=INK, linestyle="--", linewidth=1.3, zorder=1.5)
    side = "right" if at > 0.85 * longest else "left" if at < 0.15 * longest else "center"
    axes.text(at, 1.01, label, transform=axes.get_xaxis_transform(), ha=side, va="bottom", size=9.5, color=INK)
