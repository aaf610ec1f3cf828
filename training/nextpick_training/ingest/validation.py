"""Finding the rows that cannot be used, and checking IDs."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpick.data.ids import MAX_ID_LENGTH
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    SkippedRows,
    quote_value,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

ZERO_FRACTION_PATTERN = r"(?:\.0+|,00?)$"
"""`1,000` is a thousand."""


@dataclass(frozen=True)
class RowCheck:
    reason: str
    condition: str
    """SQL that is true of a row with this fault."""
    hint: str
    example_column: str | None = None
    """The column to quote as an example, instead of the whole row."""


def reject_rows(
    staging: StagingDatabase,
    source: RawTable,
    query: str,
    faults: Sequence[RowCheck],
    **parameters: object,
) -> tuple[str, list[SkippedRows]]:
    """A query for the sound rows, and the counts of the others. `query` must keep `position`."""
    cases = (f"WHEN {fault.condition} THEN {place}" for place, fault in enumerate(faults))
    table = staging.create_table(
        f"SELECT *, CASE {' '.join(cases)} END AS fault FROM ({query})", **parameters
    )
    counts = staging.fetch_all(
        f"SELECT fault, count(*), min(position) FROM {table} WHERE fault IS NOT NULL "
        "GROUP BY fault ORDER BY fault"
    )
    skipped = []
    for place, count, position in counts:
        fault = faults[place]
        columns = fault.example_column or ", ".join(sql_column_names(len(source.names)))
        row = staging.fetch_one(f"SELECT {columns} FROM {source.table} WHERE rowid = {position}")
        example = quote_value((source.delimiter or ",").join(cell or "" for cell in row), 120)
        skipped.append(SkippedRows(fault.reason, count, example, fault.hint))
    return f"SELECT * EXCLUDE (fault, position) FROM {table} WHERE fault IS NULL", skipped


def normalise_id_sql(staging: StagingDatabase, table: str, cell: str) -> str:
    """The column with `17850.0` as `17850`, unless an ID like `1.5` shows that dots are meant."""
    (all_whole,) = staging.fetch_one(
        f"SELECT bool_and(regexp_matches({cell}, '{ZERO_FRACTION_PATTERN}')) FROM {table} "
        f"WHERE (contains({cell}, '.') OR contains({cell}, ',')) "
        rf"AND regexp_full_match({cell}, '-?\d+[.,]\d+')"
    )
    whole = rf"regexp_replace({cell}, '^(-?(?:0|[1-9]\d*)){ZERO_FRACTION_PATTERN}', '\1')"
    return whole if all_whole else cell


def build_id_checks(column: str) -> list[RowCheck]:
    return [
        RowCheck(
            "ID too long",
            f"length({column}) > {MAX_ID_LENGTH}",
            f"An ID may have {MAX_ID_LENGTH} characters: shorten or hash longer ones.",
        ),
        RowCheck(
            "malformed ID",
            f"starts_with({column}, '{NESTED_MARKER}') OR contains({column}, '\n')",
            "An ID is one line of text or an integer, not a list or an object.",
        ),
        RowCheck(
            "rounded ID",
            rf"contains({column}, '+') AND regexp_full_match({column}, '\d([.,]\d+)?[eE]\+\d+')",
            "The ID was saved as a number and has lost digits. Export the column as text.",
        ),
    ]
