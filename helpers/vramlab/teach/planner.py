"""The planner: every lever, two setups side by side, each with its plan and its settings to paste."""

import html
from functools import partial

import ipywidgets as widgets

from ..clinic import llama_factory_settings, plan, transformers_settings
from ..drawing.bars import bars
from ..errors import SetupError, VramLabError
from ..formulas import estimate
from ..report import Report, standing
from ..settings import Setup
from .controls import CONTROLS, Controls, look
from .explorer import not_possible

_TRAINERS = {"transformers": transformers_settings, "LLaMA-Factory": llama_factory_settings}
_COLUMN = 450  # pixels
_MOST_USED = ["model", "gpu", "method", "dtype", "quantization", "batch_size", "seq_len", "checkpointing", "loss"]
_LEVERS = list(dict.fromkeys([*_MOST_USED, *CONTROLS]))


class Planner(widgets.VBox):
    """Compare `first` (A) with `second` (B). `rows` is the size of the data set, for the hours an epoch."""

    def __init__(self, first: Setup, second: Setup, rows: int = 50_000) -> None:
        if not isinstance(rows, int) or rows < 1:
            raise SetupError(f"rows={rows!r} is not valid. Use the number of rows in your data set, 1 or more.")
        self.sides = {name: Controls(_LEVERS, [first, second], partial(self._update, name)) for name in "AB"}
        self.sides["B"].show(second)
        self.rows = widgets.BoundedIntText(rows, min=1, max=max(rows, 10**10), description="Rows of data", **look())
        self.trainer = widgets.Dropdown(options=list(_TRAINERS), description="Settings for", **look())
        self.view = widgets.HTML()
        self.plans, self.settings = ({name: widgets.HTML() for name in "AB"} for _ in range(2))
        self._reports: dict[str, Report] = {}
        copy = widgets.Button(description="Copy A to B")
        copy.on_click(self._copy)
        for shared in (self.rows, self.trainer):
            shared.observe(lambda _: self._update("A", "B"), "value")

        # The controls scroll in a box of their own, so that the figure stays in sight while they move.
        levers = _columns({name: list(side.values()) for name, side in self.sides.items()})
        box = widgets.Box([levers], layout={"height": "300px", "overflow": "auto", "border": "1px solid #ccc"})
        headings = _columns({name: [widgets.HTML(f"<b>Setup {name}</b> (scroll for more levers)")] for name in "AB"})
        answers = _columns({name: [self.plans[name], self.settings[name]] for name in "AB"})
        super().__init__([headings, box, widgets.HBox([self.rows, self.trainer, copy]), self.view, answers])
        self._update("A", "B")

    @property
    def setups(self) -> tuple[Setup, Setup]:
        """The two setups that the controls describe."""
        return self.sides["A"].setup, self.sides["B"].setup

    def __repr__(self) -> str:
        return "[Widget] Run this notebook to move the controls."

    def _copy(self, _: object) -> None:
        if "A" in self._reports:
            self.sides["B"].show(self._reports["A"].setup)
            self._update("B")

    def _update(self, *names: str) -> None:
        problems = {}
        for name in names:
            try:
                self._reports[name] = estimate(self.sides[name].setup)
            except VramLabError as error:
                self._reports.pop(name, None)
                problems[name] = not_possible(error)
        self._draw()  # first, because the plans take longer
        for name in names:
            report = self._reports.get(name)
            self.plans[name].value = self._plan(name, report) if report else f"<b>Setup {name}</b>{problems[name]}"
            settings = _TRAINERS[self.trainer.value](report.setup) if report else ""
            self.settings[name].value = settings and _text_box(f"To paste into {self.trainer.value}", settings)

    def _draw(self) -> None:
        reports = dict(sorted(self._reports.items()))
        if len({report.setup.card for report in reports.values()}) == 1 and len(reports) == 2:
            gap = reports["B"].peak_bytes / reports["A"].peak_bytes
            pictures = [bars(reports, f"B takes {gap:.0%} of the memory that A takes")]
        else:  # each card has its own limit
            pictures = [bars({name: report}, standing(report)) for name, report in reports.items()]
        self.view.value = "<br>".join(picture.as_html() for picture in pictures)

    def _plan(self, name: str, report: Report) -> str:
        lines = [repr(plan(report.setup)), ""]
        if usual := report.step_seconds_range:
            lines += [
                f"A step: {report.step_seconds:.2f} s, usually {usual[0]:.2f} to {usual[1]:.2f} (estimated)",
                f"{report.tokens_per_second:,.0f} tokens a second",
                f"An epoch of full-length rows: {report.epoch_hours(self.rows.value):,.1f} hours",
            ]
        return _text_box(f"Plan for {name}", "\n".join([*lines, *report.warnings]))


def _columns(contents: dict[str, list[object]]) -> widgets.HBox:
    layout = {"width": f"{_COLUMN}px", "flex": "none"}
    return widgets.HBox(
        [widgets.VBox(column, layout=layout) for column in contents.values()], layout={"height": "max-content"}
    )


def _text_box(heading: str, text: str) -> str:
    style = "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;line-height:1.35;font-size:12px;margin:0"
    style += f";width:{_COLUMN - 25}px"
    return f'<b>{html.escape(heading)}</b><pre style="{style}">{html.escape(text)}</pre>'
