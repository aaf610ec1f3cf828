"""Flattens the nested cells of a raw table, whichever source it came from."""

from collections.abc import Sequence
from dataclasses import replace

from nextpick_training.ingest.nested.cells import (
    last_part,
    rewrite_columns,
)
from nextpick_training.ingest.nested.item_lists import (
    Role,
    find_lists_by_name,
    find_lists_with,
    is_list_of_ids,
)
from nextpick_training.ingest.nested.limits import MAX_DEPTH, SizeLimit, check_depth
from nextpick_training.ingest.nested.lists import (
    ListColumn,
    convert_key_value_lists,
    describe_lists,
    unnest_lists,
)
from nextpick_training.ingest.nested.objects import expand_objects
from nextpick_training.ingest.raw_table import (
    NESTED_MARKER,
    HeaderScorer,
    RawTable,
    quote_value,
    sql_column_name,
)
from nextpick_training.ingest.staging import StagingDatabase

JSON_TEXT_START = r"^(\{|\[\s*[{\]])"
"""Matches the start of an object, of a list of objects and of an empty list."""


def flatten(staging: StagingDatabase, raw: RawTable, score_header: HeaderScorer) -> RawTable:
    """Give nested objects dotted columns, and each element of the list that holds the item a row.

    A cell is nested if it starts with NESTED_MARKER, or if it is the JSON text of an object or of
    a list of objects. A table without such cells is returned as it is. Any other is replaced.
    """
    raw, nested_indices = _mark_json_text(staging, raw)
    if not nested_indices:
        return raw
    check_depth(staging, raw, nested_indices)
    limit = SizeLimit.for_table(staging, raw)
    item = Role("item_id", score_header)
    user = Role("user_id", score_header)
    # Events need both IDs, and a table of items or users needs one.
    holds_attributes = score_header([item.usual_name, user.usual_name]) < 2

    raw = expand_objects(staging, raw, limit)
    lists = describe_lists(staging, raw)
    for level in range(MAX_DEPTH):
        names = _names_of_values(raw, lists)
        chosen = []
        if item.is_missing(names):
            chosen = find_lists_with(item, lists, MAX_DEPTH) or find_lists_by_name(lists)
        elif level == 0 and user.is_missing(names):
            chosen = find_lists_with(user, lists, max_depth=1)
        if not chosen:
            break
        raw = _unnest_and_expand(staging, raw, chosen, limit)
        raw = _name_bare_ids(raw, chosen, item)
        if holds_attributes:
            raw = _drop_list_names(raw, chosen)
        lists = describe_lists(staging, raw)

    if with_items := _unnest_where_item_is_blank(staging, raw, lists, item, limit):
        raw = with_items
        lists = describe_lists(staging, raw)
    with_objects = convert_key_value_lists(staging, raw, lists)
    return raw if with_objects is raw else expand_objects(staging, with_objects, limit)


def _mark_json_text(staging: StagingDatabase, raw: RawTable) -> tuple[RawTable, list[int]]:
    """Mark the cells that are JSON text as nested. Also return the columns with nested cells."""
    indices = [
        index for index in range(len(raw.column_names)) if _may_be_nested(staging, raw, index)
    ]
    marked = {}
    for index in indices:
        column = sql_column_name(index)
        is_json = f"if(regexp_matches({column}, '{JSON_TEXT_START}'), json_valid({column}), false)"
        # A column whose only JSON is `[]` has no objects to flatten.
        if staging.has_row(raw.sql_name, f"{is_json} AND contains({column}, '{{')"):
            marked[index] = f"if({is_json}, '{NESTED_MARKER}' || {column}, {column})"
    return rewrite_columns(staging, raw, marked), indices


def _may_be_nested(staging: StagingDatabase, raw: RawTable, index: int) -> bool:
    """Tell whether any cell of a column starts as a nested one does."""
    column = sql_column_name(index)
    # DuckDB rules out a range from a column's least and greatest values, without reading it.
    in_range = " OR ".join(
        f"({column} >= '{start}' AND {column} < '{chr(ord(start) + 1)}')"
        for start in (NESTED_MARKER, "[", "{")
    )
    return staging.has_row(raw.sql_name, in_range)


def _names_of_values(raw: RawTable, lists: Sequence[ListColumn]) -> list[str]:
    """Return the names of the columns that could hold an ID as they are."""
    excluded = {column.name for column in lists if column.fields or is_list_of_ids(column)}
    return [name for name in raw.column_names if name not in excluded]


def _unnest_and_expand(
    staging: StagingDatabase,
    raw: RawTable,
    lists: Sequence[ListColumn],
    limit: SizeLimit,
    condition: str = "true",
) -> RawTable:
    """Give each element of these lists a row, and each key of those elements a column."""
    raw = unnest_lists(staging, raw, lists, limit, condition)
    notes = [f"Each element of {quote_value(column.name)} is read as a row." for column in lists]
    return expand_objects(staging, replace(raw, notes=[*raw.notes, *notes]), limit)


def _name_bare_ids(raw: RawTable, unnested: Sequence[ListColumn], item: Role) -> RawTable:
    """Rename a list of bare IDs, such as `skus`, to `skus.item_id`, unless a flag names it."""
    bare = {column.name for column in unnested if not column.fields}
    names = [
        f"{name}.{item.usual_name}" if name in bare and not item.matches(name) else name
        for name in raw.column_names
    ]
    return replace(raw, column_names=names)


def _drop_list_names(raw: RawTable, unnested: Sequence[ListColumn]) -> RawTable:
    """Rename `products.status` to `status` if that is free, so that the usual names apply."""
    names = list(raw.column_names)
    for column in unnested:
        for index, name in enumerate(names):
            short_name = name.removeprefix(f"{column.name}.")
            if short_name not in names:
                names[index] = short_name
    return replace(raw, column_names=names)


def _unnest_where_item_is_blank(
    staging: StagingDatabase,
    raw: RawTable,
    lists: Sequence[ListColumn],
    item: Role,
    limit: SizeLimit,
) -> RawTable | None:
    """Unnest the rows that have a list of items in place of an item. Return None if none has.

    In Segment's events, a view has `properties.product_id` and an order has `properties.products`.
    The elements then fill in the columns that a single item would have filled.
    """
    chosen = find_lists_with(item, lists, max_depth=1)
    outer_names = _names_of_values(raw, lists)
    item_names = [name for name in outer_names if item.matches(name)] if chosen else []
    if not item_names:
        return None
    item_columns = [sql_column_name(raw.column_names.index(name)) for name in item_names]
    is_blank = f"coalesce({', '.join(item_columns)}) IS NULL"
    has_elements = " OR ".join(f"contains({sql_column_name(c.index)}, '{{')" for c in chosen)
    if not staging.has_row(raw.sql_name, f"{is_blank} AND ({has_elements})"):
        return None

    raw = _unnest_and_expand(staging, raw, chosen, limit, is_blank)
    filled: dict[int, str] = {}
    index_by_name = {name: index for index, name in enumerate(raw.column_names)}
    for column in chosen:
        parent = column.name.removesuffix(last_part(column.name))
        for name in outer_names:
            key = last_part(name)
            source = index_by_name.get(f"{column.name}.{key}")
            target = index_by_name.get(name)
            is_counterpart = name in item_names or name == parent + key
            if is_counterpart and source is not None and target is not None:
                current = filled.get(target, sql_column_name(target))
                filled[target] = f"coalesce({current}, {sql_column_name(source)})"
    return rewrite_columns(staging, raw, filled)
