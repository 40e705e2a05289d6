"""The `vramlab` command."""

import argparse
import json
import sys
from pathlib import Path

from .copy_course import copy_course
from .errors import VramLabError


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vramlab", description="VRAM Lab: why a fine-tune runs out of memory.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    init = commands.add_parser("init", help="make your own copy of the course; never overwrites a file")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--json", action="store_true", help="print JSON")
    init.set_defaults(run=_init)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except VramLabError as error:
        print(f"vramlab: {error}", file=sys.stderr)
        return 2
    return 0


def _init(options: argparse.Namespace) -> None:
    outcome = copy_course(options.folder.expanduser())
    if options.json:
        print(json.dumps({"folder": str(options.folder), **outcome}))
    else:
        created, kept = len(outcome["created"]), len(outcome["kept"])
        print(f"Your course is in {options.folder}: {created} notebooks added, {kept} of yours left as they are.")
