"""Detects a CSV file's header line, delimiter and quoting from the start of its text.

DuckDB's sniffer is not used. To make a file regular it drops leading rows and takes `#` for a
comment, and it reports neither. Knowing which column names to look for is better evidence.
"""

import csv
import re
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from nextpick_training.ingest.raw_table import HeaderScorer

DELIMITERS = (",", "\t", ";", "|", "::")
FALLBACK_DELIMITERS = (",", " ")
"""These are tried if the text has none of the usual delimiters."""

MAX_HEADER_LINE = 30
MAX_HEADER_BYTES = 100_000
MIN_TABLE_WIDTH = 2
ID_SUFFIXES = ("id", "sku", "code", "asin", "isbn")


@dataclass(frozen=True)
class CsvDialect:
    """How a CSV file is written, and what its columns are called."""

    column_names: list[str]
    delimiter: str
    quote: str = '"'
    escape: str = '"'
    header_line: int = 0
    """The number of the header's line, counted from 1. It is 0 if the file has no header."""


class _HeaderEvidence(NamedTuple):
    """How much a line looks like the header. Greater is likelier, and earlier fields count more."""

    recognised_columns: int
    is_as_wide_as_the_rows: bool
    has_cells: bool
    earliness: int
    width_shared_with_the_rows: int
    width: int


def detect_dialect(
    head: str, score_header: HeaderScorer, known_delimiter: str | None = None
) -> CsvDialect:
    """Choose the line and the delimiter that make the likeliest header. `head` starts the file."""
    lines = [line[:MAX_HEADER_BYTES] for line in head.split("\n")[:MAX_HEADER_LINE]]
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter in head]
    if known_delimiter:
        delimiters = [known_delimiter]
    rows_by_delimiter = {}
    for delimiter in delimiters or FALLBACK_DELIMITERS:
        rows_by_delimiter[delimiter] = [_split_line(line, delimiter) for line in lines]

    evidence = {}
    for index in range(len(lines)):
        for delimiter, rows in rows_by_delimiter.items():
            evidence[delimiter, index] = _weigh_as_header(rows, index, score_header)
    delimiter, header_index = max(evidence, key=lambda candidate: evidence[candidate])

    quote = _detect_quote(lines[header_index])
    return CsvDialect(
        column_names=rows_by_delimiter[delimiter][header_index],
        delimiter=delimiter,
        quote=quote,
        escape=_detect_escape(head, delimiter, quote),
        header_line=header_index + 1,
    )


def _weigh_as_header(
    rows: list[list[str]], index: int, score_header: HeaderScorer
) -> _HeaderEvidence:
    """Collect the evidence that the row at `index` is the header, and not a title or data."""
    width = len(rows[index])
    recognised_columns = score_header(rows[index])
    if recognised_columns == 1 and _is_chance_match(rows, index, score_header):
        recognised_columns = 0
    widths_below = [len(row) for row in rows[index + 1 :] if row]
    typical_width = median_low(widths_below) if widths_below else 0
    return _HeaderEvidence(
        recognised_columns=recognised_columns,
        is_as_wide_as_the_rows=width >= max(MIN_TABLE_WIDTH, typical_width),
        has_cells=width > 0,
        earliness=-index,
        width_shared_with_the_rows=min(width, typical_width),
        width=width,
    )


def _is_chance_match(rows: list[list[str]], index: int, score_header: HeaderScorer) -> bool:
    """Tell whether a row's one recognised name is only a label (`Product:`) or a value (`book`)."""
    first_cell = rows[index][0]
    if first_cell.endswith(":"):
        return True
    if first_cell.lower().endswith(ID_SUFFIXES) and score_header([first_cell]):
        return False
    # An earlier row that is at least as wide is more likely to be the header.
    width = max(len(rows[index]), MIN_TABLE_WIDTH)
    return any(len(row) >= width for row in rows[:index])


def _detect_escape(head: str, delimiter: str, quote: str) -> str:
    """Return a backslash if one escapes a quote and no quote is doubled, or else the quote."""
    backslashed = re.search(rf"\\{quote}[^{delimiter}\n]", head)
    doubled = re.search(rf"[^\\{delimiter}\n]{quote}{quote}", head)
    return "\\" if backslashed and not doubled else quote


def _detect_quote(line: str) -> str:
    return "'" if line.startswith("'") and line.endswith("'") else '"'


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return a line's stripped cells, without any blank ones at its end."""
    if len(delimiter) > 1:
        row = line.split(delimiter)
    else:
        quote = _detect_quote(line)
        (row,) = csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
