"""What single libraries need, to run in a rehearsal or to stay out of it."""

import sys
from typing import Any

from simulated_kernels import notes
from simulated_kernels.imports import after_import, around


@after_import("transformers.integrations.integration_utils")
def report_to_no_tracker(integrations: Any) -> None:
    integrations.get_reporting_integration_callbacks = lambda *_: []


@after_import("transformers.modeling_utils")
def fetch_no_kernels(modeling: Any) -> None:
    """A newer transformers replaces some layers with kernels from the hub. The layers themselves need no network."""
    if not hasattr(modeling.PreTrainedModel, "set_use_kernels"):
        return

    @around(modeling.PreTrainedModel, "set_use_kernels")
    def keep_the_layers(set_use_kernels: Any, model: Any, use_kernels: bool, *args: Any, **kwargs: Any) -> None:
        if use_kernels:
            notes.write_once("hub_kernels")
        set_use_kernels(model, False, *args, **kwargs)


@after_import("wandb")
def keep_wandb_off(wandb: Any) -> None:
    """An argument would win over WANDB_MODE, and wandb sends through a program that cuda/network.c cannot stop."""
    wandb.login = lambda *args, **kwargs: True

    @around(wandb, "init")
    def switched_off(init: Any, *args: Any, **options: Any) -> Any:
        return init(*args, **options | {"mode": "disabled"})


@after_import("vllm")
def doubt_vllm(_: Any) -> None:
    notes.write_once("vllm_imported")


@after_import("vllm.entrypoints.llm")
def stop_at_vllm(vllm: Any) -> None:
    def stop(*args: Any, **kwargs: Any) -> None:
        notes.write_once("vllm")
        sys.exit(1)

    vllm.LLM.__init__ = stop


def build_nothing(builder: Any) -> None:
    """DeepSpeed compiles its optimizers when it first needs them. They work in place, so they change no memory."""
    builder.installed_cuda_version = lambda *_: tuple(map(int, sys.modules["torch"].version.cuda.split(".")[:2]))

    @around(builder.OpBuilder, "load")
    def load(build: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        return DoesNothing() if self.name.startswith(("cpu_", "fused_")) else build(self, *args, **kwargs)


class DoesNothing:
    """A mock would keep its arguments, and so their memory."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: 0


after_import("deepspeed.ops.op_builder.builder")(build_nothing)
