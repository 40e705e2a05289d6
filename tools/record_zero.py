"""Measure lesson 08's distributed setups with real DeepSpeed, and store them for machines that lack it.

python tools/record_zero.py      on Linux, after tools/build_notebooks.py 08
"""

import json
import platform
import sys
from dataclasses import replace
from importlib.metadata import version

from build_notebooks import LESSONS, shown_setups

from vramlab import SMALL_MODEL, Setup, sweep
from vramlab.bench import launch, recorded
from vramlab.report import thinned


def lesson_setups() -> list[Setup]:
    shown = (setup for lesson in LESSONS for setup in shown_setups(lesson))
    return [setup for setup in shown if setup.is_distributed and setup.model == SMALL_MODEL]


if __name__ == "__main__":
    if not launch.is_available():
        sys.exit("Recording needs DeepSpeed, on Linux. Run `python course.py setup` there first.")
    reports = sweep(lesson_setups())
    if any(report.source != "measured" for report in reports):
        sys.exit("A setup did not fit this machine, so the recordings are unchanged. Free some RAM.")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("deepspeed", "torch", "transformers", "peft"))
    rows = ",\n".join(json.dumps(replace(r, timeline=thinned(r.timeline, 30)).to_dict()) for r in reports)
    machine = json.dumps(f"CPU ranks on {platform.machine()} Linux, {libraries}")
    recorded.RECORDINGS.write_text(f'{{"recorded_with": {machine}, "reports": [\n{rows}\n]}}\n')
    print(f"Recorded {len(reports)} setups in {recorded.RECORDINGS.name}.")
