"""Which model a name, a path or a size stands for. It never uses the network."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from ..._files import DATA
from ...catalog import hub_id, local_config, model_config, model_label, model_names
from ...errors import SetupError, VramLabError
from ...shapes import Shape, model_shape
from .readers import names
from .readers.evidence import Evidence, as_count

_NEAR = 0.16  # a stand-in has a parameter count within this share of the name's
# How a family is spelt, and its vocabulary. The first match counts, so a derived name stands before its base.
_LLAMA_STYLE = {
    "qwen2.5": (r"distill.?qwen|qwq|qwen.?2(?!\d*b)", 152064),
    "qwen3": (r"qwen.?3(?![\d.]*b|[._]\d\D)", 151936),
    "qwen1.5": (r"qwen.?1[._]5(?!b)", 151936),
    "tinyllama": (r"tiny.?llama", 32000),
    "codellama": (r"code.?llama", 32016),
    "llama3": (r"distill.?llama|llama.?v?3(?!\d*b)|hermes.?3|tulu.?3", 128256),
    "llama2": (r"llama(?!.?(?:4\D|fact|cook|recip|pro\b|cpp))|vicuna|guanaco|wizardlm", 32000),
    "mistral": (r"mistral|zephyr|openchat|openhermes", 32000),
    "smollm": (r"smollm(?!3)", 49152),
    "yi": (r"(?<![a-z])yi(?![a-z])", 64000),
    "deepseek-coder": (r"deepseek.?coder(?!.?v2)", 32256),
    "deepseek": (r"deepseek.?(?:llm|math)", 102400),
}
_OTHER_STYLES = {
    "Gemma 3": (r"gemma.?3", 262144),
    "Gemma 2": (r"gemma.?2(?!\d*b)", 256000),
    "Gemma": (r"gemma", 256000),
    "Phi-4": (r"phi.?4(?!.?mini)", 100352),
    "Phi-3": (r"phi.?3", 32064),
    "Phi-2": (r"phi.?[12]\b", 51200),
    "GLM-4": (r"glm.?4(?!b)", 151552),
    "ChatGLM": (r"chatglm", 65024),
    "Baichuan 2": (r"baichuan.?2", 125696),
    "Baichuan": (r"baichuan", 64000),
    "Qwen": (r"qwen", 151936),
    "Mixtral": (r"mixtral", 32000),
    "InternLM": (r"internlm", 92544),
    "Falcon": (r"falcon", 65024),
    "BLOOM": (r"bloom", 250880),
    "GPT-OSS": (r"gpt.?oss", 201088),
    "GPT-NeoX": (r"pythia|neox|dolly|redpajama|mpt-", 50432),
    "GPT": (r"(?<![a-z])(?:opt-|gpt.?(?:2|j|neo))", 50272),
    "StarCoder": (r"starcoder", 49152),
    "another family": (r"llama.?4\D|(?<![a-z])m?t5|bert|whisper|mamba|rwkv|llava|internvl|minicpm|granite|olmo", None),
}
_FAMILIES = _LLAMA_STYLE | _OTHER_STYLES
_UNSIZED = {r"phi.?3.*mini": 3.8, r"phi.?3.*medium": 14, r"phi.?4(?!.?mini)": 14, r"phi.?2": 2.7, r"nemo\b": 12}
_UNSIZED |= {r"tiny.?llama": 1.1, r"chatglm": 6, r"mistral.?small": 24, r"qwq": 32, r"8x7b": 46.7, r"8x22b": 141}
_SIZE = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d{1,2})?|(?<![\d_])[01]_\d)(?:b|(m))(?!it|yte|[a-z]?\b(?<=[bm][a-z]))")
_EXPERTS = r"\dx\d+b|\db.a\d|moe(?![a-z])"
_VISION = r"(?<![a-z])vl(?![a-z])|vision|llava|internvl|paligemma|pixtral|omni|idefics|minicpm.?[vo]\b|glm.?4v"


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str  # as the user calls it
    id: str  # for `Setup`
    parameters: int | None = None
    shape: Shape | None = None
    vocab: int | None = None
    stand_in: str | None = None  # the model whose shape is used, when that is not this one
    is_rough: bool = False  # the shape is only that of a model of the same size
    obstacle: str | None = None  # why the formulas do not cover it

    @property
    def is_priced(self) -> bool:
        return self.shape is not None and not self.obstacle


def find_model(evidence: Evidence, chosen: str | None) -> Model | None:
    if chosen:
        return _chosen(chosen)
    given = [g.value.strip() for g in evidence.settings.all(*names.MODEL) if isinstance(g.value, str)]
    given = [name[:300] for name in given if name and not re.search(r"[\0\n]|^[<$]", name)]
    for name in given:
        if model := _with_config(name):
            return model
    if model := _from_printed_config(evidence, given[0] if given else "your model"):
        return model
    vocab = evidence.settings.count("vocab_size")
    candidates = [*given, *_mentioned(evidence)]
    model = next((model for name in candidates if (model := _by_name(name, vocab))), None)
    if model is None and (count := evidence.facts.get("parameters")):
        count -= evidence.facts.get("trainable", 0) * (evidence.facts.get("trainable", 0) < count / 2)
        model = _by_name(f"{given[0] if given else 'model'} ({count / 1e9:.1f}B)", vocab)
    unsized = next((name for name in given if _family(name) or re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)), None)
    return model or (_unsized(unsized) if unsized else None)


def is_vision(name: str) -> bool:
    return bool(re.search(_VISION, name.lower()))


def _chosen(name: str) -> Model:
    model = _with_config(name) or (None if local_config(name) else _by_name(name, None))
    if model is None and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not local_config(name):
        raise SetupError(
            f"The doctor does not know {name!r}, and never uses the network. Run `hf download {name} config.json` "
            "and ask again, or give the model's folder or its size, as in 13B."
        )
    return model or _from_config(name, name, model_config(name))  # which raises, and says why


def _with_config(name: str) -> Model | None:
    """A model whose own config is at hand: in the catalogue, in a folder, or in Hugging Face's cache."""
    with suppress(VramLabError, ValueError):
        if hub_id(name) in model_names():
            return _from_config(model_label(name), hub_id(name), model_config(name))
        if not name.startswith(("//", "\\\\")) and local_config(name):  # those two would be another machine's
            return _from_config(model_label(name), name, model_config(name))
        if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            from huggingface_hub import try_to_load_from_cache

            if isinstance(try_to_load_from_cache(name, "config.json"), str):
                return _from_config(model_label(name), name, model_config(name))
    return None


def _from_config(name: str, model_id: str, config: dict[str, Any]) -> Model:
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else {}
    shape = _dimensions(config | text)
    model = Model(name=name, id=model_id, shape=shape, vocab=shape and shape.vocab)
    try:
        exact = model_shape(model_id)
        return replace(model, shape=exact, parameters=exact.parameters)
    except VramLabError:
        reason = "already quantized" if config.get("quantization_config") else f"a {config['model_type']} model"
        count = _size(name) or (shape and shape.parameters)
        is_close = shape and count and abs(shape.parameters / count - 1) < 0.35
        is_gated = re.match(r"gemma|phi3|chatglm|glm|baichuan|qwen|llama|mistral|internlm", config["model_type"])
        return replace(
            model, parameters=shape.parameters if shape and is_close and is_gated else count, obstacle=reason
        )


def _dimensions(config: dict[str, Any]) -> Shape | None:
    """The sizes that every decoder has, under the names that different families give them."""

    def first(*keys: str) -> int:
        return next((count for key in keys if (count := as_count(config.get(key)))), 0)

    hidden, heads = first("hidden_size", "n_embd", "d_model"), first("num_attention_heads", "n_head", "n_heads")
    layers, vocab = first("num_hidden_layers", "num_layers", "n_layer"), first("padded_vocab_size", "vocab_size")
    if not (hidden and heads and layers and vocab):
        return None
    return Shape(
        layers=layers,
        hidden=hidden,
        intermediate=first("intermediate_size", "ffn_hidden_size", "ffn_dim") or 8 * hidden // 3,
        heads=heads,
        kv_heads=first("num_key_value_heads", "multi_query_group_num") or heads,
        head_dim=first("head_dim") or max(1, hidden // heads),
        vocab=vocab,
        tied=config.get("tie_word_embeddings") is not False,
    )


def _from_printed_config(evidence: Evidence, name: str) -> Model | None:
    """transformers logs the model's config as it loads."""
    config = {key[7:]: given.value for key, given in evidence.settings.items() if key.startswith("config.")}
    shape, name = _dimensions(config), _short(name)
    if shape is None:
        return None
    for known in _known():
        if known.shape and _outline(known.shape) == _outline(shape):
            return replace(known, name=name, stand_in=None if known.name == name else known.name)
    kind = f"a {config.get('model_type', 'kind of')} model"
    is_covered = config.get("model_type") in ("llama", "mistral", "qwen2", "qwen3")
    obstacle = "known only from the config in the log (pass that config.json as --model)" if is_covered else kind
    count = _size(name) or shape.parameters
    return Model(name=name, id=name, parameters=count, shape=shape, vocab=shape.vocab, obstacle=obstacle)


def _outline(shape: Shape) -> tuple[int, ...]:
    return shape.layers, shape.hidden, shape.intermediate, shape.kv_heads, shape.vocab // 1000


@cache
def _shipped() -> tuple[Model, ...]:
    folders = sorted(path for path in (DATA / "shapes").iterdir() if path.is_dir())
    return tuple(_from_config(folder.name, str(folder), model_config(str(folder))) for folder in folders)


def _known() -> list[Model]:
    listed = [name for name in model_names() if not name.startswith("team/")]
    return [model for name in listed if (model := _with_config(name))] + list(_shipped())


def _short(name: str) -> str:
    """The part of a path that names the model: not 'checkpoint-500', nor a snapshot's hash."""
    parts = [part for part in re.split(r"[/\\]", name) if part] or [name]
    sized = [part for part in parts if _size(part)]
    best = [part for part in sized if _family(part)] or sized or [part for part in parts if _family(part)] or parts
    return best[-1].split("--")[-1].replace("___", ".")[:80]


def _family(name: str) -> str | None:
    return next((family for family, (pattern, _) in _FAMILIES.items() if re.search(pattern, name.lower())), None)


def _size(name: str) -> int | None:
    name = name.lower().replace("___", ".")
    unsized = next((billions for pattern, billions in _UNSIZED.items() if re.search(pattern, name)), None)
    sizes = [float(n.replace("_", ".")) * (1e6 if m else 1e9) for n, m in _SIZE.findall(name)]
    sizes = [count for count in sizes if count >= 5e7]  # "1M" in a name is a context length
    return round(unsized * 1e9) if unsized and (not sizes or "x" in name) else round(sizes[0]) if sizes else None


def _mentioned(evidence: Evidence) -> list[str]:
    """Names with a size, wherever they stand. Those with a family come first."""
    told, anywhere = (
        re.findall(
            r"(?:(?<![\w.-])[A-Za-z][\w.-]{1,30} (?:\d(?:\.\d)? )?)?(?<![\w.-])[\w.-]{0,60}\d[bBM][\w.-]{0,40}", text
        )
        for text in (evidence.description[:50_000], evidence.text[:100_000])
    )
    with_family = [
        name if not _family(name.split()[-1]) else name.split()[-1] for name in told + anywhere if _family(name)
    ]
    unsized = re.findall(r"(?i)\b(?:phi|tinyllama|chatglm|mistral|qwq)[\w.-]{0,30}", evidence.description)
    bare = [
        name.split()[-1]
        for name in told
        if re.fullmatch(r"(?:[A-Za-z][\w.]*-)*[\d.]+[bB](?:-[\w-]+)?\.?", name.split()[-1])
    ]
    return [name.rstrip(".-") for name in with_family[:20] + unsized[:20] + bare[:20]]


def _unsized(given: str) -> Model:
    family = _family(given)
    vocab = _FAMILIES[family][1] if family else None
    return Model(name=_short(given), id=given, vocab=vocab, obstacle="of a size that its name does not give")


def _by_name(given: str, vocab: int | None) -> Model | None:
    name = _short(given)
    count, family = _size(name), _family(name)
    if not count:
        return None
    known = _known()
    is_special = re.search(_EXPERTS, name.lower()) or is_vision(name)
    same = [model for model in known if family and _family(model.name) == family and _size(model.name) == count]
    if same and not is_special:
        twin = max(same, key=lambda model: _likeness(model.name, name))
        stand_in = None if _plain(twin.name) == _plain(name) else twin.name
        return replace(twin, name=name, stand_in=stand_in, id=twin.id if twin.is_priced else given)

    def distance(model: Model) -> tuple[bool, int, float]:
        gap = abs((model.parameters or 0) / count - 1)
        is_kin = (_family(model.name) or "").startswith(
            (family or "llama2").lower()[:5].removeprefix("codel") or "llama2"
        )
        return gap > _NEAR, -is_kin * (gap <= _NEAR) * (1 + ("2.5" in model.name)), gap

    nearest = min((model for model in known if model.is_priced), key=distance)
    vocab = vocab or (_FAMILIES[family][1] if family else None)
    rough = replace(nearest, name=name, stand_in=nearest.name, is_rough=True, vocab=vocab)
    if not is_special and not distance(nearest)[0] and family in (None, "Qwen", *_LLAMA_STYLE):
        return rough
    obstacle = f"a {family} model" if family in _OTHER_STYLES and family != "another family" else "of an unknown shape"
    obstacle = "a mixture of experts" if re.search(_EXPERTS, name.lower()) else obstacle
    return replace(rough, id=given, parameters=count, stand_in=None, obstacle=obstacle)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z\d]|^meta|hf$", "", name.lower())


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, _plain(first), _plain(second)).ratio()
