"""The steps by which a raw table is rewritten. Each replaces the table that it is given."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.exports.description import Export, PackedLines, Siblings
from nextpick_training.ingest.exports.templates import (
    NO_CELL,
    find_columns,
    has_any_column,
    of_first_row,
    render,
)
from nextpick_training.ingest.raw_table import RawTable, sql_column_name, sql_column_names
from nextpick_training.ingest.staging import StagingDatabase

THIS = re.compile(r"\bthis\b")


def complete_rows(staging: StagingDatabase, raw: RawTable, export: Export) -> RawTable:
    """Give each row the cells that only its first sibling has, and then the export's new cells."""
    siblings = export.siblings
    if siblings is not None:
        shared = {}
        for index, name in enumerate(raw.column_names):
            if re.fullmatch(siblings.shared_columns, normalise_name(name)):
                column = sql_column_name(index)
                shared[index] = f"coalesce({column}, {of_first_row(column)})"
        raw = set_columns(staging, raw, shared, siblings)
    return set_cells(staging, raw, export.cells, siblings)


def set_cells(
    staging: StagingDatabase,
    raw: RawTable,
    templates: Mapping[str, str],
    siblings: Siblings | None = None,
) -> RawTable:
    """Rewrite or add columns, as `Export.cells` describes."""
    changes = {}
    added_names: list[str] = []
    for pattern, template in templates.items():
        indices = find_columns(raw.column_names, pattern)
        for index in indices:
            changes[index] = THIS.sub(sql_column_name(index), template)
        if not indices and has_any_column(raw, template):
            changes[len(raw.column_names) + len(added_names)] = THIS.sub(NO_CELL, template)
            added_names.append(pattern.split("|")[0])
    return set_columns(staging, raw, changes, siblings, added_names)


def set_columns(
    staging: StagingDatabase,
    raw: RawTable,
    templates: Mapping[int, str],
    siblings: Siblings | None = None,
    added_names: Sequence[str] = (),
) -> RawTable:
    """Compute the columns with these indices anew. Added columns follow the table's own."""
    if not templates:
        return raw
    names = [*raw.column_names, *added_names]
    selected = ", ".join(
        f"{render(raw, templates.get(index, column))} AS {column}"
        for index, column in enumerate(sql_column_names(len(names)))
    )
    query = f"SELECT {selected} {_from_clause(raw, siblings)} ORDER BY position"
    return replace(staging.replace_table(raw, query), column_names=names)


def keep_rows(
    staging: StagingDatabase, raw: RawTable, condition: str, siblings: Siblings | None = None
) -> RawTable:
    """Keep the rows that meet a condition, which may use window functions."""
    columns = ", ".join(sql_column_names(len(raw.column_names)))
    marked = f"SELECT *, {render(raw, condition)} AS is_kept {_from_clause(raw, siblings)}"
    query = f"SELECT {columns} FROM ({marked}) WHERE is_kept ORDER BY position"
    return staging.replace_table(raw, query)


def unpack_lines(staging: StagingDatabase, raw: RawTable, packed: PackedLines) -> RawTable:
    """Make a row for each item that is packed into a row. A row without any stays one row."""
    if not has_any_column(raw, packed.lines):
        return raw
    names = [*raw.column_names, *packed.columns]
    columns = sql_column_names(len(names))
    own_count = len(raw.column_names)
    unpacked = [
        f"nullif(trim({render(raw, template)}), '') AS {column}"
        for template, column in zip(packed.columns.values(), columns[own_count:], strict=True)
    ]
    query = f"""
        SELECT {", ".join(columns[:own_count] + unpacked)} FROM (
            SELECT *, unnest(CASE WHEN len(lines) > 0 THEN lines ELSE [NULL] END) AS line
            FROM (SELECT *, {render(raw, packed.lines)} AS lines FROM {raw.sql_name})
        )
    """
    return replace(staging.replace_table(raw, query), column_names=names)


def _from_clause(raw: RawTable, siblings: Siblings | None) -> str:
    """Return SQL that gives each row its `position`, and defines the window `siblings`."""
    if siblings is None:
        return f"FROM (SELECT *, rowid AS position FROM {raw.sql_name})"
    key = render(raw, siblings.key)
    # A row without a key has no siblings.
    return f"""
        FROM (SELECT *, rowid AS position, {key} AS sibling_key FROM {raw.sql_name})
        WINDOW siblings AS (
            PARTITION BY sibling_key, CASE WHEN sibling_key IS NULL THEN position END
            ORDER BY {render(raw, siblings.is_later)}::INTEGER, position
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        )
    """
