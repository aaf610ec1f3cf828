"""Parsing CSV and its relatives so that every line is accounted for."""

import re
from itertools import islice
from pathlib import Path

from nextpick.errors import InputError
from nextpick.terminal import warn
from nextpick_training.reading.dialect import HEADER_WITHIN, LONGEST_HEADER, Dialect
from nextpick_training.reading.lines import Reject, blank_out_strays, check_line_lengths
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Skipped, Source, cells, check_width, quoted
from nextpick_training.reading.totals import drop_total_row

QUOTE_CURE = 'Close each quote, and double any quote inside a quoted cell ("").'
SPACES = " \t\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"


def load_delimited(scratch: Scratch, path: Path, staged: Path, dialect: Dialect) -> Source:
    if not dialect.names:
        raise InputError(
            f"{path} has no column names in its first {HEADER_WITHIN} lines. Add a header line."
        )
    check_width(path, len(dialect.names))
    check_line_lengths(path, staged)
    _blank_out_header(path, staged, dialect)
    strays = blank_out_strays(staged, dialect)
    table, rejects = _parse(scratch, staged, dialect)
    blank = SPACES + dialect.delimiter
    rejects = sorted(reject for reject in strays + rejects if reject.text.strip(blank + "\n"))
    if runaway := next((reject for reject in rejects if "\n" in reject.text), None):
        raise InputError(f"{path}: a quote on line {runaway.line} never closes. {QUOTE_CURE}")
    skipped = _drop_repeated_headers(scratch, table, dialect)
    skipped += drop_total_row(scratch, table, dialect.delimiter)
    if rejects:
        example = f"line {rejects[0].line}, {quoted(rejects[0].text)}"
        cure = (
            f"Give every row {len(dialect.names)} cells, and quote any cell that holds "
            f"{dialect.delimiter!r}. {QUOTE_CURE}"
        )
        skipped.append(Skipped("malformed row", len(rejects), example, cure))
    _warn_of_rows_in_a_cell(scratch, path, table, dialect)
    return Source(path, table, dialect.names, skipped, dialect.delimiter)


def _blank_out_header(path: Path, staged: Path, dialect: Dialect) -> None:
    """Overwrite it in place, because DuckDB's `skip` is thrown by a quote in a title."""
    with staged.open("r+b") as file:
        lines = list(islice(file, dialect.header_line))
        file.seek(0)
        file.writelines(b" " * (len(line) - 1) + b"\n" for line in lines)
    if lines and len(lines[-1]) > LONGEST_HEADER:
        raise InputError(
            f"{path}: the header is too long. It may have {LONGEST_HEADER:,} bytes: "
            "shorten the column names, or add a header line if there is none."
        )
    if titles := [line.decode().strip() for line in lines[:-1] if re.search(rb"\w", line)]:
        warn(
            f"{path}: the header is taken to be line {dialect.header_line}. "
            f"What is above it is ignored, from {quoted(titles[0])} on."
        )


def _parse(scratch: Scratch, staged: Path, dialect: Dialect) -> tuple[str, list[Reject]]:
    columns, errors = cells(len(dialect.names)), scratch.new_name()
    # `trim` is slow, and few cells need it.
    trimmed = (
        f"CASE WHEN contains($spaces, {cell}[1]) OR contains($spaces, {cell}[-1]) "
        f"THEN nullif(trim({cell}, $spaces), '') ELSE {cell} END AS {cell}"
        for cell in columns
    )
    table = scratch.store(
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
    found = scratch.run(f"SELECT line, min(csv_line) FROM {errors} GROUP BY line ORDER BY line")
    return table, [Reject(line, text.strip()) for line, text in found]


def _drop_repeated_headers(scratch: Scratch, table: str, dialect: Dialect) -> list[Skipped]:
    columns, names = cells(len(dialect.names)), [name or None for name in dialect.names]
    # One cell rules out nearly every row, without building its list.
    (count,) = scratch.one(
        f"DELETE FROM {table} WHERE CASE WHEN {columns[-1]} = $last "
        f"THEN [{', '.join(columns)}] IS NOT DISTINCT FROM $names END",
        last=names[-1],
        names=names,
    )
    example = quoted(dialect.delimiter.join(dialect.names))
    cure = "Files need not be joined: several can be given at once."
    return [Skipped("repeated header", count, example, cure)] if count else []


def _warn_of_rows_in_a_cell(scratch: Scratch, path: Path, table: str, dialect: Dialect) -> None:
    """Two stray quotes make a legal cell, with a row's worth of delimiters for each line break."""
    found = scratch.run(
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
        warn(f"{path}: the cell {quoted(found[0][0])} seems to hold whole rows. {QUOTE_CURE}")
