"""Refuses a Parquet file that would grow out of proportion when it is loaded.

Besides compressing its pages, Parquet stores a repeated value or a run of rows only once. The sizes
in a file's footer therefore do not show its size as a table of text.
"""

from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from nextpick.errors import InputError
from nextpick.util.sql import open_database
from nextpick_training.ingest.nested.limits import BYTES_PER_CELL, MAX_DEPTH
from nextpick_training.ingest.raw_table import check_column_count

SCAN_SQL = "read_parquet($file, hive_partitioning = false)"

MAX_RATIO = 2_000
"""It is above gzip's, because a sorted log with constant and blank columns can reach 500."""
ALWAYS_ALLOWED_BYTES = 200_000_000
BYTES_PER_VALUE = 16
"""What a number or a time counts as, and what an element of a list takes while it is read."""
BASE_MEMORY_BYTES = 2**28
MAX_LIST_DEPTH = 6
"""Each list or map inside another doubles the time that DuckDB takes to plan the measurement."""

DECLARED_SIZE_SQL = f"""
SELECT coalesce(sum(
    greatest(total_uncompressed_size, 0)::DOUBLE
    + {BYTES_PER_CELL} * greatest(row_group_num_rows, 0)::DOUBLE
    + {BYTES_PER_VALUE} * greatest(num_values::DOUBLE - row_group_num_rows, 0)
), 0) FROM parquet_metadata($file)
"""


def check_parquet_size(source_name: str, staged: Path) -> None:
    """Raise an `InputError` if a file has too many columns, is nested too deeply or is a bomb."""
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * staged.stat().st_size)
    parameters = {"file": str(staged)}
    with open_database() as (connection, _):

        def is_over_limit(query: str) -> bool:
            [(size,)] = connection.execute(query, parameters).fetchall()
            return bool(size > limit)

        # This stops a single page that decodes to far more than the footer says.
        connection.execute(f"SET memory_limit = '{BASE_MEMORY_BYTES + limit}B'")
        try:
            columns = connection.execute(f"FROM {SCAN_SQL} LIMIT 0", parameters).description
            check_column_count(source_name, len(columns))
            sizes = ", ".join(
                f"sum({_size_sql(source_name, f'#{number}', sql_type)})"
                for number, (_, sql_type, *_) in enumerate(columns, start=1)
            )
            # The footer is checked first, since it bounds the time that the scan takes.
            text_size_sql = f"SELECT list_sum([0, {sizes}]) FROM {SCAN_SQL}"
            is_bomb = is_over_limit(DECLARED_SIZE_SQL) or is_over_limit(text_size_sql)
        except duckdb.OutOfMemoryException:
            is_bomb = True
    if is_bomb:
        raise InputError(
            f"{source_name} unpacks to over {MAX_RATIO:,} times its size, as a decompression bomb "
            "does. If you trust it, export fewer columns, or save it as CSV or JSON Lines."
        )


def _size_sql(
    source_name: str, value: str, sql_type: DuckDBPyType, depth: int = 0, list_depth: int = 0
) -> str:
    """Return SQL for about the bytes that a value takes as text, which does not build that text."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"{source_name} is nested over {MAX_DEPTH} levels deep. Leave out the deeper levels."
        )
    if list_depth > MAX_LIST_DEPTH:
        raise InputError(
            f"{source_name} has lists or maps nested over {MAX_LIST_DEPTH} levels deep. "
            "Leave out the deeper levels."
        )

    def size_of_list(values: str, element_type: DuckDBPyType) -> str:
        element = f"element{depth}"
        element_size = _size_sql(source_name, element, element_type, depth + 1, list_depth + 1)
        return f"list_sum(list_transform({values}, lambda {element}: {element_size}))"

    children = _child_types(sql_type)
    if sql_type.id == "list":
        size = size_of_list(value, children["child"])
    elif sql_type.id == "map":
        key_size = size_of_list(f"map_keys({value})", children["key"])
        size = f"{key_size} + {size_of_list(f'map_values({value})', children['value'])}"
    elif sql_type.id == "struct":
        # The text repeats the fields' names in every row.
        name_bytes = sum(len(name.encode()) for name in children)
        field_sizes = ", ".join(
            _size_sql(
                source_name,
                f"struct_extract_at({value}, {number})",
                field_type,
                depth + 1,
                list_depth,
            )
            for number, field_type in enumerate(children.values(), start=1)
        )
        size = f"if({value} IS NULL, 0, list_sum([{name_bytes}, {field_sizes}]))"
    elif sql_type.id == "blob":
        size = f"octet_length({value})"
    elif sql_type.id in ("varchar", "variant", "geometry"):
        size = f"strlen({value}::VARCHAR)"
    else:
        size = f"if({value} IS NULL, 0, {BYTES_PER_VALUE})"
    return f"(coalesce({size}, 0) + {BYTES_PER_CELL})"


def _child_types(sql_type: DuckDBPyType) -> dict[str, DuckDBPyType]:
    """Return the types of a list's elements, a map's keys and values, or a struct's fields."""
    if sql_type.id not in ("list", "map", "struct"):
        return {}
    return {name: child for name, child in sql_type.children if isinstance(child, DuckDBPyType)}
