"""Parsing CSV and its relatives so that every line is accounted for.

DuckDB's sniffer is not used: to make a file regular it drops leading rows and takes `#` for a
comment, without a trace. Knowing which names to look for is better evidence.

After a stray quote it rejects everything up to the next quote as one row, and in a large file drops
the rest of its buffer unreported. It drops a line longer than its buffer in the same way, and takes
minutes to reject one with very many cells.
"""

import csv
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import (
    RawTable,
    SkippedRows,
    check_column_count,
    quote_value,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

HeaderScorer = Callable[[list[str]], int]
"""How many of the columns that a file must have are among these names."""

DELIMITERS = (",", "\t", ";", "|", "::")
MAX_HEADER_LINE = 30
MAX_HEADER_BYTES = 100_000
ID_SUFFIXES = ("id", "sku", "code", "asin", "isbn")

MAX_LINE_BYTES = 1_000_000
SHORT_LINE_BYTES = 500
"""Too short to hold many cells, so DuckDB may judge it."""

TOTAL_LABEL_PATTERN = re.compile(r"(grand)?totals?|gesamt(ergebnis)?|summe")
TOTAL_ROW_HINT = "Remove it from the export. If it is no total, move it up from the last line."

QUOTE_HINT = 'Close each quote, and double any quote inside a quoted cell ("").'
SPACES = " \t\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"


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


def drop_total_row(staging: StagingDatabase, table: str, delimiter: str) -> list[SkippedRows]:
    """It is the last row, and has no word but its label."""
    last = f"FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})"
    row = [cell or "" for found in staging.fetch_all(last) for cell in found]
    label, *others = [cell for cell in row if cell] or [""]
    if not TOTAL_LABEL_PATTERN.fullmatch(normalise_name(label)) or any(
        map(str.isalpha, "".join(others))
    ):
        return []
    staging.fetch_all(f"DELETE {last}")
    return [SkippedRows("total row", 1, quote_value(delimiter.join(row)), TOTAL_ROW_HINT)]


def load_csv(staging: StagingDatabase, path: Path, staged: Path, dialect: CsvDialect) -> RawTable:
    if not dialect.names:
        raise InputError(
            f"{path} has no column names in its first {MAX_HEADER_LINE} lines. Add a header line."
        )
    check_column_count(path, len(dialect.names))
    check_line_lengths(path, staged)
    _blank_out_header(path, staged, dialect)
    strays = blank_out_malformed_lines(staged, dialect)
    table, rejects = _parse(staging, staged, dialect)
    blank = SPACES + dialect.delimiter
    rejects = sorted(reject for reject in strays + rejects if reject.text.strip(blank + "\n"))
    if runaway := next((reject for reject in rejects if "\n" in reject.text), None):
        raise InputError(f"{path}: a quote on line {runaway.line} never closes. {QUOTE_HINT}")
    skipped = _drop_repeated_headers(staging, table, dialect)
    skipped += drop_total_row(staging, table, dialect.delimiter)
    if rejects:
        example = f"line {rejects[0].line}, {quote_value(rejects[0].text)}"
        cure = (
            f"Give every row {len(dialect.names)} cells, and quote any cell that holds "
            f"{dialect.delimiter!r}. {QUOTE_HINT}"
        )
        skipped.append(SkippedRows("malformed row", len(rejects), example, cure))
    _warn_of_rows_in_a_cell(staging, path, table, dialect)
    return RawTable(path, table, dialect.names, skipped, dialect.delimiter)


def _blank_out_header(path: Path, staged: Path, dialect: CsvDialect) -> None:
    """Overwrite it in place, because DuckDB's `skip` is thrown by a quote in a title."""
    with staged.open("r+b") as file:
        lines = list(islice(file, dialect.header_line))
        file.seek(0)
        file.writelines(b" " * (len(line) - 1) + b"\n" for line in lines)
    if lines and len(lines[-1]) > MAX_HEADER_BYTES:
        raise InputError(
            f"{path}: the header is too long. It may have {MAX_HEADER_BYTES:,} bytes: "
            "shorten the column names, or add a header line if there is none."
        )
    if titles := [line.decode().strip() for line in lines[:-1] if re.search(rb"\w", line)]:
        warn(
            f"{path}: the header is taken to be line {dialect.header_line}. "
            f"What is above it is ignored, from {quote_value(titles[0])} on."
        )


def _parse(
    staging: StagingDatabase, staged: Path, dialect: CsvDialect
) -> tuple[str, list[RejectedLine]]:
    columns, errors = sql_column_names(len(dialect.names)), staging.new_name()
    # `trim` is slow, and few cells need it.
    trimmed = (
        f"CASE WHEN contains($spaces, {cell}[1]) OR contains($spaces, {cell}[-1]) "
        f"THEN nullif(trim({cell}, $spaces), '') ELSE {cell} END AS {cell}"
        for cell in columns
    )
    table = staging.create_table(
        f"""
        FROM (
            SELECT {", ".join(trimmed)} FROM read_csv(
                $file, auto_detect = false, header = false, columns = $columns, new_line = '\\n',
                delim = $delimiter, quote = $quote, escape = $escape, hive_partitioning = false,
                rejects_table = '{errors}', rejects_scan = '{errors}_scan'
            )
        ) WHERE coalesce({", ".join(columns)}) IS NOT NULL
        """,
        file=str(staged),
        columns=dict.fromkeys(columns, "VARCHAR"),
        delimiter=dialect.delimiter,
        quote=dialect.quote,
        escape=dialect.escape,
        spaces=SPACES,
    )
    found = staging.fetch_all(
        f"SELECT line, min(csv_line) FROM {errors} GROUP BY line ORDER BY line"
    )
    return table, [RejectedLine(line, text.strip()) for line, text in found]


def _drop_repeated_headers(
    staging: StagingDatabase, table: str, dialect: CsvDialect
) -> list[SkippedRows]:
    columns, names = sql_column_names(len(dialect.names)), [name or None for name in dialect.names]
    # One cell rules out nearly every row, without building its list.
    (count,) = staging.fetch_one(
        f"DELETE FROM {table} WHERE CASE WHEN {columns[-1]} = $last "
        f"THEN [{', '.join(columns)}] IS NOT DISTINCT FROM $names END",
        last=names[-1],
        names=names,
    )
    example = quote_value(dialect.delimiter.join(dialect.names))
    cure = "Files need not be joined: several can be given at once."
    return [SkippedRows("repeated header", count, example, cure)] if count else []


def _warn_of_rows_in_a_cell(
    staging: StagingDatabase, path: Path, table: str, dialect: CsvDialect
) -> None:
    """Two stray quotes make a legal cell, with a row's worth of delimiters for each line break."""
    found = staging.fetch_all(
        f"""
        SELECT cell FROM (
            SELECT unnest([*COLUMNS(*)]) AS cell FROM {table}
            WHERE contains(concat(*COLUMNS(*)), '\n')
        )
        WHERE contains(cell, '\n')
            AND len(split(cell, $delimiter)) - 1 = (len(split(cell, '\n')) - 1) * $each
        LIMIT 1
        """,
        delimiter=dialect.delimiter,
        each=len(dialect.names) - 1,
    )
    if found:
        warn(f"{path}: the cell {quote_value(found[0][0])} seems to hold whole rows. {QUOTE_HINT}")
