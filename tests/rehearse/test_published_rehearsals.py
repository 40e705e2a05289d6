"""Rehearsals against the runs that others published from real GPUs. tools/rehearse_runs.py stores them."""

import json

import pytest
from recipes import recipe_of, versions_for
from rehearsals_section import PAGE, missed_targets, real_verdict, targets, updated_page
from rehearse_runs import SCRIPTS, rehearse
from rehearsing import CUDA_PYTHON
from scores import real_runs, rehearsal_errors, rehearsed_runs

from vramlab.core.files import DATA

STORED = rehearsed_runs()
# docs/accuracy.md gives the reason for each.
MISSES = {
    "fitcheck-qwen2.5-coder-1.5b-instruct-qlora-eager-b1-s1024": ["reserved"],
    "fitcheck-qwen2.5-coder-1.5b-instruct-qlora-sdpa-b1-s1024": ["reserved"],
    "fitcheck-llama-3.2-1b-instruct-qlora-eager-b1-s1024": ["reserved"],
    "fitcheck-smollm2-360m-lora-eager-b1-s4096": ["reserved"],
    "fitcheck-tinyllama-1.1b-chat-v1.0-lora-eager-b2-s1024": ["reserved"],
    "judge-dpo-qwen2.5-0.5b-precompute": ["allocated"],
    "judge-dpo-qwen2.5-0.5b-precompute-emptycache": ["allocated"],
    "judge-dpo-qwen2.5-0.5b-precompute-actoffload": ["allocated"],
    "judge-dpo-qwen2.5-0.5b-baseline": ["allocated"],
}


def test_every_exact_row_and_every_death_is_stored():
    wanted = {name for name, row in real_runs().items() if row["match"] == "exact" or row["oom"]}
    assert wanted - set(STORED) == set()


def test_the_targets_are_met_but_for_the_known_misses():
    missed = {name: list(missed_targets(answer)) for name, answer in STORED.items() if missed_targets(answer)}
    assert missed == MISSES


def test_no_verdict_is_wrong():
    assert [name for name, answer in STORED.items() if answer["verdict"] != real_verdict(answer)] == []


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("fakegpu-qwen3.5-2b-lora", {"allocated": 0.01, "reserved": 0.05}),
        ("dscourse-qwen3-vl-8b-lora-4img", {"allocated": 0.05}),
        ("fms-mistral-7b-v0.1-lora-none-g1-b4", {"allocated": 0.05}),
        ("coursia-grpo-qwen3-4b-c96", {"allocated": 0.1}),
    ],
)
def test_each_kind_of_row_has_its_target(name, limits):
    assert targets(real_runs()[name]) == limits


def test_the_whole_process_is_not_scored():
    answer = STORED["fitcheck-edge-llama-3.2-1b-instruct-b5"]
    assert real_runs()[answer["id"]]["process_bytes"]
    assert rehearsal_errors(answer) == {}


def test_the_answers_are_from_todays_recipes():
    for name, answer in STORED.items():
        row = real_runs()[name]
        assert answer["script"] == recipe_of(row).script
        assert answer["versions"] == versions_for(row, recipe_of(row))


def test_the_scripts_are_ordinary():
    assert [script.name for script in SCRIPTS.glob("*.py") if "vramlab" in script.read_text(encoding="utf-8")] == []


def test_the_page_follows_the_data():
    assert PAGE.read_text(encoding="utf-8") == updated_page()


def test_the_second_hand_config_has_the_published_size():
    import torch
    import transformers

    values = json.loads((DATA / "configs" / "Qwen3-VL-8B-Instruct.json").read_bytes())
    with torch.device("meta"):
        model = transformers.Qwen3VLForConditionalGeneration(transformers.Qwen3VLConfig(**values))
    assert model.num_parameters() == 8_767_123_696


@pytest.mark.slow
def test_an_ordinary_script_takes_what_a_real_t4_took():
    """With the course's own libraries, which are newer than the row's."""
    answer = rehearse(real_runs()["fitcheck-tinyllama-1.1b-chat-v1.0-lora-eager-b2-s512"], CUDA_PYTHON)
    errors = rehearsal_errors(answer)
    assert answer["verdict"] == "fits"
    assert abs(errors["allocated"]) < 0.01
    assert abs(errors["reserved"]) < 0.05
