"""Describes the job as a `Setup`, so that the formulas can add its time and their fixes.

That takes vramlab itself, which this environment may not be able to import. The rehearsal then goes without.
"""

import os
import sys
import weakref
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch
from simulated_kernels import notes, places

PACKAGE = Path(__file__).parents[3]

seen: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()  # we must keep no model alive
batches: list[tuple[int, ...]] = []
latest_batch: list[int] = []
tokens: Counter[str] = Counter()
autocast: list[torch.dtype] = []
is_described = False


def file_and_line(place: places.Place | None) -> dict[str, Any]:
    return {"file": places.short_name(place[0]), "line": place[1]} if place else {"file": None, "line": None}


def see_model(model: Any) -> None:
    seen.setdefault("model", model)


def see_optimizer(optimizer: Any) -> None:
    seen.setdefault("optimizer", optimizer)


def see_trainer(trainer: Any) -> None:
    seen["trainer"] = trainer


def see_tokens(ids: torch.Tensor, is_training: bool) -> None:
    if ids.dim() != 2:
        return
    latest_batch[:] = ids.shape
    if is_training:
        batches.append(tuple(ids.shape))
    if torch.is_autocast_enabled("cuda"):
        autocast[:] = [torch.get_autocast_dtype("cuda")]


def see_padding(batch: Any) -> None:
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if isinstance(mask, torch.Tensor) and mask.dim() == 2:
        lengths = mask.cpu().count_nonzero(dim=1)
        tokens["all"] += mask.numel()
        tokens["padding"] += mask.numel() - int(lengths.sum())
        tokens["needless"] += len(mask) * (mask.shape[1] - int(lengths.max()))  # even the longest sample is padded


def note_the_batches() -> None:
    if batches or tokens:
        notes.write_facts("batches", shapes=batches, tokens=tokens)


def describe() -> None:
    global is_described
    if is_described or not notes.IS_HOLLOW or "model" not in seen or "optimizer" not in seen:
        return
    is_described = True
    with suppress(Exception):  # whatever goes wrong here, the formulas do not cover the job
        if "vramlab" not in sys.modules:
            spec: Any = spec_from_file_location("vramlab", PACKAGE / "__init__.py")
            sys.modules["vramlab"] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules["vramlab"])
        from vramlab.rehearse.in_effect import setup_fields

        folder = Path(os.environ["VRAMLAB_SCRATCH"])
        notes.write_facts("job", **setup_fields(**seen, autocast=autocast[0] if autocast else None, folder=folder))
