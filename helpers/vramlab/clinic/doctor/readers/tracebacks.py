"""A traceback's frames say what the program was doing when memory ran out."""

import re

# An outer frame settles these, whatever ran inside it. The first that matches counts.
_STAGES = {
    "pinning": r"pin_memory\(|\bin pin_memory|pin memory thread",
    "evaluation": r"\bin (?:\w+\.)?(?:_?evaluat(?:e|ion)|predict|validat(?:e|ion))\b|evaluation_loop|prediction_(?:step|loop)"
    r"|\.evaluate\(|validation_step|nested_concat|pad_and_concatenate",
    "generation": r"\bin (?:\w+\.)?(?:generate|_sample|greedy_search|beam_search)\b|\.generate\(",
    "replication": r"_ddp_init_helper|dist\.Reducer|_sync_module_states|_sync_params_and_buffers|_rebuild_buckets"
    r"|parallel[/\\](?:replicate|scatter_gather|comm)\.py|\bin (?:replicate|gather_map)\b|_verify_param_shape",
    "upcast": r"prepare_model_for_(?:kbit|int8)_training|param\.data\.to\(torch\.float32\)",
    "saving": r"\bin (?:\w+\.)?(?:save_model|_save_checkpoint|save_pretrained\w*|(?:get_)?state_dict)\b|merge_and_unload",
    "optimizer": r"_init_group|exp_avg|_(?:multi|single)_tensor_adam|(?:optimizer|optim|engine|opt)\.step\(|_take_model_step"
    r"|initialize_optimizer_states|_configure_(?:zero_|bf16_|fp16_)?optimizer|optim[/\\]\w+\.py|fused_adam"
    r"|_create_fp32_partitions|\bin `?(?:step|_optimizer_step|init_state)\b|_load_optimizer_and_scheduler",
    "loading": r"from_pretrained|_load_pretrained_model|_load_state_dict_into|set_module_tensor_to_device|\bin _apply\b"
    r"|_move_model_to_device|caching_allocator_warmup|dispatch_model|\bin (?:convert|load_model|get_peft_model)\b"
    r"|_configure_distributed_model|load_state_dict|model\.(?:to|cuda)\(|_init_param_handle_from_module|torch\.load\(",
}
# Among these the innermost frame counts.
_OPERATIONS = {
    "head": r"lm_head|output_layer\(|embed_out\(",
    "loss": r"cross_entropy|CrossEntropy|log_?softmax|logsumexp|logits\b|ForCausalLMLoss|loss_fct|nll_loss|convert_to_fp32",
    "scores": r"attn_weights|attention_(?:scores|probs)|(?<!log_)softmax|matmul\(\s?q|baddbmm|eager_attention_forward"
    r"|\bmatmul`? of (?:the )?quer|\bscores = ",
    "sdpa": r"scaled_dot_product_attention",
    "mask": r"causal_mask|_expand_mask|_prepare_4d|_prepare_decoder_attention_mask|masking_utils",
    "layer": r"\bmlp\b|(?:down|up|gate|[qkvo])_proj|act_fn|layernorm|layer_norm|RMSNorm|variance|lora_[AB]|rotary"
    r"|rotate_half|repeat_kv|matmul_4bit|MatMul[48]|dequantize|flash_attn_\w*(?:func|forward)|\bsilu\b|\bgelu\b",
    "backward": r"run_backward|\.backward\(",
}
_FRAME = re.compile(
    r""" *(?:File ["']?\S.{0,400}?(?:, line \d+|:\d+, in )|Cell In ?\[|<ipython-input|\S+\.py(?::\d+)? in )"""
)
_CONTEXT = re.compile(r"[ │]*\d+(?: |$)")  # IPython and rich print the lines around the one that failed
_POINTED_AT = re.compile(r" *(?:-+> ?\d|❱)")


def where(before: str) -> str | None:
    """The stage or operation that the traceback at the end of `before` was in."""
    start = before.rfind("Traceback (most recent")
    # DataParallel raises a worker's error again, so that its frames come in two tracebacks.
    if "Original Traceback" in before[-20_000:]:
        start = before.rfind("Traceback (most recent", 0, max(0, start))
    lines = before[max(0, start) :][-20_000:].split("\n")
    first = next((i for i, line in enumerate(lines) if _FRAME.match(line) or _POINTED_AT.match(line)), None)
    if first is None:  # no frames, but a sentence may name the place
        sentences = re.findall(r"\b(?:in|at|during|inside) (?:the )?`?[\w.]+[^\n]{0,30}", before[-3000:])
        frames = "\n".join(s for s in sentences if re.match(r"\w+ (?:the )?(?:`|\w*[_.]\w)", s))
    else:
        frames = "\n".join(line for line in lines[first:] if not _CONTEXT.match(line))
    for stage, pattern in _STAGES.items():
        if re.search(pattern, frames):
            return stage
    last = {name: [found.start() for found in re.finditer(pattern, frames)] for name, pattern in _OPERATIONS.items()}
    place = max((name for name in last if last[name]), key=lambda name: last[name][-1], default=None)
    return place or ("forward" if re.search(r"\bin (?:\w+\.)?forward", frames) else None)


def without_tracebacks(text: str) -> str:
    """The frames quote other people's code, and the message gives advice. Neither is the user's settings."""
    kept, indent, is_numbered = [], None, False
    for line in text.split("\n"):
        is_quoted = indent is not None and len(line) - len(line.lstrip()) > indent
        if _FRAME.match(line) or _POINTED_AT.match(line):
            indent, is_numbered = len(line) - len(line.lstrip()), True
        elif indent == 0 and re.match(r"[\w.]+(?: = .*)?\(.*\)$|return ", line) and not is_quoted:
            indent = None  # the paste lost its indentation
        elif not is_quoted and not (is_numbered and _CONTEXT.match(line)):
            indent, is_numbered = None, is_numbered and not line
            kept.append(line)
    advice = r"If\s+reserved\s+(?:but|memory)[\s\S]{0,260}?(?:fragmentation|$)|Use PYTORCH_MPS\S+"
    return re.sub(advice, "", "\n".join(kept))
