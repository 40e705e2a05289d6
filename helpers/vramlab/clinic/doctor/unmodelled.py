"""What a run may use that the formulas do not cover. It is named, and never priced as something else."""

import re
from typing import NamedTuple

from .models import Model, is_vision
from .readers import names
from .readers.evidence import Evidence

_PREFERENCES = r"dpo|kto|orpo|simpo|cpo|ipo"
_SAMPLING = r"ppo|grpo|rloo|gspo"
_PER_TOKEN = ("activations", "attention", "logits")


class Unmodelled(NamedTuple):
    name: str
    effect: str
    matters: bool = True  # False when the estimate stays close
    shrinks: tuple[str, ...] = ()  # the parts that may be smaller than the formulas say
    is_quantized: bool = False
    is_the_model: bool = False


def find_unmodelled(evidence: Evidence, model: Model | None) -> list[Unmodelled]:
    settings, found = evidence.settings, list[Unmodelled]()
    name, optimizer = model.name.lower() if model else "", settings.word(*names.OPTIMIZER)
    aims = " ".join(settings.word(key) for key in ("stage", "rl", "rlhf_type")) + " " + evidence.command.lower()
    aims = re.sub(r"--\S+ \S+", "", aims)
    classes = re.findall(rf"(?i)\b({_PREFERENCES}|{_SAMPLING}|reward)_?(?:Trainer|Config)\b", evidence.text)
    aims += " ".join(
        ["", *classes, *re.findall(r"\b(?:DPO|KTO|ORPO|PPO|GRPO)\b", evidence.description) * (not aims.strip())]
    )
    if aim := re.search(rf"(?<![a-z])(?:({_PREFERENCES})|({_SAMPLING})|rm|reward)(?![a-z])", aims.lower()):
        effect = "It runs a chosen and a rejected answer for each row, and often a reference model, so expect double."
        if aim[2]:
            effect = "It also generates, and holds further models or an inference engine on the card."
        shrinks = () if aim[1] or aim[2] else ("logits",)
        found.append(Unmodelled(aim[0].upper() if aim[1] or aim[2] else "Reward modelling", effect, shrinks=shrinks))
    if is_vision(name) or "image_max_pixels" in settings or evidence.mentions(r"\bvision_tower\(|self\.visual\("):
        effect = "Each image adds hundreds of tokens and a vision tower's activations. Lower the pixels first."
        found.append(Unmodelled("A vision model", effect, is_the_model=True))
    methods = f"{name} {settings.word('quantization_method', 'config.quantization_config.quant_method')}"
    packed = re.search(
        r"gptq|awq|aqlm|gguf|hqq|eetq|exl2|fp8|(?<![a-z])int4", methods + " gptq" * bool(settings.switch("gptq"))
    )
    if packed and (packed[0] in name or settings.all(*names.BITS, "gptq", "config.quantization_config.quant_method")):
        effect = "Its kernels keep other buffers than bitsandbytes' do."
        found.append(
            Unmodelled(f"{packed[0].upper()} quantization", effect, is_quantized=True, is_the_model=packed[0] in name)
        )
    for method in ("GaLore", "APOLLO", "BAdam", "LOMO", "Muon", "Adam_mini"):
        if settings.switch(f"use_{method.lower()}") or method.lower() in optimizer:
            found.append(Unmodelled(method, "It keeps less state than AdamW.", shrinks=("gradients", "optimizer")))
    if settings.switch("use_unsloth") or evidence.mentions(
        r"Fast(?:Language|Vision)?Model|import unsloth|unsloth(?:_zoo|[/\\](?:models|kernels)|:? \d{4}\.)|(?:with|using|in) unsloth(?!/)"
    ):
        effect = "Its kernels keep fewer activations and logits than transformers' do."
        found.append(Unmodelled("Unsloth", effect, shrinks=_PER_TOKEN))
    if any(
        settings.count(key) not in (None, 1)
        for key in (
            "tensor_parallel_size",
            "sequence_parallel_size",
            "context_parallel_size",
            "sequence_parallel_degree",
            "pipeline_model_parallel_size",
            "tensor_model_parallel_size",
        )
    ):
        found.append(
            Unmodelled(
                "Tensor or sequence parallelism",
                "It divides more than ZeRO does.",
                shrinks=("weights", "gradients", "optimizer", *_PER_TOKEN),
            )
        )
    if model and model.obstacle and not any(thing.is_the_model for thing in found):
        effect = f"It is {model.obstacle}; the formulas know dense Llama, Mistral, Qwen2 and Qwen3 models."
        found.append(Unmodelled(model.name, effect, is_the_model=True))

    offloads = settings.any_on("activation_offloading", "use_unsloth_gc") or "offload" in settings.word(
        "gradient_checkpointing"
    )
    near = {
        "Offloading activations": (offloads, "The layers' saved inputs go to host RAM, so the bar is a little high."),
        "4-bit AdamW": ("4bit" in optimizer, "It is priced as 8-bit AdamW, which keeps twice the state."),
        "Lion": ("lion" in optimizer, "It is priced as AdamW, which keeps twice the state."),
        "DoRA": (settings.any_on("use_dora", "peft_use_dora"), "It is priced as LoRA, and needs more."),
    }
    return found + [Unmodelled(what, effect, matters=False) for what, (applies, effect) in near.items() if applies]
