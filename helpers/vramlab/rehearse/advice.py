"""What the formulas add to a rehearsal: the time, which the simulator cannot know, and the fixes."""

from dataclasses import dataclass
from math import prod
from statistics import mean
from typing import Any

from ..core.errors import VramLabError
from ..core.report import Report
from ..core.setup import Setup
from ..formulas import estimate
from ..plan import Plan, plan

AGREEMENT = 0.1  # if the formulas are further than this from the rehearsal, they describe another job


@dataclass(frozen=True, kw_only=True)
class Advice:
    largest: Report  # for the largest batch
    typical: Report  # for the other batches' mean length
    plan: Plan | None  # if a training step does not fit

    def to_dict(self) -> dict[str, Any]:
        return {
            "setup": self.largest.setup.to_dict(),
            "peak_bytes": self.largest.peak_bytes,
            "step_seconds_range": self.typical.step_seconds_range,
            "fixes": [fix.to_dict() for fix in self.plan.fixes] if self.plan else [],
        }


def advice_for(fields: dict[str, Any], shapes: list[list[int]], peak_bytes: int | None) -> Advice | None:
    """`peak_bytes` is the training's, or `None` if a step ran out of memory."""
    if fields["objective"] == "grpo":  # its batches are made of what it generates
        return None
    rows, length = max(shapes, key=prod)
    typical_length = round(mean([prod(shape) for shape in shapes if shape != [rows, length]] or [rows * length]) / rows)
    batch_size = rows // 2 if fields["objective"] == "dpo" else rows
    try:
        largest = estimate(Setup(**fields, batch_size=batch_size, seq_len=length))
        typical = estimate(largest.setup.replace(seq_len=max(typical_length, 2)))
    except VramLabError:
        return None
    if peak_bytes is None:
        agrees = largest.verdict in ("oom", "tight")
        return Advice(largest=largest, typical=typical, plan=plan(largest.setup)) if agrees else None
    agrees = abs(largest.peak_bytes - peak_bytes) <= AGREEMENT * peak_bytes
    return Advice(largest=largest, typical=typical, plan=None) if agrees else None
