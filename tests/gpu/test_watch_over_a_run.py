"""`Watch` on a CUDA card: growth, and the evaluation's peak."""

import json
from collections import deque

import pytest
import torch
import transformers

from vramlab import MiB, Setup, Watch, this_gpu
from vramlab.bench import memory_cap
from vramlab.bench.run import release_memory
from vramlab.formulas.kernels import cublas_workspace

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and VRAMLAB_TEST_GPU=1")
VOCAB = 4096
LOGITS = 64 * VOCAB * 4  # of one row: 1 MiB


def rows(lengths):
    return [{"input_ids": [1] * length, "labels": [1] * length} for length in lengths]


class Keeping(transformers.Trainer):
    """It keeps a second loss, whose graph holds a tensor of the logits' size."""

    def compute_loss(self, model, inputs, return_outputs=False, **options):
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **options)
        if model.training:
            self.kept.append(outputs.logits.float().log_softmax(-1).mean())
        return (loss, outputs) if return_outputs else loss


@pytest.fixture
def trainer_for(tmp_path):
    def build(watch, keeps=0, lengths=(64,) * 8, evaluates=0, metrics=None, **settings):
        """`keeps` is how many losses are kept, or `None` for all. `evaluates` is a number of rows."""
        shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCAB, use_cache=False, **shape))
        usual = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "max_steps": 6}
        quiet = {"save_strategy": "no", "disable_tqdm": True, "train_sampling_strategy": "sequential"}
        if evaluates:
            usual |= {"eval_strategy": "steps", "eval_steps": 6}
        arguments = transformers.TrainingArguments(tmp_path, **usual | quiet | settings)
        data = {"train_dataset": rows(lengths), "eval_dataset": rows([64] * evaluates)}
        trainer = Keeping(model, arguments, **data, **metrics or {}, callbacks=[watch])
        trainer.kept = deque(maxlen=keeps)
        release_memory()
        torch.cuda.reset_peak_memory_stats()
        return trainer

    return build


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


def run_out(trainer):
    """With room for a few steps."""
    room = torch.cuda.memory_reserved() + cublas_workspace(Setup(gpu=this_gpu())) + 46 * MiB
    with memory_cap(room, trainer.model), pytest.raises(torch.OutOfMemoryError):
        trainer.train()


def test_a_leak_is_told_once_with_the_step_that_fills_the_card(trainer_for, capsys):
    watch = Watch()
    trainer_for(watch, keeps=None, max_steps=22, gradient_accumulation_steps=2).train()
    found = json.loads(json.dumps(watch.to_dict()))
    assert found["growth_bytes_per_step"] == pytest.approx(2 * LOGITS, rel=0.05)
    left = torch.cuda.mem_get_info()[0] / found["growth_bytes_per_step"]
    assert found["full_by_step"] == pytest.approx(22 + left, rel=0.01)
    told = printed(capsys)
    assert "per step so far" in told
    assert told.count("Memory grows") == 1
    assert "this run ends at step 22" in told
    assert "vramlab rehearse --gpu CARD script.py" in told


def test_a_run_that_is_long_enough_is_warned(trainer_for, capsys):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 6

    trainer = trainer_for(Watch(), keeps=None, max_steps=10**6)
    trainer.add_callback(Stop())
    trainer.train()
    assert "this run of 1,000,000 will not finish" in printed(capsys)


@pytest.mark.parametrize(
    "run",
    [
        {"lengths": [16, 32, 48, 64, 80, 96]},
        {"keeps": 1, "lengths": [16, 64, 96, 32, 80, 128]},
        {"keeps": 10, "max_steps": 21},
    ],
    ids=["ever longer batches", "the last batch is kept", "a cache"],
)
def test_what_is_no_leak_is_not_called_one(trainer_for, capsys, run):
    watch = Watch()
    trainer_for(watch, **run).train()
    assert watch.to_dict()["growth_bytes_per_step"] == 0
    assert "Memory gr" not in printed(capsys)


@pytest.mark.parametrize(("accumulation", "steps"), [(100, 5), (1, 100), (1, 5)], ids=str)
def test_a_run_that_dies_of_a_leak_says_so(trainer_for, capsys, accumulation, steps):
    """In the first step, before the report, and after it."""
    watch = Watch(steps)
    trainer = trainer_for(watch, None, [64] * 100, gradient_accumulation_steps=accumulation, max_steps=100)
    run_out(trainer)
    assert printed(capsys).count("Memory grew from one micro-batch to the next (1.0 MiB") == 1
    assert watch.to_dict()["growth_bytes_per_step"] == pytest.approx(accumulation * LOGITS, rel=0.05)
    assert watch.to_dict()["out_of_memory_in"] == "train"
    assert not {"training_step", "evaluate"} & vars(trainer).keys()


def test_a_run_that_dies_of_a_long_batch_blames_no_leak(trainer_for, capsys):
    run_out(trainer_for(Watch(), lengths=[16, 32, 48, 64, 2000], gradient_accumulation_steps=5))
    told = printed(capsys)
    assert "on a batch of 1 x 2,000" in told
    assert "Memory gr" not in told


GATHERS = {"compute_metrics": lambda _: {}}


def test_an_evaluation_that_gathers_every_logit_is_told_once(trainer_for, capsys):
    watch = Watch()
    trainer_for(watch, evaluates=12, metrics=GATHERS, max_steps=12).train()
    found = watch.to_dict()
    assert found["evaluation_peak_bytes"] == torch.cuda.max_memory_allocated()
    assert found["evaluation_peak_bytes"] > found["peak_bytes"] + 12 * LOGITS
    assert found["growth_bytes_per_step"] == 0
    told = printed(capsys)
    assert told.count("is above the training's") == 1
    assert "preprocess_logits_for_metrics" in told


def test_a_leak_is_not_blamed_on_the_evaluation(trainer_for, capsys):
    class Leak(transformers.TrainerCallback):
        def on_optimizer_step(self, *_, **__):
            kept.append(torch.empty(8 * MiB, dtype=torch.uint8, device="cuda"))

    kept = []
    trainer = trainer_for(Watch(), evaluates=1)
    trainer.add_callback(Leak())
    trainer.train()
    assert "needs no fix" in printed(capsys)


def test_with_the_fix_it_stays_under_the_trainings_peak(trainer_for, capsys):
    watch = Watch()
    fixed = GATHERS | {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
    trainer_for(watch, evaluates=12, metrics=fixed).train()
    found = watch.to_dict()
    assert found["evaluation_peak_bytes"] is None
    assert found["evaluation_at_most_bytes"] == torch.cuda.max_memory_allocated()
    assert "The evaluation stayed under" in printed(capsys)


def test_a_large_evaluation_batch_is_seen_after_the_training_too(trainer_for, capsys):
    watch = Watch()
    trainer = trainer_for(watch, per_device_eval_batch_size=8)
    trainer.train()
    assert watch.to_dict()["evaluation_at_most_bytes"] is None
    trainer.evaluate(rows([64] * 8))
    assert watch.to_dict()["evaluation_peak_bytes"] == torch.cuda.max_memory_allocated()
    told = printed(capsys)
    assert "per_device_eval_batch_size" in told
    assert "preprocess_logits_for_metrics" not in told


@pytest.mark.parametrize("when", [{"eval_on_start": True}, {"eval_steps": 2}, {"eval_steps": 6}], ids=str)
def test_an_evaluation_that_dies_gets_the_fix(trainer_for, capsys, when):
    run_out(trainer_for(Watch(), evaluates=80, metrics=GATHERS, **when))
    told = printed(capsys)
    assert told.count("The evaluation ran out of memory.") == 1
    assert "eval_accumulation_steps" in told
    assert "on a batch of" not in told
