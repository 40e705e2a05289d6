"""Which tensor has the size that "Tried to allocate" names."""

from collections.abc import Iterator
from math import isqrt, prod
from typing import Any, NamedTuple

from ...units import BYTES, MiB, size
from .readers.messages import Failure
from .run import Run

_SEGMENT = 2 * MiB  # the message prints the request rounded up to this
_TELLS_NOTHING = 21 * MiB  # all requests up to 10 MiB print as 2 or 20
_VOCABULARIES = {32000: "Llama 2, Mistral", 128256: "Llama 3", 151936: "Qwen", 152064: "Qwen", 256000: "Gemma"}
_VOCABULARIES |= {262144: "Gemma 3"}
_PLACES = {"logits": ("head", "loss"), "attention": ("scores", "sdpa", "mask"), "activations": ("layer",)}
_ROUND_LENGTHS = [2**power for power in range(7, 18)]
_ROUND_BATCHES = (1, 2, 4, 8, 16, 32, 64)


class Tensor(NamedTuple):
    part: str  # "logits", "attention", "activations" or "weights"
    name: str
    factors: tuple[tuple[int, str], ...]
    fit: str  # "stated": the given batch and length; "round": other usual ones; "loose": a length made to fit
    implies: dict[str, Any]  # fields of `Setup`

    @property
    def arithmetic(self) -> str:
        product = " × ".join(f"{n:,}{unit}" for n, unit in self.factors)
        return f"{product} = {size(prod(n ** (1 + ('²' in unit)) for n, unit in self.factors))}"


def name_the_request(run: Run) -> list[Tensor]:
    """The tensors that it can be, the likeliest first. All are of one part."""
    failure = run.failure
    if not failure or not failure.tried or failure.tried < _TELLS_NOTHING or failure.is_on_host:
        return []
    wanted = next((part for part, places in _PLACES.items() if failure.place in places), None)
    if failure.place in ("loading", "upcast", "optimizer", "replication", "saving"):
        wanted = "weights"
    found = [t for t in (*_per_token(run, failure), *_weights(run, failure)) if wanted in (None, t.part)]
    found = found or [tensor for tensor in _weights(run, failure) if "table" in tensor.name]
    found = found or list(_loose(run, failure, wanted))
    found.sort(key=lambda tensor: tensor.fit != "stated")
    return [tensor for tensor in found if (tensor.part, tensor.fit) == (found[0].part, found[0].fit)][:2]


def _is_request(n_bytes: int, failure: Failure, rounding: float = 0) -> bool:
    assert failure.tried
    return -failure.blur <= failure.tried - n_bytes < failure.blur + _SEGMENT + rounding * n_bytes


def _per_token(run: Run, failure: Failure) -> Iterator[Tensor]:
    setup, model = run.setup, run.model
    shape = model.shape if model and not model.is_rough else None
    vocab = model.vocab if model else run.evidence.settings.count("vocab_size")
    rounding = 1 / 16 * run.evidence.mentions("roundup_power2|unsloth|axolotl")  # they round requests up further
    # Before the loss the logits are 16-bit, unless the model is not.
    widths = (BYTES[setup.compute_dtype], 4, 2) if failure.place == "head" else (4, 2)

    def tensors(batch: int, length: int, fit: str) -> Iterator[Tensor]:
        rows, implies = (batch, " rows" if batch > 1 else " row"), {"batch_size": batch, "seq_len": length}
        for width in dict.fromkeys(widths):
            each = (width, " bytes")
            for words in [vocab] if vocab else _VOCABULARIES:
                name = "the logits" if vocab else f"the logits of a vocabulary like that of {_VOCABULARIES[words]}"
                for tokens in (length, length - 1):  # the loss drops the last token
                    if _is_request(batch * tokens * words * width, failure, rounding * (fit == "stated")):
                        yield Tensor("logits", name, (rows, (tokens, " tokens"), (words, " words"), each), fit, implies)
                        break
            is_in_attention = failure.place in _PLACES["attention"]
            heads = model.shape.heads if model and model.shape else 32 * is_in_attention
            can_have_scores = is_in_attention or (not run.asks_for_flash and (fit == "stated" or run.trainer.is_old))
            if heads and can_have_scores and _is_request(batch * heads * length**2 * width, failure):
                factors = (rows, (heads, " heads"), (length, "²"), each)
                yield Tensor("attention", "one layer's attention scores", factors, fit, implies)
            if failure.place == "mask" and _is_request(batch * length**2 * width, failure):
                yield Tensor("attention", "the attention mask", (rows, (length, "²"), each), fit, implies)
            inner = (
                {"a tensor inside one layer's MLP": shape.intermediate, "one layer's input": shape.hidden}
                if shape
                else {}
            )
            for name, numbers in inner.items() if fit == "stated" else ():
                if _is_request(batch * length * numbers * width, failure):
                    yield Tensor("activations", name, (rows, (length, " tokens"), (numbers, ""), each), fit, implies)

    is_known = model is not None or "seq_len" not in run.assumed
    yield from tensors(setup.batch_size, setup.seq_len, "stated") if is_known else ()
    if (failure.tried or 0) < 200 * MiB:  # too blurred to pick one out of many
        return
    # A few rows of a usual length. The nearer to what was stated, the likelier.
    pairs = {(b, n) for b in (*_ROUND_BATCHES, setup.batch_size) for n in (*_ROUND_LENGTHS, setup.seq_len)}

    def distance(pair: tuple[int, int]) -> tuple[int, int, int]:
        changed = [name for name, n in zip(("batch_size", "seq_len"), pair, strict=True) if n != getattr(setup, name)]
        return pair[1] > 4096 >= setup.seq_len, sum(name not in run.assumed for name in changed), pair[0]

    for batch, length in sorted(pairs - {(setup.batch_size, setup.seq_len)}, key=distance):
        yield from tensors(batch, length, "round")


def _weights(run: Run, failure: Failure) -> Iterator[Tensor]:
    model = run.model
    if not model or not model.shape or not model.parameters or model.is_rough and failure.place != "replication":
        return
    shape, n = model.shape, run.setup.n_gpus
    options = {
        "a copy of the whole model": ((model.parameters, " parameters"),),
        "one GPU's share of the whole model": ((model.parameters // n, " parameters"),),
        "the embedding's or the head's table": ((shape.vocab, " words"), (shape.hidden, "")),
        "one of the MLP's matrices": ((shape.intermediate, ""), (shape.hidden, "")),
    }
    for name, factors in options.items():
        for width in (4, 2):
            if _is_request(prod(count for count, _ in factors) * width, failure):
                yield Tensor("weights", name, (*factors, (width, " bytes")), "stated", {"width": width})


def _loose(run: Run, failure: Failure, wanted: str | None) -> Iterator[Tensor]:
    """A batch is padded to its longest row, which may have any length. Only the traceback makes this more than a guess."""
    setup, model, tried = run.setup, run.model, failure.tried or 0
    batch, rows = setup.batch_size, (setup.batch_size, " rows" if setup.batch_size > 1 else " row")
    if not model:
        return
    if wanted is None and failure.place in (None, "forward", "backward") and model.shape and run.capacity:
        # Of the tensors that a step makes, only these two are ever a large share of the card.
        is_large = tried > max(run.capacity / 25, 6 * batch * (run.cap or 0) * model.shape.intermediate)
        fits_logits = tried <= 4.1 * batch * (run.cap or 32768) * (model.vocab or 0)
        keeps_scores = setup.attention in ("eager", "sdpa_math")
        fits_scores = keeps_scores and tried <= 4.1 * batch * model.shape.heads * (run.cap or 32768) ** 2
        prefers_scores = fits_scores and tried > 4 * batch * (model.vocab or 0) ** 2 / model.shape.heads
        wanted = None if not is_large else "attention" if prefers_scores else "logits" if fits_logits else None
    if wanted == "logits" and model.vocab:
        for width in (2, 4) if failure.place == "head" else (4, 2):
            length = max(2, round(tried / (batch * model.vocab * width)))
            factors = (rows, (length, " tokens"), (model.vocab, " words"), (width, " bytes"))
            yield Tensor("logits", "the logits", factors, "loose", {"batch_size": batch, "seq_len": length})
    elif wanted == "attention" and model.shape and failure.place != "mask":
        for width in (4, 2):
            length = max(2, isqrt(tried // (batch * model.shape.heads * width)))
            factors = (rows, (model.shape.heads, " heads"), (length, "²"), (width, " bytes"))
            implies = {"batch_size": batch, "seq_len": length}
            yield Tensor("attention", "one layer's attention scores", factors, "loose", implies)
