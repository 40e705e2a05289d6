"""The instruments that run a model's real code: `measure` with data, `dry_run` without."""

from .fake import dry_run
from .machine import this_gpu
from .real import measure, sweep

__all__ = ["dry_run", "measure", "sweep", "this_gpu"]
