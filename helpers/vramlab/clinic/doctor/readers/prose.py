"""What a log prints on the way, and what people say in their own words. A written setting always counts for more.

The facts: trainable, parameters, rows, ranks, step (the last that ended), steps, seconds (a step), hours (an epoch),
in_use (bytes), share_in_use, epochs_done, percent_done and longest_row.
"""

import re
from typing import Any

from ....units import GiB
from .evidence import Evidence
from .text import RANK

_N = r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,13})"
_DECIMAL = r"(\d{1,6}(?:\.\d{1,4})?)"
_IS = r"(?: of| is| was| to| set to| at| about| around| as|[ :=为是]){1,4}"
_LIBRARIES = "transformers|trl|llama-?factory|axolotl|peft"
_NUMBERS = dict(
    zip(("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), range(1, 11), strict=True)
)

_LOGGED_FACTS = {
    "trainable": rf"trainable param(?:eter)?s ?[:=] ?{_N}(?![\d.,]*\d|\.\d| ?M)",
    "parameters": rf"all param(?:eter)?s ?[:=] ?{_N}(?![\d.,]*\d|\.\d| ?M)",
    "rows": rf"Num examples = {_N}",
}
_LOGGED_SETTINGS = {
    "per_device_train_batch_size": rf"(?:Instantaneous )?batch size per (?:device|GPU) = {_N}",
    "gradient_accumulation_steps": rf"Gradient Accumulation steps = {_N}",
    "world_size": rf"world[_ ]size(?:: | ?= ?){_N}",
}
_BAR = re.compile(
    r"^(?P<label>[^|\n]{0,60}?)\d{1,3}%\|[^|\n]{0,300}\| *(?P<step>\d{1,9})/(?P<steps>\d{1,9}) \[[^\]\n]{0,40}?"
    rf"(?:{_DECIMAL}(s/it|it/s)|\?)|\[ ?(?P<done>\d{{1,9}})/(?P<all>\d{{1,9}}) [\d:]+ < [\d:]+, {_DECIMAL} it/s",
    re.MULTILINE,
)

_NOT = r"(?:\bno|\bnot|without|disabled?|n't(?: use| have| enable)?|turn(?:ed)? off|\bnon)[ -](?:using |any )?"
_OFF = r"(?:[ :=]|is |was |turned |set to ){1,3}(?:off|disabled|false|no\b|will not|won't|does not|doesn't|fails)"
_SAID_COUNTS = {
    "batch_size": rf"(?<!eval )(?<!evaluation )(?<!global )(?<!total )(?<!effective )\b(?:batch(?:[ -]?size)?|bs){_IS}{_N}",
    "seq_len": rf"(?:length|cut-?off|seq[ -]?len|context(?: size| window)?|capped|truncated|长度){_IS}{_N}(k\b)?"
    rf"|(?<![\d,.]){_N}(k)?[ -](?:tokens?|context)\b(?! ?(?:/|a |per ))",
    "gradient_accumulation_steps": rf"(?:accumulation(?: steps)?|梯度累积){_IS}{_N}",
    "lora_rank": rf"(?:lora[ ,(]{{1,2}}(?:with |of |at )?(?:rank|r)|\br(?= ?=)){_IS}{_N}",
    "zero_stage": r"\b(?:zero|deepspeed)(?:[ _-]?stage)?[ _-]?([123])\b(?! ?x)",
    "vocab_size": rf"vocab(?:ulary)?(?: size)?{_IS}{_N}(k\b)?",
}
# The first pattern that matches gives the setting its value.
_SAID: list[tuple[str, Any, str]] = [
    (
        "use_peft",
        False,
        rf"{_NOT}(?:lora|peft)\b|\bfull[ -](?:fine|param|ft\b|sft|tun|train|weight)|\bin full\b|全参|全量",
    ),
    ("use_peft", True, r"(?<![a-z])q?lora(?![a-z])"),
    ("quantization_bit", None, rf"{_NOT}quanti[sz]|unquanti[sz]ed"),
    ("quantization_bit", 4, r"(?<![a-z])qlora(?![a-z])|\b4[ -]?bit\b(?! adam)|\bnf4\b|\bint4\b"),
    ("quantization_bit", 8, r"(?<!adam )(?<!adamw )\b(?:8[ -]?bit|int8)\b(?! (?:paged )?(?:adam|optim))"),
    ("gradient_checkpointing", False, rf"{_NOT}(?:gradient |activation )?checkpointing|checkpointing{_OFF}"),
    ("gradient_checkpointing", True, r"\bcheckpointing\b|梯度检查点"),
    ("flash_attention", False, rf"{_NOT}flash[ _-]?att|flash[ _-]?att\w*{_OFF}"),
    ("flash_attention", True, r"flash[ -]?att(?:ention|n)(?![\w.=-]*(?:==| version|:| \d\.\d))|\bfa2\b"),
    ("attn_implementation", "eager", r"\beager attention"),
    ("dtype", "fp32", r"\b(?:in|as) (?:fp32|float32|full precision)\b"),
    ("dtype", "bf16", r"\b(?:bf16|bfloat16)\b"),
    ("dtype", "fp16", r"\b(?:fp16|float16|half precision)\b"),
    ("mixed_precision", "auto", r"mixed[ -]precision"),
    ("packing", False, rf"{_NOT}packing|packing{_OFF}"),
    ("packing", True, r"\bpacking\b"),
    ("lora_target", "q_proj,v_proj", r"\bq(?:_proj)?(?: and |, ?|/)v(?:_proj)?\b"),
    ("offload_optimizer_device", "none", rf"{_NOT}(?:cpu |optimizer )?offload"),
    ("offload_optimizer_device", "cpu", r"(?:with|\+|and) (?:cpu |optimizer )?offload"),
    ("optim", "adamw_8bit", r"8[ -]?bit adam|adamw? 8[ -]?bit"),
    ("fsdp", "full_shard", r"\b(?:with|using|under|use) fsdp"),
]
_SAID_FACTS = {
    "rows": rf"(?<![\d,.]){_N}(k)? (?:training )?(?:rows|samples|examples)\b",
    "seconds": rf"(?<![\d.]){_DECIMAL} ?(?:s|secs?|seconds?|秒) ?(?:/|a |an |per |each |every )(?:it|step)",
    "hours": rf"(?<![\d.]){_DECIMAL} ?(?:h|hrs?|hours?) ?(?:/|an |per |each |for (?:an|1|each) )epoch"
    rf"|epoch (?:takes|needs|took) (?:about |over |around )?{_DECIMAL} ?h",
    "in_use": rf"(?<![\d.]){_DECIMAL} ?Gi?B (?:of (?:memory|vram) )?(?:is |are )?(?:in use|used)",
    "share_in_use": rf"(?<![\d.]){_DECIMAL}% of (?:the |its )?(?:gpu )?(?:memory|vram)",
    "percent_done": rf"(?:memory|OOM|dies|fails|crashes) (?:at|after) (?:about |around )?{_DECIMAL} ?%",
    "trainable": rf"(?<![\d.]){_DECIMAL} ?(million|M|billion|B) (?:trainable|trained) param",
    "longest_row": rf"(?:(?:some|longest|few) (?:of the |of my )?(?:rows?|samples?|examples?|sequences?))[^.\n\d]{{1,30}}{_N}(k)? tokens",
}
_TIMES = {"k": 1000, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}


def read_log(text: str, evidence: Evidence) -> None:
    facts, before = evidence.facts, dict(evidence.facts)
    for name, pattern in _LOGGED_FACTS.items():
        if number := _number(pattern, text):
            facts[name] = number
    for name, pattern in _LOGGED_SETTINGS.items():
        if number := _number(pattern, text):
            evidence.settings.add(name, int(number), "log")
    ranks = RANK.findall(text) + re.findall(r"(?:local_rank|Process rank): (\d{1,4})\b", text)
    if ranks:
        facts["ranks"] = max(map(int, ranks)) + 1
    for library, version in re.findall(rf"(?i)\b({_LIBRARIES})\W{{1,4}}(?:version\W{{1,4}})?v?(\d\.\d{{1,3}})\b", text):
        evidence.versions.setdefault(library.lower().replace("-", ""), tuple(map(int, version.split("."))))
    bars = [
        bar
        for bar in _BAR.finditer(text)
        if re.fullmatch(r"(?i)\W*|.*(?:epoch|train(?!\w* ?(?:split|data))|step).*", RANK.sub("", bar["label"] or ""))
    ]
    if bars:
        _read_bars(bars, facts)
    elif losses := re.findall(r"""\{['"]loss['"]: [^{}\n]{0,300}\}""", text):
        facts["step"] = len(losses) * (evidence.settings.count("logging_steps") or 5)  # they are seldom closer
    if epochs := re.findall(rf"""['"]epoch['"]: ['"]?{_DECIMAL}""", text):
        facts["epochs_done"] = float(epochs[-1])
    if facts.keys() - before.keys() - {"ranks"}:
        evidence.saw("a log")


def _read_bars(bars: list[re.Match[str]], facts: dict[str, float]) -> None:
    """Training's bar is the first that stopped short. A later one, with another total, is an evaluation's."""
    last = {int(bar["steps"] or bar["all"]): bar for bar in bars}
    open_bars = [(total, bar) for total, bar in last.items() if int(bar["step"] or bar["done"]) < total]
    if open_bars:
        total, bar = open_bars[0]
        facts |= {"step": int(bar["step"] or bar["done"]), "steps": total}
        if rate := float(bar[4] or bar[8] or 0):
            facts["seconds"] = rate if bar[5] == "s/it" else 1 / rate


def read_description(text: str, evidence: Evidence) -> None:
    text = re.sub(rf"(?i)\b({'|'.join(_NUMBERS)})\b", lambda word: str(_NUMBERS[word[0].lower()]), text)
    evidence.description += text + "\n"
    # A question asks about a setting ("would QLoRA help?"). Paths and log lines only happen to hold its name.
    sentences = [
        s for s in re.split(r"(?<=[.?!;])\s+|\n\s*\n", text) if not re.match(r"(?i)\W*(?:would|should|will)\b", s)
    ]
    told = re.sub(
        r"(?m)^\W{0,3}(?:INFO|WARNING|\d\d/\d\d/\d{4})\b.*|(?<!\S)\S*[/\\]\S*[/\\]\S*", "", "\n".join(sentences)
    )
    told = re.sub(r"(?<=[a-z,])\n(?=[a-z\d])", " ", told)
    said: dict[str, Any] = {}
    for name, value, pattern in _SAID:
        if name not in said and re.search(pattern, told, re.IGNORECASE):
            said[name] = value
    for name, pattern in _SAID_FACTS.items():
        if number := _number(pattern, told):
            evidence.facts.setdefault(name, number * (GiB if name == "in_use" else 1))
    told = re.sub(_SAID_FACTS["longest_row"], "", told, flags=re.IGNORECASE)
    said |= {name: int(n) for name, pattern in _SAID_COUNTS.items() if (n := _number(pattern, told, k=1024))}
    for name, value in said.items():
        evidence.settings.add(name, value, "description")
    if said:
        evidence.saw("a description")


def _number(pattern: str, text: str, k: int = 1000) -> float | None:
    found = re.search(pattern, text, re.IGNORECASE)
    if not found:
        return None
    digits, *unit = [group for group in found.groups() if group]
    return float(digits.replace(",", "")) * ((_TIMES | {"k": k})[unit[0].lower()] if unit else 1)
