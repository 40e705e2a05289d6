"""Which part of the step filled the card. The request that failed is often only the last straw."""

from ...settings import Setup
from ...units import BYTES, size
from .findings import Finding, Weight, remedy
from .pricing import Price
from .run import Run
from .tensors import Tensor

_LESSONS = {"weights": 4, "optimizer": 2, "activations": 7, "attention": 6, "logits": 5}
_TITLES = {
    "weights": "The weights leave too little room",
    "optimizer": "Gradients and the optimizer's state fill the card",
    "activations": "Activations fill the card",
    "attention": "Attention's scores fill the card",
    "logits": "The logits fill the card",
}
_WITHOUT_A_MODEL = {
    "weights": "They take 2 bytes a parameter in 16 bits, and 4 in fp32, which transformers 4 loads unless told otherwise.",
    "optimizer": "With AdamW each parameter that trains has a gradient and two moments: 6 to 14 bytes beside itself.",
    "activations": "They are what the forward pass keeps for the backward pass, and grow with batch size × length.",
    "attention": "Unless a fused kernel runs, each layer makes batch × heads × length² scores.",
    "logits": "They are batch × length × vocabulary numbers, and the loss holds three fp32 copies.",
}
_FRAMES = {"head": "logits", "loss": "logits", "scores": "attention", "sdpa": "attention", "mask": "attention"}
_STAGES = {
    "loading": ("weights", "It died while loading the weights"),
    "upcast": ("weights", "prepare_model_for_kbit_training casts every unquantized weight to fp32"),
    "saving": ("weights", "It died while gathering or merging the weights to save them"),
    "optimizer": ("optimizer", "It died in the optimizer, which makes its state at the first update"),
}


def part_findings(run: Run, seen: Setup, tensors: list[Tensor]) -> list[Finding]:
    price, capacity, failure = run.price(seen), run.capacity, run.failure
    request = _request(run, tensors)
    found = []

    def add(part: str, weight: float, title: str | None = None, opening: str = "") -> None:
        lesson = 1 if part == "weights" and seen.frozen_dtype == "fp32" and price else _LESSONS[part]
        detail = f"{opening} {arithmetic(run, seen, price, part)}".strip()
        found.append(Finding(part, title or _TITLES[part], detail, lesson, weight))

    if run.place in _STAGES:
        part, title = _STAGES[run.place]
        is_tiny = (
            part == "optimizer" and price and capacity and price.state < capacity / 25 and "method" not in run.assumed
        )
        add(
            part,
            Weight.ASIDE if is_tiny else Weight.IN_THE_UPDATE if part == "optimizer" else Weight.STAGE,
            title,
            request,
        )
        request = ""
    if price and capacity and not run.died_later:
        # Under sharding a guess at the number of GPUs is a guess at everything.
        is_sure = not (seen.sharding and "n_gpus" in run.assumed) and not (
            "method" in run.assumed and not run.trainer.is_known
        )
        weight = Weight.CANNOT_FIT if is_sure or not failure else Weight.LARGEST_PART
        is_full = seen.method == "full" and price.state > price.parts["weights"] and run.place not in _STAGES
        if price.parts["weights"] > 0.97 * capacity:
            add("weights", weight + 1, "The weights alone do not fit", request)
        if price.fixed > 0.97 * capacity and price.state > 0.1 * capacity:
            add(
                "optimizer",
                weight + 2 * (is_full and run.place is not None),
                "Weights, gradients and the optimizer's state do not fit, at any batch size",
                request,
            )
    found += _replicated(run, seen, price, request, found)

    shares = _shares(run, seen, price) if price else {}
    is_short_of_room = run.died or (
        price and capacity and (price.report.verdict != "fits" if price.report else price.at_least > 0.9 * capacity)
    )
    suspect = tensors[0].part if tensors and tensors[0].part != "weights" else _FRAMES.get(run.place or "")
    if tensors and tensors[0].part == "weights" and run.place not in (*_STAGES, "replication", "evaluation"):
        suspect = "optimizer" if seen.method != "lora" or seen.modules_to_save else "weights"
    if suspect and _is_more_than_a_straw(run, suspect, shares, tensors):
        is_exact = bool(tensors) and tensors[0].fit != "loose"
        is_framed = run.place in _FRAMES
        add(
            suspect,
            Weight.TENSOR if is_exact else Weight.FRAME if is_framed else Weight.EXPLAINS_THE_GAP,
            None,
            request,
        )
        request = ""
    elif suspect or run.place == "layer":
        request = (
            f"{request} That was only the last straw."
            if request
            else "The request that failed was only the last straw."
        )
        if not shares:
            add("activations", Weight.LARGEST_PART, "Activations have probably filled the card", request)
    ranked = sorted(shares, key=lambda part: -shares[part]) if is_short_of_room else []
    for index, part in enumerate(part for part in ranked[:2] if shares[part] > 0.6 * shares[ranked[0]]):
        is_said = any(finding.weight > Weight.LARGEST_PART for finding in found)
        add(part, Weight.LARGEST_PART - 5 * index, None, "" if index or is_said else request)
    if (
        price
        and seen.method == "lora"
        and seen.modules_to_save
        and is_short_of_room
        and price.state > (capacity or 0) / 7
    ):
        add(
            "optimizer",
            Weight.EXPLAINS_THE_GAP + 1,
            f"{' and '.join(seen.modules_to_save)} train in full beside the adapters",
        )
    return found


def _request(run: Run, tensors: list[Tensor]) -> str:
    if not tensors or not run.failure or not run.failure.tried:
        return ""
    first, *others = tensors
    verb = "would be" if first.fit == "loose" else "is"
    others = [other for other in others if other.factors != first.factors]
    also = f" {'Or' if first.fit == 'loose' else 'So is'} {others[0].arithmetic.split(' = ')[0]}." if others else ""
    return f"The request for {size(run.failure.tried)} {verb} {first.name}: {first.arithmetic}.{also}"


def _shares(run: Run, seen: Setup, price: Price) -> dict[str, float]:
    """How much each part is to blame. Weights in 16 bits are expected, until they take most of the card."""
    weights = price.parts["weights"]
    is_most = run.capacity and weights > 0.78 * run.capacity
    is_doubled = seen.frozen_dtype == "fp32" and seen.method == "lora" and not seen.quantization
    return {
        "weights": weights * (1 if is_most else 0.6 if is_doubled else 0.25),
        "optimizer": price.state + (price.report.parts["other"] if price.report and seen.method == "full" else 0),
        **{part: price.parts[part] for part in ("activations", "attention", "logits")},
    }


def _is_more_than_a_straw(run: Run, part: str, shares: dict[str, float], tensors: list[Tensor]) -> bool:
    tried, capacity = run.failure.tried if run.failure else None, run.capacity
    if not tried or not capacity:
        return not shares or shares[part] > max(shares.values()) / 3
    if tried > capacity / 10:
        return True
    if shares and (run.is_priced or part in ("weights", "optimizer")):
        return shares[part] > max(shares.values()) / 2
    # The loss holds three such tensors. Without checkpointing, every layer keeps its scores.
    return tried > capacity / {"logits": 30, "attention": 70}.get(part, 20)


def _replicated(run: Run, seen: Setup, price: Price | None, request: str, found: list[Finding]) -> list[Finding]:
    is_data_parallel = run.evidence.mentions(r"in replica \d|parallel[/\\]data_parallel\.py")
    if seen.n_gpus == 1 and run.place != "replication":
        return []
    title = "Each GPU holds a whole copy: two cards do not make one large one"
    if run.place == "replication" or is_data_parallel:
        detail = "It died as DDP made its buckets, a second copy of all that trains, on every card."
        fix = None
        if is_data_parallel:
            detail = "Plain `python` with several visible cards uses DataParallel. It copies the model to each, and gathers every card's output on the first."
            fix = remedy(
                "Show the script one card, or start one process a card with torchrun:", 8, "CUDA_VISIBLE_DEVICES=0"
            )
        weight = Weight.STAGE + 1 if run.place == "replication" else Weight.CONTRADICTED
        return [Finding("replicated", title, f"{detail} {request}".strip(), 8, weight, fix)]
    whole = [f for f in found if f.weight >= Weight.CANNOT_FIT and (f.cause == "weights" or not seen.sharding)]
    if whole and seen.sharding not in ("zero3", "fsdp"):
        how = (
            "ZeRO-1 and ZeRO-2 do not divide the weights"
            if seen.sharding
            else "Data parallelism divides the rows, not the model"
        )
        each = (
            f": each of the {seen.n_gpus} cards needs all {size(price.parts['weights'] if seen.sharding else price.fixed)}"
            if price
            else ""
        )
        return [Finding("replicated", title, f"{how}{each}.", 8, max(f.weight for f in whole) - 0.5)]
    return []


def arithmetic(run: Run, seen: Setup, price: Price | None, part: str) -> str:
    model = run.model
    if not price or not model or not model.parameters or not model.shape:
        return _WITHOUT_A_MODEL[part]
    about = "" if price.report else "at least " if part in price.certain else "very roughly "
    amount, of_card = (
        f"{about}{size(price.parts[part])}",
        f" of the card's {size(run.capacity)}" if run.capacity else "",
    )
    rows = f"{seen.batch_size} × {seen.seq_len:,} tokens"
    if part == "weights":
        kind = seen.quantization or (seen.trained_dtype if seen.method == "full" else seen.frozen_dtype)
        each = f"in {kind}" if seen.quantization else f"× {BYTES[kind]} bytes ({kind})"
        each = "quantized" if any(thing.is_quantized for thing in run.unmodelled) else each
        shared = (
            f", divided among {seen.n_gpus} GPUs," if seen.sharding in ("zero3", "fsdp") and seen.n_gpus > 1 else ""
        )
        cast = (
            f" {seen.autocast}=True only adds 16-bit copies: it does not change how they load."
            if kind == "fp32" and seen.autocast and seen.method == "lora"
            else ""
        )
        return f"{_count(model.parameters)} parameters {each}{shared} take {amount}{of_card}.{cast}"
    if part == "optimizer":
        return (
            f"{_count(price.trained)} parameters train. Their gradients take {about}{size(price.parts['gradients'])} and "
            f"their state {size(price.parts['optimizer'])}. With the weights that is {size(price.fixed)}{of_card}."
        )
    if part == "activations":
        how = (
            "even with checkpointing"
            if seen.checkpointing
            else f"since without checkpointing all {model.shape.layers} layers keep theirs"
        )
        return f"{rows} keep {amount} for the backward pass, {how}."
    if part == "attention":
        if seen.attention not in ("eager", "sdpa_math"):
            return f"Padded rows need a mask of batch × length², which takes {amount} at {rows}."
        kernel = "Eager attention" if seen.attention == "eager" else "SDPA has fallen back to its math kernel, which"
        return f"{kernel} makes {seen.batch_size} × {model.shape.heads} heads × {seen.seq_len:,}² scores a layer: {amount} at the peak."
    vocab = model.vocab or model.shape.vocab
    return (
        f"At {rows} and {vocab:,} words one fp32 copy takes {size(4 * seen.tokens * vocab)}, and the loss holds three."
    )


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:.2f} billion" if parameters >= 1e9 else f"{parameters / 1e6:,.0f} million"
