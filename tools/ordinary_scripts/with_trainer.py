"""transformers' Trainer on rows of one length, alone or under FSDP: `python with_trainer.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from peft import LoraConfig, get_peft_model
from peft.utils.other import fsdp_auto_wrap_policy
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

settings = json.loads(sys.argv[1])
is_sharded = settings.get("sharding") == "fsdp"
arguments = TrainingArguments(
    "output",
    per_device_train_batch_size=settings["batch_size"],
    gradient_accumulation_steps=settings.get("grad_accumulation", 1),
    gradient_checkpointing=settings["checkpointing"],
    gradient_checkpointing_kwargs={"use_reentrant": True},
    bf16=settings["autocast"] == "bf16",
    optim="adamw_torch",
    fsdp="full_shard auto_wrap" if is_sharded else "",
    max_steps=3,
    save_strategy="no",
    report_to="none",
)

if settings.get("loss") == "liger":
    from liger_kernel import transformers as liger

    family = "mistral" if "mistral" in settings["model"] else "llama"
    getattr(liger, f"apply_liger_kernel_to_{family}")(swiglu=settings["liger"].startswith("all kernels"))

options = {}
if settings.get("quantization"):
    options["quantization_config"] = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=settings["quantization"],
        bnb_4bit_use_double_quant=settings.get("double_quant", False),
        bnb_4bit_compute_dtype=torch.bfloat16,
        bnb_4bit_quant_storage=torch.bfloat16,  # FSDP shards only floats
    )
# flash-attn has no wheel on PyPI. SDPA has the same kernel.
dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[settings["dtype"]]
model = AutoModelForCausalLM.from_pretrained(
    settings["model"], torch_dtype=dtype, attn_implementation="sdpa", **options
)
if settings["method"] == "lora":
    model.enable_input_require_grads()
    adapters = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings["lora_rank"],
        lora_dropout=settings["lora_dropout"],
        target_modules=settings["lora_targets"],
    )
    model = get_peft_model(model, adapters)
if settings.get("prepare_kbit"):  # TRL 0.13 cast all else back to bf16
    for name, layer in model.named_modules():
        if name.endswith("norm"):
            layer.float()

tokens = torch.randint(1000, (settings["seq_len"],))
row = {"input_ids": tokens, "labels": tokens}
if settings.get("padded"):
    row["attention_mask"] = (torch.arange(len(tokens)) < len(tokens) // 2).long()
rows = [row] * settings["batch_size"] * arguments.world_size * arguments.gradient_accumulation_steps * 3

trainer = Trainer(model, arguments, train_dataset=rows)
if is_sharded and settings["method"] == "lora":
    trainer.accelerator.state.fsdp_plugin.auto_wrap_policy = fsdp_auto_wrap_policy(model)
trainer.train()
