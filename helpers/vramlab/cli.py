"""The `vramlab` command."""

import argparse
import io
import json
import sys
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from .clinic import plan
from .copy_course import copy_course
from .errors import SetupError, VramLabError, did_you_mean, needs_the_course
from .formulas import estimate
from .gpus import find_gpu
from .settings import CHOICES, COUNTS, SWITCHES, Setup
from .units import size

_NAME_LISTS = ("lora_targets", "modules_to_save")
_WORTH_STATING = ("model", "method", "dtype", "optimizer", "batch_size", "seq_len", "attention", "checkpointing")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}. See `{self.prog} --help`.")


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # some code pages have no ×
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        options.run(options)
    except VramLabError as error:
        print(f"vramlab: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="vramlab", description="VRAM Lab: why a fine-tune runs out of memory, or runs slowly.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.add_argument("--json", action="store_true", help="print JSON")
        one.set_defaults(run=run)
        return one

    estimating = command("estimate", _estimate, "predict the memory and time of a training step")
    estimating.add_argument("--rows", type=int, metavar="N", help="rows of data, for the hours an epoch")
    _add_setup_flags(estimating)
    _add_setup_flags(command("plan", _plan, "find what to change so that a run fits its card"))
    command("init", _init, "make your own copy of the course; never overwrites a file").add_argument(
        "folder", type=Path, metavar="DIR"
    )
    verifying = command("verify", _verify, "measure a grid of setups on this machine, beside their predictions")
    verifying.add_argument("--out", type=Path, metavar="FILE", help="a new file for the rows (default: a dated name)")
    verifying.add_argument("--minutes", type=float, default=5, help="start no run that would end later (default: 5)")

    if arguments and not arguments[0].startswith("-") and arguments[0] not in commands.choices:
        parser.error(f"There is no command {arguments[0]!r}.{did_you_mean(arguments[0], commands.choices)}".rstrip("."))
    # --seq_len is as good as --seq-len.
    spelt = [a.partition("=") if a.startswith("--") else ("", "", a) for a in arguments]
    options, unknown = parser.parse_known_args([flag.replace("_", "-") + rest + value for flag, rest, value in spelt])
    if unknown:
        name = next(argument for argument in arguments if argument in commands.choices)
        flags = commands.choices[name]._option_string_actions
        hint = did_you_mean(unknown[0].split("=")[0], flags)
        raise SetupError(f"Unknown argument {unknown[0]!r}.{hint} See `vramlab {name} --help`.")
    return options


def _add_setup_flags(parser: argparse.ArgumentParser) -> None:
    """One flag for each field of `Setup`, which checks the values."""
    for field in fields(Setup):
        kind: dict[str, Any] = {"help": f"default: {field.default}"}
        if field.name in SWITCHES:
            kind = {"action": argparse.BooleanOptionalAction}
        elif field.name in COUNTS:
            kind |= {"type": _whole_number, "metavar": "N"}
        elif field.name in _NAME_LISTS:
            kind |= {"nargs": "+", "metavar": "NAME"}
        elif field.name == "lora_dropout":
            kind |= {"type": float, "metavar": "P"}
        elif field.name in CHOICES:
            kind["metavar"] = "|".join(choice or "none" for choice in CHOICES[field.name])
        if field.name == "dtype":
            kind["help"] = "default: the card's 16-bit type, or fp32 without --gpu"
        parser.add_argument(f"--{field.name.replace('_', '-')}", default=argparse.SUPPRESS, **kind)


def _whole_number(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, such as 2048") from None


def _setup(options: argparse.Namespace) -> tuple[Setup, dict[str, Any]]:
    """The setup, and the values that were assumed for it."""
    given = {field.name: getattr(options, field.name) for field in fields(Setup) if hasattr(options, field.name)}
    for name, value in given.items():
        if name in _NAME_LISTS:
            names = ",".join(value).replace(",", " ").split()
            given[name] = "all-linear" if name == "lora_targets" and names in (["all-linear"], ["all"]) else names
        elif name in (*CHOICES, "gpu") and value.lower() == "none":
            given[name] = None
    # Nobody who rents a GPU means fp32 by saying nothing.
    half = {"dtype": find_gpu(given["gpu"]).half_dtype} if given.get("gpu") else {}
    setup = Setup(**{**half, **given})
    stated = _WORTH_STATING + (("lora_rank", "lora_targets") if setup.method == "lora" else ())
    return setup, {name: getattr(setup, name) for name in stated if name not in given}


def _show(options: argparse.Namespace, text: str, data: dict[str, Any], assumed: dict[str, Any]) -> None:
    if options.json:
        print(json.dumps({**data, "assumed": list(assumed)}))
        return
    print(text)
    if assumed:
        print("\nAssumed:", ", ".join(f"{name}={value}" for name, value in assumed.items()))


def _estimate(options: argparse.Namespace) -> None:
    setup, assumed = _setup(options)
    if options.rows is not None and (options.rows < 1 or setup.gpu is None):
        raise SetupError("--rows needs a number from 1 up, and a card to time it on (--gpu).")
    report = estimate(setup)
    text, hours = repr(report), report.epoch_hours(options.rows or 10_000)
    if hours:
        text += (
            f"\nAn epoch of {options.rows or 10_000:,} full-length rows: about {hours:,.1f} hours (--rows to change)."
        )
    if report.verdict in ("tight", "oom"):
        text += "\n`vramlab plan`, with the same settings, says what to change."
    _show(options, text, {**report.to_dict(), "epoch_hours": hours if options.rows else None}, assumed)


def _plan(options: argparse.Namespace) -> None:
    setup, assumed = _setup(options)
    answer = plan(setup)
    notes = [f"Note: {warning}" for warning in answer.report.warnings]
    _show(options, "\n".join([repr(answer), *notes]), answer.to_dict(), assumed)


def _init(options: argparse.Namespace) -> None:
    outcome = copy_course(options.folder.expanduser())
    if options.json:
        print(json.dumps({"folder": str(options.folder), **outcome}))
    else:
        created, kept = len(outcome["created"]), len(outcome["kept"])
        print(f"Your course is in {options.folder}: {created} notebooks added, {kept} of yours left as they are.")


def _verify(options: argparse.Namespace) -> None:
    path = options.out or Path(f"vramlab-verify-{datetime.now():%Y%m%d-%H%M%S}.jsonl")
    if not options.minutes > 0:
        raise SetupError("--minutes needs a number above 0.")
    with needs_the_course("vramlab verify"):
        from .bench import this_gpu, verify
    try:
        file = path.open("x", encoding="utf-8")
    except OSError as error:
        raise SetupError(f"Cannot create {path} ({error.strerror}). Give --out a new file's name.") from None

    def say(line: str) -> None:
        print(line, flush=True, file=sys.stderr if options.json else sys.stdout)

    gpu, results = this_gpu(), []
    say(f"Measuring on {gpu or 'the CPU'}. Each pair is estimated / measured." + ("" if gpu else " Times are a CPU's."))
    say(f"{'':30} {'peak of tensors':>25} {'error':>6} {'process':>25} {'seconds':>14}")
    try:
        with file:
            for trial in verify.trials(verify.grid(gpu), 60 * options.minutes):
                say(f"{trial.name:30} {_comparison(trial)}")
                row = None if trial.skipped else verify.as_row(trial)
                if row:
                    print(json.dumps(row), file=file, flush=True)  # at once, so that an interrupt loses nothing
                predicted = {k: getattr(trial.predicted, k) for k in ("peak_bytes", "process_bytes", "step_seconds")}
                results.append({"name": trial.name, "estimated": predicted, "measured": row, "skipped": trial.skipped})
    finally:
        if not path.stat().st_size:
            path.unlink()
    saved = sum(bool(result["measured"]) for result in results)
    say(f"Saved {saved} rows in {path}." if saved else "Nothing could be measured.")
    if options.json:
        print(json.dumps({"file": str(path) if saved else None, "results": results}))


def _comparison(trial: Any) -> str:
    predicted, measured = trial.predicted, trial.measured
    if measured is None:
        return f"skipped: {trial.skipped}" if trial.skipped else f"out of memory; predicted: {predicted.verdict}"

    def pair(field: str, spelt: Callable[[float], str]) -> str:
        return " / ".join(spelt(value) if (value := getattr(r, field)) else "-" for r in (predicted, measured))

    error = predicted.peak_bytes / measured.peak_bytes - 1
    seconds = pair("step_seconds", "{:.2f}".format)
    return f"{pair('peak_bytes', size):>25} {error:>+6.1%} {pair('process_bytes', size):>25} {seconds:>14}"
