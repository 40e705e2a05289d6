"""DPO of all weights in a plain loop, with the logits in chunks: `python dpo_loop.py SETTINGS_AS_JSON`."""

import json
import sys

import torch
from bitsandbytes.optim import AdamW8bit
from torch.nn.functional import cross_entropy, logsigmoid
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForImageTextToText

settings = json.loads(sys.argv[1])
model = AutoModelForImageTextToText.from_pretrained(
    settings["model"], dtype=torch.float32, attn_implementation=settings["attention"], device_map={"": 0}
)
model.model.visual.requires_grad_(False)
model.gradient_checkpointing_enable({"use_reentrant": settings["use_reentrant"]})
chosen, rejected = torch.randint(1000, (2, settings["batch_size"], settings["seq_len"]), device="cuda")


def log_prob_of_chunk(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return -cross_entropy(model.lm_head(hidden).float(), labels, reduction="sum")


@torch.autocast("cuda", torch.bfloat16)
def log_prob(tokens: torch.Tensor) -> torch.Tensor:
    hidden = model.model(tokens, use_cache=False).last_hidden_state[:, :-1].flatten(0, 1)
    size = settings["logit_chunk_size"]
    chunks = zip(hidden.split(size), tokens[:, 1:].flatten().split(size), strict=True)
    return torch.stack([checkpoint(log_prob_of_chunk, *chunk, use_reentrant=False) for chunk in chunks]).sum()


with torch.no_grad():
    reference = log_prob(chosen) - log_prob(rejected)
model.train()
optimizer = AdamW8bit([weight for weight in model.parameters() if weight.requires_grad])

for _ in range(settings["steps"]):
    for _ in range(settings["grad_accum"]):
        loss = -logsigmoid(0.1 * (log_prob(chosen) - log_prob(rejected) - reference))
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
