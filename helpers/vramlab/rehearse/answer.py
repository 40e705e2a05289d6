"""What a rehearsal found."""

from dataclasses import asdict, dataclass
from typing import Any

from ..catalog import Gpu
from ..formulas.slack import COLLECTIVES, context_bytes
from .advice import Advice


@dataclass(frozen=True, kw_only=True)
class Moment:
    """One stage of one update."""

    stage: str  # load, train, generate, evaluate or save
    step: int
    is_largest_batch: bool
    peak_bytes: int
    reserved_bytes: int
    host_bytes: int


@dataclass(frozen=True, kw_only=True)
class Growth:
    bytes_per_step: int
    full_at_step: int  # at the latest
    may_be_full_at_step: int  # if the largest batch comes then, or what was kept is joined into one tensor
    lasts_steps: int | None  # the run's length, or the steps after which it is freed again
    file: str | None
    line: int | None


@dataclass(frozen=True, kw_only=True)
class Failure:
    stage: str
    step: int
    file: str | None
    line: int | None
    message: str
    batch: list[int] | None = None  # its rows and its length
    held: dict[str, int] | None = None  # the card's bytes by kind, when it was full
    is_foreseen: bool = False  # the rehearsal ended before the step at which the card fills


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    card: Gpu
    n_gpus: int
    verdict: str  # "fits", "oom" or "unknown"
    exit_status: int  # the command's own
    is_computed: bool
    timeline: tuple[Moment, ...]  # empty if no process used the card
    steps: int
    planned_steps: int | None
    growth: Growth | None
    failure: Failure | None
    needless_padding: float  # the share of all tokens that lie beyond the longest sample of their batch
    not_checked: list[str]
    advice: Advice | None = None

    def most(self, counter: str) -> int | None:
        return max((getattr(moment, counter) for moment in self.timeline), default=None)

    @property
    def stages(self) -> dict[str, int]:
        peaks: dict[str, int] = {}
        for moment in self.timeline:
            peaks[moment.stage] = max(peaks.get(moment.stage, 0), moment.peak_bytes)
        return peaks

    @property
    def process_bytes(self) -> int | None:
        """What nvidia-smi would show."""
        reserved = self.most("reserved_bytes")
        return (
            None if reserved is None else min(reserved + beside_torch(self.card, self.n_gpus), self.card.capacity_bytes)
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "gpu": self.card.name,
            "source": "simulated",
            **{name: getattr(self, name) for name in ("n_gpus", "verdict", "exit_status", "steps", "planned_steps")},
            **{counter: self.most(counter) for counter in ("peak_bytes", "reserved_bytes", "host_bytes")},
            "process_bytes": self.process_bytes,
            "stages": self.stages,
            "timeline": [asdict(moment) for moment in self.timeline],
            "growth_bytes_per_step": self.growth.bytes_per_step if self.growth else 0,
            "growth": asdict(self.growth) if self.growth else None,
            "failure": asdict(self.failure) if self.failure else None,
            "needless_padding": self.needless_padding,
            "not_checked": self.not_checked,
            "estimated": self.advice.to_dict() if self.advice else None,
        }


def beside_torch(card: Gpu, n_gpus: int) -> int:
    return context_bytes(card) + (COLLECTIVES if n_gpus > 1 else 0)
