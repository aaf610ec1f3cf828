"""Refuses nested data that is too deep, or that would grow out of proportion when flattened."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    quote_value,
    sql_column_name,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

MAX_DEPTH = 20
MAX_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 100_000_000
BYTES_PER_CELL = 4
"""What DuckDB stores for a cell besides its text, even for a blank one."""


@dataclass(frozen=True)
class SizeLimit:
    """The most bytes that a table may have at any step of its flattening."""

    source_name: str
    max_bytes: int

    @classmethod
    def for_table(cls, staging: StagingDatabase, raw: RawTable) -> "SizeLimit":
        columns = sql_column_names(len(raw.column_names))
        (size,) = staging.fetch_one(f"SELECT sum({row_bytes_sql(columns)}) FROM {raw.sql_name}")
        return cls(raw.source_name, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * size))

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            raise InputError(
                f"{self.source_name} would grow over {MAX_GROWTH} times when its lists and objects "
                "are flattened. Export one row for each event, with only the fields that you need."
            )


def row_bytes_sql(columns: Sequence[str]) -> str:
    """Return SQL for the size of a row's cells in these columns."""
    lengths = ", ".join(f"strlen({column})" for column in columns)
    return f"(coalesce(list_sum([0, {lengths}]), 0) + {BYTES_PER_CELL * (len(columns) + 1)})"


def check_depth(staging: StagingDatabase, raw: RawTable, indices: Sequence[int]) -> None:
    """Raise an `InputError` if a cell of these columns is nested too deeply."""
    for index in indices:
        column = sql_column_name(index)
        too_deep = staging.fetch_all(
            f"SELECT rowid + 1 FROM {raw.sql_name} WHERE starts_with({column}, '{NESTED_MARKER}') "
            f"AND NOT regexp_full_match({column}, $shallow) LIMIT 1",
            shallow=_shallow_json_pattern(),
        )
        if too_deep:
            raise InputError(
                f"{raw.source_name}: {quote_value(raw.column_names[index])} is nested over "
                f"{MAX_DEPTH} levels deep in row {too_deep[0][0]:,}. Leave out the deeper levels."
            )


def _shallow_json_pattern() -> str:
    """Build a pattern for JSON of at most MAX_DEPTH levels. Matching it needs no recursion."""
    no_bracket = r'[^\[\]{}"]|"(?:[^"\\]|\\.)*"'
    pattern = f"(?:{no_bracket})*"
    for _ in range(MAX_DEPTH):
        pattern = rf"(?:{no_bracket}|[\[{{]{pattern}[\]}}])*"
    return pattern
