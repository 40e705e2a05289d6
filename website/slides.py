"""A deck for each workshop plan in docs/teaching.md, made of the lessons' own guesses, figures and key points."""

import re
from collections.abc import Iterator
from html import escape
from itertools import takewhile
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from .edition import ROOT, Edition, files, slug
from .mathml import mathml
from .notebook_pages import advice_in_words, answer_of, unit_of
from .stored import all_advice, cells_of, figure_in, guess_in, prose_of, section, table_rows

TEACHING = "docs/teaching.md"
_PAGE = "slides/deck.html"  # every deck lies in that folder
_MARKDOWN = MarkdownIt().enable("table")
dollarmath_plugin(_MARKDOWN, renderer=lambda tex, options: mathml(tex, options["display_mode"]))

# In a plan: "07", "07 ★", "lab 07" and "its lab".
ITEM = re.compile(r"(?P<lab>[Ll]ab (?P<of>\d\d)|its lab)|\b(?P<lesson>\d\d)\b(?P<core> ★)?")

Slide = dict[str, Any]  # its `kind`, which parts/deck.html draws, its `notes`, and whatever that kind shows


class Plan(NamedTuple):
    title: str
    rows: list[list[str]]  # the start, the minutes and what happens

    @property
    def file(self) -> str:
        return f"{slug(self.title)}.html"


def _teaching() -> str:
    return (ROOT / TEACHING).read_text(encoding="utf-8")


def plans() -> list[Plan]:
    parts = re.split(r"(?m)^### ", section(_teaching(), "Plans"))[1:]
    return [Plan(part.partition("\n")[0], table_rows(part)) for part in parts]


def title_of(edition: Edition, name: str) -> str:
    return edition.markdown(name, cells_of(name)[0].source.partition("\n")[0]).removeprefix("# ")


def contents(edition: Edition) -> str:
    return edition.render("slides.html", "slides/index.html", plans=plans())


def write(edition: Edition) -> None:
    for plan in plans():
        deck = edition.render("deck.html", _PAGE, plan=plan, slides=list(_Deck(edition).slides(plan)))
        (edition.folder / "slides" / plan.file).write_text(deck, encoding="utf-8")


class _Deck:
    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self.notes = {row[0]: row[2:] for row in table_rows(section(_teaching(), "Lesson by lesson"))}

    def html(self, name: str, text: str) -> str:
        return _MARKDOWN.render(self.edition.markdown(name, text, _PAGE))

    def teaching(self, text: str) -> str:
        """A cell of one of the teaching page's tables."""
        return _MARKDOWN.renderInline(self.edition.markdown(TEACHING, text, _PAGE))

    def note(self, label: str, text: str) -> str:
        return f"<p><b>{self.edition.say(label)}</b> {self.teaching(text)}</p>"

    def slides(self, plan: Plan) -> Iterator[Slide]:
        rows = [(start, minutes, self.teaching(what)) for start, minutes, what in plan.rows]
        how = self.html(TEACHING, section(_teaching(), "Plans").split("\n\n")[1])
        yield {"kind": "title", "notes": how}
        titles = [self.titles_in(what) for *_, what in plan.rows]
        yield {"kind": "plan", "rows": list(zip(rows, titles, strict=True)), "notes": ""}
        lesson = ""
        for (*_, what), row in zip(plan.rows, rows, strict=True):
            items = list(ITEM.finditer(what))
            if not items or what[: items[0].start()].strip():
                yield {"kind": "activity", "row": row, "notes": ""}
            for item in items:
                lesson = item["lesson"] or item["of"] or lesson
                if item["lab"]:
                    yield self.lab(lesson, row)
                else:
                    yield from self.lesson(lesson, "★" if item["core"] else "", row)
            if items and re.search(r"\band\b", what[items[-1].end() :]):  # such as "12 ★, and their own runs"
                yield {"kind": "own_runs", "notes": self.note("The plan:", what)}

    def titles_in(self, what: str) -> list[str]:
        names = files(*(f"notebooks/{item['lesson']}_*.ipynb" for item in ITEM.finditer(what) if item["lesson"]))
        return [title_of(self.edition, name).partition(" · ")[2] for name in names]

    def lab(self, number: str, row: tuple[str, str, str]) -> Slide:
        (name,) = files(f"labs/{number}_*.ipynb")
        headings = re.findall(r"(?m)^## \d.*", prose_of(name))
        exercises = [re.sub(r"</?h2>", "", self.html(name, heading)) for heading in headings]
        title = title_of(self.edition, name)
        return {"kind": "lab", "title": title, "name": name, "exercises": exercises, "notes": f"{row[0]} · {row[2]}"}

    def lesson(self, number: str, only: str, row: tuple[str, str, str]) -> Iterator[Slide]:
        """The guess and its answer always show. Of the rest, only the sections whose heading has `only` in it."""
        (name,) = files(f"notebooks/{number}_*.ipynb")
        cells, guess, (wrong_guess, discussion, cut) = cells_of(name), guess_in(name), self.notes[number]
        assert guess
        title = title_of(self.edition, name)
        shared = {"lesson": title, "number": number}
        case = next(paragraph for paragraph in cells[0].source.split("\n\n") if "docs/cases/" in paragraph)
        notes = f"<p>{row[0]} · {row[2]}</p>{self.note('When late, cut:', cut)}"
        yield {**shared, "kind": "lesson", "case": self.html(name, case), "notes": notes}
        heading = background = lead = ""
        for at, cell in enumerate(cells):
            if cell.cell_type == "markdown":
                heading = [heading, *re.findall(r"(?m)^##+ .*", cell.source)][-1]
                if heading.endswith("Guess") and at < guess.asked_in:
                    text, lead = self.background(name, at, guess.asked_in)
                    background += text
            if background and (at == guess.asked_in or any(map(figure_in, cell.get("outputs", [])))):
                yield {**shared, "kind": "background", "text": background, "notes": ""}
                background = ""
            if at == guess.asked_in:
                notes = self.note("The wrong guess to expect:", wrong_guess) + self.prose_near(name, at, -1)
                unit = unit_of(self.edition, guess)
                yield {**shared, "kind": "guess", "guess": guess, "unit": unit, "lead": lead, "notes": notes}
            if at == guess.answered_in:
                answer, notes = answer_of(self.edition, guess), self.prose_near(name, at, 1)
                yield {**shared, "kind": "answer", "guess": guess, "answer": answer, "notes": notes}
            if (only in heading and not heading.startswith("## Extra")) or at == guess.answered_in:
                for figure in filter(None, map(figure_in, cell.get("outputs", []))):
                    image, notes = self.edition.figure(*figure, _PAGE), self.prose_near(name, at, 1)
                    yield {**shared, "kind": "figure", "image": image, "notes": notes}
                for advice in all_advice([cell]):
                    yield {**shared, "kind": "advice", "advice": advice_in_words(self.edition, advice), "notes": ""}
        points = self.html(name, section(prose_of(name), "Key points").partition("\n")[2])
        yield {**shared, "kind": "points", "points": points, "notes": self.note("To discuss:", discussion)}
        yield {**shared, "kind": "discussion", "question": self.teaching(discussion), "notes": ""}

    def background(self, name: str, at: int, asked_in: int) -> tuple[str, str]:
        """A text cell of the section "Guess", with what is printed after it. The second part is for the question."""
        cells = cells_of(name)
        code = list(takewhile(lambda cell: cell.cell_type == "code", cells[at + 1 : asked_in]))
        printed = "".join(output.get("text", "") for cell in code for output in cell.outputs)
        *earlier, last = re.split(r"(?m)^##+ .*", cells[at].source)[-1].strip().split("\n\n")
        start, end = self.html(name, "\n\n".join(earlier)), self.html(name, last)
        if printed:
            end += f"<pre>{escape(printed.strip())}</pre>"
        return (start, end) if at + 1 + len(code) == asked_in else (start + end, "")

    def prose_near(self, name: str, at: int, direction: int) -> str:
        """The lesson's own words before or after a cell, for the speaker."""
        cells = cells_of(name)[at::direction]
        text = next(cell.source for cell in cells if cell.cell_type == "markdown")
        pieces = re.split(r"(?m)^##+ .*", text)
        return self.html(name, pieces[0] if direction > 0 else pieces[-1])
