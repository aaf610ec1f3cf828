"""JSON and Parquet, brought to the same text columns as a CSV file."""

from pathlib import Path

from nextpick.errors import InputError
from nextpick_training.reading.lines import check_line_lengths
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import NESTED, Skipped, Source, cells, check_width

JSON_CURE = "Write one JSON object on each line, with the columns as its keys."


def load_json(scratch: Scratch, path: Path, staged: Path, *, is_array: bool) -> Source:
    if not is_array:
        check_line_lengths(path, staged)
    layout = "format = 'array'" if is_array else "format = 'nd', ignore_errors = true"
    objects = scratch.store(
        "SELECT CASE WHEN starts_with(json, '{') THEN json END AS json "
        f"FROM read_json_objects($file, {layout}, hive_partitioning = false)",
        file=str(staged),
    )
    shapes = scratch.run(
        f"SELECT json_keys(json) FROM {objects} WHERE json IS NOT NULL "
        "GROUP BY ALL ORDER BY min(rowid)"
    )
    names = list(dict.fromkeys(name for (keys,) in shapes for name in keys))
    if not names:
        raise InputError(f"{path} is not a table: it has no JSON keys. {JSON_CURE}")
    check_width(path, len(names))
    columns = (
        f"CASE WHEN kinds[{place}] IN ('ARRAY', 'OBJECT') THEN '{NESTED}' || texts[{place}] "
        f"WHEN kinds[{place}] = 'DOUBLE' AND texts[{place}] = 'NaN' THEN NULL "
        f"ELSE {_unless_blank(f'texts[{place}]')} END AS {cell}"
        for place, cell in enumerate(cells(len(names)), 1)
    )
    table = scratch.store(
        f"""
        SELECT {", ".join(columns)} FROM (
            SELECT json_extract_string(json, $keys) AS texts, json_type(json, $keys) AS kinds
            FROM {objects} WHERE json IS NOT NULL
        )
        """,
        keys=["/" + name.replace("~", "~0").replace("/", "~1") for name in names],
    )
    count, first = scratch.one(f"SELECT count(*), min(rowid) + 1 FROM {objects} WHERE json IS NULL")
    scratch.run(f"DROP TABLE {objects}")
    malformed = Skipped("malformed row", count, f"row {first}", JSON_CURE)
    return Source(path, table, names, [malformed] if count else [])


def load_parquet(scratch: Scratch, path: Path, staged: Path) -> Source:
    scan = "read_parquet($file, hive_partitioning = false)"
    schema = scratch.run(f"DESCRIBE FROM {scan}", file=str(staged))
    check_width(path, len(schema))
    columns = (
        f"{_as_text(f'#{place + 1}', kind)} AS c{place}"
        for place, (_, kind, *_) in enumerate(schema)
    )
    table = scratch.store(f"SELECT {', '.join(columns)} FROM {scan}", file=str(staged))
    return Source(path, table, [name for name, *_ in schema])


def _as_text(column: str, kind: str) -> str:
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return f"'{NESTED}' || to_json({column})"
    if kind in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR END"
    return _unless_blank(f"{column}::VARCHAR")


def _unless_blank(text: str) -> str:
    return f"CASE WHEN trim({text}) <> '' THEN {text} END"
