"""What trainers and scripts call each setting. Where several names are given, the first in its list counts."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


MODEL = _names("""model_name_or_path base_model from_pretrained pretrained_model_name_or_path model_id_or_path
    model_name model_id model_path base_model_name base_model_id base_model_path base_model_name_or_path pretrain
    pretrained_model pretrained_model_path model_dir model_checkpoint model checkpoint config._name_or_path""")
BATCH = _names("""per_device_train_batch_size micro_batch_size micro_train_batch_size per_gpu_train_batch_size
    deepspeed.train_micro_batch_size_per_gpu train_micro_batch_size_per_gpu batch_size_training per_device_batch_size
    batch_size_per_gpu batch_size train_batch_size""")
EVAL_BATCH = _names("per_device_eval_batch_size eval_batch_size val_batch_size")
ACCUMULATION = _names("""gradient_accumulation_steps deepspeed.gradient_accumulation_steps accumulation_steps
    grad_accum_steps gradient_accumulation accumulate_grad_batches""")
LENGTH = _names("""cutoff_len sequence_len max_seq_length model_max_length max_seq_len max_length block_size
    seq_length seq_len max_sequence_length sequence_length context_length max_len""")
SOURCE_LENGTH = _names("max_source_length source_max_len max_input_length max_src_len")
TARGET_LENGTH = _names("max_target_length target_max_len max_output_length max_tgt_len")
PACKING = _names("neat_packing packing sample_packing sft_packing packing_samples group_texts")
RANK = _names("lora_rank lora_r r lora_dim")
TARGETS = _names("lora_target lora_target_modules target_modules lora_targets")
SAVED = _names("additional_target lora_modules_to_save modules_to_save")
METHOD = _names("finetuning_type adapter train_type sft_type tuner_type peft_method training_mode")
USES_LORA = _names("use_peft use_lora lora_enable use_peft_lora lora q_lora use_qlora qlora")
TRAINED_LAYERS = _names("freeze_trainable_layers num_layer_trainable")
DTYPE = _names("torch_dtype dtype model_dtype")
BITS = _names("quantization_bit bits quant_bits quantization")
FOUR_BITS = _names("load_in_4bit use_4bit use_4bit_quantization q_lora use_qlora qlora load_4bit")
EIGHT_BITS = _names("load_in_8bit use_8bit use_8bit_quantization load_8bit")
DOUBLE_QUANT = _names("""double_quantization bnb_4bit_use_double_quant double_quant use_bnb_nested_quant
    use_nested_quant""")
OPTIMIZER = _names("optim optimizer deepspeed.optimizer.type")
CHECKPOINTING = _names("""activation_checkpointing gradient_checkpointing use_gradient_checkpointing
    enable_activation_checkpointing grad_checkpoint fsdp_activation_checkpointing""")
ATTENTION = _names("attn_implementation flash_attn attn_impl _attn_implementation")
FLASH = _names("flash_attention use_flash_attn use_flash_attention use_flash_attention_2 use_flash_attn_2")
CHUNKED = _names("""enable_liger_kernel use_liger_kernel use_liger cut_cross_entropy chunked_cross_entropy
    liger_fused_linear_cross_entropy""")
GPUS = _names("nproc_per_node num_gpus num_processes n_gpus world_size")
NODES = _names("nnodes num_nodes")
PARALLELISM = _names("""tensor_parallel_size sequence_parallel_size context_parallel_size sequence_parallel_degree
    pipeline_model_parallel_size tensor_model_parallel_size""")
STAGE = _names("deepspeed.stage zero_stage")
EVAL_STRATEGY = _names("eval_strategy evaluation_strategy")
ALLOCATOR = _names("pytorch_cuda_alloc_conf pytorch_hip_alloc_conf pytorch_alloc_conf")
SWITCHES = _names("""bf16 fp16 pure_bf16 tf32 disable_gradient_checkpointing use_llama_pro do_train do_eval packing
    neat_packing use_liger_kernel enable_liger_kernel use_peft load_in_4bit load_in_8bit gradient_checkpointing""")

_OTHERS = _names("""stage template lora_alpha lora_dropout lora_target_linear deepspeed deepspeed_config_file fsdp
    fsdp_config distributed_type mixed_precision gpu_ids offload_optimizer_device offload_param_device learning_rate
    eval_steps eval_accumulation_steps num_train_epochs num_epochs max_steps output_dir device_map
    bnb_4bit_compute_dtype quantization_method use_unsloth use_galore rl cuda_visible_devices""")
KNOWN = frozenset().union(*(names for names in list(vars().values()) if isinstance(names, tuple)))
