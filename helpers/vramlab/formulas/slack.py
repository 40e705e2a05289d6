"""From live tensors to what nvidia-smi shows, and to a verdict.

The constants here are fitted, not derived: docs/accuracy.md says on what.
"""

from ..gpus import Gpu
from ..report import Moment
from ..units import MiB

CONTEXT_BYTES = {False: 140 * MiB, True: 500 * MiB}  # CUDA's own, by whether the card is Ampere or newer
SLACK_ON_CHURN = 0.25  # of the bytes that come and go in a step
SLACK_ON_SCORES = 0.4  # more for attention's scores: a few huge blocks, which leave huge holes
COLLECTIVES_BYTES = 1500 * MiB  # NCCL's buffers, and blocks that wait for another stream
HEADROOM = 0.03  # of the card; slack is noisy, so a prediction closer than this is "tight"


def process_and_verdict(card: Gpu, timeline: tuple[Moment, ...], n_gpus: int) -> tuple[int, str]:
    peak = max(moment.total for moment in timeline)
    churn = peak - min(moment.parts["weights"] + moment.parts["optimizer"] for moment in timeline)
    scores = max(moment.parts["attention"] for moment in timeline)
    needed = peak + CONTEXT_BYTES[card.capability >= 8]
    process = round(
        needed + SLACK_ON_CHURN * churn + SLACK_ON_SCORES * scores + COLLECTIVES_BYTES * (n_gpus > 1)
    )
    if needed > card.capacity_bytes:
        return process, "oom"
    # Near the limit the allocator gives back what it can and tries again, so slack alone is not certain death.
    return process, "fits" if process <= (1 - HEADROOM) * card.capacity_bytes else "tight"
