"""A number that the learner commits to before the measurement."""

import html

import ipywidgets as widgets


class Guess(widgets.VBox):
    """A question with a slider. `reveal` later prints the learner's answer beside the real one."""

    def __init__(self, question: str, low: float, high: float, unit: str, step: float = 1) -> None:
        self.question, self.unit, self.was_moved = question, unit, False
        self.slider = widgets.FloatSlider(
            value=low, min=low, max=high, step=step, readout_format="g", layout={"width": "420px"}
        )
        self.slider.observe(lambda _: setattr(self, "was_moved", True), "value")
        heading = widgets.HTML(f"<b>{html.escape(question)}</b>")
        super().__init__([heading, widgets.HBox([self.slider, widgets.Label(unit)])])

    def reveal(self, answer: float, source: str = "measured") -> None:
        self.slider.disabled = self.was_moved  # a guess is a commitment
        digits = 0 if self.slider.step >= 1 else 1
        mine = (
            self._with_unit(f"{self.slider.value:,.{digits}f}") if self.was_moved else "none (the slider was not moved)"
        )
        print(f"Your guess: {mine}")
        print(f"{source.capitalize()}: {self._with_unit(f'{answer:,.{digits}f}')}")

    def _with_unit(self, number: str) -> str:
        return f"{number}{'' if self.unit.startswith('%') else ' '}{self.unit}".rstrip()

    def __repr__(self) -> str:
        return f"[Slider] {self.question}"
