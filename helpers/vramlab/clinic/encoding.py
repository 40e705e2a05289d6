"""Bytes to text, for files saved by any editor: a BOM, UTF-16, GBK or Windows-1252."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import SetupError

_CHUNK = 2**16
_BOMS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FILES = {
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"PK\x03\x04": "a zip archive, a spreadsheet or a checkpoint. Unpack it, or export it as text",
    b"PAR1": "a Parquet file. Export it as JSON Lines, as with pandas.read_parquet(...).to_json(..., lines=True)",
    b"\x89PNG": "a picture. Copy the text itself",
    b"\xff\xd8\xff": "a picture. Copy the text itself",
    b"%PDF-": "a PDF. Copy the text itself",
}
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1b"))  # a log has colours, bells and backspaces


def decode(data: bytes, name: str) -> str:
    """The text in `data`, without its BOM. Line ends stay as they are. `name` is for the message if it is not text."""
    # A log that was cut in the middle of a character is still worth reading.
    return data.decode(_encoding(lambda: (data[i : i + _CHUNK] for i in range(0, len(data), _CHUNK)), name), "replace")


def encoding_of(path: Path) -> str:
    """The encoding to open a file with. It reads the whole file, a piece at a time: the first accent may come late."""

    def chunks(file: BinaryIO) -> Iterator[bytes]:
        file.seek(0)
        return iter(lambda: file.read(_CHUNK), b"")

    with path.open("rb") as file:
        return _encoding(lambda: chunks(file), str(path))


def _encoding(chunks: Callable[[], Iterable[bytes]], name: str) -> str:
    start = next(iter(chunks()), b"")
    for mark, what in _OTHER_FILES.items():
        if start.startswith(mark):
            raise SetupError(f"{name} is not text: it is {what}.")
    for mark, encoding in _BOMS.items():
        if start.startswith(mark):
            return encoding
    # In UTF-16 every space, digit and Latin letter has a zero byte, always on the same side.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(2, len(start) / 50, 4 * min(even, odd)):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
        if not _is_binary(start.decode(encoding, "replace").encode().replace("\ufffd".encode(), b"\0")):
            return encoding
    if _is_binary(start):
        raise SetupError(f"{name} is not a text file. Give the text itself, saved as UTF-8.")

    sample, good, bad = b"", 0, 0
    reader = codecs.getincrementaldecoder("utf-8")("replace")
    for chunk in chunks():
        text = reader.decode(chunk)
        broken = max(0, text.count("\ufffd") - chunk.count("\ufffd".encode()))
        good, bad = good + len(text) - len(text.encode("ascii", "ignore")) - broken, bad + broken
        if broken and len(sample) < _CHUNK:
            # Whole lines only, so that the sample neither starts nor ends inside a character.
            lines = chunk.split(b"\n")[0 if chunk == start else 1 : None if len(chunk) < _CHUNK else -1] or [chunk]
            sample += b"\n".join(line for line in lines if not line.isascii()) + b"\n"
    # Other encodings make valid UTF-8 only by chance, so a few broken characters among good ones are damage.
    return "utf-8" if bad <= good / 4 else _older_encoding(sample)


def _is_binary(start: bytes) -> bool:
    return len(start) - len(start.translate(None, _CONTROLS)) > len(start) / 25


def _older_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # A config has too few accents or dashes for statistics. They are single bytes, and Chinese comes in pairs.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(len(run) == 1 for run in runs) > len(runs) / 2:
        return "cp1252"
    guess = from_bytes(sample, cp_isolation=["gb18030", "cp1252"], threshold=1.0, preemptive_behaviour=False).best()
    return guess.encoding if guess else "utf-8"
