"""transformers' and TRL's trainers on a hollow card. They need `python course.py setup --simulator`."""

import json
import random

import pytest
import torch
import transformers
from rehearsing import contents, line_of, rehearse, run, script

from vramlab import GiB, MiB, Setup, estimate, model_shape
from vramlab.catalog import model_config

pytestmark = pytest.mark.slow

SHORT, LONG = 100, 900  # words in a sample
# Four layers keep the tests quick. The logits are as large as the real model's.
TRAINER = """
    import torch
    from datasets import load_dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments
    tokenizer = AutoTokenizer.from_pretrained("model")
    model = AutoModelForCausalLM.from_pretrained("model", dtype=torch.bfloat16)
    def encode(row):
        tokens = tokenizer(row["completion"])
        return {**tokens, "labels": tokens["input_ids"]}
    data = load_dataset("json", data_files="rows.jsonl", split="train")
    data = data.map(encode, remove_columns=["prompt", "completion"])
    args = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=4, eval_strategy="steps",
                             eval_steps=100, save_steps=100, save_total_limit=1, per_device_eval_batch_size=2)
    options = {"args": args, "train_dataset": data, "eval_dataset": data.select(range(200))}
    options["data_collator"] = DataCollatorForSeq2Seq(tokenizer)
    """
TRAIN = "Trainer(model, **options).train()\n"
TRL = """
    import torch, trl
    from datasets import load_dataset
    from peft import LoraConfig
    from transformers import BitsAndBytesConfig
    data = load_dataset("json", data_files="rows.jsonl", split="train")
    settings = {"output_dir": "out", "per_device_train_batch_size": 2, "model_init_kwargs": {"dtype": torch.bfloat16}}
    """


@pytest.fixture
def job(tmp_path):
    """A model's folder with no weights, and samples of which one is much longer than the others."""
    transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(
        tmp_path / "model"
    )
    config = model_config("Qwen2.5-0.5B") | {"num_hidden_layers": 4, "architectures": ["Qwen2ForCausalLM"]}
    (tmp_path / "model" / "config.json").write_text(json.dumps(config))
    lengths = random.Random(0).choices(range(SHORT // 2, SHORT), k=799)
    rows = [{"prompt": "Say", "completion": " word" * length} for length in [*lengths, LONG]]
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return tmp_path


def test_trainer_meets_every_stage_and_leaves_real_checkpoints_alone(job):
    for name in ("checkpoint-1", "checkpoint-3", "checkpoint-500"):
        (job / "out" / name).mkdir(parents=True)
        (job / "out" / name / "model.safetensors").write_text("a week of training")
    settings = "args.push_to_hub, args.report_to = True, ['wandb']\n"
    script(job, TRAINER, settings, TRAIN, "import os; print('left', os.listdir('out'))")
    before = contents(job)
    done = rehearse(job, "train.py", gpu="RTX 4090")
    answer = done.answer
    assert (done.status, answer["steps"], answer["planned_steps"]) == (0, 3, 300), done.printed
    assert list(answer["stages"]) == ["load", "train", "evaluate", "save"]
    assert "checkpoint-500" not in done.printed.partition("left")[2]  # the trainer believes that it removed it
    assert contents(job) == before
    assert (answer["growth_bytes_per_step"], answer["needless_padding"]) == (0, 0)
    assert answer["estimated"]["setup"]["seq_len"] == LONG
    assert answer["stages"]["train"] == pytest.approx(answer["estimated"]["peak_bytes"], rel=0.03)


def test_a_loss_that_is_kept_with_its_graph(job):
    leak = """
        history = []
        class Trainer(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **options):
                loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **options)
                history.append(outputs.logits.log_softmax(-1).mean())
                return (loss, outputs) if return_outputs else loss
        """
    done = rehearse(job, script(job, TRAINER, leak, TRAIN), gpu="RTX 4090")
    failure = done.answer["failure"]
    assert (done.status, failure["is_foreseen"], failure["line"]) == (1, True, line_of(job, "history.append"))
    logits_of_an_update = 4 * 2 * 151_936 * 2
    assert SHORT / 2 < done.answer["growth_bytes_per_step"] / logits_of_an_update < SHORT


def test_an_evaluation_that_gathers_every_logit(job):
    metrics = "options['compute_metrics'] = lambda outputs: {'rows': len(outputs.predictions)}\n"
    done = run(job, "--gpu", "T4", script(job, TRAINER, metrics, TRAIN))
    assert done.returncode == 0, done.stderr  # 200 × 100 tokens × 151,936 × 2 bytes are 5.7 GiB, held twice
    assert "'eval_rows': 200" in done.stdout

    more = "options['eval_dataset'] = data.select(range(400))\n"
    done = run(job, "--gpu", "T4", script(job, TRAINER, metrics, more, TRAIN))
    assert done.returncode == 1
    assert "It ran out of memory in the evaluation" in done.stdout
    assert "preprocess_logits_for_metrics" in done.stdout


def test_padding_to_the_limit_gets_its_cause_and_the_formulas_fixes(job):
    padding = "options['data_collator'] = DataCollatorForSeq2Seq(tokenizer, padding='max_length', max_length=4096)\n"
    done = run(job, "--gpu", "T4", script(job, TRAINER, padding, TRAIN))
    assert done.returncode == 1
    assert "The batch had 2 × 4,096 tokens." in done.stdout
    assert "98% of the tokens are padding" in done.stdout
    assert "The formulas estimate that the step needs" in done.stdout
    assert "  1. " in done.stdout


def test_a_hollow_card_takes_the_same_bytes_as_one_that_computes(job):
    config = transformers.AutoConfig.from_pretrained(
        job / "model", hidden_size=112, intermediate_size=256, vocab_size=49152
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(job / "model")
    short = """
        args.max_steps, args.eval_steps, args.gradient_accumulation_steps = 3, 3, 2
        options["eval_dataset"] = data.select(range(4))
        """
    script(job, TRAINER, short, TRAIN)
    hollow = rehearse(job, "--steps", "all", "train.py", gpu="A100-80GB", USE_HUB_KERNELS="0").answer
    computed = rehearse(job, "--compute", "train.py", gpu="A100-80GB", USE_HUB_KERNELS="0").answer
    assert (hollow["verdict"], computed["verdict"]) == ("fits", "fits")
    assert hollow["stages"] == computed["stages"]
    assert hollow["reserved_bytes"] == computed["reserved_bytes"]


def test_a_70b_model_of_the_catalogue_needs_no_network_and_little_ram(tmp_path):
    code = """
        import peft, resource, torch
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained("meta-llama/Llama-3.1-70B", dtype=torch.float16, device_map="cuda")
        model.save_pretrained("copy")
        print("KiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        """
    done = rehearse(tmp_path, script(tmp_path, code), gpu="B200")
    assert done.answer["stages"]["load"] == pytest.approx(2 * model_shape("Llama-3.1-70B").parameters, rel=0.001), (
        done.printed
    )
    assert 1024 * int(done.printed.split("KiB")[1].split()[0]) < 2 * GiB
    assert "no training was checked" in done.doubts


def test_a_quantized_checkpoint_keeps_its_types_under_sft(job):
    config = json.loads((job / "model" / "config.json").read_text())
    in_4_bits = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    (job / "model" / "config.json").write_text(json.dumps(config | {"quantization_config": in_4_bits.to_dict()}))
    code = """
        args = trl.SFTConfig(**settings, optim="paged_adamw_8bit")
        trainer = trl.SFTTrainer("model", args, train_dataset=data, peft_config=LoraConfig(target_modules=["q_proj"]))
        trainer.train()
        """
    done = rehearse(job, script(job, TRL, code), gpu="RTX 4090")
    assert (done.verdict, done.answer["steps"]) == ("fits", 3), done.printed
    setup = Setup(
        model="Qwen2.5-0.5B",
        layers=4,
        method="lora",
        quantization="nf4",
        double_quant=True,
        dtype="bf16",
        lora_targets=["q_proj"],
    )
    assert done.answer["stages"]["save"] == pytest.approx(estimate(setup).between_steps["weights"], abs=24 * MiB)


def test_mxfp4_experts_from_a_config_and_a_beam_search(tmp_path):
    sizes = {"num_hidden_layers": 2, "num_local_experts": 8, "vocab_size": 32_000, "pad_token_id": 0, "eos_token_id": 1}
    transformers.GptOssConfig(**sizes, quantization_config={"quant_method": "mxfp4"}).save_pretrained(
        tmp_path / "model"
    )
    code = """
        import torch
        from transformers import AutoModelForCausalLM, Mxfp4Config
        model, loading = AutoModelForCausalLM.from_pretrained(
            "model", quantization_config=Mxfp4Config(dequantize=True), device_map="cuda", output_loading_info=True
        )
        print("missing", len(loading["missing_keys"]), "unexpected", len(loading["unexpected_keys"]))
        model.generate(torch.full((2, 8), 5).cuda(), max_new_tokens=12, num_beams=3)
        """
    done = rehearse(tmp_path, script(tmp_path, code), gpu="H100")
    assert "missing 0 unexpected 0" in done.printed
    assert done.verdict == "fits", done.doubts
    assert "Generation ran to its limit" in done.doubts
    assert "Every expert got the same number of tokens" in done.doubts


def test_dpo(job):
    code = """
        pairs = data.rename_column("completion", "chosen").add_column("rejected", [" no"] * len(data))
        trl.DPOTrainer("model", args=trl.DPOConfig(**settings), train_dataset=pairs, peft_config=LoraConfig()).train()
        """
    done = rehearse(job, script(job, TRL, code), gpu="H100")
    largest = [moment for moment in done.answer["timeline"] if moment["is_largest_batch"]]
    assert (done.verdict, done.answer["steps"]) == ("fits", 3), done.printed
    assert largest[0]["peak_bytes"] == done.answer["peak_bytes"]


def test_grpo_generates_to_its_limit(job):
    code = """
        def reward(completion_ids, **_):
            print("lengths", {len(ids) for ids in completion_ids})
            return [1.0] * len(completion_ids)
        args = trl.GRPOConfig(**settings, num_generations=2, max_completion_length=40, top_k=20, top_p=0.9)
        prompts = data.select_columns("prompt")
        trl.GRPOTrainer("model", reward, args, train_dataset=prompts, peft_config=LoraConfig()).train()
        """
    done = rehearse(job, script(job, TRL, code), gpu="RTX 4090")
    assert done.verdict == "fits", done.printed
    assert done.printed.count("lengths {40}") == 3
    assert "generate" in done.answer["stages"]


def test_zero_3_with_offload_behind_deepspeed(job):
    zero = """
        zero = {"stage": 3, "offload_optimizer": {"device": "cpu", "pin_memory": True}}
        config = {"zero_optimization": zero, "bf16": {"enabled": True}, "train_batch_size": 16}
        config["optimizer"] = {"type": "AdamW"}
        options["args"] = TrainingArguments("out", per_device_train_batch_size=2, bf16=True, deepspeed=config)
        model = AutoModelForCausalLM.from_pretrained("model", dtype=torch.bfloat16)
        """
    script(job, TRAINER, zero, TRAIN)
    done = rehearse(job, "--n-gpus", 8, "--", "deepspeed", "--num_gpus=8", "train.py", gpu="A100-80GB")
    assert (done.verdict, done.answer["n_gpus"], done.answer["steps"]) == ("fits", 8, 3), done.printed
    assert done.answer["host_bytes"] > 16 * model_shape("Qwen2.5-0.5B", 4).parameters / 8


def test_fsdp_behind_accelerate(job):
    launcher = ["accelerate", "launch", "--use_fsdp", "--fsdp_version=2", "--num_processes=4"]
    launcher.append("--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP")
    done = rehearse(job, "--n-gpus", 4, "--", *launcher, script(job, TRAINER, TRAIN), gpu="A100-80GB")
    assert (done.verdict, done.answer["n_gpus"], done.answer["steps"]) == ("fits", 4, 3), done.printed
    assert list(done.answer["stages"]) == ["load", "train", "evaluate", "save"]
