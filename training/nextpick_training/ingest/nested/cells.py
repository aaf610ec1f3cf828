"""SQL for the cells that hold JSON, and the queries that find and rewrite their columns."""

from collections.abc import Callable, Mapping

from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    sql_column_name,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase


def is_object_sql(column: str) -> str:
    return f"starts_with({column}, '{NESTED_MARKER}{{')"


def is_list_sql(column: str) -> str:
    return f"starts_with({column}, '{NESTED_MARKER}[')"


def json_sql(column: str) -> str:
    """Return SQL for the JSON text of a nested cell."""
    return f"substr({column}, 2)"


def cell_sql(text: str, json_type: str) -> str:
    """Return SQL that makes a raw cell from the text and the type of a JSON value."""
    return (
        f"CASE WHEN {json_type} IN ('ARRAY', 'OBJECT') THEN '{NESTED_MARKER}' || {text} "
        f"WHEN {json_type} = 'DOUBLE' AND {text} = 'NaN' THEN NULL "
        f"WHEN trim({text}) <> '' THEN {text} END"
    )


def json_pointer(key: str) -> str:
    """Return the JSON Pointer (RFC 6901) to a top-level key."""
    return "/" + key.replace("~", "~0").replace("/", "~1")


def last_part(name: str) -> str:
    """Return what follows the last dot of a column's name."""
    return name.rpartition(".")[2]


def find_columns_where(
    staging: StagingDatabase, raw: RawTable, condition: Callable[[str], str]
) -> list[int]:
    """Return the indices of the columns in which any cell meets a condition, given as SQL."""
    tests = [f"bool_or({condition(column)})" for column in sql_column_names(len(raw.column_names))]
    results = staging.fetch_one(f"SELECT {', '.join(tests)} FROM {raw.sql_name}")
    return [index for index, is_met in enumerate(results) if is_met]


def rewrite_columns(staging: StagingDatabase, raw: RawTable, cells: Mapping[int, str]) -> RawTable:
    """Replace a table with one in which some columns, given by index, have new SQL."""
    if not cells:
        return raw
    replacements = ", ".join(f"{sql} AS {sql_column_name(index)}" for index, sql in cells.items())
    query = f"SELECT * REPLACE ({replacements}) FROM {raw.sql_name}"
    return staging.replace_table(raw, query)
