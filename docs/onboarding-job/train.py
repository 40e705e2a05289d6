"""A practice job for onboarding. It has faults on purpose.

python train.py        five steps, which a laptop can run
python train.py 12     the whole epoch. Do not try that before you have predicted its peak
"""

import json
import os
import sys
from pathlib import Path
from tempfile import mkdtemp

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

os.environ["USE_HUB_KERNELS"] = "0"  # PyTorch's own kernels, as in the lessons
MODEL = "HuggingFaceTB/SmolLM2-135M"
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 5

tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
samples = []
for line in Path(__file__).with_name("samples.jsonl").read_text(encoding="utf-8").splitlines():
    tokens = tokenizer(json.loads(line)["text"], truncation=True, max_length=8192).input_ids
    samples.append({"input_ids": tokens, "labels": tokens})

base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
model = get_peft_model(base, LoraConfig(r=8, lora_alpha=4, target_modules="all-linear"))
arguments = TrainingArguments(
    output_dir=mkdtemp(),
    per_device_train_batch_size=8,
    optim="adafactor",
    torch_empty_cache_steps=1,
    max_steps=STEPS,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    dataloader_pin_memory=False,
)
trainer = Trainer(model, arguments, data_collator=DataCollatorForSeq2Seq(tokenizer), train_dataset=samples)
trainer.train()
