"""From a trainer's settings to `Setup`'s fields, keeping track of what was stated and what is assumed."""

import re
from typing import Any

from ...gpus import Gpu
from ...shapes import Shape
from .models import Model
from .readers import names
from .readers.evidence import Evidence
from .trainers import AXOLOTL, LLAMA_FACTORY, TRL, Trainer

UNCAPPED_LENGTH = 1024  # what is priced when nothing says how long the rows are
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_FUSED = dict.fromkeys(["c_attn", "w_pack", "query_key_value", "qkv_proj", "wqkv"], _PROJECTIONS[:3])
_TABLES = {"embed_tokens": "embed_tokens", "wte": "embed_tokens", "lm_head": "lm_head", "output_layer": "lm_head"}
_DTYPES = {"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "fp16": "fp16", "half": "fp16"}
_DTYPES |= {"float32": "fp32", "fp32": "fp32", "float": "fp32"}
_KERNELS = {r"fa\d|flash|^true$": "flash_attention_2", r"eager|disabled|off": "eager", r"sdpa|xformers|flex": "sdpa"}


class Fields(dict[str, Any]):
    """Keywords for `Setup`. `assumed` names those that the paste did not give."""

    def __init__(self, evidence: Evidence, trainer: Trainer, model: Model | None, card: Gpu | None) -> None:
        self.evidence, self.settings, self.trainer = evidence, evidence.settings, trainer
        self.half = card.half_dtype if card else "bf16"
        self.assumed: list[str] = []
        shape = model.shape if model else None
        self._quantization(model)
        self._method(shape)
        self._batch()
        self._sharding()
        self._memory_savers()
        self._precision()
        self._attention(shape, card)

    def take(self, field: str, stated: Any, default: Any = None) -> None:
        self[field] = stated if stated is not None else self.trainer.defaults[field] if default is None else default
        self.assumed += [field] * (stated is None)

    def _quantization(self, model: Model | None) -> None:
        settings = self.settings
        bits = re.search(r"(?<!\d)[48](?!\d)", settings.word(*names.BITS))
        is_four = settings.any_on(*names.FOUR_BITS) or settings.word(*names.METHOD) == "qlora"
        is_four |= bool(model and re.search(r"bnb.4bit", model.name.lower()))
        is_eight = settings.any_on(*names.EIGHT_BITS)
        is_written = any(given.kind != "description" for given in settings.all(*names.FOUR_BITS, *names.EIGHT_BITS))
        # "QLoRA" in the description does not quantize a run whose own command is there and does not.
        is_whole = self.trainer.name in (LLAMA_FACTORY, AXOLOTL) and bool(settings.all(*names.METHOD))
        if bits and not ((is_written or is_whole) and settings.all(*names.BITS)[0].kind == "description"):
            is_four, is_eight = bits[0] == "4", bits[0] == "8"
        self["quantization"] = "nf4" if is_four else "int8" if is_eight else None
        if is_four:
            self.take("double_quant", settings.switch(*names.DOUBLE_QUANT))

    def _method(self, shape: Shape | None) -> None:
        settings, facts = self.settings, self.evidence.facts
        word = settings.word(*names.METHOD)
        stated = "lora" if "ora" in word else word if word in ("full", "freeze") else None
        if stated is None and self.trainer.name not in (LLAMA_FACTORY, AXOLOTL):
            is_on = settings.switch(*names.USES_LORA)
            is_described = is_on is not None and settings.all(*names.USES_LORA)[0].kind == "description"
            if settings.any_on(*names.USES_LORA) or ((is_on is None or is_described) and settings.count(*names.RANK)):
                stated = "lora"
            elif is_on is False:
                stated = "full"
        elif stated is None and not settings.all(*names.MODEL) and settings.switch("use_peft") is not None:
            stated = "lora" if settings.switch("use_peft") else "full"
        hinted = self["quantization"] or re.search(r"(?i)lora|peft", self.evidence.command)
        hinted = hinted or self.evidence.mentions(r"peft[/\\]|prepare_model_for_(?:kbit|int8)|PeftModel")
        if "trainable" in facts and (count := facts.get("parameters") or (shape and shape.parameters)):
            hinted = facts["trainable"] < 0.6 * count
        self.take("method", stated, "lora" if hinted else None)
        if self["method"] != "lora":  # checks.py reports the clash
            self.update(quantization=None, double_quant=False)
        if self["method"] == "freeze" or (self["method"] == "lora" and settings.switch("use_llama_pro")):
            layers = abs(n) if type(n := (settings.all(*names.TRAINED_LAYERS) or [(0, 0)])[0][1]) is int else 0
            self.take(
                "trainable_layers",
                min(layers, shape.layers if shape else 1000) or None,
                min(2, shape.layers if shape else 2),
            )
        if self["method"] == "lora":
            self._adapters(shape)

    def _adapters(self, shape: Shape | None) -> None:
        settings = self.settings
        self.take("lora_rank", settings.count(*names.RANK))
        dropout = next((given.value for given in settings.all("lora_dropout")), None)
        self.take("lora_dropout", float(dropout) if type(dropout) in (int, float) and 0 <= dropout < 1 else None)
        listed = [name.split(".")[-1] for name in settings.listed(*names.TARGETS)]
        targets = tuple(dict.fromkeys(p for name in listed for p in _FUSED.get(name, [name]) if p in _PROJECTIONS))
        is_all = settings.switch("lora_target_linear") or {"all", "all-linear", "all_linear"} & set(listed)
        self.take("lora_targets", "all-linear" if is_all or len(targets) == 7 else targets or None)
        saved = [_TABLES.get(name.split(".")[-1]) for name in settings.listed(*names.SAVED)]
        saved += list(_TABLES.values()) * bool(settings.switch("resize_vocab"))
        self["modules_to_save"] = tuple(dict.fromkeys(name for name in saved if name))
        # No adapter of a usual rank is as large as the embedding. A logged count that is says what else trains.
        if shape and not self["modules_to_save"] and (trainable := self.evidence.facts.get("trainable")):
            adapters = self["lora_rank"] * shape.layers * sum(m.inputs + m.outputs for m in shape.linears.values())
            if (tables := (trainable - adapters) / (shape.vocab * shape.hidden)) > 0.85 and tables < 2.6:
                self.take("modules_to_save", None, ("embed_tokens", "lm_head")[-min(2, round(tables)) :])

    def _batch(self) -> None:
        settings = self.settings
        self.take("batch_size", settings.count(*names.BATCH))
        self.take("grad_accumulation", settings.count(*names.ACCUMULATION), 1)
        halves = [settings.count(*half) for half in (names.SOURCE_LENGTH, names.TARGET_LENGTH)]
        # LLaMA-Factory has a max_length too, but that is for generating.
        keys = ("cutoff_len", "seq_len") if self.trainer.name == LLAMA_FACTORY else names.LENGTH
        cap = settings.count(*keys) or sum(filter(None, halves))
        self.take("seq_len", min(cap, 10**7) if cap > 1 else None, self.trainer.defaults["seq_len"] or UNCAPPED_LENGTH)
        is_pretraining = settings.word("stage") == "pt" and settings.switch("packing") is None
        is_packed = is_pretraining or settings.any_on(*names.PACKING) or "run_clm" in self.evidence.command
        is_padded_to_cap = (
            settings.any_on("pad_to_sequence_len", "pad_to_max_length") or settings.word("padding") == "max_length"
        )
        self.is_always_full = is_packed or is_padded_to_cap
        self["padded"] = not is_packed and (self["batch_size"] > 1 or is_padded_to_cap)

    def _sharding(self) -> None:
        settings = self.settings
        file = settings.word("deepspeed", "deepspeed_config_file", "deepspeed_config", "config_file")
        file = re.split(r"[/\\]", file)[-1]
        stage, named = settings.word(*names.STAGE), re.search(r"(?:zero|stage|(?<![a-z])z|ds)[_-]?([0-3])(?!\d)", file)
        devices = [
            settings.word(f"deepspeed.offload_{what}.device", f"offload_{what}_device") in ("cpu", "nvme")
            for what in ("optimizer", "param")
        ]
        devices[0] |= settings.any_on("deepspeed.cpu_offload", "adam_offload")
        fsdp = " ".join(settings.word(key) for key in ("fsdp", "fsdp_sharding_strategy", "fsdp_reshard_after_forward"))
        uses_fsdp = settings.word("distributed_type") == "fsdp" or "fsdp" in file or "shard" in fsdp
        uses_fsdp |= settings.any_on("fsdp", "enable_fsdp", "use_fsdp") or bool(settings.count("fsdp_version"))
        if stage in ("0", "1", "2", "3"):
            self["sharding"] = f"zero{stage}" if stage != "0" else None
        elif uses_fsdp and "no_shard" not in fsdp:
            self["sharding"] = "fsdp"
            devices = [False, "offload" in fsdp or settings.any_on("fsdp_offload_params", "fsdp_cpu_offload")]
        elif named or settings.word("deepspeed") not in ("", "false") or self.evidence.mentions(r"zero[/\\]stage"):
            number = named[1] if named else "3" if self.evidence.mentions(r"zero[/\\](?:stage3|param)") else "2"
            self.take("sharding", None, f"zero{number}")  # the file is not here, so this is from its name
            self["sharding"] = self["sharding"] if number != "0" else None
        else:
            self["sharding"] = None
        if "sharding" in self.assumed and not any(devices) and re.search(r"(?<!no.)(?<!no)offload|cpu", file):
            devices = [True, self["sharding"] == "zero3"]
            self.assumed.append("offload")
        moves_weights = devices[1] and self["sharding"] in ("zero3", "fsdp")
        self["offload"] = "all" if moves_weights else "optimizer" if devices[0] and self["sharding"] else None

    def _memory_savers(self) -> None:
        settings, trainer = self.settings, self.trainer
        calls_kbit = bool(re.search(r"prepare_model_for_(?:kbit|int8)_training(?!\s*[,\n])", self.evidence.code))
        is_prepared_by_trl = trainer.name == TRL and not trainer.defaults["checkpointing"] and self["quantization"]
        self["prepare_kbit"] = self["method"] == "lora" and bool(calls_kbit or is_prepared_by_trl)
        self.assumed += ["prepare_kbit"] * (self["prepare_kbit"] and not calls_kbit)

        words = [str(given.value).lower() for given in settings.all(*names.CHECKPOINTING)]
        is_on = any(re.match("true|1$|offload|unsloth", word) for word in words)
        stated: bool | None = is_on if is_on or {"false", "0"} & set(words) else None
        if settings.switch("activation_checkpointing") is False and "gradient_checkpointing" in settings:
            stated = settings["activation_checkpointing"].kind == "JSON" and is_on  # the new name wins
        if trainer.name == LLAMA_FACTORY:
            is_off = settings.switch("disable_gradient_checkpointing")
            is_described = bool(words) and settings.all(*names.CHECKPOINTING)[0].kind == "description"
            stated = not is_off if is_off is not None else stated if is_described else stated or None
        elif calls_kbit and self["quantization"] and settings.switch("use_gradient_checkpointing") is not False:
            stated = True  # that function switches it on
        self.take("checkpointing", stated)

        is_chunked = settings.any_on(*names.CHUNKED) or re.search("cut_?cross", settings.word("plugins"))
        is_chunked = is_chunked or "chunked" in settings.word("loss_type")
        self.take("loss", "chunked" if is_chunked else None)
        self["keep_logits"] = bool(re.search(r"(?m)^ +\w+ = model\(", self.evidence.code)) and not trainer.is_known

        optimizer = settings.word(*names.OPTIMIZER)
        kinds = {"paged.*8bit": "paged_adamw_8bit", "[48]_?bit": "adamw_8bit", "adafactor": "adafactor"}
        kinds |= {"sgd": "sgd", "fused|32bit": "adamw_fused", "adam": "adamw"}
        self.take("optimizer", next((kind for pattern, kind in kinds.items() if re.search(pattern, optimizer)), None))

    def _precision(self) -> None:
        settings, trainer = self.settings, self.trainer
        is_pure = bool(settings.switch("pure_bf16"))
        flags = {kind: settings.any_on(kind, f"deepspeed.{kind}.enabled") for kind in ("bf16", "fp16")}
        mixed = next((kind for kind, is_on in flags.items() if is_on), _DTYPES.get(settings.word("mixed_precision")))
        if "auto" in (settings.word("bf16"), settings.word("mixed_precision")):
            mixed = mixed or self.half
        word = settings.word(*names.DTYPE).removeprefix("torch.")
        loaded = self.half if word == "auto" else _DTYPES.get(word)
        if loaded and settings.all(*names.DTYPE)[0].kind == "description":
            mixed, loaded = (mixed, loaded) if loaded == "fp32" else (mixed or loaded, None if mixed else loaded)
        half = "bf16" if is_pure else mixed or self.half
        is_on_by_default = trainer.defaults["mixed"] and settings.switch("bf16") is not False
        autocast = None if is_pure else mixed or (half if is_on_by_default else None)
        said = half if mixed or is_pure else None

        if str(self["sharding"]).startswith("zero"):  # the flags set the type of the weights
            has_flags = "a command" in self.evidence.kinds and "fp16" not in settings and "bf16" not in settings
            is_fp32 = not autocast and has_flags and trainer.is_known and not self.evidence.mentions("fp16|bf16")
            self.take("dtype", said or loaded, "fp32" if is_fp32 and "sharding" not in self.assumed else half)
            return
        if trainer.name in (LLAMA_FACTORY, AXOLOTL):
            self.take("dtype", said, half)
        elif self["quantization"]:
            computes = _DTYPES.get(settings.word("bnb_4bit_compute_dtype").removeprefix("torch."))
            self.take("dtype", computes or loaded, half)
        else:
            calls_loader = bool(re.search(r"ForCausalLM\.from_pretrained", self.evidence.code))
            is_version_5 = self.evidence.versions.get("transformers", (0,)) >= (5,)
            is_fp32 = (trainer.name == TRL and not calls_loader) or (
                not is_version_5
                and (calls_loader or self["method"] == "full")
                and (trainer.is_before_5 or self.evidence.failure is not None)
            )
            self.take("dtype", loaded or (said if is_pure else None), "fp32" if is_fp32 else half)
        self["autocast"] = autocast
        trains_weights = self["method"] != "lora" or bool(self["modules_to_save"])
        is_upcast = trainer.name == LLAMA_FACTORY or (autocast == "fp16" and self["dtype"] == "fp16")
        if is_pure or (
            trainer.name == TRL and self["quantization"] and autocast == "bf16" and not self["prepare_kbit"]
        ):
            self["trainable_dtype"] = "bf16" if self["dtype"] == "bf16" and not self["prepare_kbit"] else None
        elif is_upcast and trains_weights and (autocast or self["method"] == "full"):
            self["trainable_dtype"] = "fp32"

    def _attention(self, shape: Shape | None, card: Gpu | None) -> None:
        settings = self.settings
        word = settings.word(*names.ATTENTION)
        stated = next((kernel for pattern, kernel in _KERNELS.items() if re.search(pattern, word)), None)
        if not word and settings.any_on(*names.FLASH):
            stated = "flash_attention_2"
        elif not word and settings.any_on("sdp_attention", "xformers_attention", "flex_attention", "eager_attention"):
            stated = "eager" if settings.switch("eager_attention") else "sdpa"
        self.asks_for_flash = stated == "flash_attention_2"
        computes = self.get("autocast") or (
            "fp32" if self["prepare_kbit"] else self.get("trainable_dtype") or self["dtype"]
        )
        if self.asks_for_flash and (computes == "fp32" or (card and not card.has_flash_attention)):
            stated = None  # checks.py says that it cannot run
        self.take("attention", stated, "eager" if self.trainer.is_old else "sdpa")
        # Lesson 06: with no mask, grouped keys reach SDPA as they are, and only the flash kernel takes those.
        has_no_flash = computes == "fp32" or bool(card and not card.has_flash_attention)
        is_grouped = bool(shape and shape.kv_heads < shape.heads)
        is_recent = self.evidence.versions.get("transformers", (5,)) >= (4, 53)
        if self["attention"] == "sdpa" and has_no_flash and is_grouped and is_recent and not self["padded"]:
            self["attention"] = "sdpa_math"
            self.assumed += ["attention"] * (stated is not None)
