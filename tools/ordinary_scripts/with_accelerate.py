"""Full fine-tuning in a loop of accelerate's, with DeepSpeed's ZeRO-2: `python with_accelerate.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from accelerate import Accelerator, DeepSpeedPlugin  # type: ignore[import-untyped]
from transformers import AutoModelForCausalLM

settings = json.loads(sys.argv[1])
config = {
    "train_micro_batch_size_per_gpu": settings["batch_size"],
    "gradient_accumulation_steps": settings["grad_accumulation"],
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 2, "sub_group_size": settings["sub_group_size"]},
}
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config))
model = AutoModelForCausalLM.from_pretrained(
    settings["model"], torch_dtype=torch.bfloat16, attn_implementation=settings["attention"]
)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
model.train()

tokens = torch.randint(1000, (settings["batch_size"], settings["seq_len"]), device="cuda")
mask = torch.ones_like(tokens)
mask[:, settings["seq_len"] // 2 :] = 0

for _ in range(3 * settings["grad_accumulation"]):
    with accelerator.accumulate(model):
        output = model(tokens, attention_mask=mask, labels=tokens, use_cache=False)
        accelerator.backward(output.loss)
        optimizer.step()
        optimizer.zero_grad()
