"""A plain training loop on random tokens: `python plain_loop.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from transformers.integrations import sdpa_attention

settings = json.loads(sys.argv[1])
dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}[settings["dtype"]]
if settings.get("expand_keys_and_values"):
    sdpa_attention.use_gqa_in_sdpa = lambda *_: False
if settings.get("windows"):
    torch.backends.cuda.enable_flash_sdp(False)  # torch for Windows is built without it

options = {"attn_implementation": "eager" if settings["attention"] == "eager" else "sdpa"}
if settings.get("quantization"):
    options["quantization_config"] = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=settings["quantization"],
        bnb_4bit_use_double_quant=settings["double_quant"],
        bnb_4bit_compute_dtype=dtype,
    )
model = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=dtype, device_map={"": 0}, **options)
if settings.get("quantization"):
    model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
if settings["checkpointing"]:
    model.gradient_checkpointing_enable({"use_reentrant": False})
if settings["method"] == "lora":
    model = get_peft_model(model, LoraConfig(r=settings["lora_rank"], target_modules=settings["lora_targets"]))
model.train()

trained = [weight for weight in model.parameters() if weight.requires_grad]
if settings["optimizer"] == "paged_adamw_8bit":
    from bitsandbytes.optim import PagedAdamW8bit

    optimizer = PagedAdamW8bit(trained)
else:
    optimizer = torch.optim.AdamW(trained, foreach=settings.get("foreach"))

tokens = torch.randint(model.config.vocab_size, (settings["batch_size"], settings["seq_len"]), device="cuda")
mask = torch.ones_like(tokens) if settings.get("mask") else None


def step() -> None:
    output = model(tokens, attention_mask=mask, labels=tokens, use_cache=False)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()


for _ in range(settings.get("steps", 3)):
    step()
