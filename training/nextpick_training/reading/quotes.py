"""Keeping a stray quote from swallowing the rows after it.

DuckDB rejects everything up to the next quote as one row, and in a large file drops the rest of
its buffer unreported. So such lines are taken out before it parses.
"""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from nextpick_training.reading.dialect import Dialect

LONGEST_CELL = 1_000_000


class Reject(NamedTuple):
    line: int
    text: str


def blank_out_stray_quotes(staged: Path, dialect: Dialect) -> list[Reject]:
    """Overwrite with spaces each line that has a quote and does not begin a well-formed row."""
    strays: list[Reject] = []
    with staged.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        if not dialect.quote or data.find(dialect.quote.encode()) < 0:
            return strays
        line, counted = 1, 0
        for found in _sound_rows_then_stray(dialect).finditer(data):
            if text := found["stray"]:
                start, end = found.span("stray")
                line, counted = line + _count_lines(data, counted, start), start
                strays.append(Reject(line, text.decode().strip()))
                data[start:end] = b" " * len(text)
    return strays


def _sound_rows_then_stray(dialect: Dialect) -> re.Pattern[bytes]:
    quote, escape, delimiter = map(re.escape, (dialect.quote, dialect.escape, dialect.delimiter))
    run = rf"[^{quote}{escape}]{{0,{LONGEST_CELL}}}+"
    in_quotes = rf" *+{quote}{run}(?:{escape}[{quote}{escape}]{run})*+{quote} *+"
    bare = rf"[^{delimiter}\n]*+" if len(dialect.delimiter) == 1 else rf"(?:(?!{delimiter}).)*+"
    cell = rf"(?:{in_quotes}|(?! *+{quote}){bare})"
    empty = rf"{delimiter}(?:{quote}{quote})?"
    row = rf"{cell}(?:{delimiter}{cell}){{{len(dialect.names) - 1}}}(?:{empty})*"
    return re.compile(rf"(?:(?:[^{quote}\n]*+|{row})(?:\n|\Z))*+(?P<stray>.*)".encode())


def _count_lines(data: mmap.mmap, start: int, end: int, step: int = 2**24) -> int:
    return sum(data[at : min(at + step, end)].count(b"\n") for at in range(start, end, step))
