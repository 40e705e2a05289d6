"""QLoRA with TRL's GRPOTrainer, on short sums: `python grpo.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from trl import GRPOConfig, GRPOTrainer

settings = json.loads(sys.argv[1])
in_4_bits = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type=settings["quantization"],
    bnb_4bit_use_double_quant=settings["double_quant"],
    bnb_4bit_compute_dtype=torch.bfloat16,
)
model = AutoModelForCausalLM.from_pretrained(settings["model"], quantization_config=in_4_bits, device_map={"": 0})


def reward(completions: list[str], **_: object) -> list[float]:
    return [float("42" in completion) for completion in completions]


GRPOTrainer(
    model,
    reward_funcs=reward,
    args=GRPOConfig(
        "output",
        per_device_train_batch_size=settings["batch_size"],
        gradient_accumulation_steps=settings["grad_accum"],
        num_generations=settings["num_generations"],
        max_completion_length=settings["max_completion_length"],
        beta=settings["beta"],
        gradient_checkpointing=settings["checkpointing"],
        max_steps=settings["steps"],
        bf16=True,
        save_strategy="no",
    ),
    train_dataset=Dataset.from_list([{"prompt": f"Solve: {n} + {42 - n} = ?"} for n in range(10, 33)]),
    processing_class=AutoTokenizer.from_pretrained(settings["tokenizer"], padding_side="left"),
    peft_config=LoraConfig(
        task_type="CAUSAL_LM",
        r=settings["lora_rank"],
        lora_dropout=settings["lora_dropout"],
        target_modules=settings["lora_targets"],
    ),
).train()
