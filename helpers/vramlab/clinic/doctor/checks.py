"""Settings that are invalid, ignored or useless, whatever the card."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from ...units import size
from .findings import Finding, Weight
from .readers import names
from .run import Run
from .trainers import AXOLOTL, LLAMA_FACTORY

_OFTEN_MISSPELT = ["per_device_train_batch_size", "gradient_accumulation_steps", "gradient_checkpointing", "cutoff_len"]
_OFTEN_MISSPELT += ["quantization_bit", "finetuning_type", "model_name_or_path", "micro_batch_size", "sequence_len"]
_NOT_LLAMA_FACTORYS = {"load_in_4bit": "quantization_bit", "load_in_8bit": "quantization_bit"}
_NOT_LLAMA_FACTORYS |= {"max_seq_length": "cutoff_len", "model_max_length": "cutoff_len", "max_length": "cutoff_len"}
_Problem = tuple[str, str, int]  # a title, the detail and the lesson


def setting_findings(run: Run) -> list[Finding]:
    # A run that got as far as running out of memory was not stopped by its settings.
    invalid = Weight.UNKNOWN if run.died else Weight.CANNOT_START
    ignored = [*_ignored(run), *_allocator(run)]
    return [
        *(Finding("invalid_setting", *problem, invalid) for problem in (*_invalid(run), *_clashes_with_deepspeed(run))),
        *(Finding("ignored_setting", *problem, Weight.NOTED) for problem in ignored),
        *(Finding("ignored_setting", *problem, Weight.USELESS) for problem in _useless_sharding(run)),
        *(
            Finding(
                "unsupported",
                f"{thing.name} is not modelled",
                thing.effect,
                12,
                Weight.NOT_MODELLED if thing.matters else Weight.NOTED,
            )
            for thing in run.unmodelled
        ),
    ]


def _written(run: Run, *keys: str) -> list[str]:
    """Those of these keys that the user set in a command or a YAML file."""
    return [given.name for given in run.evidence.settings.all(*keys) if given.kind in ("command", "YAML")]


def _invalid(run: Run) -> Iterator[_Problem]:
    settings, setup, card = run.evidence.settings, run.setup, run.setup.card
    for key in _written(run, *names.SWITCHES):
        value = str(settings[key].value)
        if not re.fullmatch(r"(?i)true|false|[01tfyn]|auto|offload\w*|unsloth|full_layer|[<${].*", value):
            hint = (
                " For weights and state in bf16 too, use pure_bf16."
                if key == "bf16" and run.trainer.name == LLAMA_FACTORY
                else ""
            )
            yield f"{key} {value[:30]} is not valid", f"It takes true or false.{hint}", 1 if "16" in key else 12
    for key in _written(run, *names.BATCH[:2], *names.LENGTH[:3], *names.RANK[:2], names.ACCUMULATION[0]):
        if not settings.count(key) and not re.match(r"auto|[<${\[]|\w*[a-z]", str(settings[key].value).lower()):
            yield f"{key} {str(settings[key].value)[:30]} is not valid", "It takes a whole number from 1 up.", 12
    for key in _written(run, *(key for key in list(settings)[:2000] if key not in names.KNOWN)):
        if meant := get_close_matches(key, _OFTEN_MISSPELT, n=1, cutoff=0.92):
            yield f"{key} is not a setting", f"Did you mean {meant[0]}?", 12
    if settings.switch("bf16") and settings.switch("fp16"):
        yield (
            "bf16 and fp16 are both on",
            "Trainer refuses that. Keep bf16 on an A100, an RTX 30 or later, and fp16 before them.",
            1,
        )
    if card and not card.has_bf16 and settings.any_on("bf16", "pure_bf16"):
        yield (
            f"A {card.name} has no bf16",
            "It is refused, or emulated slowly and without fused attention. Use fp16.",
            1,
        )
    if card and not card.has_flash_attention and run.asks_for_flash:
        yield f"FlashAttention-2 does not run on a {card.name}", "Use sdpa, which has a fused kernel there.", 6
    if setup.method != "lora" and (
        _written(run, *names.BITS[:1]) or settings.any_on(*names.FOUR_BITS, *names.EIGHT_BITS)
    ):
        yield "Quantized weights cannot be trained", "Quantization needs LoRA. It is priced here without.", 4
    if setup.quantization == "int8" and setup.sharding in ("zero3", "fsdp"):
        yield "8-bit weights cannot be sharded", "Use 4 bits with FSDP, or ZeRO-2.", 8
    if run.trainer.name == AXOLOTL and settings.word("adapter") == "qlora" and not settings.switch("load_in_4bit"):
        yield "adapter: qlora needs load_in_4bit: true", "axolotl refuses the one without the other.", 4
    if run.trainer.name != LLAMA_FACTORY:
        return
    if settings.switch("pure_bf16") and setup.sharding == "zero3":
        yield "pure_bf16 is refused with ZeRO-3", "Use bf16.", 8
    if _written(run, "deepspeed") and re.match(r"python[\d.]* (?!-m)", run.evidence.command):
        yield "DeepSpeed is refused under plain python", "Start with FORCE_TORCHRUN=1 llamafactory-cli train.", 8
    if "train_bash.py" in run.evidence.command and not run.died:
        yield "src/train_bash.py was removed in May 2024", "Use llamafactory-cli train.", 12


def _clashes_with_deepspeed(run: Run) -> Iterator[_Problem]:
    settings = run.evidence.settings
    pairs = {
        "train_micro_batch_size_per_gpu": ("per_device_train_batch_size", None),
        "gradient_accumulation_steps": ("gradient_accumulation_steps", None),
        "optimizer.lr": ("learning_rate", 5e-5 if _written(run, *names.MODEL) and run.trainer.is_known else None),
        "bf16.enabled": ("bf16", None),
        "fp16.enabled": ("fp16", None),
    }
    for key, (own, default) in pairs.items():
        theirs = settings.get(f"deepspeed.{key}")
        value = settings[own].value if own in settings and settings[own].kind != "description" else default
        if (
            theirs
            and isinstance(theirs.value, int | float)
            and isinstance(value, int | float)
            and theirs.value != value
        ):
            whose = own if own in settings else f"the default {own}"
            yield (
                f"DeepSpeed's {key} of {theirs.value} clashes with {whose} of {value}",
                'Trainer refuses that. Write "auto" in the JSON.',
                8,
            )


def _ignored(run: Run) -> Iterator[_Problem]:
    evidence, settings, setup = run.evidence, run.evidence.settings, run.setup
    for key, values in evidence.repeated.items():
        listed = " and ".join(str(value)[:30] for value in values[-3:])
        yield f"--{key} is given more than once ({listed})", "Only the last counts.", 12
    if evidence.broken_after:
        detail = (
            "A backslash is missing there, or a comment follows it. The later flags are read here as if it were mended."
        )
        yield f"A shell would end the command after {evidence.broken_after}", detail, 12
    idle = _written(run, "quantization_method", "quantization_type", "double_quantization", "bnb_4bit_quant_type")
    is_quantized = setup.quantization or setup.method != "lora" or any(thing.is_quantized for thing in run.unmodelled)
    if not is_quantized and (idle or evidence.mentions(r"qlora\w{0,20}\.(?:sh|ya?ml)\b")) and run.trainer.is_known:
        switch = "quantization_bit 4" if run.trainer.name == LLAMA_FACTORY else "load_in_4bit"
        title = f"{idle[0]} does nothing alone" if idle else "The script is named for QLoRA, but nothing quantizes"
        yield title, f"That takes {switch}.", 4
    if re.match("auto|balanced", settings.word("device_map")) and run.pooled == 1 and setup.n_gpus > 1:
        yield (
            "device_map='auto' does not go with one process a card",
            "Each process spreads its own copy over every card. Leave it out.",
            8,
        )
    if settings.word("deepspeed.offload_param.device", "offload_param_device") in (
        "cpu",
        "nvme",
    ) and setup.sharding in ("zero1", "zero2"):
        yield "offload_param does nothing before stage 3", "Only ZeRO-3 moves the weights.", 8
    if run.trainer.name != LLAMA_FACTORY:
        return
    if (
        _written(run, "gradient_checkpointing")
        and settings.switch("gradient_checkpointing") is False
        and setup.checkpointing
    ):
        yield (
            "gradient_checkpointing false does not turn it off",
            "LLaMA-Factory's switch is disable_gradient_checkpointing.",
            7,
        )
    for key in _written(run, *_NOT_LLAMA_FACTORYS):
        if _NOT_LLAMA_FACTORYS[key] not in settings:
            yield f"{key} is not how LLaMA-Factory sets that", f"Use {_NOT_LLAMA_FACTORYS[key]}.", 12
    if settings.switch("use_llama_pro") and not (run.model and "pro" in run.model.name.lower()):
        detail = f"It trains only {setup.trainable_layers} evenly spaced layers, LoRA included, and is meant for block-expanded checkpoints."
        yield "use_llama_pro is not a memory switch", detail, 3


def _useless_sharding(run: Run) -> Iterator[_Problem]:
    setup, price = run.setup, run.price()
    name = str(setup.sharding).upper().replace("ZERO", "ZeRO-")
    state = f" ({size(price.state)})" if price and price.report and not setup.offload else ""
    if setup.sharding and setup.n_gpus == 1 and "n_gpus" not in run.assumed and not setup.offload:
        yield f"{name} on one GPU saves nothing", "There is nobody to share with. Only offload moves anything.", 8
    elif setup.method == "lora" and not setup.modules_to_save and run.model:
        if setup.offload == "optimizer":
            yield (
                "Offloading LoRA's optimizer saves almost nothing",
                "The adapters' state is small, and the weights stay on the card.",
                8,
            )
        elif setup.sharding in ("zero1", "zero2"):
            yield (
                f"{name} hardly helps LoRA",
                f"It divides only the adapters' gradients and state{state}, not the weights.",
                8,
            )


def _allocator(run: Run) -> Iterator[_Problem]:
    settings, failure = run.evidence.settings, run.failure
    options = settings.text(*names.ALLOCATOR)
    if "=" in options or re.search(r"expandable_segments:(?!True|False)|max_split_size_mb:1?\d\b", options):
        yield (
            f"PyTorch cannot read {options[:60]}",
            "Write expandable_segments:True, or max_split_size_mb:128 (20 at least).",
            11,
        )
    elif "max_split_size_mb" in options:
        spare = (
            f" Only {size(failure.unallocated)} was unused."
            if failure and failure.unallocated is not None and failure.unallocated < (failure.tried or 0)
            else ""
        )
        is_replaced = (
            run.trainer.name == LLAMA_FACTORY and run.setup.n_gpus > 1 and "llamafactory-cli" in run.evidence.command
        )
        replaced = " On several GPUs, llamafactory-cli replaces it from 0.9.3 on." * is_replaced
        yield (
            "max_split_size_mb makes no tensor smaller",
            f"It only keeps large free blocks whole.{spare}{replaced}",
            11,
        )
    if "pythonmalloc" in settings:
        yield "PYTHONMALLOC has nothing to do with GPU memory", "It chooses the allocator for Python's own objects.", 11
    if (
        run.died
        and run.setup.batch_size == 1
        and run.evidence.says(r"(?:rais|increas|doubl)\w+ (?:the |gradient )*accumulation|accumulation from")
    ):
        yield (
            "More accumulation frees nothing",
            "It helps only by letting you lower the batch size, and that is 1 already.",
            7,
        )
