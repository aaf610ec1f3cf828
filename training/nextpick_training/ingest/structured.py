"""JSON and Parquet, brought to the same text columns as a CSV file."""

from pathlib import Path

from nextpick.errors import InputError
from nextpick_training.ingest.csv import check_line_lengths
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    SkippedRows,
    check_column_count,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

JSON_HINT = "Write one JSON object on each line, with the columns as its keys."


def load_json(staging: StagingDatabase, path: Path, staged: Path, *, is_array: bool) -> RawTable:
    if not is_array:
        check_line_lengths(path, staged)
    layout = "format = 'array'" if is_array else "format = 'nd', ignore_errors = true"
    objects = staging.create_table(
        "SELECT CASE WHEN starts_with(json, '{') THEN json END AS json "
        f"FROM read_json_objects($file, {layout}, hive_partitioning = false)",
        file=str(staged),
    )
    shapes = staging.fetch_all(
        f"SELECT json_keys(json) FROM {objects} WHERE json IS NOT NULL "
        "GROUP BY ALL ORDER BY min(rowid)"
    )
    names = list(dict.fromkeys(name for (keys,) in shapes for name in keys))
    if not names:
        raise InputError(f"{path} is not a table: it has no JSON keys. {JSON_HINT}")
    check_column_count(path, len(names))
    columns = (
        f"CASE WHEN kinds[{place}] IN ('ARRAY', 'OBJECT') THEN '{NESTED_MARKER}' || texts[{place}] "
        f"WHEN kinds[{place}] = 'DOUBLE' AND texts[{place}] = 'NaN' THEN NULL "
        f"ELSE {_unless_blank(f'texts[{place}]')} END AS {cell}"
        for place, cell in enumerate(sql_column_names(len(names)), 1)
    )
    table = staging.create_table(
        f"""
        SELECT {", ".join(columns)} FROM (
            SELECT json_extract_string(json, $keys) AS texts, json_type(json, $keys) AS kinds
            FROM {objects} WHERE json IS NOT NULL
        )
        """,
        keys=["/" + name.replace("~", "~0").replace("/", "~1") for name in names],
    )
    count, first = staging.fetch_one(
        f"SELECT count(*), min(rowid) + 1 FROM {objects} WHERE json IS NULL"
    )
    staging.fetch_all(f"DROP TABLE {objects}")
    malformed = SkippedRows("malformed row", count, f"row {first}", JSON_HINT)
    return RawTable(path, table, names, [malformed] if count else [])


def load_parquet(staging: StagingDatabase, path: Path, staged: Path) -> RawTable:
    scan = "read_parquet($file, hive_partitioning = false)"
    schema = staging.fetch_all(f"DESCRIBE FROM {scan}", file=str(staged))
    check_column_count(path, len(schema))
    columns = (
        f"{_as_text(f'#{place + 1}', kind)} AS c{place}"
        for place, (_, kind, *_) in enumerate(schema)
    )
    table = staging.create_table(f"SELECT {', '.join(columns)} FROM {scan}", file=str(staged))
    return RawTable(path, table, [name for name, *_ in schema])


def _as_text(column: str, kind: str) -> str:
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return f"'{NESTED_MARKER}' || to_json({column})"
    if kind in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR END"
    return _unless_blank(f"{column}::VARCHAR")


def _unless_blank(text: str) -> str:
    return f"CASE WHEN trim({text}) <> '' THEN {text} END"
