"""A number that the learner commits to before the measurement."""

import html
from collections.abc import Callable
from functools import cache

import ipywidgets as widgets

from ..machine import progress
from ..machine.contents import lessons, text_of
from ..machine.languages import words


class Guess(widgets.VBox):
    """A question with a slider. `reveal` later prints the learner's answer beside the real one.

    The guess is still there when its cell runs again. In a learner's copy it also survives a restart.
    """

    def __init__(self, question: str, low: float, high: float, unit: str, step: float = 1) -> None:
        self.question, self.unit = question, unit
        self._entry = _entry_for(question, low, high, unit, step)
        self.slider = self._entry.slider
        heading = widgets.HTML(f'<b style="line-height:1.4">{html.escape(_said(question))}</b>')
        row = widgets.Box([self.slider, widgets.Label(_said(unit))], layout={"max_width": "520px"})
        row.children[1].layout.flex = "none"
        super().__init__([heading, row, self._entry.status])

    @property
    def was_moved(self) -> bool:
        return self._entry.was_moved

    def reveal(self, answer: float, source: str = "measured") -> None:
        """`source` says where the answer comes from. For one that is worked out from reports, pass `source_of` them."""
        entry = self._entry
        guessed = entry.spelt(self.slider.value, _said) if self.was_moved else _said("none (the slider was not moved)")
        label = "Your guess, after the answer was shown" if self.was_moved and not entry.counts else "Your guess"
        print(f"{_said(label)}: {guessed}")
        print(f"{_said(source.capitalize())}: {entry.spelt(answer, _said)}")
        if not entry.answer:  # a later run may have other settings, so the record keeps the first answer
            entry.answer = f"{source.capitalize()}: {entry.spelt(answer)}"
            entry.save()

    def __repr__(self) -> str:
        return f"[Slider] {_said(self.question)}"


class _Entry:
    """One question's slider, and what the learner has done with it."""

    def __init__(self, question: str, low: float, high: float, unit: str, step: float) -> None:
        self.question, self.unit = question, unit
        saved = progress.recall("guesses").get(question, {})
        self.answer = saved.get("answer", "")
        self.counts = bool(saved.get("guess"))  # only a guess that was made before the answer was shown
        self.was_moved = self.counts
        self.slider = widgets.FloatSlider(
            value=saved.get("value", low),
            min=low,
            max=high,
            step=step,
            readout_format=",.0f" if step >= 1 else ",.1f" if step >= 0.1 else ",.2f",
            continuous_update=False,
            layout={"width": "auto", "flex": "1 1 auto"},
        )
        self.status = widgets.HTML()
        self._show_status(is_saved=self.was_moved)
        self.slider.observe(self._moved, "value")

    def spelt(self, number: float, say: Callable[[str], str] = str) -> str:
        gap = "" if self.unit.startswith("%") else " "
        return f"{number:{self.slider.readout_format}}{gap}{say(self.unit)}".rstrip()

    def save(self) -> None:
        value, lesson = self.slider.value, _lesson_that_asks(self.question)
        guess = self.spelt(value) if self.counts else ""
        is_saved = progress.save("guesses", self.question, lesson=lesson, value=value, guess=guess, answer=self.answer)
        self._show_status(is_saved)

    def _moved(self, _: object) -> None:
        self.was_moved = True
        if not self.answer:
            self.counts = True
            self.save()

    def _show_status(self, is_saved: bool) -> None:
        self.slider.disabled = bool(self.answer) and self.counts
        if self.slider.disabled:
            status = "Your guess is final, because you have seen the answer."
        elif self.answer:
            status = "The answer has been shown. You can still guess, but it is not recorded."
        elif not self.was_moved:
            status = "Drag the slider to your guess."
        else:
            status = "Your guess is saved." if is_saved else "Your guess is kept until the kernel stops."
        self.status.value = f'<span style="opacity:0.75">{_said(status)}</span>'


def _said(text: str) -> str:
    """In the copy's language. The progress file keeps the English, so a guess survives a change of language."""
    return words(text, progress.this_language())


# A cell that runs again shows the same slider, so even a move that is still on its way to the kernel is not lost.
_entry_for = cache(_Entry)


@cache
def _lesson_that_asks(question: str) -> str:
    return next((number for number, path in lessons().items() if question in text_of(path)), "")
