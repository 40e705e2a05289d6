import json
import os
from types import MethodType, SimpleNamespace

import accelerate
import peft
import pytest
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _get_current_dispatch_mode

from vramlab import SMALL_MODEL, GiB, Setup, SetupError, Watch, estimate, find_gpu
from vramlab.bench.meter import Meter
from vramlab.bench.objectives.dpo import data_for_trl
from vramlab.watch import callback, prediction, probes
from vramlab.watch.in_effect import sharding_fields

TINY = {"hidden_size": 64, "intermediate_size": 192, "num_attention_heads": 4, "num_key_value_heads": 2}
LENGTHS = [40, 64, 30, 48, 20, 96, 33, 50, 44, 10, 200, 25]  # in pairs: 64, 48, 96, 50, 44, 200


def tiny(dtype=torch.float32, attention="sdpa", lora=True):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **TINY, num_hidden_layers=2, vocab_size=1000)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=attention)
    return with_lora(model) if lora else model


def with_lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", lora_dropout=0.1))


def padded(rows):
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": tokens.masked_fill(tokens == 0, -100)}


@pytest.fixture
def common(tmp_path):
    return {
        "output_dir": tmp_path,
        "use_cpu": True,
        "max_steps": 6,
        "per_device_train_batch_size": 2,
        "train_sampling_strategy": "sequential",
        "learning_rate": 1e-2,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


@pytest.fixture
def trainer_for(common):
    def build(model, *callbacks, **settings):
        rows = [{"input_ids": [1 + (7 * i + n) % 999 for i in range(n)]} for n in LENGTHS]
        arguments = transformers.TrainingArguments(**{**common, **settings})
        return transformers.Trainer(model, arguments, padded, rows, callbacks=list(callbacks))

    return build


def outcome(trainer):
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    weights = torch.cat([parameter.detach().flatten().float() for parameter in trainer.model.parameters()])
    assert len(losses) == trainer.args.max_steps
    return losses, weights.numpy().tobytes(), torch.get_rng_state().tolist()


def assert_nothing_is_left(trainer):
    assert _get_current_dispatch_mode() is None
    assert "training_step" not in vars(trainer)
    assert "evaluate" not in vars(trainer)
    assert "vramlab" not in trainer.optimizer.step.__code__.co_filename
    hooks = [
        hook for m in trainer.model.modules() for hook in (*m._forward_hooks.values(), *m._forward_pre_hooks.values())
    ]
    assert not [hook for hook in hooks if hook.__module__.startswith("vramlab")]


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ({}, {}, {"method": "lora", "lora_rank": 4, "lora_dropout": 0.1, "checkpointing": False, "autocast": None}),
        (
            {"dtype": torch.bfloat16},
            {"bf16": True, "gradient_checkpointing": True, "gradient_accumulation_steps": 2},
            {"dtype": "bf16", "trainable_dtype": "fp32", "autocast": "bf16", "checkpointing": True},
        ),
        (
            {"lora": False},
            {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
            {"method": "full", "optimizer": "adamw_fused", "checkpointing": True},
        ),
        (
            {"attention": "eager", "lora": False},
            {"optim": "adafactor"},
            {"attention": "eager", "optimizer": "adafactor"},
        ),
    ],
)
def test_it_finds_what_took_effect_and_changes_not_one_bit(trainer_for, model, settings, expected):
    watch = Watch(3)
    trainer = trainer_for(tiny(**model), watch, max_steps=4, **settings)
    assert outcome(trainer) == outcome(trainer_for(tiny(**model), max_steps=4, **settings))
    assert_nothing_is_left(trainer)
    found = watch.to_dict()
    assert {name: getattr(watch.setup, name) for name in expected} == expected
    assert found["kernels"] == [model.get("attention", "sdpa_flash_cpu")]
    assert found["predicted_peak_bytes"] == estimate(watch.setup).peak_bytes
    assert found["predicted_peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.1)


def test_the_report_comes_once_and_is_about_the_first_steps(trainer_for, capsys):
    watch, model = Watch(), tiny()
    trainer_for(model, watch).train()
    found = json.loads(json.dumps(watch.to_dict()))
    assert found["trainable"] == {"fp32": model.get_nb_trainable_parameters()[0]}
    assert found["steps"] == 5
    assert found["longest_batch"] == [2, 96]
    assert found["peak_batch"] == [2, 48]
    assert found["padding"] == pytest.approx(1 - sum(LENGTHS[:10]) / (2 * (64 + 48 + 96 + 50 + 44)))
    assert found["tokens_per_second"] * found["step_seconds"] == pytest.approx(sum(LENGTHS[4:10]) / 3)
    assert found["predicted_step_seconds"] is None  # never a GPU's time beside a CPU's
    assert capsys.readouterr().out.count(repr(watch)) == 1
    assert "measured on the CPU" in repr(watch)


def test_it_tells_what_happened_from_what_was_asked(trainer_for):
    watch, model = Watch(), tiny()
    model.train = lambda mode=True: torch.nn.Module.train(model, False)  # layers in eval mode are not checkpointed
    with sdpa_kernel(SDPBackend.MATH):
        trainer_for(model, watch, gradient_checkpointing=True, bf16=True, max_steps=2).train()
    assert not watch.setup.checkpointing
    assert watch.setup.attention == "sdpa_math"
    for words in ("not in effect", "frozen ones are fp32", "math kernel", "never timed"):
        assert words in repr(watch)


def test_a_run_that_dies_gets_its_report_and_its_own_error(trainer_for, capsys):
    def dies_on_a_long_batch(module, inputs):
        if inputs[0].shape[1] == 48:
            raise torch.OutOfMemoryError("no room")

    watch, model = Watch(), tiny()
    model.get_output_embeddings().register_forward_pre_hook(dies_on_a_long_batch)
    trainer = trainer_for(model, watch)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        trainer.train()
    assert_nothing_is_left(trainer)
    printed = capsys.readouterr().out
    assert "stopped in step 2 with OutOfMemoryError, on a batch of 2 x 48" in printed
    assert "estimated" in printed


@pytest.mark.parametrize(
    "broken", [(Meter, "_part"), (probes, "_kernel_behind"), (probes, "layers_of"), (prediction, "estimate")], ids=str
)
def test_a_failure_inside_becomes_a_note(trainer_for, monkeypatch, capsys, broken):
    unwatched = outcome(trainer_for(tiny(), max_steps=2))
    monkeypatch.setattr(*broken, lambda *_: 1 / 0)
    trainer = trainer_for(tiny(), Watch(), max_steps=2)
    assert outcome(trainer) == unwatched
    assert_nothing_is_left(trainer)
    assert capsys.readouterr().out.count("ZeroDivisionError") == 1


def test_a_model_outside_the_formulas_is_measured_but_not_estimated(trainer_for):
    watch = Watch()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=1000))
    trainer_for(model, watch, max_steps=2).train()
    found = watch.to_dict()
    assert found["peak_bytes"] > 16 * model.num_parameters()
    assert found["predicted_peak_bytes"] is None
    assert "No prediction" in repr(watch)


@pytest.fixture
def counters(monkeypatch):
    """No card: the steps run on the CPU, and only the counters and the card's name are stand-ins."""
    stats = {"allocated_bytes.all.current": GiB, "allocated_bytes.all.peak": 2 * GiB}
    monkeypatch.setattr(Watch, "_is_cuda", True)
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda device: stats)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (18 * GiB, 22 * GiB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2 * GiB)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: stats["allocated_bytes.all.peak"])
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda device: 10 * GiB)
    monkeypatch.setattr(callback, "this_gpu", lambda: find_gpu("A10G"))
    return stats


def test_cudas_counters_are_read_as_they_would_be(trainer_for, monkeypatch, counters):
    highest = iter([1, 3, 3, 4, 9, 9])  # before and after each step. Something between steps reached 9
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: next(highest) * GiB)
    watch = Watch(3)
    trainer_for(tiny(), watch).train()
    found = watch.to_dict()
    assert found["peak_bytes"] == 4 * GiB
    assert found["reserved_bytes"] == 10 * GiB
    assert found["peak_batch"] == [2, 96]
    assert found["predicted_step_seconds"] == estimate(watch.setup).step_seconds_range
    assert "the lower bound is" in repr(watch)


def test_a_peak_from_before_the_training_is_not_taken_for_a_steps(trainer_for, counters):
    counters["allocated_bytes.all.peak"] = 9 * GiB
    watch = Watch(1)
    trainer_for(tiny(), watch, max_steps=1).train()
    assert watch.to_dict()["peak_bytes"] is None
    assert "No step passed the 9.00 GiB" in repr(watch)
    assert watch.setup.dtype == "fp32"  # what ran, and not the card's usual type


def test_growth_leaves_out_the_state_that_a_late_first_update_makes(trainer_for, counters):
    """As under fp16, whose first updates may be skipped. tests/gpu has the tests with a real allocator."""

    class Allocate(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, optimizer, **_):
            optimizer._is_overflow = state.global_step < 3
            counters["allocated_bytes.all.current"] += 5 * GiB if state.global_step == 3 else GiB
            counters["allocated_bytes.all.peak"] = counters["allocated_bytes.all.current"] + 2 * GiB

    watch = Watch()
    trainer = trainer_for(tiny(), Allocate(), watch)
    assert outcome(trainer) == outcome(trainer_for(tiny(), Allocate()))
    assert_nothing_is_left(trainer)
    assert watch.to_dict()["growth_bytes_per_step"] == GiB
    assert watch.to_dict()["full_by_step"] == 14  # step 6 peaks at 13 GiB, and there is room for 20


def test_on_a_cpu_it_says_nothing_of_growth_or_the_evaluation(trainer_for):
    watch = Watch()
    trainer = trainer_for(tiny(), watch)
    trainer.train()
    trainer.evaluate(trainer.train_dataset)
    assert watch.to_dict()["growth_bytes_per_step"] is None
    assert watch.to_dict()["evaluation_at_most_bytes"] is None
    assert "growth" not in repr(watch)
    assert "evaluation" not in repr(watch)


def test_an_unknown_optimizer_is_named_in_place_of_a_prediction(trainer_for):
    watch = Watch(1)
    trainer_for(tiny(), watch, max_steps=1, optim="rmsprop").train()
    assert watch.setup is None
    assert "No prediction: the formulas do not cover this optimizer (RMSprop)." in watch.to_dict()["notes"]


def test_before_any_step_there_is_nothing_to_report():
    assert Watch().to_dict() == {"steps": 0, "notes": []}
    assert repr(Watch()) == "Watch has no step to report on."


def test_torch_still_has_these_names_for_its_kernels():
    assert all(hasattr(torch._C._functions, name) for name in probes._KERNELS)


def test_offloaded_activations_are_read_from_the_arguments(trainer_for, monkeypatch):
    monkeypatch.setattr(torch.cpu, "is_available", lambda: False)  # or torch asks for pinned RAM, which needs a GPU
    watch = Watch()
    trainer_for(tiny(), watch, activation_checkpointing=True, activation_checkpointing_kwargs={"offload": True}).train()
    assert watch.setup.offload_activations


def test_steps_is_checked():
    with pytest.raises(SetupError, match="whole number"):
        Watch(steps=0)


def small_model(name=SMALL_MODEL, **options):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=1, dtype=torch.float32, **options)


def test_qlora_on_the_small_model(trainer_for):
    pytest.importorskip("bitsandbytes")
    watch, four_bits = Watch(), transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = with_lora(small_model(quantization_config=four_bits))
    trainer_for(model, watch, optim="adamw_8bit", max_steps=2).train()
    setup, found = watch.setup, watch.to_dict()
    assert setup.model == SMALL_MODEL
    assert setup.layers == 1
    assert setup.quantization == "nf4"
    assert setup.optimizer == "adamw_8bit"
    assert found["frozen"]["4-bit"] == 2 * 576 * 576 + 2 * 576 * 192 + 3 * 576 * 1536
    assert found["predicted_peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.05)


@pytest.mark.parametrize(
    ("asked", "read"), [("all-linear", "all-linear"), (["q_proj", "down_proj"], ("down_proj", "q_proj"))]
)
def test_adapters_on_experts_are_read_back(trainer_for, asked, read):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config = transformers.AutoConfig.for_model("qwen3_moe", **TINY, **experts, num_hidden_layers=2, vocab_size=1000)
    model = transformers.AutoModelForCausalLM.from_config(config)
    watch = Watch(steps=2)
    trainer_for(peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=asked)), watch, max_steps=2).train()
    assert watch.setup.lora_targets == read
    assert watch.setup.lora_rank == 4
    assert estimate(watch.setup).trainable_parameters == sum(watch.to_dict()["trainable"].values())


def test_under_dpo_it_counts_pairs_and_the_reference_model(common):
    trl = pytest.importorskip("trl")
    data = data_for_trl(Setup(objective="dpo", batch_size=2, seq_len=64), vocab=1000, steps=2)
    watch, arguments = Watch(steps=2), trl.DPOConfig(**common | {"max_steps": 2}, bf16=False)
    trl.DPOTrainer(tiny(lora=False), tiny(lora=False), arguments, callbacks=[watch], **data).train()
    assert watch.setup.objective == "dpo"
    assert watch.setup.batch_size == 2
    assert watch.setup.seq_len == 64
    found = watch.to_dict()
    assert found["predicted_peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.05)


def test_with_trls_trainer(common):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    rows = datasets.Dataset.from_list([{"text": "one more word " * (n // 8)} for n in LENGTHS])

    def sft(*callbacks):
        arguments = trl.SFTConfig(**{**common, "max_steps": 3}, bf16=False)
        lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])
        return trl.SFTTrainer(small_model(), arguments, train_dataset=rows, peft_config=lora, callbacks=list(callbacks))

    watch = Watch()
    assert outcome(sft(watch)) == outcome(sft())
    # Two of TRL's own defaults, which nobody asked for.
    assert watch.setup.checkpointing
    assert watch.setup.loss == "trl_chunked"
    assert watch.setup.model == SMALL_MODEL
    assert watch.setup.lora_targets == ("q_proj", "v_proj")
    found = watch.to_dict()
    assert found["step_seconds"]
    assert found["predicted_peak_bytes"] == estimate(watch.setup).peak_bytes
    assert found["peak_bytes"] > 4 * found["frozen"]["fp32"]
    assert found["predicted_peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.1)


def as_ligers(module, forward):
    """Liger needs a GPU. Watch tells its code by the package that `forward` comes from."""
    forward.__module__ = "liger_kernel.transformers"
    module.forward = MethodType(forward, module)


@pytest.mark.parametrize(
    ("has_its_loss", "has_its_kernels", "loss"),
    [(True, True, "liger"), (True, False, "liger"), (False, True, "chunked")],
)
def test_it_knows_ligers_loss_and_kernels(trainer_for, has_its_loss, has_its_kernels, loss):
    def without_the_head(self, input_ids, attention_mask, labels):
        return {"loss": self.model(input_ids, attention_mask).last_hidden_state.square().mean()}

    watch, model = Watch(), tiny(lora=False)
    model.forward = MethodType(without_the_head, model)
    if has_its_loss:
        as_ligers(model, without_the_head)
    if has_its_kernels:
        as_ligers(model.model.layers[0].mlp, lambda self, x: type(self).forward(self, x))
    trainer_for(model, watch, max_steps=2, bf16=True).train()
    assert watch.setup.loss == loss
    assert watch.setup.fused_kernels == has_its_kernels
    has_the_note = any("not one that the formulas know" in note for note in watch.to_dict()["notes"])
    assert has_the_note == (loss == "chunked")


def test_it_reads_buckets_nodes_and_fsdps_version(monkeypatch):
    """The trainers here are stand-ins, with accelerate's own plugins."""

    def fields(**plugins):
        switches = {f"is_{name}_enabled": f"{name}_plugin" in plugins for name in ("deepspeed", "fsdp")}
        accelerator = SimpleNamespace(state=SimpleNamespace(**plugins))
        return sharding_fields(SimpleNamespace(args=SimpleNamespace(world_size=8), accelerator=accelerator, **switches))

    monkeypatch.setattr(os, "environ", {**os.environ, "LOCAL_WORLD_SIZE": "4"})  # the plugins write to it
    zero = {"zero_optimization": {"stage": 3, "reduce_bucket_size": 2e8}}
    expected = {"sharding": "zero3", "zero_bucket": 200_000_000, "zero_prefetch": 50_000_000, "gpus_per_node": 4}
    assert fields(deepspeed_plugin=accelerate.DeepSpeedPlugin(zero, zero3_init_flag=False)).items() >= expected.items()
    ignored = {"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}  # only stage 3 reads that
    assert fields(deepspeed_plugin=accelerate.DeepSpeedPlugin(ignored))["offload"] is None
    for version in (1, 2):
        plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=version)
        assert fields(fsdp_plugin=plugin)["fsdp_version"] == version
