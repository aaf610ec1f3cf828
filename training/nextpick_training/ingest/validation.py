"""Sets aside the rows that cannot be used, and checks and normalises IDs."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpick.data.ids import MAX_ID_LENGTH
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    SkippedRows,
    describe_row,
    quote_value,
)
from nextpick_training.ingest.staging import StagingDatabase

ZERO_FRACTION_PATTERN = r"(?:\.0+|,00?)$"
"""Matches the `.0` or `,00` that a spreadsheet adds to an integer. `1,000` is a thousand."""


@dataclass(frozen=True)
class RowCheck:
    """One reason to skip a row."""

    reason: str
    condition: str
    """SQL that is true of a row that must be skipped."""
    hint: str
    """Tells the user how to correct such a row."""
    example_column: str | None = None
    """The SQL column whose cell shows the fault. No other cell is quoted."""


def reject_rows(
    staging: StagingDatabase, raw: RawTable, query: str, checks: Sequence[RowCheck]
) -> tuple[str, list[SkippedRows]]:
    """Return a query for the rows of `query` that pass every check, and counts of the others.

    A row is counted under the first check that it fails. `query` must select the raw table's
    `rowid` as `position`, by which an example is looked up.
    """
    branches = " ".join(
        f"WHEN {check.condition} THEN {index}" for index, check in enumerate(checks)
    )
    table = staging.create_table(f"SELECT *, CASE {branches} END AS failed_check FROM ({query})")
    failures = staging.fetch_all(
        f"SELECT failed_check, count(*), min(position) FROM {table} "
        "WHERE failed_check IS NOT NULL GROUP BY failed_check ORDER BY failed_check"
    )
    skipped = []
    for index, count, first_position in failures:
        check = checks[index]
        example = _describe_example(staging, raw, first_position, check.example_column)
        skipped.append(SkippedRows(check.reason, count, example, check.hint))
    usable_rows = (
        f"SELECT * EXCLUDE (failed_check, position) FROM {table} WHERE failed_check IS NULL"
    )
    return usable_rows, skipped


def normalise_id_sql(staging: StagingDatabase, table: str, column: str) -> str:
    """Return SQL for a column of IDs in which a spreadsheet's `17850.0` is `17850` again.

    The column is left as it is if an ID such as `1.5` shows that the fractions are meant.
    """
    (all_fractions_are_zero,) = staging.fetch_one(
        f"SELECT bool_and(regexp_matches({column}, '{ZERO_FRACTION_PATTERN}')) FROM {table} "
        f"WHERE (contains({column}, '.') OR contains({column}, ',')) "
        rf"AND regexp_full_match({column}, '-?\d+[.,]\d+')"
    )
    if not all_fractions_are_zero:
        return column
    return rf"regexp_replace({column}, '^(-?(?:0|[1-9]\d*)){ZERO_FRACTION_PATTERN}', '\1')"


def build_id_checks(column: str, role: str) -> list[RowCheck]:
    """Return the checks that every user ID and item ID must pass.

    The ID is not quoted, since a malformed one may hold a whole record or several rows.
    """
    return [
        RowCheck(
            "ID too long",
            f"length({column}) > {MAX_ID_LENGTH}",
            f"The {role}'s ID may have {MAX_ID_LENGTH} characters: shorten or hash longer ones.",
        ),
        RowCheck(
            "malformed ID",
            f"starts_with({column}, '{NESTED_MARKER}') OR contains({column}, '\n')",
            f"The {role}'s ID must be one line of text or an integer, not a list or an object.",
        ),
        RowCheck(
            "rounded ID",
            rf"contains({column}, '+') AND regexp_full_match({column}, '\d([.,]\d+)?[eE]\+\d+')",
            f"The {role}'s ID was saved as a number and has lost digits. "
            "Export the column as text.",
        ),
    ]


def _describe_example(
    staging: StagingDatabase, raw: RawTable, position: int, column: str | None
) -> str:
    """Say where a row is, and quote its cell in `column` if that is given."""
    if column is None:
        return describe_row(position)
    (cell,) = staging.fetch_one(f"SELECT {column} FROM {raw.sql_name} WHERE rowid = {position}")
    return f"{describe_row(position)}, {quote_value(cell or '')}"
