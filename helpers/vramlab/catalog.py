"""The model catalogue, and how any other name becomes a config."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from ._files import DATA
from .errors import DownloadError, SetupError, did_you_mean

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M"
_LARGEST_CONFIG = 10 * 2**20  # real ones take a few kB: anything this large is some other file


@cache
def _entries() -> dict[str, dict[str, Any]]:
    return json.loads((DATA / "models.json").read_text(encoding="utf-8"))


@cache
def _ids_by_spelling() -> dict[str, str]:
    return {
        spelling.lower(): hub_id
        for hub_id, entry in _entries().items()
        for spelling in (hub_id, hub_id.split("/")[1], entry["label"])
    }


def model_names() -> list[str]:
    """The hub ids of the catalogue's models, smallest first."""
    return list(_entries())


def hub_id(model: str) -> str:
    """'Llama-3-8B' becomes 'meta-llama/Meta-Llama-3-8B'. A name outside the catalogue stays as it is."""
    return _ids_by_spelling().get(model.lower(), model)


def model_label(model: str) -> str:
    """A short name for titles."""
    if entry := _entries().get(hub_id(model)):
        return entry["label"]
    path = Path(model)
    return (path.parent.name if path.name == "config.json" else path.name) or model


def local_config(model: str) -> Path | None:
    """The config file that `model` names, if it is a path on this machine."""
    try:
        path = Path(model).expanduser()
        if path.is_dir():
            return path / "config.json"
        return path if path.is_file() else None
    except (OSError, RuntimeError):  # too long for a path, or a '~' with no such user
        return None


def model_config(model: str) -> dict[str, Any]:
    """The contents of config.json for a folder, a file, a catalogue name or a hub id."""
    path, entry = local_config(model), _entries().get(hub_id(model))
    if entry and not (path and path.is_file()):
        return dict(entry["config"])
    if path:
        return _read_config(path)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not model.endswith(".json"):
        return _read_config(_download_config(model))
    raise SetupError(
        f"There is no model {model!r}.{_suggestion(model)} Give a catalogue name, a hub id "
        "('owner/name'), or the path of a folder or a config.json that exists."
    )


def download_error(model: str, cause: Exception) -> DownloadError:
    """What to tell someone whose download failed."""
    reason = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    suggestion = "" if model in _entries() else _suggestion(model)
    return DownloadError(
        f"Could not download {model!r} from Hugging Face ({reason}).{suggestion}\n"
        "Ways out:\n"
        "  - Copy the model's files to a local folder, and pass that folder as the model.\n"
        "  - If huggingface.co is blocked, set HF_ENDPOINT to a mirror before you start Python or Jupyter.\n"
        "  - If the model is gated, accept its licence on its page and run `hf auth login`."
    )


def _suggestion(model: str) -> str:
    return did_you_mean(model, model_names() if "/" in model else map(model_label, model_names()))


@cache
def _download_config(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, "config.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, "config.json"))
    except Exception as error:  # the hub client raises many kinds, and the ways out are the same
        raise download_error(model, error) from None


def _read_config(path: Path) -> dict[str, Any]:
    advice = "Give the config.json that came with the model, or the folder that holds it."
    try:
        if path.stat().st_size > _LARGEST_CONFIG:
            raise SetupError(f"{path} is too large to be a model's config. {advice}")
        config = json.loads(path.read_bytes())  # given bytes, json detects a BOM and UTF-16
    except OSError as error:
        raise SetupError(f"Cannot read {path} ({error.strerror}). {advice}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON ({error}). {advice}") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise SetupError(f"{path} has no 'model_type', so it is not a model's config. {advice}")
    return config
