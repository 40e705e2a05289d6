"""Menus, sliders and tick boxes for the fields of a `Setup`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import ipywidgets as widgets

from ..catalog import hub_id, model_label, team_model_names
from ..errors import SetupError, did_you_mean
from ..gpus import gpu_names
from ..settings import CHOICES, Setup

_MODELS = ["SmolLM2-135M", "Llama-3.2-1B-Instruct", "Llama-3.2-3B", "Llama-2-7B", "Mistral-7B-v0.1", "Qwen2.5-7B"]
_MODELS += ["Llama-3-8B", "Qwen3-8B", "Qwen2.5-32B", "Qwen3-32B", "Llama-3.1-70B"]
_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")


def _menu(field: str, none: str = "off") -> dict[str, Any]:
    return {choice or none: choice for choice in CHOICES[field]}


def _model_menu() -> dict[str, str]:
    return {name: hub_id(name) for name in [*_MODELS, *map(model_label, team_model_names())]}


def _gpu_menu() -> dict[str, str]:
    return {name: name for name in gpu_names()}


# A field's caption, and its values: numbers make a slider, a dict of names a menu, and None a tick box.
# The first two are functions, because the team's file may change while a notebook is open.
CONTROLS: dict[str, tuple[str, Any]] = {
    "model": ("Model", _model_menu),
    "gpu": ("GPU", _gpu_menu),
    "layers": ("Layers kept", {"all": None, **{f"first {n}": n for n in (1, 2, 4, 8)}}),
    "method": ("Method", {"LoRA": "lora", "freeze": "freeze", "full": "full"}),
    "trainable_layers": ("Layers trained", {"default": None, **{f"last {n}": n for n in (1, 2, 4, 8, 16)}}),
    "lora_rank": ("LoRA rank", [2**power for power in range(10)]),
    "lora_targets": (
        "LoRA on",
        {"all linear layers": "all-linear", "attention": _ATTENTION, "q and v": _ATTENTION[::2]},
    ),
    "lora_dropout": ("LoRA dropout", {"0": 0.0, "0.05": 0.05}),
    "modules_to_save": (
        "Also train",
        {"nothing": (), "head": ("lm_head",), "embedding and head": ("embed_tokens", "lm_head")},
    ),
    "dtype": ("Load as", _menu("dtype")),
    "autocast": ("Autocast", _menu("autocast")),
    "trainable_dtype": ("Train as", _menu("trainable_dtype", "default")),
    "quantization": ("Quantization", _menu("quantization")),
    "double_quant": ("Double quantization", None),
    "prepare_kbit": ("Prepare for k-bit training", None),
    "optimizer": ("Optimizer", _menu("optimizer")),
    "batch_size": ("Batch size", [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64]),
    "seq_len": ("Tokens a row", [128, 256, 512, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 32768]),
    "grad_accumulation": ("Accumulation", [1, 2, 4, 8, 16, 32, 64]),
    "padded": ("Padded rows", None),
    "attention": ("Attention", _menu("attention")),
    "checkpointing": ("Checkpointing", None),
    "loss": ("Loss", _menu("loss")),
    "keep_logits": ("Loop keeps the logits", None),
    "n_gpus": ("GPUs", [1, 2, 4, 8, 16, 32, 64]),
    "sharding": (
        "Sharding",
        {"none (DDP)": None, "ZeRO-1": "zero1", "ZeRO-2": "zero2", "ZeRO-3": "zero3", "FSDP": "fsdp"},
    ),
    "offload": ("Offload", {"none": None, "optimizer": "optimizer", "optimizer and weights": "all"}),
}


def look(width: int = 343) -> dict[str, Any]:
    return {"style": {"description_width": "100px"}, "layout": {"width": f"{width}px"}}


class Controls(dict[str, Any]):
    """One widget for each of `fields`, able to show each of `setups`. `on_change` is called when a person moves one."""

    def __init__(self, fields: Iterable[str], setups: Collection[Setup], on_change: Callable[[], None]) -> None:
        if not setups or any(setup.gpu is None for setup in setups):
            raise SetupError("A widget needs at least one setup, and each must name a GPU, as in gpu='A100-80GB'.")
        for field in set(fields) - CONTROLS.keys():
            raise SetupError(f"No control for {field!r}.{did_you_mean(field, CONTROLS)} Use {', '.join(CONTROLS)}.")
        super().__init__({field: _widget(field, [_shown(setup, field) for setup in setups]) for field in fields})
        self.show(next(iter(setups)))
        for widget in self.values():
            widget.observe(lambda _: None if self._is_busy else on_change(), "value")

    def show(self, setup: Setup) -> None:
        """Move the widgets to this setup, which also supplies the fields that have no widget."""
        self._base, self._is_busy = setup, True
        for field, widget in self.items():
            names = {choice: name for name, choice in getattr(widget, "choices", {}).items()}
            widget.value = names.get(_shown(setup, field), _shown(setup, field))
        self._is_busy = False

    @property
    def setup(self) -> Setup:
        return self._base.replace(
            **{field: w.choices[w.value] if hasattr(w, "choices") else w.value for field, w in self.items()}
        )


def _shown(setup: Setup, field: str) -> Any:
    return hub_id(setup.model) if field == "model" else getattr(setup, field)


def _widget(field: str, needed: list[Any]) -> Any:
    caption, values = CONTROLS[field]
    if values is None:
        return widgets.Checkbox(description=caption, **look())
    if isinstance(values, list):
        options = [(f"{value:,}", value) for value in sorted({*values, *needed})]
        return widgets.SelectionSlider(options=options, description=caption, continuous_update=False, **look())
    choices = values() if callable(values) else dict(values)
    for value in needed:
        if value not in choices.values():
            name = model_label(value) if field == "model" else str(value)
            choices[f"{name} (yours)" if name in choices else name] = value
    menu = widgets.Dropdown(options=list(choices), description=caption, **look())
    menu.choices = choices  # a menu cannot hold None itself: that means "nothing selected"
    return menu
