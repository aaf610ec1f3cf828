"""Gives each key of a column of objects its own column, such as `properties.product_id`."""

from dataclasses import replace

from nextpick_training.ingest.nested.cells import (
    cell_sql,
    find_columns_where,
    is_object_sql,
    json_pointer,
    json_sql,
)
from nextpick_training.ingest.nested.limits import BYTES_PER_CELL, MAX_DEPTH, SizeLimit
from nextpick_training.ingest.raw_table import (
    MAX_COLUMNS,
    NESTED_MARKER,
    RawTable,
    quote_value,
    sql_column_name,
)
from nextpick_training.ingest.staging import StagingDatabase


def expand_objects(staging: StagingDatabase, raw: RawTable, limit: SizeLimit) -> RawTable:
    """Replace each column of objects with a column for each key, at every depth.

    A column stays as it is if most of its values are no objects, or if they have too many keys.
    """
    expanded_names: set[str] = set()
    for _ in range(MAX_DEPTH):
        keys_by_index = {}
        column_count = len(raw.column_names)
        for index in find_columns_where(staging, raw, is_object_sql):
            name = raw.column_names[index]
            if name in expanded_names or not _is_mostly_objects(staging, raw, index):
                continue
            expanded_names.add(name)
            keys = _find_keys(staging, raw, sql_column_name(index))
            if column_count + len(keys) > MAX_COLUMNS:
                note = f"{quote_value(name)} has too many different keys to give each a column."
                raw = replace(raw, notes=list(dict.fromkeys([*raw.notes, note])))
            elif keys:
                keys_by_index[index] = keys
                column_count += len(keys)
        if not keys_by_index:
            break
        (row_count,) = staging.fetch_one(f"SELECT count(*) FROM {raw.sql_name}")
        limit.check(row_count * column_count * BYTES_PER_CELL)
        raw = _expand_one_level(staging, raw, keys_by_index)
    return raw


def _is_mostly_objects(staging: StagingDatabase, raw: RawTable, index: int) -> bool:
    """Tell whether objects outnumber a column's other values. PHP writes an empty one as `[]`."""
    column = sql_column_name(index)
    (share,) = staging.fetch_one(
        f"SELECT avg({is_object_sql(column)}::INTEGER) FROM {raw.sql_name} "
        f"WHERE {column} NOT IN ('{NESTED_MARKER}[]', '[]', 'null', 'NULL')"
    )
    return bool(share > 0.5)


def _find_keys(staging: StagingDatabase, raw: RawTable, column: str) -> list[str]:
    """Return the keys of a column's objects in order of appearance, up to one too many."""
    rows = staging.fetch_all(
        f"""
        SELECT key FROM (
            SELECT first_row, unnest(keys) AS key, generate_subscripts(keys, 1) AS place FROM (
                SELECT json_keys({json_sql(column)}) AS keys, min(rowid) AS first_row
                FROM {raw.sql_name} WHERE {is_object_sql(column)} GROUP BY keys
            )
        ) GROUP BY key ORDER BY min([first_row, place]) LIMIT {MAX_COLUMNS + 1}
        """
    )
    return [key for (key,) in rows]


def _expand_one_level(
    staging: StagingDatabase, raw: RawTable, keys_by_index: dict[int, list[str]]
) -> RawTable:
    # A column that has other values besides objects is kept, so that those are not lost.
    mixed_indices = find_columns_where(staging, raw, lambda column: f"NOT {is_object_sql(column)}")
    extractions = []
    columns: list[tuple[str, str]] = []
    for index, name in enumerate(raw.column_names):
        column = sql_column_name(index)
        keys = keys_by_index.get(index, [])
        if not keys or index in mixed_indices:
            columns.append((name, column))
        if not keys:
            continue
        pointers = staging.define_constant("$pointers", pointers=[json_pointer(k) for k in keys])
        json = f"CASE WHEN {is_object_sql(column)} THEN {json_sql(column)} END"
        extractions.append(f"json_extract_string({json}, {pointers}) AS {column}_texts")
        extractions.append(f"json_type({json}, {pointers}) AS {column}_types")
        for place, key in enumerate(keys, start=1):
            cell = cell_sql(f"{column}_texts[{place}]", f"{column}_types[{place}]")
            columns.append((f"{name}.{key}", cell))

    columns = _merge_equal_dotted_names(columns)
    selected = [f"{sql} AS {sql_column_name(index)}" for index, (_, sql) in enumerate(columns)]
    query = (
        f"SELECT {', '.join(selected)} "
        f"FROM (SELECT *, {', '.join(extractions)} FROM {raw.sql_name})"
    )
    return replace(staging.replace_table(raw, query), column_names=[name for name, _ in columns])


def _merge_equal_dotted_names(columns: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Make one column of `{"a.b": 1}` and `{"a": {"b": 1}}`. A column is a name and its SQL."""
    merged: list[tuple[str, str]] = []
    index_by_name: dict[str, int] = {}
    for name, sql in columns:
        if "." in name and name in index_by_name:
            index = index_by_name[name]
            merged[index] = (name, f"coalesce({merged[index][1]}, {sql})")
        else:
            index_by_name[name] = len(merged)
            merged.append((name, sql))
    return merged
