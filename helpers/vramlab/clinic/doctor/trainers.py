"""Which trainer the run used, and what that trainer does where its settings are silent."""

from dataclasses import dataclass
from typing import Any

from .readers.evidence import Evidence

LLAMA_FACTORY, AXOLOTL, TRL, TRANSFORMERS = "LLaMA-Factory", "axolotl", "TRL", "transformers"
_READ_FROM = {LLAMA_FACTORY: "0.9", AXOLOTL: "0.18", TRL: "1.20", TRANSFORMERS: "5"}  # the sources of the defaults


@dataclass(frozen=True, kw_only=True)
class Trainer:
    name: str
    version: tuple[int, ...] | None
    is_known: bool  # False for a script that may not use Trainer at all
    is_old: bool  # of the time before transformers 4.36, which made SDPA the default
    is_before_5: bool  # transformers 4, which loads in fp32 unless told otherwise
    defaults: dict[str, Any]

    @property
    def label(self) -> str:
        """Whose defaults these are."""
        if not self.is_known:
            return "a typical script"
        if self.version:
            return f"{self.name} {'.'.join(map(str, self.version))}"
        if self.name == TRL and not self.defaults["checkpointing"]:
            return "TRL before 0.22"
        if self.name == TRL and self.defaults["loss"] == "standard":
            return "TRL before 1.7"
        if self.is_old or (self.name == TRANSFORMERS and self.is_before_5):
            return "transformers 4" if self.name == TRANSFORMERS else f"an early {self.name}"
        return f"{self.name} {_READ_FROM[self.name]}"


def find_trainer(evidence: Evidence) -> Trainer:
    settings, failure, name = evidence.settings, evidence.failure, _name(evidence)
    version = evidence.versions.get((name or TRANSFORMERS).lower().replace("-", ""))
    library = evidence.versions.get("transformers")
    is_old = library < (4, 36) if library else bool(failure and failure.is_old)
    has_old_names = any(key in settings for key in ("evaluation_strategy", "torch_dtype", "max_seq_length"))
    is_before_5 = library < (5,) if library else is_old or has_old_names
    defaults: dict[str, Any] = {
        "method": "full",
        "lora_rank": 8,
        "lora_targets": ("q_proj", "v_proj"),  # peft's choice for these families
        "lora_dropout": 0.0,
        "double_quant": False,
        "optimizer": "adamw" if is_old else "adamw_fused",
        "batch_size": 8 if name else 1,
        "seq_len": None,  # nothing truncates
        "checkpointing": False,
        "loss": "standard",
        "mixed": False,
    }
    if name == LLAMA_FACTORY:
        is_early = is_old or evidence.mentions(r"train_bash\.py|llmtuner") or (version or (1,)) < (0, 9)
        defaults |= {"method": "lora", "lora_targets": "all-linear", "double_quant": True, "checkpointing": True}
        defaults["seq_len"] = 1024 if is_early else 2048
    elif name == AXOLOTL:
        defaults |= {"batch_size": 1, "seq_len": 512, "mixed": True, "double_quant": True}
    elif name == TRL:
        # Without a version, the name of the length gives the age. A run that died gets the heavier loss.
        age = version or ((0, 15) if is_old or "max_seq_length" in settings else (1, 6) if failure else (1, 20))
        defaults |= {"seq_len": 1024, "mixed": age >= (0, 19), "checkpointing": age >= (0, 22)}
        defaults["loss"] = "chunked" if age >= (1, 7) else "standard"
        if "a command" in evidence.kinds or "YAML" in evidence.kinds:
            defaults |= {"lora_rank": 16, "lora_dropout": 0.05}
    if evidence.mentions(r"FastLanguageModel|unsloth[/\\]models"):
        defaults |= {"checkpointing": True, "method": "lora"}
    return Trainer(
        name=name or TRANSFORMERS,
        version=version,
        is_known=bool(name),
        is_old=is_old,
        is_before_5=is_before_5,
        defaults=defaults,
    )


def _name(evidence: Evidence) -> str | None:
    def has(*keys: str) -> bool:
        return any(key in evidence.settings and evidence.settings[key].kind != "description" for key in keys)

    if has("finetuning_type") or evidence.mentions(r"llama[ _-]?factory|llmtuner|train_bash\.py"):
        return LLAMA_FACTORY
    if has("sequence_len", "sample_packing", "lora_target_linear") or evidence.mentions(r"\baxolotl"):
        return AXOLOTL
    if has("base_model") and has("adapter", "micro_batch_size") and "YAML" in evidence.kinds and not has("cutoff_len"):
        return AXOLOTL
    if has("model_name_or_path") and has("cutoff_len", "lora_target", "quantization_bit", "template"):
        return LLAMA_FACTORY
    if evidence.mentions(
        r"\btrl(?: +(?:sft|[a-z]{1,3}[pt]o)\b|[/\\.](?:scripts|trainer)| import)|(?:SFT|DPO|GRPO)(?:Trainer|Config)"
    ):
        return TRL
    if has("use_peft") and has("model_name_or_path") and evidence.settings["use_peft"].kind in ("command", "YAML"):
        return TRL
    is_trainer = has("per_device_train_batch_size", "output_dir", "num_train_epochs")
    return TRANSFORMERS if is_trainer or evidence.mentions(r"TrainingArguments|transformers[/\\]trainer") else None
