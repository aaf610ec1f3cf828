"""Describes the columns of lists, and turns a list's elements into rows or into an object."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nextpick_training.ingest.nested.cells import (
    cell_sql,
    find_columns,
    is_list_sql,
    json_sql,
    replace_table,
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
    for index in find_columns(staging, raw, is_list_sql):
        column = sql_column_name(index)
        (structure,) = staging.fetch_one(
            f"SELECT json_group_structure(element) FROM ("
            f"SELECT unnest(json_extract({json_sql(column)}, '$[*]')) AS element "
            f"FROM {raw.sql_name} WHERE {is_list_sql(column)} AND contains({column}, '{{')"
            ") WHERE starts_with(element, '{')"
        )
        fields = json.loads(structure or "{}")
        fields = fields if isinstance(fields, dict) else {}
        lists.append(ListColumn(index, raw.column_names[index], fields))
    return lists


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
    return replace_table(staging, raw, query)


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
