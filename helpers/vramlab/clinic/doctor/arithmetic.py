"""The sum behind each part, in a sentence that the reader can check."""

from ...settings import Setup
from ...units import BYTES, size
from .pricing import Price
from .run import Run
from .tensors import Tensor

_WITHOUT_A_MODEL = {
    "weights": "They take 2 bytes a parameter in 16 bits, and 4 in fp32, which transformers 4 loads by default.",
    "optimizer": "With AdamW each parameter that trains has a gradient and two moments: 6 to 14 bytes beside itself.",
    "activations": "They are what the forward pass keeps for the backward pass, and grow with batch size × length.",
    "attention": "Unless a fused kernel runs, each layer makes batch × heads × length² scores.",
    "logits": "They are batch × length × vocabulary numbers, and the loss holds three fp32 copies.",
}


def request_in_words(run: Run, tensors: list[Tensor]) -> str:
    if not tensors or not run.failure or not run.failure.tried:
        return ""
    # Of two readings, leave out one that needs rows longer than the cutoff.
    first, *others = [t for t in tensors if t.implies.get("seq_len", 0) <= (run.cap or 2**60)] or tensors
    verb, also = ("would be", "Or") if first.fit == "loose" else ("is", "So is")
    other = f" {also} {others[0].product}." if others and others[0].factors != first.factors else ""
    return f"The request for {size(run.failure.tried)} {verb} {first.name}: {first.arithmetic}.{other}"


def arithmetic(run: Run, seen: Setup, price: Price | None, part: str) -> str:
    model = run.model
    if not price or not model or not model.parameters or not model.shape or not price.parts[part]:
        return _WITHOUT_A_MODEL[part]
    about = "" if price.report else "at least " if part in price.certain else "very roughly "
    amount = f"{about}{size(price.parts[part])}"
    of_card = f" of the card's {size(run.capacity)}" if run.capacity else ""
    rows = f"{seen.batch_size} × {seen.seq_len:,} tokens"
    # A length that was only chosen to meet the error is not stated as a fact.
    if seen.seq_len != run.setup.seq_len and run.cap is None:
        rows = f"a batch of about {round(seen.tokens, -2):,} tokens, which would explain the error,"

    if part == "weights":
        return _weights(run, seen, model.parameters, amount + of_card)
    if part == "optimizer":
        return (
            f"{_count(price.trained)} parameters train. Their gradients take {about}{size(price.parts['gradients'])} "
            f"and their state {size(price.parts['optimizer'])}. With the weights that is {size(price.fixed)}{of_card}."
        )
    if part == "activations":
        how = (
            "even with checkpointing" if seen.checkpointing else "since without checkpointing every layer keeps its own"
        )
        return f"At {rows} the forward pass keeps {amount} for the backward pass, {how}."
    if part == "attention":
        if seen.attention not in ("eager", "sdpa_math"):
            return f"Padded rows need a mask of batch × length². At {rows} that takes {amount}."
        kernel = "Eager attention" if seen.attention == "eager" else "SDPA has fallen back to its math kernel, which"
        return f"{kernel} stores them for {model.shape.heads} heads. At {rows} they peak at {amount}."
    vocab = model.vocab or model.shape.vocab
    return f"At {rows} and {vocab:,} words, one fp32 copy takes {size(4 * seen.tokens * vocab)}. The loss holds three."


def _weights(run: Run, seen: Setup, parameters: int, amount: str) -> str:
    kind = seen.quantization or (seen.trained_dtype if seen.method == "full" else seen.frozen_dtype)
    each = f"in {kind}" if seen.quantization else f"× {BYTES[kind]} bytes ({kind})"
    each = "in their quantized form" if any(thing.is_quantized for thing in run.unmodelled) else each
    is_divided = seen.sharding in ("zero3", "fsdp") and seen.n_gpus > 1
    each += f", divided among {seen.n_gpus} GPUs," * is_divided
    if kind == "fp32" and seen.autocast and seen.method == "lora":
        copies = f"{seen.autocast}=True does not change how they load. With the 16-bit copies that it adds"
        return f"{_count(parameters)} parameters {each} take {size(4 * parameters)}. {copies}, that is {amount}."
    return f"{_count(parameters)} parameters {each} take {amount}."


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:.2f} billion" if parameters >= 1e9 else f"{parameters / 1e6:,.0f} million"
