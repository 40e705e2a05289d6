"""LoRA with TRL's DPOTrainer, on pairs that reach their limits: `python dpo.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

settings = json.loads(sys.argv[1])
torch.cuda.set_per_process_memory_fraction(settings["memory_fraction"])
if settings.get("windows"):
    torch.backends.cuda.enable_flash_sdp(False)  # torch for Windows is built without it
model = AutoModelForCausalLM.from_pretrained(
    settings["model"], dtype=torch.bfloat16, attn_implementation=settings["attention"], device_map={"": 0}
)
# Each word is one token. The two answers of a real pair differ in length, so one of them is padded.
pair = {
    "prompt": " why" * settings["prompt_length"],
    "chosen": " yes" * settings["response_length"],
    "rejected": " no" * (settings["response_length"] // 2),
}

DPOTrainer(
    model,
    args=DPOConfig(
        "output",
        per_device_train_batch_size=settings["batch_size"],
        gradient_accumulation_steps=settings["grad_accum"],
        max_length=settings["max_length"],
        gradient_checkpointing=settings["checkpointing"],
        precompute_ref_log_probs=settings["precompute_ref_log_probs"],
        torch_empty_cache_steps=settings.get("torch_empty_cache_steps"),
        activation_offloading=settings.get("activation_offloading", False),
        max_steps=settings["steps"],
        bf16=True,
        save_strategy="no",
    ),
    train_dataset=Dataset.from_list([pair] * settings["grad_accum"] * settings["steps"]),
    processing_class=AutoTokenizer.from_pretrained(settings["tokenizer"]),
    peft_config=LoraConfig(
        task_type="CAUSAL_LM",
        r=settings["lora_rank"],
        lora_dropout=settings["lora_dropout"],
        target_modules=settings["lora_targets"],
    ),
).train()
