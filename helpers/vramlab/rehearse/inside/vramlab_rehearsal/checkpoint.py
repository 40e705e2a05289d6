"""The names, shapes and types in a model's checkpoint, from its config alone."""

import copy
from typing import Any
from unittest.mock import patch

import torch


def saved_tensors(kind: Any, config: Any) -> dict[str, torch.Tensor]:
    import transformers

    config = copy.deepcopy(config)
    dtype = vars(config).get("dtype") or vars(config).get("torch_dtype") or torch.bfloat16
    if isinstance(dtype, str):  # an older transformers knows only the key torch_dtype
        dtype = getattr(torch, dtype)
    quantization = vars(config).pop("quantization_config", None)
    # Under ZeRO-3 transformers would shard this model's parts, on the card.
    without_zero = patch("transformers.integrations.deepspeed._hf_deepspeed_config_weak_ref", None)
    is_mxfp4 = dict(quantization or {}).get("quant_method") == "mxfp4"
    with torch.device("meta"), torch.random.fork_rng(devices=[]), without_zero:
        model = kind(config).to(dtype)
        model.tie_weights()  # transformers 5.0 leaves this out on the meta device
        if quantization and not is_mxfp4:
            quantizer = transformers.quantizers.AutoHfQuantizer.from_config(quantization, pre_quantized=True)
            quantizer.preprocess_model(model=model, device_map={"": 0}, dtype=dtype, checkpoint_files=None)

    # A tied weight is saved once.
    every_name = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    repeated = every_name - {name for name, _ in model.named_parameters()}
    tensors = {name: tensor for name, tensor in torch.nn.Module.state_dict(model).items() if name not in repeated}
    for name, layer in model.named_modules():
        if type(layer).__name__ == "Linear4bit":
            tensors |= in_4_bits(f"{name}.weight", layer, dtype)
        elif is_mxfp4 and name.endswith(".experts"):
            for matrix in (f"{name}.gate_up_proj", f"{name}.down_proj"):
                tensors.update(in_mxfp4(matrix, tensors.pop(matrix)))
    return tensors


def meta(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def in_mxfp4(name: str, matrices: torch.Tensor) -> dict[str, torch.Tensor]:
    """Each 32 weights take 16 bytes, and one more for their scale. transformers needs the hub to build such layers."""
    experts, inputs, outputs = matrices.shape
    groups = (experts, outputs, inputs // 32)
    return {f"{name}_blocks": meta(*groups, 16, dtype=torch.uint8), f"{name}_scales": meta(*groups, dtype=torch.uint8)}


def in_4_bits(name: str, layer: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """bitsandbytes makes these tensors only when it quantizes, so a model on the meta device lacks them."""
    from bitsandbytes.functional import QuantState

    count = layer.in_features * layer.out_features
    blocks = -(-count // 64)
    state = QuantState(
        meta(blocks), torch.Size([layer.out_features, layer.in_features]), meta(16), 64, layer.weight.quant_type, dtype
    )
    if layer.weight.compress_statistics:
        state.absmax = meta(blocks, dtype=torch.uint8)
        state.state2 = QuantState(meta(-(-blocks // 256)), code=meta(256), blocksize=256, dtype=torch.float32)
        state.nested, state.offset = True, torch.zeros(())
    packed = meta(count // 2, 1, dtype=torch.uint8).view(-1).view(layer.weight.quant_storage).view(-1, 1)
    return {name: packed} | {f"{name}.{part}": tensor for part, tensor in state.as_dict(packed=True).items()}
