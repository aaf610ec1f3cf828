"""Finding a delimited file's header, and with it the delimiter and the quoting.

DuckDB's sniffer is not used: to make a file regular it drops leading rows and takes `#` for a
comment, without a trace. Knowing which names to look for is better evidence.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

HeaderScorer = Callable[[list[str]], int]
"""How many of the columns that a file must have are among these names."""

DELIMITERS = (",", "\t", ";", "|", "::")
MAX_HEADER_LINE = 30
MAX_HEADER_BYTES = 100_000
ID_SUFFIXES = ("id", "sku", "code", "asin", "isbn")


@dataclass(frozen=True)
class CsvDialect:
    names: list[str]
    delimiter: str
    quote: str = '"'
    escape: str = '"'
    header_line: int = 0
    """Counted from 1; 0 when the file has no header."""


def detect_dialect(head: str, score: HeaderScorer) -> CsvDialect:
    lines = [line[:MAX_HEADER_BYTES] for line in head.split("\n")[:MAX_HEADER_LINE]]
    delimiters = [each for each in DELIMITERS if each in head] or [",", " "]
    splits = {each: [_split(line, each) for line in lines] for each in delimiters}

    candidates = [(each, place) for place in range(len(lines)) for each in delimiters]
    delimiter, place = max(
        candidates, key=lambda each: _likelihood(splits[each[0]], each[1], score)
    )
    quote = _quote_of(lines[place])
    escape = _escape_of(head, delimiter, quote)
    return CsvDialect(splits[delimiter][place], delimiter, quote, escape, place + 1)


def _likelihood(rows: list[list[str]], place: int, score: HeaderScorer) -> tuple[int, ...]:
    """Orders lines by how much they look like the header, rather than a title or a row."""
    width = len(rows[place])
    known = score(rows[place])
    if known == 1 and _is_chance(rows, place, score):
        known = 0
    below = median_low([len(row) for row in rows[place + 1 :] if row] or [0])
    return known, width >= max(2, below), width > 0, -place, min(width, below), width


def _is_chance(rows: list[list[str]], place: int, score: HeaderScorer) -> bool:
    """Whether a line's one usual name is a label, as in `Product:`, or a value, as `book` is."""
    first = rows[place][0]
    if first.endswith(":"):
        return True
    if first.lower().endswith(ID_SUFFIXES) and score([first]):
        return False
    return any(len(row) >= max(len(rows[place]), 2) for row in rows[:place])


def _escape_of(head: str, delimiter: str, quote: str) -> str:
    """A backslash, if one is seen to escape a quote and no quote is seen doubled."""
    backslashed = re.search(rf"\\{quote}[^{delimiter}\n]", head)
    doubled = re.search(rf"[^\\{delimiter}\n]{quote}{quote}", head)
    return "\\" if backslashed and not doubled else quote


def _quote_of(line: str) -> str:
    return "'" if line.startswith("'") and line.endswith("'") else '"'


def _split(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        row = line.split(delimiter)
    else:
        quote = _quote_of(line)
        (row,) = csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    names = [name.strip() for name in row]
    while names and not names[-1]:
        names.pop()
    return names
