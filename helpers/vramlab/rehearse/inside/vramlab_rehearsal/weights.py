"""Lets `from_pretrained` load a model that has no weights here: a folder with only a config, or one of the catalogue.

Weights that are on this machine are used as they are, and never read. For those on the hub, see hub.py.
"""

import json
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

from simulated_kernels import hollow_host, marks, notes
from simulated_kernels.imports import after_import, around

from . import hollow_files, job, progress, timeline
from .checkpoint import saved_tensors

LEAST_BYTES = 1024  # a clone without git-lfs has a few lines of text in place of each file of weights


@cache
def catalogue() -> dict[str, Any]:
    return json.loads(Path(os.environ["VRAMLAB_SCRATCH"], "catalogue.json").read_bytes())


@after_import("transformers.configuration_utils")
def fall_back_on_the_catalogue(module: Any) -> None:
    configs = getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig

    @around(configs, "get_config_dict")
    def config_of(read: Any, name: Any, **options: Any) -> Any:
        try:
            return read(name, **options)
        except OSError:
            if str(name).lower() not in catalogue():
                raise
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as classes

        notes.write_once("from_the_catalogue", str(name))
        values = catalogue()[str(name).lower()]
        if "text_config" in values and "tie_word_embeddings" in values:  # AutoModelForCausalLM reads only that part
            values["text_config"].setdefault("tie_word_embeddings", values["tie_word_embeddings"])
        folder = tempfile.mkdtemp()
        usual = {"architectures": [classes.get(values["model_type"])], "torch_dtype": values.get("dtype", "bfloat16")}
        Path(folder, "config.json").write_text(json.dumps(usual | values))
        return read(folder, **options)

    configs.get_config_dict = staticmethod(configs.get_config_dict)


@after_import("transformers.modeling_utils")
def load_hollow_models(module: Any) -> None:
    load = module.PreTrainedModel.from_pretrained.__func__

    @wraps(load)
    def from_pretrained(kind: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        name = source = pretrained_model_name_or_path
        if name is not None and not has_weights(str(name), options):
            source = hollow_folder(kind, str(name), options)
        if options.get("quantization_config") and sys.modules["transformers"].__version__.startswith("5.0."):
            notes.write_once("loaded_in_turn")
        hollow_host.is_loading_weights = True
        try:
            with timeline.during("load", progress.run.updates):
                loaded = load(kind, source, *args, **options)
        finally:
            hollow_host.is_loading_weights = False

        model = loaded[0] if isinstance(loaded, tuple) else loaded  # with output_loading_info
        if source is not name:  # trainers look for the tokenizer under this name
            model.name_or_path = model.config._name_or_path = str(name)
        for weight in model.parameters():
            if weight.is_cpu:
                marks.set_mark(weight, marks.UNKNOWN)
        job.see_model(model)
        return loaded

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)
    timeline.name_the_stage(module.PreTrainedModel, "save_pretrained", "save")


def file_of(model: str, file: str, options: dict[str, Any]) -> str | None:
    from transformers.utils import cached_file

    where = {
        key: options[key]
        for key in ("cache_dir", "local_files_only", "revision", "subfolder", "token")
        if key in options
    }
    with suppress(OSError, ValueError):
        path = cached_file(model, file, **where)
        return path if path and (file.endswith(".json") or os.path.getsize(path) > LEAST_BYTES) else None
    return None


def has_weights(model: str, options: dict[str, Any]) -> bool:
    """Or else something that only transformers can judge: an adapter, a variant, a GGUF file."""
    if options.get("variant") or options.get("gguf_file") or file_of(model, "adapter_config.json", options):
        return True
    # The older format has no header to fetch, so it counts only in a folder.
    for whole in ["model.safetensors", "pytorch_model.bin"] if os.path.isdir(model) else ["model.safetensors"]:
        if file_of(model, whole, options):
            return True
        if index := file_of(model, f"{whole}.index.json", options):
            shards = set(json.loads(Path(index).read_bytes())["weight_map"].values())
            return all(file_of(model, shard, options) for shard in shards)
    return False


def hollow_folder(kind: Any, model: str, options: dict[str, Any]) -> str:
    """The files that the model's makers would have saved, with holes for weights."""
    import transformers

    where = {key: options[key] for key in ("cache_dir", "revision", "subfolder", "token") if key in options}
    values, _ = kind.config_class.get_config_dict(model, **where)
    config = kind.config_class.from_pretrained(model, **where)
    folder = tempfile.mkdtemp()
    inner = Path(folder, options.get("subfolder") or "")
    inner.mkdir(exist_ok=True)
    (inner / "config.json").write_text(json.dumps(values))
    if settings := file_of(model, "generation_config.json", options):
        (inner / "generation_config.json").write_bytes(Path(settings).read_bytes())

    # A classifier is loaded from a language model's checkpoint, which has another head.
    saved_as = getattr(transformers, str((config.architectures or [""])[0]), kind)
    if saved_as.config_class is not kind.config_class:
        saved_as = kind
    hollow_files.write(inner / "model.safetensors", saved_tensors(saved_as, config))
    return folder
