"""Finding a delimited file's header, and with it the delimiter and the quoting.

DuckDB's sniffer is not used: to make a file regular it drops leading rows and takes `#` for a
comment, without a trace. Knowing which names to look for is better evidence.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

HeaderScore = Callable[[list[str]], int]
"""How many of the columns that a file must have are among these names."""

DELIMITERS = (",", "\t", ";", "|", "::")
HEADER_WITHIN = 30
LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class Dialect:
    names: list[str]
    delimiter: str
    quote: str = '"'
    escape: str = '"'
    header_line: int = 0
    """Counted from 1; 0 when the file has no header."""


def find_dialect(head: str, score: HeaderScore) -> Dialect:
    lines = [line[:LONGEST_HEADER] for line in head.split("\n")[:HEADER_WITHIN]]
    delimiters = [each for each in DELIMITERS if each in head] or [",", " "]
    splits = {each: [_split(line, each) for line in lines] for each in delimiters}

    def likelihood(candidate: tuple[str, int]) -> tuple[int, int, int]:
        delimiter, place = candidate
        names, rows = splits[delimiter][place], splits[delimiter][place:]
        alike = sum(len(row) == len(names) for row in rows) if len(names) > 1 else 0
        return score(names), alike, len(names)

    candidates = [(each, place) for place in range(len(lines)) for each in delimiters]
    delimiter, place = max(candidates, key=likelihood)
    quote = _quote_of(lines[place])
    # A backslash before a quote that does not end its cell can only be an escape.
    escaped = re.search(rf"\\{quote}(?!{re.escape(delimiter)}|\n|{quote}\w|$)", head)
    return Dialect(
        splits[delimiter][place], delimiter, quote, "\\" if escaped else quote, place + 1
    )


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
