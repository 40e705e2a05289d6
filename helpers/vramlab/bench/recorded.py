"""Distributed measurements made earlier, for machines that cannot run DeepSpeed."""

import json
from dataclasses import replace

from .._files import DATA
from ..catalog import hub_id
from ..errors import Unsupported
from ..report import Report
from ..settings import Setup

RECORDINGS = DATA / "recorded-zero.json"


def find(setup: Setup) -> Report:
    stored = json.loads(RECORDINGS.read_text(encoding="utf-8"))
    wanted = setup.replace(gpu=None, model=hub_id(setup.model))
    for report in map(Report.from_dict, stored["reports"]):
        if report.setup == wanted:
            note = f"DeepSpeed is not available here, so this is a recording: {stored['recorded_with']}."
            return replace(report, setup=setup, source="recorded", warnings=(note, *report.warnings))
    raise Unsupported(
        "Measuring n_gpus, sharding or offload needs DeepSpeed, on Linux (`pip install deepspeed==0.20.3`). "
        "Recordings exist only for the setups in lesson 08, as written. estimate(setup) works everywhere."
    )
