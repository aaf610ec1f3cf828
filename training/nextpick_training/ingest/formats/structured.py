"""Loads JSON and Parquet files into raw tables, with the same text columns as a CSV file has."""

from pathlib import Path
from typing import Literal

from nextpick.errors import InputError
from nextpick_training.ingest.formats.line_checks import check_line_lengths
from nextpick_training.ingest.formats.parquet_size import SCAN_SQL, check_parquet_size
from nextpick_training.ingest.nested.cells import cell_sql, json_pointer
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    SkippedRows,
    check_column_count,
    sql_column_name,
)
from nextpick_training.ingest.staging import StagingDatabase

JSON_HINT = "Write one JSON object on each line, with the columns as its keys."


JsonLayout = Literal["lines", "array", "indented"]
"""The objects are one to a line, the elements of one array, or each spread over several lines."""


def load_json(
    staging: StagingDatabase, source_name: str, staged: Path, layout: JsonLayout = "lines"
) -> RawTable:
    """Load JSON objects as rows. Every key of any object becomes a column."""
    if layout == "array":
        read_options = "format = 'array'"
    elif layout == "indented":
        read_options = "format = 'unstructured'"
    else:
        check_line_lengths(source_name, staged)
        read_options = "format = 'nd', ignore_errors = true"
    # Whatever is not an object becomes NULL here, and is counted as malformed below.
    objects = staging.create_table(
        "SELECT CASE WHEN starts_with(json, '{') THEN json END AS json "
        f"FROM read_json_objects($file, {read_options}, hive_partitioning = false)",
        file=str(staged),
    )
    names = _find_json_keys(staging, objects)
    if not names:
        raise InputError(f"{source_name} is not a table: it has no JSON keys. {JSON_HINT}")
    check_column_count(source_name, len(names))

    columns = [_json_column_sql(index) for index in range(len(names))]
    table = staging.create_table(
        f"""
        SELECT {", ".join(columns)} FROM (
            SELECT json_extract_string(json, $keys) AS texts, json_type(json, $keys) AS types
            FROM {objects} WHERE json IS NOT NULL
        )
        """,
        keys=[json_pointer(name) for name in names],
    )
    malformed_count, first_malformed = staging.fetch_one(
        f"SELECT count(*), min(rowid) + 1 FROM {objects} WHERE json IS NULL"
    )
    staging.execute(f"DROP TABLE {objects}")
    skipped = []
    if malformed_count:
        example = f"row {first_malformed}"
        skipped.append(SkippedRows("malformed row", malformed_count, example, JSON_HINT))
    return RawTable(source_name, table, names, skipped)


def load_parquet(staging: StagingDatabase, source_name: str, staged: Path) -> RawTable:
    """Load a Parquet file, converting each column to text."""
    check_parquet_size(source_name, staged)
    schema = staging.fetch_all(f"DESCRIBE FROM {SCAN_SQL}", file=str(staged))
    names = []
    columns = []
    for index, (name, sql_type, *_) in enumerate(schema):
        names.append(name)
        # `#1` is the first column. Its name came from the user, and so stays out of the SQL.
        text = _as_text_sql(f"#{index + 1}", sql_type)
        columns.append(f"{text} AS {sql_column_name(index)}")
    table = staging.create_table(f"SELECT {', '.join(columns)} FROM {SCAN_SQL}", file=str(staged))
    return RawTable(source_name, table, names)


def _find_json_keys(staging: StagingDatabase, objects: str) -> list[str]:
    """Return the keys of all the objects, in order of appearance."""
    key_lists = staging.fetch_all(
        f"SELECT json_keys(json) FROM {objects} WHERE json IS NOT NULL "
        "GROUP BY ALL ORDER BY min(rowid)"
    )
    all_keys = []
    for (keys,) in key_lists:
        all_keys += keys
    return list(dict.fromkeys(all_keys))


def _json_column_sql(index: int) -> str:
    """Return SQL that makes a raw column from one element of the lists `texts` and `types`."""
    # DuckDB counts the elements of a list from 1.
    cell = cell_sql(f"texts[{index + 1}]", f"types[{index + 1}]")
    return f"{cell} AS {sql_column_name(index)}"


def _as_text_sql(column: str, sql_type: str) -> str:
    """Return SQL that converts a typed column to the text that a raw table holds."""
    is_nested = sql_type.endswith("]") or sql_type.startswith(("STRUCT", "MAP"))
    if is_nested:
        return f"'{NESTED_MARKER}' || to_json({column})"
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR END"
    return _null_if_blank_sql(f"{column}::VARCHAR")


def _null_if_blank_sql(text: str) -> str:
    return f"CASE WHEN trim({text}) <> '' THEN {text} END"
