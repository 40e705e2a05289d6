"""Writes settings the way the user wrote theirs: as flags, as YAML or as Python."""

import json
from collections.abc import Mapping

from .readers import names
from .run import Run
from .trainers import AXOLOTL, LLAMA_FACTORY, TRL

# A script may have its own name for these.
_OWN_NAMES = {
    "per_device_train_batch_size": names.BATCH,
    "max_length": (*names.LENGTH, *names.SOURCE_LENGTH),
    "lora_r": names.RANK,
    "dtype": names.DTYPE,
    "gradient_checkpointing": names.CHECKPOINTING[:2],
    "use_peft": names.USES_LORA[:3],
    "attn_implementation": ("attn_implementation",),
    "load_in_4bit": ("load_in_4bit", "use_4bit"),
    "lora_dropout": ("lora_dropout",),
}
# These are no arguments of Trainer's, so a script sets them in its code.
_IN_CODE = {
    "dtype": "from_pretrained(..., {name}=torch.{value})",
    "attn_implementation": 'from_pretrained(..., attn_implementation="{value}")',
    "load_in_4bit": 'BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")',
    "use_bnb_nested_quant": "bnb_4bit_use_double_quant=True",
    "use_peft": "get_peft_model(model, LoraConfig(...))",
    "lora_r": "LoraConfig(r={value})",
    "lora_dropout": "LoraConfig(lora_dropout={value})",
    "lora_modules_to_save": "LoraConfig(modules_to_save=None)",
}


def spelt(run: Run, values: Mapping[str, object]) -> list[str]:
    """One entry for each setting. A value of `None` or an empty list removes it."""
    settings, trainer = run.evidence.settings, run.trainer.name
    written = [given.kind for given in settings.all(*names.BATCH, *names.LENGTH, *names.MODEL[:2], *names.METHOD[:2])]
    style = next((kind for kind in written if kind in ("command", "YAML", "Python")), "Python")
    if trainer in (LLAMA_FACTORY, AXOLOTL) and style != "command":
        style = "YAML"
    lines = []
    for key, value in values.items():
        own = [g for g in settings.all(*_OWN_NAMES.get(key, ())) if g.kind != "description" and "." not in g.name]
        name = own[0].name if own and trainer not in (LLAMA_FACTORY, AXOLOTL) else key
        has_flag = style != "Python" and (bool(own) or trainer in (LLAMA_FACTORY, AXOLOTL, TRL))
        if value is None:
            lines.append(f"remove {name}")
        elif key in _IN_CODE and not has_flag:
            name = "torch_dtype" if key == "dtype" and run.trainer.is_before_5 else name
            lines.append(_IN_CODE[key].format(name=name, value=value))
        elif value == []:
            lines.append(f"remove {name}")
        elif style == "command":
            lines.append(f"--{name} {value}")
        elif style == "YAML":
            lines.append(f"{name}: {value if isinstance(value, str) else json.dumps(value)}")
        else:
            lines.append(f"{name}={json.dumps(value) if isinstance(value, str) else value}")
    return lines
