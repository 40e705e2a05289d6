"""An ordinary LoRA loop, with no vramlab in it: `python lora_loop.py MODEL_FOLDER SETTINGS_AS_JSON`."""

import json
import sys

import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from transformers.integrations import sdpa_attention

folder, settings = sys.argv[1], json.loads(sys.argv[2])
sdpa_attention.use_gqa_in_sdpa = lambda *_: False  # the published runs copied the keys for every head

options = {"attn_implementation": settings["attention"], "use_kernels": False}
if settings.get("quantization"):
    options["quantization_config"] = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float16
    )
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16, device_map={"": 0}, **options)
if settings.get("prepare_kbit"):
    model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
model.gradient_checkpointing_enable({"use_reentrant": False})
model = get_peft_model(model, LoraConfig(r=settings["lora_rank"], target_modules=settings["lora_targets"])).train()
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
tokens = torch.randint(model.config.vocab_size, (settings["batch_size"], settings["seq_len"]), device="cuda")


def step():
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()


step()  # the optimizer's state exists from here on
torch.cuda.reset_peak_memory_stats()
step()
print(json.dumps({"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}))
