"""Counting the rows that cannot be used, each under the first reason that applies."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpick_training.reading.scratch import StagingDatabase
from nextpick_training.reading.source import RawTable, SkippedRows, quote_value, sql_column_names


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
