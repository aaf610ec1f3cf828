"""Finds the lines of a text file that DuckDB would mishandle, before it parses the file.

After a stray quote, DuckDB rejects everything up to the next quote as one row, and in a large file
it drops the rest of its buffer unreported. It drops a line longer than its buffer in the same way,
and takes minutes to reject one with very many cells.
"""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from nextpick.errors import InputError
from nextpick_training.ingest.formats.csv_dialect import CsvDialect

MAX_LINE_BYTES = 1_000_000
SHORT_LINE_BYTES = 500
"""A line up to this long cannot hold many cells, so DuckDB can safely judge it."""

COUNTING_CHUNK_BYTES = 2**24


class RejectedLine(NamedTuple):
    """A line that is not a well-formed row."""

    number: int
    """The number of the line, counted from 1."""
    text: str


def check_line_lengths(source_name: str, staged: Path) -> None:
    """Raise an `InputError` if the staged copy of a file has a line that is too long."""
    with staged.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = _find_long_line(data, MAX_LINE_BYTES)
        if start is not None:
            line_number = 1 + _count_line_breaks(data, 0, start)
            raise InputError(
                f"{source_name}: line {line_number:,} is too long. "
                f"A line may have {MAX_LINE_BYTES:,} bytes: shorten or remove it."
            )


def blank_out_malformed_lines(staged: Path, dialect: CsvDialect) -> list[RejectedLine]:
    """Overwrite malformed lines with spaces, and return them.

    Only lines that are long or that have a quote are judged here. DuckDB judges the others.
    """
    if not dialect.quote:
        return []
    with staged.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        has_quotes = data.find(dialect.quote.encode()) >= 0
        if not has_quotes and _find_long_line(data, SHORT_LINE_BYTES) is None:
            return []
        rejected = []
        line_number = 1
        counted_until = 0
        for match in _malformed_line_pattern(dialect).finditer(data):
            line = match["malformed"]
            if not line:
                continue
            start, end = match.span("malformed")
            line_number += _count_line_breaks(data, counted_until, start)
            counted_until = start
            rejected.append(RejectedLine(line_number, line.decode()))
            data[start:end] = b" " * len(line)
        return rejected


def _malformed_line_pattern(dialect: CsvDialect) -> re.Pattern[bytes]:
    """Build a pattern that passes over acceptable rows, and captures the line that follows them.

    The quantifiers are possessive (`*+`), so that a failed match does not backtrack.
    """
    quote = re.escape(dialect.quote)
    escape = re.escape(dialect.escape)
    delimiter = re.escape(dialect.delimiter)

    plain_text = rf"[^{quote}{escape}]{{0,{MAX_LINE_BYTES}}}+"
    quoted_cell = rf" *+{quote}{plain_text}(?:{escape}[{quote}{escape}]{plain_text})*+{quote} *+"
    if len(dialect.delimiter) == 1:
        unquoted_cell = rf"[^{delimiter}\n]*+"
    else:
        unquoted_cell = rf"(?:(?!{delimiter}).)*+"
    cell = rf"(?:{quoted_cell}|(?! *+{quote}){unquoted_cell})"
    trailing_blank_cell = rf"{delimiter}(?:{quote}{quote})?"

    delimiter_count = len(dialect.column_names) - 1
    row = rf"{cell}(?:{delimiter}{cell}){{{delimiter_count}}}(?:{trailing_blank_cell})*"
    short_line = rf"[^{quote}\n]{{0,{SHORT_LINE_BYTES}}}+"
    return re.compile(rf"(?:(?:{short_line}|{row})(?:\n|\Z))*+(?P<malformed>.*)".encode())


def _find_long_line(data: mmap.mmap, max_length: int) -> int | None:
    """Return the offset at which the first line longer than `max_length` starts, if any is."""
    size = len(data)
    start = 0
    while start + max_length < size:
        last_break = data.rfind(b"\n", start, start + max_length + 1)
        if last_break < 0:
            return start
        start = last_break + 1
    return None


def _count_line_breaks(data: mmap.mmap, start: int, end: int) -> int:
    """Count in chunks, because slicing a mapped file copies the slice into memory."""
    count = 0
    for chunk_start in range(start, end, COUNTING_CHUNK_BYTES):
        chunk_end = min(chunk_start + COUNTING_CHUNK_BYTES, end)
        count += data[chunk_start:chunk_end].count(b"\n")
    return count
