"""Generation needs most memory at its limit of tokens. On a hollow card it must get there."""

from typing import Any

from simulated_kernels import notes
from simulated_kernels.imports import after_import, around

from . import timeline


@after_import("transformers.generation.utils")
def follow_generation(module: Any) -> None:
    timeline.name_the_stage(module.GenerationMixin, "generate", "generate")
    if not notes.IS_HOLLOW:
        return
    limits_reached = []

    @around(module.MaxLengthCriteria, "__call__")
    def see_the_length(is_done: Any, limit: Any, tokens: Any, *args: Any, **kwargs: Any) -> Any:
        if tokens.shape[1] >= limit.max_length:
            limits_reached.append(limit.max_length)
        return is_done(limit, tokens, *args, **kwargs)

    @around(module.GenerationMixin, "generate")
    def check_its_end(generate: Any, *args: Any, **kwargs: Any) -> Any:
        before = len(limits_reached)
        generated = generate(*args, **kwargs)
        notes.write_once("generation" if len(limits_reached) > before else "generation_ended_early")
        return generated

    # A beam search also stops when no beam can improve, and made-up scores never do.
    module.GenerationMixin._check_early_stop_heuristic = staticmethod(
        lambda is_early_stop_heuristic_unsatisfied, **_: is_early_stop_heuristic_unsatisfied
    )
