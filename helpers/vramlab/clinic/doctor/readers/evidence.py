"""What the readers found: settings under their own names, a failure, and facts from the log and the description."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .messages import Failure
from .names import KNOWN, MODEL

# When two kinds of text give one setting, the later in this list counts.
_STRENGTH = ("description", "default", "variable", "JSON", "YAML", "Python", "command", "log")
_LARGEST = 10**8
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "none": None, "null": None}


class Given(NamedTuple):
    name: str
    value: Any
    kind: str


def typed(text: str) -> Any:
    """'4' becomes 4, 'True' True, and '["a", "b"]' a list. Anything else stays text."""
    text = text.strip()
    if text[:1] in ("[", "(") and text[-1:] in ("]", ")"):
        return [item.strip(" \n\"'") for item in text[1:-1].split(",") if item.strip(" \n\"'")]
    text = text.strip("\"'`")
    if re.fullmatch(r"-?\d[\d_]{0,17}", text):
        return int(text.replace("_", ""))
    if re.fullmatch(r"-?\d{0,18}\.?\d{1,18}\.?(?:[eE][-+]?\d{1,2})?", text) and text.count(".") < 2:
        return float(text)
    if product := re.fullmatch(r"(\d{1,6}) ?\* ?(\d{1,6})", text):
        return int(product[1]) * int(product[2])
    return _WORDS.get(text.lower(), text)


def as_count(value: object) -> int | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return int(value) if is_number and 1 <= value <= _LARGEST and value == int(value) else None  # type: ignore


class Settings(dict[str, Given]):
    """Each lookup takes several names for one thing, and answers with the first that has a usable value."""

    def add(self, name: str, value: Any, kind: str) -> None:
        name = name.lower().replace("-", "_")
        value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
        if name not in self or _STRENGTH.index(kind) >= _STRENGTH.index(self[name].kind):
            self[name] = Given(name, value, kind)

    def all(self, *names: str) -> list[Given]:
        found = [self[name] for name in names if name in self and self[name].value not in (None, "")]
        return sorted(found, key=lambda given: given.kind == "description")

    def counted(self, *names: str) -> Given | None:
        usable = (given._replace(value=as_count(given.value)) for given in self.all(*names))
        return next((given for given in usable if given.value), None)

    def count(self, *names: str) -> int | None:
        given = self.counted(*names)
        return given.value if given else None

    def switch(self, *names: str) -> bool | None:
        """None when it is not set, or set to something that is neither true nor false."""
        return next((bool(given.value) for given in self.all(*names) if given.value in (True, False)), None)

    def is_described(self, *names: str) -> bool:
        """Whether only the description gives it."""
        return any(given.kind == "description" for given in self.all(*names)[:1])

    def any_on(self, *names: str) -> bool:
        return any(self.switch(name) for name in names)

    def text(self, *names: str) -> str:
        return next((given.value for given in self.all(*names) if isinstance(given.value, str)), "")

    def word(self, *names: str) -> str:
        """Any value, in lower case."""
        return next((str(given.value).lower() for given in self.all(*names)), "")

    def listed(self, *names: str) -> list[str]:
        return re.findall(r"[\w.-]+", self.word(*names))


@dataclass
class Evidence:
    text: str = ""  # all of it, cleaned
    code: str = ""  # what may be Python, without its comments
    description: str = ""  # what no reader took
    settings: Settings = field(default_factory=Settings)
    failure: Failure | None = None
    kinds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    command: str = ""  # up to its first flag
    repeated: dict[str, list[Any]] = field(default_factory=dict)
    broken_after: str | None = None  # the flag after which a shell would end the command
    versions: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # trainable, parameters, rows, longest_row, ranks; step (the last that ended), steps, losses (how many were logged),
    # epochs_done, percent_done; seconds (a step), hours (an epoch); in_use (bytes), share_in_use (per cent)
    facts: dict[str, float] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        """Whether the run's own command, config or code is here, and not only words about it."""
        written = [given.name for given in self.settings.values() if given.kind in ("command", "YAML", "Python")]
        return len(KNOWN.intersection(written)) >= 3 and any(name in MODEL for name in written)

    def saw(self, kind: str) -> None:
        if kind not in self.kinds:
            self.kinds.append(kind)

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.description, re.IGNORECASE))

    def has_contents_of(self, name: str) -> bool:
        """Whether the file that this setting names was given too."""
        kind = {"config": "YAML", "config_file": "an accelerate config"}.get(name, "a DeepSpeed config")
        return kind in self.kinds

    def add_document(self, entries: list[tuple[tuple[str, ...], Any]], kind: str) -> bool:
        """Takes a JSON or YAML document as (path of keys, value). False if it holds nothing about training."""
        keys = {key for path, _ in entries for key in path}
        if "vocab_size" in keys or "padded_vocab_size" in keys or "eos_token_id" in keys:
            for path, value in entries:  # a model's own config, whose dtype and max_length are not the run's
                if len(path) == 1 or path[0] in ("text_config", "quantization_config"):
                    self.settings.add("config." + ".".join(path).removeprefix("text_config."), value, kind)
            self.kinds += ["a model's config"] * ("hidden_size" in keys and "a model's config" not in self.kinds)
            return True
        is_deepspeed = bool(keys & {"zero_optimization", "train_micro_batch_size_per_gpu", "offload_optimizer"})
        is_only_deepspeed = is_deepspeed and not keys & {"model_name_or_path", "base_model", "output_dir"}
        for path, value in entries:
            if is_only_deepspeed or (is_deepspeed and ("zero_optimization" in path or "deepspeed" in path[:-1])):
                inner = [key for key in path if key not in ("zero_optimization", "params", "deepspeed")]
                self.settings.add("deepspeed." + ".".join(inner), value, kind)
            elif path[0] == "fsdp_config" and len(path) > 1:
                self.settings.add("fsdp_" + path[-1].removeprefix("fsdp_"), value, kind)
            elif path[0] not in ("datasets", "test_datasets") and (len(path) == 1 or path[-1] not in self.settings):
                self.settings.add(path[-1], value, kind)
        if is_deepspeed:
            self.saw("a DeepSpeed config")
        if "distributed_type" in keys:
            self.saw("an accelerate config")
        is_only_accelerate = "distributed_type" in keys and not keys & {"model_name_or_path", "base_model"}
        if keys & KNOWN and not is_only_deepspeed and not is_only_accelerate:
            self.saw(kind)
        return is_deepspeed or bool(keys & KNOWN)
