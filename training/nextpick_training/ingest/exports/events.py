"""Rewrites the event tables that are known exports, so that each row is one event."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nextpick_training.ingest.exports.description import NO_COLUMN, EventExport
from nextpick_training.ingest.exports.known import EVENT_EXPORTS
from nextpick_training.ingest.exports.rewrite import complete_rows, set_columns, unpack_lines
from nextpick_training.ingest.exports.templates import cell, find_columns
from nextpick_training.ingest.raw_table import RawTable, SkippedRows, sql_column_name
from nextpick_training.ingest.roles.columns import REQUIRED_ROLES, find_event_columns
from nextpick_training.ingest.staging import StagingDatabase


def find_event_export(raw: RawTable) -> EventExport | None:
    """Return the description of the export that an event table is, if it is a known one."""
    return next((export for export in EVENT_EXPORTS if export.matches(raw.column_names)), None)


def read_event_exports(
    staging: StagingDatabase, tables: Sequence[RawTable], column_flags: Mapping[str, str]
) -> list[RawTable]:
    """Return the tables with each known export rewritten, and with the roles of its columns.

    A tracker writes a file for each hour or day, and some of those have no event with an item.
    Their rows are counted as skipped, unless no table has any.
    """
    kept = []
    without_items = []
    for raw in tables:
        export = find_event_export(raw)
        if export is None:
            kept.append(raw)
            continue
        rewritten = _rewrite(staging, raw, export)
        if _has_items(staging, rewritten, column_flags):
            kept.append(rewritten)
        else:
            without_items.append(rewritten)
    if not kept:
        return without_items
    skipped = [rows for raw in without_items for rows in _skip_all_rows(staging, raw)]
    return [replace(kept[0], skipped=kept[0].skipped + skipped), *kept[1:]]


def _rewrite(staging: StagingDatabase, raw: RawTable, export: EventExport) -> RawTable:
    if export.packed is not None:
        raw = unpack_lines(staging, raw, export.packed)
    raw = complete_rows(staging, raw, export)

    role_columns = {}
    merged = {}
    for role, pattern in export.roles.items():
        if pattern == NO_COLUMN:
            role_columns[role] = NO_COLUMN
            continue
        indices = find_columns(raw.column_names, pattern)
        filled = [index for index in indices if _is_filled(staging, raw, index)]
        if not filled:
            if indices and role not in REQUIRED_ROLES:
                role_columns[role] = NO_COLUMN
            continue
        # The item's column decides which IDs the products get, so it must not depend on the cells.
        index = indices[0] if role == "item" else filled[0]
        role_columns[role] = raw.column_names[index]
        if role != "user" and filled != [index]:
            merged[index] = cell(pattern)
    if role_columns.get("session") == role_columns.get("user"):
        role_columns.pop("session", None)

    raw = set_columns(staging, raw, merged)
    notes = [f"The events are read as {export.name}.", *raw.notes]
    return replace(raw, role_columns=role_columns, notes=notes)


def _is_filled(staging: StagingDatabase, raw: RawTable, index: int) -> bool:
    return staging.has_row(raw.sql_name, f"{sql_column_name(index)} IS NOT NULL")


def _has_items(staging: StagingDatabase, raw: RawTable, column_flags: Mapping[str, str]) -> bool:
    columns = find_event_columns(raw.column_names, column_flags, role_columns=raw.role_columns)
    return any(_is_filled(staging, raw, index) for index in columns.get("item", []))


def _skip_all_rows(staging: StagingDatabase, raw: RawTable) -> list[SkippedRows]:
    (count,) = staging.fetch_one(f"SELECT count(*) FROM {raw.sql_name}")
    if not count:
        return raw.skipped
    example = f"those of {raw.source_name}"
    return [*raw.skipped, SkippedRows("no item", count, example, "No event there has an item.")]
