"""Our instruments on a CUDA card.

tests/simulator/ runs this folder on simulated cards. For a real one, set VRAMLAB_TEST_GPU=1.
"""

import json
from unittest.mock import Mock

import pytest
import torch
import transformers

from vramlab import MiB, OutOfMemory, Setup, Watch, dry_run, estimate, measure, this_gpu
from vramlab.bench import memory_cap, trace_steps, verify
from vramlab.bench.real_trainer import run_in_trainer
from vramlab.bench.run import release_memory
from vramlab.commands import main
from vramlab.formulas.kernels import cublas_workspace
from vramlab.formulas.replay import replay
from vramlab.simulator import simulated_gpu
from vramlab.trainers.transformers import Transformers
from vramlab.trainers.trl import Trl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and VRAMLAB_TEST_GPU=1")
SOURCE = "simulated" if simulated_gpu() else "measured"


@pytest.fixture
def small():
    return Setup(gpu=this_gpu(), dtype=this_gpu().half_dtype, layers=2, vocab=2000, seq_len=512)


def requested_peak(setup):
    """Of the last run. The allocated peak is a few MiB higher, because the allocator rounds large blocks up."""
    left_out = cublas_workspace(setup.replace(count_workspace=True)) - cublas_workspace(setup)
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - left_out


def tiny_model():
    shape = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8000, use_cache=False, **shape)).cuda()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attention": "eager"},
        {"attention": "sdpa_math"},
        {"padded": True, "batch_size": 2, "lora_dropout": 0.05},
        {"dtype": "fp32", "method": "full", "count_workspace": False},
        {"quantization": "nf4", "double_quant": True, "checkpointing": True},
    ],
    ids=str,
)
def test_the_estimate_and_the_dry_run_predict_the_card(small, changes):
    setup = small.replace(**changes)
    on_the_card = measure(setup, timed=False)
    assert on_the_card.peak_bytes == pytest.approx(requested_peak(setup), abs=6 * MiB)
    for predicted in (estimate(setup), dry_run(setup)):
        assert predicted.peak_bytes == pytest.approx(requested_peak(setup), rel=0.01)
        assert predicted.kernel == on_the_card.kernel


def test_a_report_says_where_it_comes_from(small):
    report = measure(small)
    assert report.source == SOURCE
    assert (report.step_seconds is None) == (SOURCE == "simulated")
    assert measure(small.replace(gpu=None, dtype="fp32", seq_len=8)).source == "measured"


def test_the_workspace_is_counted_unless_the_setup_says_no(small):
    whole, without = (measure(small.replace(count_workspace=counts), timed=False) for counts in (True, False))
    assert whole.peak_bytes - without.peak_bytes == cublas_workspace(small)


def test_the_scratch_of_softmax_counts_as_attention(small):
    report = measure(small.replace(attention="eager", seq_len=1024, count_workspace=False), timed=False)
    assert report.parts["other"] < report.peak_bytes / 50


def test_a_run_that_runs_out_gives_its_memory_back(small):
    before = torch.cuda.memory_allocated()
    with memory_cap(100 * MiB, torch.nn.Linear(1, 1, device="cuda")), pytest.raises(OutOfMemory):
        measure(small.replace(batch_size=8))
    assert torch.cuda.memory_allocated() <= before + 1024


def test_memory_cap_is_torchs_own_limit_and_ends_with_its_block():
    with memory_cap(200 * MiB, tiny_model()), pytest.raises(torch.OutOfMemoryError, match=r"200\.00 MiB allowed"):
        torch.empty(300 * MiB, dtype=torch.uint8, device="cuda")
    torch.empty(300 * MiB, dtype=torch.uint8, device="cuda")


def test_the_modelled_allocator_reserves_what_torchs_does(small):
    trace = trace_steps(small.replace(vocab=None, layers=1), lengths=[128, 256, 192])
    assert trace.source == SOURCE
    assert replay(trace).peak_reserved == pytest.approx(trace.reserved_bytes - cublas_workspace(small), rel=0.1)


@pytest.mark.parametrize("trainer", [Transformers, Trl])
def test_the_settings_that_we_write_take_what_we_estimate(small, trainer):
    setup = trainer().nearest(small.replace(seq_len=128, vocab=1000, autocast=small.dtype)).setup
    release_memory()
    before = torch.cuda.memory_allocated()
    assert run_in_trainer(setup, trainer).peak_bytes == pytest.approx(estimate(setup).peak_bytes, rel=0.03)
    release_memory()
    assert torch.cuda.memory_allocated() == before  # or the next row of `verify --full` would count it


def test_watch_reads_the_allocator(tmp_path):
    release_memory()
    rows = [{"input_ids": [1] * 256, "labels": [1] * 256}] * 8
    arguments = transformers.TrainingArguments(tmp_path, per_device_train_batch_size=2, max_steps=4, save_strategy="no")
    watch = Watch(steps=4)
    trainer = transformers.Trainer(tiny_model(), arguments, train_dataset=rows, callbacks=[watch])
    torch.cuda.reset_peak_memory_stats()
    trainer.train()
    found = watch.to_dict()
    assert found["source"] == SOURCE
    assert found["peak_bytes"] == torch.cuda.max_memory_allocated()
    assert found["predicted_peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.05)
    assert not found["hub_kernels"]
    if SOURCE == "simulated":
        assert found["step_seconds"] is None
        assert "measured" not in repr(watch)


def test_watch_names_kernels_from_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hub_kernels._kernels_kernelize", Mock())  # no download
    model, watch = tiny_model(), Watch(steps=1)
    model.set_use_kernels(True)
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, save_strategy="no")
    rows = [{"input_ids": [1] * 8, "labels": [1] * 8}]
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[watch]).train()
    assert watch.to_dict()["hub_kernels"]
    assert "use_kernels=False" in repr(watch)


def test_check_finds_the_card_ready(capsys):
    assert main(["check", "gpu", "bf16", "attention", "bitsandbytes"]) == 0
    assert ("simulated" in capsys.readouterr().out) == (SOURCE == "simulated")


def test_verify_labels_its_rows(small, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(verify, "grid", lambda gpu: {"small": small})
    assert main(["verify", "--out", str(tmp_path / "rows.jsonl")]) == 0
    row = json.loads((tmp_path / "rows.jsonl").read_text())
    assert row["allocated_bytes"] == pytest.approx(torch.cuda.max_memory_allocated(), abs=MiB)
    assert row["note"].startswith(SOURCE.capitalize())
    if SOURCE == "simulated":
        assert row["match"] == "simulated"
        assert row["step_seconds"] is None
        assert "measur" not in capsys.readouterr().out.lower()
