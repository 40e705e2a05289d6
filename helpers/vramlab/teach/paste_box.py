"""The doctor as a widget: paste, press the button, read."""

import html

import ipywidgets as widgets

from ..clinic.doctor import Diagnosis, doctor
from ..errors import VramLabError
from ..gpus import gpu_names
from .cards import RED

_FROM_THE_PASTE = "from the paste"
_HINT = "Paste the error with its traceback, and your command, YAML or Python. Any one of them is enough to start."


class PasteBox(widgets.VBox):
    """A box for a command, configs and a log, starting with `text`. `diagnosis` holds the latest answer, or `None`."""

    def __init__(self, text: str = "") -> None:
        def look(width: int) -> dict[str, object]:
            return {"style": {"description_width": "initial"}, "layout": {"width": f"{width}px"}}

        self.diagnosis: Diagnosis | None = None
        self.text = widgets.Textarea(text, placeholder=_HINT, layout={"width": "780px", "height": "220px"})
        self.text.layout.max_width = "98%"
        self.gpu = widgets.Dropdown(options=[_FROM_THE_PASTE, *gpu_names()], description="GPU", **look(180))
        counts = [_FROM_THE_PASTE, *map(str, (*range(1, 9), 16, 32, 64))]
        self.n_gpus = widgets.Dropdown(options=counts, description="How many", **look(210))
        self.model = widgets.Text(placeholder=_FROM_THE_PASTE, description="Model", **look(250))
        self.button = widgets.Button(description="Diagnose", button_style="primary", layout={"width": "120px"})
        self.view = widgets.HTML()
        self.button.on_click(self._diagnose)
        for menu in (self.gpu, self.n_gpus):
            menu.observe(lambda _: self._diagnose() if self.view.value else None, "value")
        row = widgets.Box([self.gpu, self.n_gpus, self.model, self.button], layout={"flex_flow": "row wrap"})
        super().__init__([self.text, row, self.view])
        if text:
            self._diagnose()

    def __repr__(self) -> str:
        return "[Paste box] Run this notebook to use it. In a terminal, `vramlab doctor FILE` does the same."

    def _diagnose(self, _: object = None) -> None:
        gpu, count = (None if menu.value == _FROM_THE_PASTE else menu.value for menu in (self.gpu, self.n_gpus))
        model = self.model.value.strip() or None
        try:
            self.diagnosis = doctor(self.text.value, gpu=gpu, n_gpus=int(count) if count else None, model=model)
            self.view.value = self.diagnosis._repr_html_()
        except VramLabError as error:
            self.diagnosis = None
            style = f"border-left:4px solid {RED};padding:2px 10px;max-width:760px;line-height:1.45"
            self.view.value = (
                f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(str(error))}</div>'
            )
