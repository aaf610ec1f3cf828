"""Loads the result of a query into a raw table."""

from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.databases.reader import BINARY_PREFIX, QueryResult
from nextpick_training.ingest.raw_table import (
    RawTable,
    check_column_count,
    quote_value,
    sql_column_name,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase


def load_result(staging: StagingDatabase, source_name: str, result: QueryResult) -> RawTable:
    """Stage all the rows, one batch at a time, with the cells that a CSV export would have."""
    names = [name.strip() for name in result.column_names]
    if not names:
        raise InputError(f"There are no columns in {source_name}. Name some after SELECT.")
    check_column_count(source_name, len(names))
    columns = sql_column_names(len(names))
    empty_columns = ", ".join(f"NULL::VARCHAR AS {column}" for column in columns)
    table = staging.create_table(f"SELECT {empty_columns} LIMIT 0")
    cells = [f"CASE WHEN trim({column}) <> '' THEN {column} END" for column in columns]
    for batch in result.batches:
        staging.append_batch(table, cells, batch)

    raw = RawTable(source_name, table, names)
    for index in sorted(result.binary_columns):
        _spell_bytes(staging, raw, index)
    for index in sorted(result.boolean_columns):
        _spell_booleans(staging, raw, index)
    return raw


def _spell_bytes(staging: StagingDatabase, raw: RawTable, index: int) -> None:
    """Write a column's bytes as text if all of them are printable UTF-8, or else as hexadecimal."""
    column = sql_column_name(index)
    is_binary = f"starts_with({column}, '{BINARY_PREFIX}')"
    digits = f"{column}[{len(BINARY_PREFIX) + 1}:]"
    decoded = f"try(decode(unhex({digits})))"
    is_printable = rf"coalesce(regexp_full_match({decoded}, '[\t\n\r\P{{Cc}}]*'), false)"
    unprintable = staging.fetch_all(
        f"SELECT 1 FROM {raw.sql_name} WHERE {is_binary} AND NOT {is_printable} LIMIT 1"
    )
    text = digits if unprintable else decoded
    staging.execute(f"UPDATE {raw.sql_name} SET {column} = nullif({text}, '') WHERE {is_binary}")
    if unprintable:
        warn(
            f"{raw.source_name}: {quote_value(raw.column_names[index])} is binary, and is read as "
            "lower-case hexadecimal. If your site writes these values in another way, "
            "convert them in the query."
        )


def _spell_booleans(staging: StagingDatabase, raw: RawTable, index: int) -> None:
    """Write 0 and 1 as false and true, unless the column has other values, such as ratings."""
    column = sql_column_name(index)
    other_values = f"FROM {raw.sql_name} WHERE {column} NOT IN ('0', '1')"
    staging.execute(
        f"UPDATE {raw.sql_name} SET {column} = ({column} = '1')::VARCHAR "
        f"WHERE NOT EXISTS ({other_values})"
    )
