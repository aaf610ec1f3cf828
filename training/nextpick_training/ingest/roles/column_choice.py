"""Chooses one column for each role of an event table, by names and then by cells."""

from collections.abc import Collection
from dataclasses import replace

from nextpick.config.settings import Settings
from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.cells.times import is_time_of_day
from nextpick_training.ingest.raw_table import RawTable, sql_column_name
from nextpick_training.ingest.roles.by_content import exclude_line_key, prefer_time_of_day
from nextpick_training.ingest.roles.columns import (
    check_event_columns,
    column_flags_from_settings,
    find_event_columns,
    find_free_names,
    find_named_columns,
)
from nextpick_training.ingest.roles.guests import has_visitor_ids
from nextpick_training.ingest.roles.ids import ChosenColumns
from nextpick_training.ingest.staging import StagingDatabase


def choose_columns(
    staging: StagingDatabase, raw: RawTable, settings: Settings, context_indices: Collection[int]
) -> tuple[RawTable, ChosenColumns]:
    """Return the table, which may have gained a column, and the column of each role."""
    names = raw.column_names
    column_flags = column_flags_from_settings(settings)
    candidates = find_event_columns(names, column_flags, context_indices, raw.role_columns)
    named = find_named_columns(names, column_flags, raw.role_columns)
    free_names = find_free_names(names, named, context_indices)

    if "status" not in column_flags and not settings.rules().events.infer:
        candidates.pop("status", None)
    if "user" in candidates and "session" in candidates:
        user, visitor = (sql_column_name(candidates[role][0]) for role in ("user", "session"))
        is_wanted = settings.guests or "session" in column_flags
        if not (is_wanted and ("session" in named or has_visitor_ids(staging, raw, user, visitor))):
            del candidates["session"]
    if "order" in candidates and "item" in candidates and "item" not in named:
        candidates["item"] = exclude_line_key(staging, raw, free_names, candidates["item"])

    raw, candidates = _merge_date_and_time_of_day(staging, raw, candidates)
    was_merged = len(raw.column_names) > len(names)
    if "time" in candidates and "time" not in named and not was_merged:
        candidates["time"] = prefer_time_of_day(
            staging, raw, free_names, candidates["time"], settings.time_format
        )

    check_event_columns(raw, candidates)
    return raw, ChosenColumns(
        sql={role: sql_column_name(index) for role, (index,) in candidates.items()},
        names={role: raw.column_names[index] for role, (index,) in candidates.items()},
    )


def _merge_date_and_time_of_day(
    staging: StagingDatabase, raw: RawTable, candidates: dict[str, list[int]]
) -> tuple[RawTable, dict[str, list[int]]]:
    """If the time is split into a date and a time of day, add a column with both and choose it."""
    time_indices = candidates.get("time", [])
    if len(time_indices) != 2:
        return raw, candidates
    # In alphabetical order, `date` comes before `time`.
    date_index, clock_index = sorted(
        time_indices, key=lambda index: normalise_name(raw.column_names[index])
    )
    date = sql_column_name(date_index)
    clock = sql_column_name(clock_index)
    if not is_time_of_day(staging, raw, clock):
        return raw, candidates

    merged_index = len(raw.column_names)
    table = staging.create_table(
        f"SELECT *, {date} || coalesce(' ' || {clock}, '') AS {sql_column_name(merged_index)} "
        f"FROM {raw.sql_name}"
    )
    merged_name = f"{raw.column_names[date_index]} + {raw.column_names[clock_index]}"
    raw = replace(raw, sql_name=table, column_names=[*raw.column_names, merged_name])
    return raw, candidates | {"time": [merged_index]}
