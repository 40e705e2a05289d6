"""One step of LoRA on Qwen3-VL, with random images and DeepSpeed's ZeRO-3: `python images.py SETTINGS_AS_JSON`."""

import json
import os
import sys

import deepspeed
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText
from transformers.integrations import HfDeepSpeedConfig

SIDE = 16  # in patches. The processor enlarges an image of 224 x 224 pixels to 256 x 256

settings = json.loads(sys.argv[1])
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
deepspeed.init_distributed()
config = {
    "train_micro_batch_size_per_gpu": settings["batch_size"],
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
    "gradient_clipping": settings["gradient_clipping"],
    "zero_optimization": {
        "stage": settings["zero_stage"],
        "overlap_comm": settings["overlap_comm"],
        "contiguous_gradients": settings["contiguous_gradients"],
    },
}
shard_while_loading = HfDeepSpeedConfig(config)
model = AutoModelForImageTextToText.from_pretrained(settings["model"], dtype=torch.bfloat16)
shape = model.config
adapters = LoraConfig(
    r=settings["lora_rank"], lora_dropout=settings["lora_dropout"], target_modules=settings["lora_targets"]
)
model = get_peft_model(model, adapters)
assert model.get_nb_trainable_parameters()[0] == settings["trainable_params"]
trained = [weight for weight in model.parameters() if weight.requires_grad]
engine, *_ = deepspeed.initialize(model=model, model_parameters=trained, config=config)

# What the processor would make. Four patches become one token.
images = settings["images"]
one_image = [shape.vision_start_token_id, *[shape.image_token_id] * (SIDE**2 // 4), shape.vision_end_token_id]
text = [100] * (settings["seq_len"] - images * len(one_image))
tokens = torch.tensor([text[:3] + one_image * images + text[3:]], device="cuda")
vision = shape.vision_config
values_per_patch = vision.in_channels * vision.temporal_patch_size * vision.patch_size**2

output = engine(
    input_ids=tokens,
    attention_mask=torch.ones_like(tokens),
    mm_token_type_ids=(tokens == shape.image_token_id).int(),
    pixel_values=torch.randn(images * SIDE**2, values_per_patch).cuda(),
    image_grid_thw=torch.tensor([[1, SIDE, SIDE]] * images, device="cuda"),
    labels=tokens,
)
engine.backward(output.loss)
engine.step()
