"""`Diagnosis`: the doctor's answer, as fields, as JSON, as one screen of text and in a notebook."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

from ...report import PARTS, Report
from ...settings import Setup
from ...units import size
from .findings import Finding, Remedy, Weight

_WIDTH, _BAR = 110, 60  # characters
_MOST_CAUSES, _MOST_SETTINGS = 3, 7
_MARKS = dict(zip(PARTS, "WGOASL.", strict=True))


@dataclass(frozen=True, kw_only=True, repr=False)
class Diagnosis:
    """What was read, what it should take, why it did not, and what to do. docs/doctor.md lists the fields."""

    setup: Setup | None
    assumed: tuple[str, ...]
    findings: tuple[Finding, ...]
    fixes: tuple[Remedy, ...]
    report: Report | None
    lower_bounds: dict[str, int]
    verdict: str
    read: tuple[str, ...]
    speed: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The diagnosis as JSON can hold it."""
        report = self.report.to_dict() if self.report else None
        return {
            "setup": self.setup.to_dict() if self.setup else None,
            "assumed": list(self.assumed),
            "findings": [finding.to_dict() for finding in self.findings],
            "fixes": [fix.to_dict() for fix in self.fixes],
            "report": report and {name: value for name, value in report.items() if name not in ("timeline", "setup")},
            "lower_bounds": self.lower_bounds,
            "verdict": self.verdict,
            "read": list(self.read),
            "speed": list(self.speed),
        }

    def __repr__(self) -> str:
        lines = [_wrapped(line, "", "  ") for line in self.read]
        lines += ["", _wrapped(self.verdict, "", "  "), *(_text_bar(self.report) if self.report else [])]
        for heading, entries in self._sections().items():
            lines += ["", heading]
            for number, (title, detail, lesson, code) in enumerate(entries, start=1):
                mark = f"{number}. " if heading in ("Cause", "Fixes") else "-  "
                lines.append(
                    _wrapped(" ".join(filter(None, [title, detail, lesson and f"[lesson {lesson[:2]}]"])), mark, "   ")
                )
                lines += [
                    _wrapped("  ".join(part.replace(" ", "\0") for part in code), "     ", "     ").replace("\0", " ")
                ] * bool(code)
        return "\n".join(lines)

    def _sections(self) -> dict[str, list[tuple[str, str, str, tuple[str, ...]]]]:
        """Each entry is a title, its detail, its lesson and its code."""

        def entries(findings: list[Finding], most: int) -> list[tuple[str, str, str, tuple[str, ...]]]:
            shown = [(f"{f.title}.", f.detail, f.lesson, ()) for f in findings[:most]]
            more = ("", f"And {len(findings) - most} more, in --json and in .findings.", "", ())
            return [*shown, more] if len(findings) > most == _MOST_SETTINGS else [*shown]

        def is_about_settings(finding: Finding) -> bool:
            is_decisive = Weight.ASIDE <= finding.weight < Weight.CANNOT_START
            return finding.cause in ("invalid_setting", "ignored_setting", "unsupported") and not is_decisive

        sections = {
            "Cause": entries([f for f in self.findings if not is_about_settings(f)], _MOST_CAUSES),
            "Speed": [("", remark, "" if index else "09_speed", ()) for index, remark in enumerate(self.speed)],
            "Settings": entries([f for f in self.findings if is_about_settings(f)], _MOST_SETTINGS),
            "Fixes": [(fix.summary, _outcome(fix), fix.lesson, fix.settings) for fix in self.fixes],
        }
        return {heading: shown for heading, shown in sections.items() if shown}

    def as_html(self) -> str:
        """The same, with the bar as a picture. All that came from the paste is escaped."""
        blocks = [f'<p style="margin:2px 0;opacity:0.75">{html.escape(line)}</p>' for line in self.read]
        blocks.append(f'<p style="margin:10px 0 4px"><b>{html.escape(self.verdict)}</b></p>')
        blocks.append(_picture(self.report) if self.report else "")
        for heading, entries in self._sections().items():
            tag = "ol" if heading in ("Cause", "Fixes") else "ul"
            items = "".join(_item(*entry) for entry in entries)
            blocks.append(
                f'<p style="margin:12px 0 2px;font-size:1.15em"><b>{heading}</b></p><{tag} style="margin:0">{items}</{tag}>'
            )
        # These two classes keep MathJax away from the dollar signs of a shell script.
        look = 'class="tex2jax_ignore mathjax_ignore" style="max-width:800px;line-height:1.45;overflow-wrap:anywhere"'
        return f"<div {look}>{''.join(blocks)}</div>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/html": self.as_html(), "text/plain": repr(self)}


def _wrapped(text: str, first: str, later: str) -> str:
    text = text.replace("[lesson ", "[lesson\1")
    lines = textwrap.fill(
        text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False, break_long_words=False
    )
    return lines.replace("\1", " ")


def _outcome(fix: Remedy) -> str:
    words = []
    if report := fix.report:
        verdict = {"fits": ": fits", "tight": ": tight", "oom": ": still too much"}.get(str(report.verdict), "")
        words.append(f"Then {size(report.peak_bytes)}{verdict}")
        words += [f"{fix.time_factor - 1:+.0%} time"] if fix.time_factor and abs(fix.time_factor - 1) > 0.02 else []
        words += [f"{size(report.host_bytes)} of host RAM a GPU"] if report.host_bytes else []
    effects = f"It {' and '.join(fix.effects)}." if fix.effects else ""
    return " ".join(filter(None, [", ".join(words) + "." * bool(words), effects]))


def _text_bar(report: Report) -> list[str]:
    card = report.setup.card
    scale = _BAR / max(report.peak_bytes, card.capacity_bytes if card else 0)
    bar = "".join(_MARKS[part] * round(n_bytes * scale) for part, n_bytes in report.parts.items())
    if card:
        limit = round(card.capacity_bytes * scale)
        bar = f"{bar[:limit]:<{limit}}|{bar[limit:]}  (| is the card's limit)"
    legend = [
        f"{_MARKS[part]} {part} {n / 2**30:,.1f}" for part, n in report.parts.items() if n > report.peak_bytes / 100
    ]
    return [f"  {bar}", _wrapped(", ".join(legend) + " GiB", "  ", "  ")]


def _picture(report: Report) -> str:
    try:
        from ...drawing.bars import report_bar
    except ImportError:  # the light install has no matplotlib
        return f"<pre>{html.escape(chr(10).join(_text_bar(report)))}</pre>"
    return report_bar(report).as_html()


def _item(title: str, detail: str, lesson: str, code: tuple[str, ...]) -> str:
    link = (
        f' <a href="{lesson}.ipynb" style="white-space:nowrap;text-decoration:underline">Lesson {lesson[:2]}</a>'
        if lesson
        else ""
    )
    style = "margin:2px 0;padding:4px 8px;background:rgba(128,128,128,0.12);white-space:pre-wrap;line-height:1.35"
    block = f'<pre style="{style}">{html.escape(chr(10).join(code))}</pre>' if code else ""
    return f'<li style="margin:3px 0"><b>{html.escape(title)}</b> {html.escape(detail)}{link}{block}</li>'
