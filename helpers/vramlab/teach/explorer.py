"""The widget that ends each lesson: a few controls, and the estimate drawn against a card's limit."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from ..catalog import hub_id, model_label
from ..drawing.bars import bars
from ..drawing.style import Picture
from ..errors import SetupError, VramLabError, did_you_mean
from ..formulas import estimate
from ..gpus import gpu_names
from ..settings import Setup
from ..units import size

_MODELS = [
    "SmolLM2-135M",
    "Llama-3.2-1B-Instruct",
    "Llama-3.2-3B",
    "Llama-2-7B",
    "Mistral-7B-v0.1",
    "Qwen2.5-7B",
]
_MODELS += ["Llama-3-8B", "Qwen3-8B", "Qwen2.5-32B", "Llama-3.1-70B"]

# A field's caption, and its values: numbers make a slider, a dict of names a menu, and None a tick box.
_CONTROLS: dict[str, tuple[str, Any]] = {
    "model": ("Model", {name: hub_id(name) for name in _MODELS}),
    "gpu": ("GPU", {name: name for name in gpu_names()}),
    "method": ("Method", {"LoRA": "lora", "freeze": "freeze", "full": "full"}),
    "lora_rank": ("LoRA rank", [2**power for power in range(10)]),
    "lora_targets": ("LoRA on", {"all linear layers": "all-linear", "q and v": ("q_proj", "v_proj")}),
    "lora_dropout": ("LoRA dropout", {"0": 0.0, "0.05": 0.05}),
    "dtype": ("Load as", {name: name for name in ("fp32", "bf16", "fp16")}),
    "autocast": ("Autocast", {"off": None, "bf16": "bf16", "fp16": "fp16"}),
    "batch_size": ("Batch size", [1, 2, 3, 4, 6, 8, 12, 16, 32, 64]),
    "seq_len": (
        "Tokens a row",
        [128, 256, 512, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 32768],
    ),
    "attention": ("Attention", {name: name for name in ("sdpa", "eager", "sdpa_math", "flash_attention_2")}),
    "checkpointing": ("Checkpointing", None),
    "padded": ("Padded rows", None),
    "n_gpus": ("GPUs", [1, 2, 4, 8, 16, 32, 64]),
    "sharding": ("Sharding", {"none (DDP)": None, "ZeRO-1": "zero1", "ZeRO-2": "zero2", "ZeRO-3": "zero3"}),
    "offload": ("Offload", {"none": None, "optimizer": "optimizer", "optimizer and weights": "all"}),
}
_OWN = "(your own settings)"


class Explorer(widgets.VBox):
    """Controls for the model, the GPU and each of `fields`. `presets` are named setups to start from."""

    def __init__(self, presets: Mapping[str, Setup], fields: Sequence[str]) -> None:
        if not presets or any(not isinstance(setup.gpu, str) for setup in presets.values()):
            raise SetupError("An Explorer needs at least one preset, and each must name a GPU from gpu_names().")
        for field in set(fields) - _CONTROLS.keys():
            raise SetupError(f"No control for {field!r}.{did_you_mean(field, _CONTROLS)} Use {', '.join(_CONTROLS)}.")
        self.presets = {name: setup.replace(model=hub_id(setup.model)) for name, setup in presets.items()}
        self.controls = {field: self._control(field) for field in dict.fromkeys(["model", "gpu", *fields])}
        self.preset_menu = widgets.Dropdown(options=[*presets, _OWN], description="Start from", **_look(690))
        self.view = widgets.HTML()
        self._base, self._is_busy = next(iter(self.presets.values())), False
        wrapped = widgets.Box(list(self.controls.values()), layout={"flex_flow": "row wrap", "max_width": "720px"})
        super().__init__([self.preset_menu, wrapped, self.view])
        self.preset_menu.observe(self._preset_chosen, "value")
        for control in self.controls.values():
            control.observe(self._control_moved, "value")
        self._preset_chosen()

    @property
    def setup(self) -> Setup:
        """The setup that the controls describe."""
        return self._base.replace(**{field: _value(control) for field, control in self.controls.items()})

    def __repr__(self) -> str:
        return "[Widget] Run this notebook to move the controls. The figure above shows the presets."

    def _control(self, field: str) -> Any:
        caption, values = _CONTROLS[field]
        needed = [getattr(setup, field) for setup in self.presets.values()]
        if values is None:
            return widgets.Checkbox(description=caption, **_look(343))
        if isinstance(values, list):
            options = [(f"{value:,}", value) for value in sorted({*values, *needed})]
            return widgets.SelectionSlider(options=options, description=caption, continuous_update=False, **_look(343))
        name = model_label if field == "model" else str
        choices = {**values, **{name(value): value for value in needed if value not in values.values()}}
        menu = widgets.Dropdown(options=list(choices), description=caption, **_look(343))
        menu.choices = choices  # a menu cannot hold None itself: that means "nothing selected"
        return menu

    def _preset_chosen(self, _: object = None) -> None:
        if self.preset_menu.value not in self.presets:
            return
        self._base, self._is_busy = self.presets[self.preset_menu.value], True
        for field, control in self.controls.items():
            value = getattr(self._base, field)
            names = {choice: name for name, choice in getattr(control, "choices", {}).items()}
            control.value = names.get(value, value)
        self._is_busy = False
        self._redraw()

    def _control_moved(self, _: object) -> None:
        if not self._is_busy:
            self.preset_menu.value = _OWN
            self._redraw()

    def _redraw(self) -> None:
        try:
            self.view.value = _picture(self.setup).as_html()
        except VramLabError as error:
            self.view.value = (
                f'<p role="alert" style="max-width:700px"><b>Not possible.</b> {html.escape(str(error))}</p>'
            )


def _look(width: int) -> dict[str, Any]:
    return {"style": {"description_width": "95px"}, "layout": {"width": f"{width}px"}}


def _value(control: Any) -> Any:
    return control.choices[control.value] if hasattr(control, "choices") else control.value


def _picture(setup: Setup) -> Picture:
    report = estimate(setup)
    outcome = {"fits": "fits", "tight": "may or may not fit", "oom": "does not fit"}[str(report.verdict)]
    needs = f"over {size(report.peak_bytes)}" if report.verdict == "oom" else f"about {size(report.process_bytes or 0)}"
    title = f"{model_label(setup.model)} {outcome} on {report.device}: it needs {needs}"
    label = f"{setup.method}, {setup.dtype}\n{setup.batch_size} × {setup.seq_len:,} tokens"
    return bars({label: report}, title, note=" ".join([f"Attention kernel: {report.kernel}.", *report.warnings]))
