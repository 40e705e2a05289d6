import _thread
import contextlib
import gc
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.profiler import ProfilerActivity, profile
from torch.testing._internal.distributed.fake_pg import FakeStore

from vramlab import Setup, estimate, measure, sweep
from vramlab.bench import launch, models, step

needs_deepspeed = pytest.mark.skipif(not launch.is_available(), reason="DeepSpeed runs on Linux only")

MODES = [
    {},
    {"sharding": "zero1"},
    {"sharding": "zero2"},
    {"sharding": "zero3"},
    {"sharding": "zero2", "offload": "optimizer"},
    {"sharding": "zero3", "offload": "optimizer"},
    {"sharding": "zero3", "offload": "all"},
]


def ranks_of(process):
    found = []
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * ("vramlab.bench.rank" in child.cmdline())
    return found


def wait_for_two_ranks(process):
    for _ in range(1200):
        if len(ranks := ranks_of(process)) == 2:
            return ranks
        time.sleep(0.1)
    return []


@pytest.mark.slow
@needs_deepspeed
def test_ranks_train_as_one_process_does_and_hold_what_the_formulas_say(config_file):
    model = config_file(hidden_size=256, intermediate_size=704, vocab_size=4000)
    full = Setup(model=model, method="full", seq_len=32, n_gpus=2)
    bases = [full, full.replace(method="lora", grad_accumulation=2, checkpointing=True)]
    reports = sweep((base.replace(**mode) for base in bases for mode in MODES), timed=True)
    alone = {base.method: measure(base.replace(n_gpus=1, batch_size=2)) for base in bases}
    for report in reports:
        setup, predicted = report.setup, estimate(report.setup)
        assert (report.source, report.device) == ("measured", "2 CPU ranks")
        assert report.losses == pytest.approx(alone[setup.method].losses, rel=1e-5), setup
        assert predicted.peak_bytes == pytest.approx(report.peak_bytes, rel=0.05), setup
        assert predicted.traffic_bytes == pytest.approx(report.traffic_bytes, rel=0.05), setup
        assert predicted.host_bytes == (pytest.approx(report.host_bytes, rel=0.05) if setup.offload else None), setup
        assert (report.parts["optimizer"] == 0) == bool(setup.offload), setup
    assert ranks_of(psutil.Process()) == []


@pytest.mark.slow
@needs_deepspeed
def test_an_interrupt_leaves_no_rank(config_file):
    ranks = []

    def interrupt():
        ranks.extend(wait_for_two_ranks(psutil.Process()))
        time.sleep(0.5)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        measure(Setup(model=config_file(), n_gpus=2, sharding="zero2"))
    assert [rank.is_running() for rank in ranks] == [False, False]


@pytest.mark.slow
@needs_deepspeed
def test_ranks_end_when_their_parent_is_killed(config_file, tmp_path):
    # So many micro-batches that the ranks would run for hours if nothing ended them.
    setup = Setup(model=config_file(), n_gpus=2, seq_len=2, grad_accumulation=10**6)
    code = f"import tempfile; tempfile.tempdir = {str(tmp_path)!r}; from vramlab import *; measure({setup!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        ranks = wait_for_two_ranks(psutil.Process(parent.pid))
        parent.kill()
    _, alive = psutil.wait_procs(ranks, timeout=20)
    survivors = [rank for rank in alive if rank.status() != psutil.STATUS_ZOMBIE]
    for rank in survivors:
        rank.kill()
    assert (len(ranks), survivors) == (2, [])


@pytest.mark.parametrize(
    "changes",
    [{}, {"seq_len": 16}, {"method": "full"}, {"method": "full", "checkpointing": False, "grad_accumulation": 2}],
    ids=str,
)
def test_the_fsdp_formulas_follow_torchs_fsdp2(config_file, changes):
    """One real rank of four, whose exchanges go nowhere, counted by torch's allocator."""
    model = config_file(hidden_size=256, intermediate_size=896, vocab_size=4000, num_hidden_layers=8)
    setup = Setup(model=model, n_gpus=4, sharding="fsdp", optimizer="adamw_fused", checkpointing=True).replace(
        **changes
    )
    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (4,))
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
            model = models.make_trainable(models.empty_model(setup), setup)
            for module in [*models._layers(model), model]:
                fully_shard(module, mesh=mesh)
            training = step.Training(model, setup, torch.device("cpu"))
            training.warm_up()
            gc.collect()
            with torch.profiler.record_function("steady step"):
                training.step(training.batches(setup.seq_len))
    finally:
        torch.distributed.destroy_process_group()
    events = sorted(recording.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    live = torch.tensor([event.nbytes() * (event.name() == "[memory]") for event in events]).cumsum(0)
    peak = live[[event.name() for event in events].index("steady step") :].max().item()
    del model, training, module
    gc.collect()  # or the next profile would see these tensors being freed
    assert estimate(setup).peak_bytes == pytest.approx(peak, rel=0.1)
