"""What a process tells `rehearse`: lines of a word and its text, in one file that all the processes share."""

import json
import os
from functools import cache

IS_HOLLOW = os.environ["VRAMLAB_SIMULATOR_IS_HOLLOW"] == "1"


def write(word: str, text: str) -> None:
    path = os.environ["VRAMLAB_SIMULATOR_NOTES"]
    if os.path.exists(path):  # a process can outlive `rehearse`, which removes the file
        with open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{word} {text}\n")


def write_facts(word: str, **facts: object) -> None:
    write(word, json.dumps(facts))


@cache
def write_once(word: str, text: str = "") -> None:
    """Most of these notes are doubts. rehearse/doubts.py has the sentence for each word."""
    write(word, " ".join(text.split()))
