import json
from pathlib import Path

import pytest

from vramlab import DownloadError, Setup, SetupError, Unsupported, estimate, find_gpu, gpu_names, model_shape
from vramlab._files import DATA
from vramlab.clinic.doctor.model_names import size_of
from vramlab.clinic.doctor.models import _shipped

MODELS = json.loads((DATA / "models.json").read_text())


@pytest.mark.parametrize("name", [name for name in MODELS if "gemma" not in name])
def test_shapes_give_the_stored_parameter_count(name):
    assert model_shape(name).parameters == model_shape(MODELS[name]["label"]).parameters
    assert model_shape(name).parameters == MODELS[name]["parameters"]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("Tesla T4", "T4"),
        ("rtx3090", "RTX 3090"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("NVIDIA RTX A6000", "A6000"),
        ("NVIDIA A100 80GB PCIe", "A100-80GB"),
        (" a100 40gb ", "A100-40GB"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A10G", "A10G"),
    ],
)
def test_gpu_spellings(spelling, name):
    assert find_gpu(spelling).name == name


def test_only_the_old_cards_lack_bf16():
    assert [name for name in gpu_names() if not find_gpu(name).has_bf16] == ["T4", "V100-16GB", "V100-32GB"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_loads_from_a_file_or_folder_in_any_unicode(config_file, encoding):
    path = Path(config_file())
    path.write_text(path.read_text(), encoding=encoding)
    assert model_shape(str(path)).hidden == model_shape(str(path.parent)).hidden == 64


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "model_type"),
        (b"\xff\x01\xfe", "not valid JSON"),
        (b"[" * 10**5, "not valid"),
    ],
    ids=["cut off", "a list", "binary", "deep"],
)
def test_a_broken_config_names_the_cause(tmp_path, content, cause):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        model_shape(str(tmp_path))


@pytest.mark.parametrize("value", [None, "64", -1, 1.5])
def test_a_bad_size_is_named(config_file, value):
    with pytest.raises(SetupError, match="hidden_size"):
        model_shape(config_file(hidden_size=value))


@pytest.mark.parametrize("change", [{"model_type": "phi3"}, {"quantization_config": {"bits": 4}}])
def test_the_formulas_never_guess(config_file, change):
    with pytest.raises(Unsupported, match="dry_run"):
        estimate(Setup(model=config_file(**change)))


def test_misspelt_names_get_a_suggestion():
    with pytest.raises(SetupError, match="Did you mean 'Llama-3-8B'"):
        estimate(Setup(model="Lama-3-8B"))
    with pytest.raises(SetupError, match="Did you mean 'q_proj'"):
        estimate(Setup(lora_targets=["q_prj"]))
    with pytest.raises(SetupError, match="30 or fewer"):
        estimate(Setup(layers=31))


def test_a_failed_download_names_the_ways_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(DownloadError, match=r"(?s)no route.*local folder.*HF_ENDPOINT"):
        estimate(Setup(model="someone/some-model"))


def test_every_shipped_shape_has_about_the_parameters_in_its_name():
    assert len(_shipped()) == len(list((DATA / "shapes").glob("*/config.json"))) > 30
    for model in _shipped():
        assert model.shape.parameters == pytest.approx(size_of(model.name), rel=0.32), model.name
