"""Parsing CSV and its relatives so that every line is accounted for."""

import re
from itertools import islice
from pathlib import Path

from nextpick.errors import InputError
from nextpick.terminal import warn
from nextpick_training.reading.dialect import MAX_HEADER_BYTES, MAX_HEADER_LINE, CsvDialect
from nextpick_training.reading.lines import (
    RejectedLine,
    blank_out_malformed_lines,
    check_line_lengths,
)
from nextpick_training.reading.scratch import StagingDatabase
from nextpick_training.reading.source import (
    RawTable,
    SkippedRows,
    check_column_count,
    quote_value,
    sql_column_names,
)
from nextpick_training.reading.totals import drop_total_row

QUOTE_HINT = 'Close each quote, and double any quote inside a quoted cell ("").'
SPACES = " \t\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"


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
