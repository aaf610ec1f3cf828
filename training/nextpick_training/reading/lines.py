"""Lines that must not reach DuckDB's parser.

After a stray quote it rejects everything up to the next quote as one row, and in a large file drops
the rest of its buffer unreported. It drops a line longer than its buffer in the same way, and takes
minutes to reject one with very many cells.
"""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from nextpick.errors import InputError
from nextpick_training.reading.dialect import CsvDialect

MAX_LINE_BYTES = 1_000_000
SHORT_LINE_BYTES = 500
"""Too short to hold many cells, so DuckDB may judge it."""


class RejectedLine(NamedTuple):
    line: int
    text: str


def check_line_lengths(path: Path, staged: Path) -> None:
    with staged.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        if (start := _first_line_over(data, MAX_LINE_BYTES)) is not None:
            raise InputError(
                f"{path}: line {1 + _count_lines(data, 0, start):,} is too long. "
                f"A line may have {MAX_LINE_BYTES:,} bytes: shorten or remove it."
            )


def blank_out_malformed_lines(staged: Path, dialect: CsvDialect) -> list[RejectedLine]:
    """Overwrite with spaces each line that is long or has a quote, and begins no sound row."""
    strays: list[RejectedLine] = []
    with staged.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        if not dialect.quote:
            return strays
        if (
            data.find(dialect.quote.encode()) < 0
            and _first_line_over(data, SHORT_LINE_BYTES) is None
        ):
            return strays
        line, counted = 1, 0
        for found in _sound_rows_then_stray(dialect).finditer(data):
            if text := found["stray"]:
                start, end = found.span("stray")
                line, counted = line + _count_lines(data, counted, start), start
                strays.append(RejectedLine(line, text.decode().strip()))
                data[start:end] = b" " * len(text)
    return strays


def _sound_rows_then_stray(dialect: CsvDialect) -> re.Pattern[bytes]:
    quote, escape, delimiter = map(re.escape, (dialect.quote, dialect.escape, dialect.delimiter))
    run = rf"[^{quote}{escape}]{{0,{MAX_LINE_BYTES}}}+"
    in_quotes = rf" *+{quote}{run}(?:{escape}[{quote}{escape}]{run})*+{quote} *+"
    bare = rf"[^{delimiter}\n]*+" if len(dialect.delimiter) == 1 else rf"(?:(?!{delimiter}).)*+"
    cell = rf"(?:{in_quotes}|(?! *+{quote}){bare})"
    empty = rf"{delimiter}(?:{quote}{quote})?"
    row = rf"{cell}(?:{delimiter}{cell}){{{len(dialect.names) - 1}}}(?:{empty})*"
    short = rf"[^{quote}\n]{{0,{SHORT_LINE_BYTES}}}+"
    return re.compile(rf"(?:(?:{short}|{row})(?:\n|\Z))*+(?P<stray>.*)".encode())


def _first_line_over(data: mmap.mmap, length: int) -> int | None:
    """Where it starts."""
    start, size = 0, len(data)
    while start + length < size:
        if (end := data.rfind(b"\n", start, start + length + 1)) < 0:
            return start
        start = end + 1
    return None


def _count_lines(data: mmap.mmap, start: int, end: int, step: int = 2**24) -> int:
    return sum(data[at : min(at + step, end)].count(b"\n") for at in range(start, end, step))
