"""Make your own copy of the course; never overwrites a file."""

import argparse
import json
from pathlib import Path

from ..copy_course import copy_course


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")


def run(options: argparse.Namespace) -> None:
    outcome = copy_course(options.folder.expanduser())
    if options.json:
        print(json.dumps({"folder": str(options.folder), **outcome}))
    else:
        created, kept = len(outcome["created"]), len(outcome["kept"])
        print(f"Your course is in {options.folder}: {created} files added, {kept} of yours left as they are.")
