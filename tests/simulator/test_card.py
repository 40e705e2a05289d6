"""Commands on the simulated card. They need `python course.py setup --simulator`.

VRAMLAB_CUDA_PYTHON names the Python of another environment, such as one with CUDA 12.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from vramlab import GiB, MiB, Setup, find_gpu, gpu_names
from vramlab.bench.models import load_config
from vramlab.formulas.slack import context_bytes
from vramlab.simulator.cards import GENERATIONS
from vramlab.teach.materials import published_runs

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("VRAMLAB_CUDA_PYTHON", ROOT / ".venv-cuda" / "bin" / "python")
# The quickest of the published runs. VRAMLAB_T4_RUNS takes a part of any others' names.
T4_RUNS = os.environ.get("VRAMLAB_T4_RUNS", "tinyllama-1.1b-chat-v1.0-lora-eager-b2-s512")


def rehearse(card, *arguments):
    """The exit status, the answer, and all that the command printed. The hub is off."""
    command = [sys.executable, "-m", "vramlab", "rehearse", "--gpu", card, "--compute", "--json", "--", PYTHON]
    done = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


def take(n_bytes):
    return f"torch.empty({n_bytes}, dtype=torch.uint8, device='cuda')"


@pytest.mark.parametrize("capability", GENERATIONS)
def test_torch_finds_the_card(capability):
    card = next(card for card in map(find_gpu, gpu_names()) if card.capability == capability)
    code = "from torch.cuda import *; print(get_device_name(), get_device_capability(), *mem_get_info())"
    status, _, printed = rehearse(card.name, "-c", code)
    major, minor = divmod(round(10 * capability), 10)
    free = card.capacity_bytes - context_bytes(card)
    assert f"{card.name} (simulated) ({major}, {minor}) {free} {card.capacity_bytes}" in printed
    assert status == 0


def test_the_peak_outlives_a_reset():
    status, answer, _ = rehearse("T4", "-c", f"import torch; {take(14 * GiB)}; torch.cuda.reset_peak_memory_stats()")
    assert (status, answer["verdict"], answer["peak_bytes"]) == (0, "fits", 14 * GiB)


def test_a_run_that_is_too_large_meets_torchs_own_error():
    status, answer, _ = rehearse("T4", "-c", f"import torch; {take(15 * GiB)}")
    assert (status, answer["verdict"]) == (1, "oom")
    assert "Tried to allocate 15.00 GiB. GPU 0 has a total capacity of 14.56 GiB" in answer["failure"]["message"]


def test_another_failure_is_not_called_out_of_memory():
    code = f"import torch\ntry: {take(15 * GiB)}\nexcept torch.OutOfMemoryError: pass\nraise KeyError"
    status, answer, _ = rehearse("T4", "-c", code)
    assert (status, answer["verdict"], answer["exit_status"]) == (2, "unknown", 1)


@pytest.mark.parametrize(
    ("work", "name"),
    [
        ("torch.ops.aten._thnn_fused_gru_cell(x, x, x[:, :2])", "aten::_thnn_fused_gru_cell"),
        ("torch.cuda._sleep(1)", "a kernel in libtorch_cuda.so"),
        ("torch.compile(lambda x: x.sin() + 1, options={'compile_threads': 1})(x)", "triton_poi_fused"),
    ],
)
def test_what_gets_no_values_is_named(work, name):
    status, answer, printed = rehearse("T4", "-c", f"import torch; x = torch.ones(2, 6, device='cuda'); {work}")
    assert (status, answer["verdict"], answer["exit_status"]) == (2, "unknown", 0)
    assert name in answer["not_checked"][0]
    assert f"cannot compute {name}" in printed


def test_a_program_can_still_hide_the_card():
    code = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''; import torch; print('found', torch.cuda.is_available())"
    assert "found False" in rehearse("T4", "-c", code)[2]


@pytest.mark.parametrize("card", ["T4", "H100"])
def test_the_gpu_tests_pass(card):
    status, _, printed = rehearse(card, "-m", "pytest", "tests/gpu", "--confcutdir=tests/gpu", "-p", "no:cacheprovider")
    assert status == 0, printed
    assert "skipped" not in printed.splitlines()[-1]


def test_the_lesson_on_speed_runs_on_a_card(tmp_path):
    """Beside a simulated card, that lesson times the CPU. Here it takes the path of a real card."""
    source = (ROOT / "notebooks" / "source" / "09_speed.py").read_text(encoding="utf-8")
    (tmp_path / "lesson.py").write_text(source.replace("simulated_gpu()", "False"), encoding="utf-8")
    _, answer, printed = rehearse("T4", tmp_path / "lesson.py")
    assert answer["exit_status"] == 0, printed
    assert "Running on a simulated T4" in printed
    assert not re.search(r"Warning|(?m:^W\d{4} )", printed)
    assert [name for name in answer["not_checked"] if not name.startswith("triton_")] == []  # from torch.compile


@pytest.mark.parametrize("name", [name for name in published_runs() if T4_RUNS in name])
def test_an_ordinary_script_takes_what_a_real_t4_took(name, tmp_path):
    published = published_runs()[name]
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(load_config(Setup(**published["setup"])))
    model.half().to_empty(device="cpu").requires_grad_(False)
    for weight in model.parameters():
        weight.uniform_(-0.02, 0.02)
    model.tie_weights()
    model.save_pretrained(tmp_path / "model")
    del model

    script = Path(__file__).with_name("lora_loop.py")
    status, _, printed = rehearse("T4", script, tmp_path / "model", json.dumps(published["setup"]))
    for weights in (tmp_path / "model").glob("*.safetensors"):
        weights.unlink()  # pytest would keep these GiB
    assert status == 0, printed
    simulated = json.loads(printed.splitlines()[-1])
    print(
        name,
        {
            counter: f"{n / MiB:.0f} MiB, {n / published[f'{counter}_bytes'] - 1:+.2%}"
            for counter, n in simulated.items()
        },
    )
    assert simulated["allocated"] == pytest.approx(published["allocated_bytes"], rel=0.01)
    assert simulated["reserved"] == pytest.approx(published["reserved_bytes"], rel=0.05)
