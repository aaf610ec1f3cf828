"""Loads CSV and its relatives into a raw table, so that every line is loaded or accounted for."""

import re
from itertools import islice
from pathlib import Path

from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.formats.csv_dialect import (
    MAX_HEADER_BYTES,
    MAX_HEADER_LINE,
    CsvDialect,
)
from nextpick_training.ingest.formats.line_checks import (
    RejectedLine,
    blank_out_malformed_lines,
    check_line_lengths,
)
from nextpick_training.ingest.formats.quoted_words import restore_lines_with_quoted_words
from nextpick_training.ingest.raw_table import (
    RawTable,
    SkippedRows,
    check_column_count,
    describe_row,
    quote_value,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

TOTAL_LABEL_PATTERN = re.compile(r"(grand)?totals?|gesamt(ergebnis)?|summe")
TOTAL_ROW_HINT = "Remove it from the export. If it is no total, move it up from the last line."

QUOTE_HINT = 'Close each quote, and double any quote inside a quoted cell ("").'
SPACES = " \t\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
"""The characters that are trimmed from both ends of a cell."""


def load_csv(
    staging: StagingDatabase, source_name: str, staged: Path, dialect: CsvDialect
) -> RawTable:
    """Load `staged`, a UTF-8 copy of the user's file. Parts of the copy are overwritten."""
    if not dialect.column_names:
        raise InputError(
            f"{source_name} has no column names in its first {MAX_HEADER_LINE} lines. "
            "Add a header line."
        )
    check_column_count(source_name, len(dialect.column_names))
    check_line_lengths(source_name, staged)

    _blank_out_header(source_name, staged, dialect)
    blanked_out = blank_out_malformed_lines(staged, dialect)
    rejected_before_parsing = restore_lines_with_quoted_words(staged, dialect, blanked_out)
    table, rejected_by_duckdb = _parse(staging, staged, dialect)
    malformed = _describe_malformed(
        source_name, rejected_before_parsing + rejected_by_duckdb, dialect
    )
    repeated_headers = _drop_repeated_headers(staging, table, dialect)
    total_row = _drop_total_row(staging, table)
    _warn_of_rows_in_a_cell(staging, source_name, table, dialect)

    skipped = repeated_headers + total_row + malformed
    return RawTable(source_name, table, dialect.column_names, skipped, dialect.delimiter)


def _blank_out_header(source_name: str, staged: Path, dialect: CsvDialect) -> None:
    """Overwrite the header, and any title above it, with spaces.

    DuckDB's `skip` option is not used, because a quote in a title makes it miscount the lines.
    """
    with staged.open("r+b") as file:
        lines = list(islice(file, dialect.header_line))
        file.seek(0)
        file.writelines(b" " * (len(line) - 1) + b"\n" for line in lines)
    if not lines:
        return
    *lines_above, header = lines
    if len(header) > MAX_HEADER_BYTES:
        raise InputError(
            f"{source_name}: the header is too long. It may have {MAX_HEADER_BYTES:,} bytes: "
            "shorten the column names, or add a header line if there is none."
        )
    if any(re.search(rb"\w", line) for line in lines_above):
        warn(
            f"{source_name}: the header is taken to be line {dialect.header_line}. "
            "What is above it is ignored."
        )


def _parse(
    staging: StagingDatabase, staged: Path, dialect: CsvDialect
) -> tuple[str, list[RejectedLine]]:
    """Parse the file with DuckDB. Return the new table's name, and the lines that it rejected."""
    columns = sql_column_names(len(dialect.column_names))
    rejects_table = staging.new_name()
    # `trim` is slow, and few cells need it.
    trimmed_columns = [
        f"CASE WHEN contains($spaces, {column}[1]) OR contains($spaces, {column}[-1]) "
        f"THEN nullif(trim({column}, $spaces), '') ELSE {column} END AS {column}"
        for column in columns
    ]
    table = staging.create_table(
        f"""
        FROM (
            SELECT {", ".join(trimmed_columns)} FROM read_csv(
                $file, auto_detect = false, header = false, columns = $columns, new_line = '\\n',
                delim = $delimiter, quote = $quote, escape = $escape, hive_partitioning = false,
                rejects_table = '{rejects_table}', rejects_scan = '{rejects_table}_scan'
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
    rejects = staging.fetch_all(
        f"SELECT line, min(csv_line) FROM {rejects_table} GROUP BY line ORDER BY line"
    )
    return table, [RejectedLine(number, text.strip()) for number, text in rejects]


def _describe_malformed(
    source_name: str, rejected: list[RejectedLine], dialect: CsvDialect
) -> list[SkippedRows]:
    """Count the rejected lines that are not blank. One that spans several lines is an error."""
    blank_characters = SPACES + dialect.delimiter + "\n"
    malformed = sorted(line for line in rejected if line.text.strip(blank_characters))
    if not malformed:
        return []
    for line in malformed:
        if "\n" in line.text:
            raise InputError(
                f"{source_name}: a quote on line {line.number} never closes. {QUOTE_HINT}"
            )
    hint = (
        f"Give every row {len(dialect.column_names)} cells, and quote any cell that holds "
        f"{dialect.delimiter!r}. {QUOTE_HINT}"
    )
    return [SkippedRows("malformed row", len(malformed), f"line {malformed[0].number}", hint)]


def _drop_repeated_headers(
    staging: StagingDatabase, table: str, dialect: CsvDialect
) -> list[SkippedRows]:
    """Delete the rows that equal the header, which concatenating several files leaves behind."""
    columns = sql_column_names(len(dialect.column_names))
    header = [name or None for name in dialect.column_names]
    # Comparing one cell first rules out nearly every row, without building a list of its cells.
    (count,) = staging.fetch_one(
        f"DELETE FROM {table} WHERE CASE WHEN {columns[-1]} = $last_name "
        f"THEN [{', '.join(columns)}] IS NOT DISTINCT FROM $header END",
        last_name=header[-1],
        header=header,
    )
    if not count:
        return []
    example = quote_value(dialect.delimiter.join(dialect.column_names))
    hint = "Files need not be joined: several can be given at once."
    return [SkippedRows("repeated header", count, example, hint)]


def _drop_total_row(staging: StagingDatabase, table: str) -> list[SkippedRows]:
    """Delete the last row if it is a spreadsheet's total: its only word is a label like "Total"."""
    last_row = f"FROM {table} WHERE rowid = (SELECT max(rowid) FROM {table})"
    rows = staging.fetch_all(last_row)
    if not rows:
        return []
    filled_cells = [cell for cell in rows[0] if cell]
    if not filled_cells:
        return []
    label, *other_cells = filled_cells
    has_other_words = any(character.isalpha() for character in "".join(other_cells))
    if has_other_words or not TOTAL_LABEL_PATTERN.fullmatch(normalise_name(label)):
        return []
    staging.execute(f"DELETE {last_row}")
    return [SkippedRows("total row", count=1, example="the last row", hint=TOTAL_ROW_HINT)]


def _warn_of_rows_in_a_cell(
    staging: StagingDatabase, source_name: str, table: str, dialect: CsvDialect
) -> None:
    """Warn of a cell that seems to have swallowed whole rows.

    Two stray quotes make a legal cell, with a row's worth of delimiters for each line break in it.
    """
    suspects = staging.fetch_all(
        f"""
        SELECT position, column_index FROM (
            SELECT rowid AS position, unnest([*COLUMNS(*)]) AS cell,
                unnest(range($per_row + 1)) AS column_index
            FROM {table} WHERE contains(concat(*COLUMNS(*)), '\n')
        )
        WHERE contains(cell, '\n')
            AND len(split(cell, $delimiter)) - 1 = (len(split(cell, '\n')) - 1) * $per_row
        LIMIT 1
        """,
        delimiter=dialect.delimiter,
        per_row=len(dialect.column_names) - 1,
    )
    if suspects:
        [(position, column_index)] = suspects
        warn(
            f"{source_name}: {quote_value(dialect.column_names[column_index])} in "
            f"{describe_row(position)} seems to hold whole rows. {QUOTE_HINT}"
        )
