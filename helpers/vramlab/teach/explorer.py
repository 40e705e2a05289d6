"""The widget that ends each lesson: a few controls, and the estimate drawn against a card's limit."""

import html
from collections.abc import Mapping, Sequence

import ipywidgets as widgets

from ..drawing.bars import bars, row_label
from ..errors import VramLabError
from ..formulas import estimate
from ..report import Report, standing
from ..settings import Setup
from .controls import Controls, look

_OWN = "(your own settings)"


class Explorer(widgets.VBox):
    """Controls for the model, the GPU and each of `fields`. `presets` are named setups to start from."""

    def __init__(self, presets: Mapping[str, Setup], fields: Sequence[str]) -> None:
        self.presets = dict(presets)
        self.controls = Controls(list(dict.fromkeys(["model", "gpu", *fields])), presets.values(), self._control_moved)
        self.preset_menu = widgets.Dropdown(options=[*presets, _OWN], description="Start from", **look(690))
        self.preset_menu.observe(self._preset_chosen, "value")
        self.view = widgets.HTML()
        wrapped = {"flex_flow": "row wrap", "max_width": "720px"}
        self.control_box = widgets.Box(list(self.controls.values()), layout=wrapped)
        super().__init__([self.preset_menu, self.control_box, self.view])
        self._redraw()

    @property
    def setup(self) -> Setup:
        """The setup that the controls describe."""
        return self.controls.setup

    def __repr__(self) -> str:
        return "[Widget] Run this notebook to move the controls. The figure above shows the presets."

    def _preset_chosen(self, _: object) -> None:
        if self.preset_menu.value in self.presets:
            self.controls.show(self.presets[self.preset_menu.value])
            self._redraw()

    def _control_moved(self) -> None:
        self.preset_menu.value = _OWN
        self._redraw()

    def _redraw(self) -> None:
        try:
            self.view.value = self._picture(estimate(self.setup))
        except VramLabError as error:
            self.view.value = not_possible(error)

    def _picture(self, report: Report) -> str:
        note = " ".join([f"Attention kernel: {report.kernel}.", *report.warnings])
        return bars({row_label(report.setup): report}, standing(report), note=note).as_html()


def not_possible(error: VramLabError) -> str:
    return f'<p role="alert" style="max-width:700px"><b>Not possible.</b> {html.escape(str(error))}</p>'
