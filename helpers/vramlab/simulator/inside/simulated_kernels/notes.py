"""What a process tells `rehearse`: lines of a word and its text, in one file that all the processes share."""

import os


def write(word: str, text: object = "") -> None:
    path = os.environ["VRAMLAB_SIMULATOR_NOTES"]
    if os.path.exists(path):  # a process can outlive `rehearse`, which removes the file
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{word} {' '.join(str(text).split())}\n")
