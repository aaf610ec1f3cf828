"""Describes the columns of lists, and turns a list's elements into rows or into an object."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nextpick_training.ingest.nested.cells import (
    cell_sql,
    find_columns_where,
    is_list_sql,
    json_sql,
    rewrite_columns,
)
from nextpick_training.ingest.nested.limits import SizeLimit, row_bytes_sql
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    RawTable,
    sql_column_name,
    sql_column_names,
)
from nextpick_training.ingest.staging import StagingDatabase

TYPED_VALUE_KEYS = ("string_value", "int_value", "double_value", "float_value")
"""GA4 puts a parameter's value under one of these keys."""


@dataclass(frozen=True)
class ListColumn:
    """A column that holds lists."""

    index: int
    name: str
    fields: dict[str, Any]
    """The keys of the elements, each with its type or structure. It is empty for plain values."""


def describe_lists(staging: StagingDatabase, raw: RawTable) -> list[ListColumn]:
    """Find the columns that hold lists, and the structure of their elements."""
    lists = []
    for index in find_columns_where(staging, raw, is_list_sql):
        column = sql_column_name(index)
        # `json_group_structure` would merge these, but it keeps every parsed cell in memory.
        structures = staging.fetch_all(
            f"SELECT json_structure({json_sql(column)}) AS structure FROM {raw.sql_name} "
            f"WHERE {is_list_sql(column)} AND contains({column}, '{{') "
            "GROUP BY structure ORDER BY min(rowid)"
        )
        fields: dict[str, Any] = {}
        for (structure,) in structures:
            (element,) = json.loads(structure)
            if isinstance(element, dict):
                _merge_structure(fields, element)
        lists.append(ListColumn(index, raw.column_names[index], fields))
    return lists


def _merge_structure(known: Any, other: Any) -> Any:
    """Add the keys of `other` to `known`, and return it. An object or a list outranks a type."""
    if isinstance(known, dict) and isinstance(other, dict):
        for key, field in other.items():
            known[key] = _merge_structure(known.get(key), field)
    elif isinstance(known, list) and isinstance(other, list):
        known[0] = _merge_structure(known[0], other[0])
    return known if isinstance(known, dict | list) else other


def unnest_lists(
    staging: StagingDatabase,
    raw: RawTable,
    lists: Sequence[ListColumn],
    limit: SizeLimit,
    condition: str = "true",
) -> RawTable:
    """Give each element of these lists a row, with the other cells of the row that held it.

    The lists of one row follow each other. A row stays one row if it has no elements, or if it
    does not meet the SQL `condition`. A value that stands in place of a list is its one element.
    """
    columns = [sql_column_name(column.index) for column in lists]
    element_cell = cell_sql("json_extract_string(element, '$')", "json_type(element)")
    elements = [
        f"CASE WHEN {column} IS NULL OR NOT ({condition}) THEN []::VARCHAR[] "
        f"WHEN {is_list_sql(column)} THEN list_transform("
        f"json_extract({json_sql(column)}, '$[*]'), lambda element: "
        f"{element_cell}) ELSE [{column}] END AS {column}"
        for column in columns
    ]
    with_elements = f"SELECT * REPLACE ({', '.join(elements)}) FROM {raw.sql_name}"

    copied = [column for column in sql_column_names(len(raw.column_names)) if column not in columns]
    element_count = " + ".join(f"len({column})" for column in columns)
    (size,) = staging.fetch_one(
        f"SELECT sum(({element_count}) * {row_bytes_sql(copied)}) FROM ({with_elements})"
    )
    limit.check(size)

    # DuckDB unnests lists side by side, so each is padded to start where the previous one ends.
    unnested = []
    start = "0"
    for column in columns:
        padded = f"list_concat(list_resize([]::VARCHAR[], {start}), {column})"
        start += f" + len({column})"
        unnested.append(f"unnest(list_resize({padded}, greatest(1, {start}))) AS {column}")
    query = f"SELECT * REPLACE ({', '.join(unnested)}) FROM ({with_elements})"
    return staging.replace_table(raw, query)


def convert_key_value_lists(
    staging: StagingDatabase, raw: RawTable, lists: Sequence[ListColumn]
) -> RawTable:
    """Rewrite each list of `{key, value}` pairs, such as GA4's `event_params`, as one object."""
    objects = {
        column.index: _pairs_as_object_sql(column)
        for column in lists
        if column.fields.keys() == {"key", "value"}
    }
    return rewrite_columns(staging, raw, objects)


def _pairs_as_object_sql(pairs: ListColumn) -> str:
    value_fields = pairs.fields["value"]
    value_type: str | dict[str, str] = "JSON"
    value = "pair.value"
    if isinstance(value_fields, dict) and value_fields.keys() & TYPED_VALUE_KEYS:
        value_type = dict.fromkeys(TYPED_VALUE_KEYS, "VARCHAR")
        value = f"to_json(coalesce({', '.join(f'pair.value.{key}' for key in TYPED_VALUE_KEYS)}))"
    structure = json.dumps([{"key": "VARCHAR", "value": value_type}])
    column = sql_column_name(pairs.index)
    members = (
        f"list_transform(from_json({json_sql(column)}, '{structure}'), "
        f"lambda pair: to_json(pair.key) || ':' || {value})"
    )
    return (
        f"CASE WHEN {is_list_sql(column)} "
        f"THEN '{NESTED_MARKER}{{' || list_aggregate({members}, 'string_agg', ',') || '}}' "
        f"ELSE {column} END"
    )
