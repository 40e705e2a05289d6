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

from vramlab import GiB, find_gpu, gpu_names
from vramlab.formulas.slack import context_bytes
from vramlab.simulator.cards import GENERATIONS

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("VRAMLAB_CUDA_PYTHON", ROOT / ".venv-cuda" / "bin" / "python")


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
    _, answer, printed = rehearse(card, "-m", "pytest", "tests/gpu", "--confcutdir=tests/gpu", "-p", "no:cacheprovider")
    assert answer["exit_status"] == 0, printed
    assert "skipped" not in printed.splitlines()[-1]
    assert "cannot compute" not in printed


def test_the_lesson_on_speed_runs_on_a_card(tmp_path):
    """Beside a simulated card, that lesson times the CPU. Here it takes the path of a real card."""
    source = (ROOT / "notebooks" / "source" / "09_speed.py").read_text(encoding="utf-8")
    (tmp_path / "lesson.py").write_text(source.replace("simulated_gpu()", "False"), encoding="utf-8")
    _, answer, printed = rehearse("T4", tmp_path / "lesson.py")
    assert answer["exit_status"] == 0, printed
    assert "Running on a simulated T4" in printed
    assert not re.search(r"Warning|(?m:^W\d{4} )", printed)
    assert not re.search("cannot compute (?!triton_)", printed)  # those are torch.compile's
