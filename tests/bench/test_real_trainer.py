"""`estimate` against the real trainers, on the CPU. tools/real_trainers.py rehearses them at real sizes."""

import pytest
from scores import TRAINER_TARGET

from vramlab import Setup, dry_run, estimate, measure
from vramlab.bench.real_trainer import run_in_trainer
from vramlab.trainers.transformers import Transformers
from vramlab.trainers.trl import Trl


@pytest.mark.parametrize(
    ("trainer", "changes"),
    [
        (Transformers, {"checkpointing": True, "batch_size": 2}),
        (Transformers, {"method": "full", "grad_accumulation": 2}),
        (Transformers, {"quantization": "nf4", "prepare_kbit": True, "lora_dropout": 0.05}),
        (Trl, {}),
        (Trl, {"method": "full", "checkpointing": True, "grad_accumulation": 2}),
        (Trl, {"dtype": "bf16", "autocast": "bf16", "quantization": "nf4", "seq_len": 64}),
    ],
    ids=str,
)
def test_our_settings_take_in_the_real_trainer_what_we_estimate(trainer, changes):
    setup = Setup(layers=2, vocab=4000, seq_len=128, optimizer="adamw_fused").replace(**changes)
    setup = trainer().nearest(setup).setup
    real, estimated = run_in_trainer(setup, trainer), estimate(setup)
    assert estimated.trainable_parameters == real.trainable_parameters
    assert estimated.peak_bytes == pytest.approx(real.peak_bytes, rel=TRAINER_TARGET)


@pytest.mark.parametrize("autocast", [None, "bf16"])
def test_a_tied_tables_gradients_are_added_as_in_a_run_without_our_meter(config_file, autocast):
    model = config_file(tie_word_embeddings=True, vocab_size=20_000)
    setup = Setup(model=model, method="full", autocast=autocast, optimizer="sgd", seq_len=4, grad_accumulation=2)
    real = run_in_trainer(setup, Transformers).peak_bytes
    for instrument in (estimate, dry_run, measure):
        assert instrument(setup).peak_bytes == pytest.approx(real, rel=0.01)
