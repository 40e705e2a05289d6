import random

import pytest
import torch

from vramlab import Setup, estimate, gpu_names, size
from vramlab.teach import Explorer, Guess, Planner, advice, bars, curves, saved_for_backward
from vramlab.teach.controls import CONTROLS
from vramlab.teach.rows import padding_share
from vramlab.teach.speed import SpeedCheck

SEVEN = Setup(model="Llama-2-7B", gpu="A100-40GB", dtype="bf16", seq_len=2048)


def test_the_explorer_offers_the_big_models_on_every_card():
    controls = Explorer({"a": SEVEN}, []).controls
    assert {"Llama-2-7B", "Llama-3-8B", "Qwen2.5-7B", "Qwen2.5-32B"} <= set(controls["model"].options)
    assert list(controls["gpu"].options) == gpu_names()


def test_a_control_redraws_and_a_preset_resets():
    widget = Explorer({"short": SEVEN, "odd": SEVEN.replace(seq_len=777, autocast="bf16")}, ["seq_len", "autocast"])
    assert "fits on A100-40GB" in widget.view.value
    widget.controls["seq_len"].value = 8192
    assert "does not fit" in widget.view.value and size(estimate(widget.setup).peak_bytes) in widget.view.value
    widget.preset_menu.value = "odd"
    assert (widget.setup.seq_len, widget.setup.autocast) == (777, "bf16")
    widget.preset_menu.value = "short"
    assert (widget.setup.seq_len, widget.setup.autocast) == (2048, None)


def test_no_position_of_the_controls_raises():
    rng, widget = random.Random(0), Explorer({"a": SEVEN}, list(CONTROLS))
    outcomes = set()
    for control in rng.choices(list(widget.controls.values()), k=150):
        if hasattr(control, "options"):
            control.index = rng.randrange(len(control.options))
        else:
            control.value = not control.value
        widget._redraw()  # directly: ipywidgets would swallow an error in a callback
        outcomes.add("Not possible" in widget.view.value)
    assert outcomes == {True, False}


def test_the_planner_has_every_lever_and_keeps_its_sides_apart():
    planner = Planner(SEVEN, SEVEN.replace(seq_len=8192))
    assert set(planner.sides["A"]) == set(SEVEN.to_dict())
    assert "checkpointing=True" in planner.plans["B"].value and "checkpointing=True" not in planner.plans["A"].value
    planner.sides["B"]["checkpointing"].value = True
    assert [setup.checkpointing for setup in planner.setups] == [False, True]
    planner.trainer.value = "LLaMA-Factory"
    assert "cutoff_len: 8192" in planner.settings["B"].value
    planner.sides["A"]["offload"].value = "optimizer"
    assert "offload needs sharding" in planner.plans["A"].value and planner.settings["A"].value == ""
    assert "Llama-2-7B fits" in planner.view.value


def test_a_guess_is_shown_beside_the_answer_and_then_locked(capsys):
    guess = Guess("How much?", 0, 100, "%")
    guess.reveal(12.4)
    assert capsys.readouterr().out == "Your guess: none (the slider was not moved)\nMeasured: 12%\n"
    guess.slider.value = 40
    guess.reveal(12.4, "recorded")
    assert capsys.readouterr().out == "Your guess: 40%\nRecorded: 12%\n" and guess.slider.disabled


def test_text_stays_text(monkeypatch):
    shown, hostile = [], '<script>"$\\x$'
    monkeypatch.setattr("vramlab.teach.cards.display", lambda bundle, raw: shown.append(bundle["text/html"]))
    advice(hostile, False, hostile)
    shown += [Guess(hostile, 0, 1, "").children[0].value, bars({hostile: estimate(SEVEN)}, hostile).as_html()]
    assert all("<script>" not in text and "&lt;script&gt;" in text for text in shown)


def test_a_report_shows_itself_as_a_bar_with_its_source():
    data, metadata = estimate(SEVEN)._repr_mimebundle_()
    assert data["image/png"].startswith("iVBOR") and "(estimated, A100-40GB)" in data["text/plain"]
    assert "Source: estimated, A100-40GB" in metadata["image/png"]["alt"]


@pytest.mark.parametrize(("lengths", "died"), [((512, 1024), False), ((512, 1024, 8192), True)])
def test_a_run_that_did_not_fit_is_a_point_on_the_curve(lengths, died):
    picture = curves({"LoRA": [estimate(SEVEN.replace(seq_len=n)) for n in lengths]}, "seq_len", "title")
    assert ("1 did not fit" in picture.alt) == died


def test_saved_for_backward_leaves_out_weights_and_repeats():
    layer, x = torch.nn.Linear(3, 5), torch.ones(2, 3, requires_grad=True)
    with saved_for_backward(layer) as saved:
        layer(x) + layer(x)
    assert [tensor.shape for tensor in saved] == [(2, 3)]


def test_the_speed_check_places_a_time():
    widget, report = SpeedCheck({"a": SEVEN}, seconds=1), estimate(SEVEN)
    for seconds, finding in [
        (report.floor_seconds * 0.9, "Faster than the card can be"),
        (report.floor_seconds * 1.01, "Unusually fast"),
        (report.step_seconds, "A healthy speed"),
        (report.step_seconds * 2, "Slow for this much work"),
        (0, "above 0"),
    ]:
        widget.seconds.value = seconds
        assert finding in widget.view.value
    widget.seconds.value = report.step_seconds * 2
    widget.controls["grad_accumulation"].value = 2
    assert "A healthy speed" in widget.view.value


def test_padding_is_counted_batch_by_batch():
    assert padding_share([[[10], [30]], [[5, 15], [20]]]) == pytest.approx(20 / 100)
