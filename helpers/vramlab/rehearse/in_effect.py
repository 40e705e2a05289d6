"""The fields of a `Setup`, from the live objects of a rehearsed job. This runs in the command's process."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..core.setup import Setup
from ..trainers.limits import shape_if_known
from ..watch import in_effect


def setup_fields(model: Any, optimizer: Any, autocast: Any, folder: Path, trainer: Any = None) -> dict[str, Any]:
    """All but the card and the batch. advice.py uses them only if the formulas then agree with the rehearsal."""
    spread = in_effect.sharding_fields(trainer) if trainer else {}
    trainer = trainer or SimpleNamespace(model=model, args=SimpleNamespace())
    model_fields = in_effect.model_fields(trainer.model, folder)
    fields = model_fields | spread | in_effect.weight_fields(trainer.model, shape_if_known(Setup(**model_fields)))

    loss = in_effect.lean_loss(trainer)
    has_lean_loss = loss == "liger" or getattr(trainer.args, "loss_type", None) == "chunked_nll"
    checkpointing = in_effect.asks_for_checkpointing(trainer)
    fields |= {
        "optimizer": in_effect.optimizer_field(optimizer),
        "autocast": in_effect.dtype_name(autocast) if autocast else None,
        "attention": trainer.model.config._attn_implementation,
        "checkpointing": checkpointing,
        "offload_activations": checkpointing and in_effect.asks_for_offload(trainer),
        "loss": loss if has_lean_loss else "standard",
        "fused_kernels": in_effect.has_fused_kernels(trainer.model),
        "objective": in_effect.objective(trainer),
        "grad_accumulation": getattr(trainer.args, "gradient_accumulation_steps", 1),
    }
    return {name: sorted(value) if isinstance(value, set) else value for name, value in fields.items()}
