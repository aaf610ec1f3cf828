"""One event file, from parsed cells to rows that are each an event or counted under a reason."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.attributes import normalise_name
from nextpick.data.events import (
    DATE_ONLY,
    DAY,
    MAX_DAYS_AHEAD,
    NO_TIME,
    NO_ZONE,
    SECOND,
    now_micros,
    to_iso,
)
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.columns import ROLES, check_event_columns, find_event_columns
from nextpick_training.ingest.numbers import find_non_numbers, parse_numbers
from nextpick_training.ingest.raw_table import RawTable, SkippedRows, quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.times import (
    MAX_EVENT_TIME,
    MIN_EVENT_TIME,
    build_time_sql,
    has_only_dates,
    is_time_of_day,
)
from nextpick_training.ingest.validation import (
    RowCheck,
    build_id_checks,
    normalise_id_sql,
    reject_rows,
)

BAD_TIME_REASONS = ("no time", "unreadable time")
MAX_BAD_TIME_SHARE = 0.1
TIME_HINT = (
    "Write times as ISO 8601 (2024-01-05T09:00:00Z) or epoch seconds, in the years 1900 to 2199; "
    "or describe them with --time-format, or choose another column with --time-col. "
    "Write a zone as an offset (+01:00) or a name (Europe/London)."
)
FUTURE_TIME_REASON = "future time"
USER_OR_SESSION_SQL = 'coalesce("user", session)'


@dataclass(frozen=True)
class EventFile:
    query: str
    """Gives the events in file order, with a column for each of ROLES, and their `flags`."""
    columns: dict[str, str]
    skipped: list[SkippedRows]
    values: Array
    dwells: Array


def read_event_file(
    staging: StagingDatabase, source: RawTable, flags: Mapping[str, str], time_format: str | None
) -> EventFile:
    source, candidates = _join_date_and_clock(staging, source, flags)
    check_event_columns(source, candidates)
    cells = {role: f"c{place}" for role, (place,) in candidates.items()}
    columns = {role: source.names[place] for role, (place,) in candidates.items()}
    now = now_micros()
    all_rows = _query(staging, source, cells, time_format)
    query, skipped = reject_rows(staging, source, all_rows, _faults(cells, now))
    (count,) = staging.fetch_one(f"SELECT count(*) FROM ({query})")
    skipped = source.skipped + skipped
    _check_future(staging, source, all_rows, count, skipped, now)
    _check_skipped(source, count, skipped)
    if "time" not in cells:
        _warn_of_unused_time(source, columns)
    values, dwells = (
        _numbers(staging, source, query, role, columns[role])
        if role in columns
        else np.full(count, np.nan)
        for role in ("value", "dwell")
    )
    return EventFile(query, columns, skipped, values, dwells)


def _join_date_and_clock(
    staging: StagingDatabase, source: RawTable, flags: Mapping[str, str]
) -> tuple[RawTable, dict[str, list[int]]]:
    """Find the columns, taking `date` and a `time` of day beside it as one."""
    candidates = find_event_columns(source.names, flags)
    pair = sorted(candidates.get("time", []), key=lambda place: normalise_name(source.names[place]))
    if len(pair) != 2 or not is_time_of_day(staging, source, f"c{pair[1]}"):
        return source, candidates
    (date, clock), joined = pair, len(source.names)
    table = staging.create_table(
        f"SELECT *, c{date} || coalesce(' ' || c{clock}, '') AS c{joined} FROM {source.table}"
    )
    names = [*source.names, f"{source.names[date]} + {source.names[clock]}"]
    return replace(source, table=table, names=names), candidates | {"time": [joined]}


def _query(
    staging: StagingDatabase, source: RawTable, cells: Mapping[str, str], time_format: str | None
) -> str:
    columns = dict.fromkeys(ROLES, "NULL::VARCHAR") | {"time": f"{NO_TIME}"} | dict(cells)
    for role in cells.keys() & {"user", "item", "id", "session"}:
        columns[role] = normalise_id_sql(staging, source.table, cells[role])
    columns["flags"] = "0::TINYINT"
    if "time" in cells:
        time = build_time_sql(staging, source, cells["time"], time_format)
        date_only = DATE_ONLY if has_only_dates(staging, source, cells["time"], time) else 0
        columns["time"] = time.micros
        columns["flags"] = f"({date_only} + if({time.lacks_zone}, {NO_ZONE}, 0))::TINYINT"
        columns["timeless"] = f"{cells['time']} IS NULL"
    selected = ", ".join(f'{sql} AS "{role}"' for role, sql in columns.items())
    return f"SELECT rowid AS position, {selected} FROM {source.table}"


def _faults(cells: Mapping[str, str], now: int) -> list[RowCheck]:
    no_user = "To keep such rows, name a column of visits or orders with --session-col."
    faults = [
        RowCheck(
            "no user",
            f"{USER_OR_SESSION_SQL} IS NULL",
            "Fill in the user." if "session" in cells else no_user,
        ),
        RowCheck("no item", "item IS NULL", "Fill in the item, or check --item-col."),
        *build_id_checks(USER_OR_SESSION_SQL),
        *build_id_checks("item"),
    ]
    if "time" not in cells:
        return faults
    no_time = "Fill in the time, choose another column with --time-col, or remove the column."
    unreadable = f'"time" IS NULL OR "time" < {MIN_EVENT_TIME} OR "time" >= {MAX_EVENT_TIME}'
    future = (
        f"That is over {MAX_DAYS_AHEAD} days ahead of this machine's clock, which says "
        f"{to_iso(now - now % SECOND)}. Correct the times in the export, or the clock."
    )
    return [
        *faults,
        RowCheck("no time", "timeless", no_time),
        RowCheck("unreadable time", unreadable, TIME_HINT, example_column=cells["time"]),
        RowCheck(FUTURE_TIME_REASON, _is_future(now), future, example_column=cells["time"]),
    ]


def _is_future(now: int) -> str:
    return f'"time" > {now + MAX_DAYS_AHEAD * DAY}'


def _check_future(
    staging: StagingDatabase,
    source: RawTable,
    all_rows: str,
    events: int,
    skipped: list[SkippedRows],
    now: int,
) -> None:
    """Stop if most of a file lies ahead, since the rest would be a misleading part of it.

    That must hold for its users as well as its rows, so that one busy user cannot stop a run.
    """
    future = next((each for each in skipped if each.reason == FUTURE_TIME_REASON), None)
    if future is None or future.count <= events:
        return
    users, users_ahead = staging.fetch_one(
        f"SELECT count(DISTINCT {USER_OR_SESSION_SQL}), count(DISTINCT {USER_OR_SESSION_SQL}) FILTER ({_is_future(now)}) "
        f"FROM ({all_rows})"
    )
    if users_ahead > users / 2:
        raise InputError(
            f"{source.path}: {future.count:,} of {events + future.count:,} rows lie in the future, "
            f"such as {future.example}. {future.hint} If the times are numbers, check their unit: "
            "they must be seconds, milliseconds, microseconds or nanoseconds since 1970."
        )


def _check_skipped(source: RawTable, events: int, skipped: list[SkippedRows]) -> None:
    bad_times = [each for each in skipped if each.reason in BAD_TIME_REASONS]
    affected = sum(each.count for each in bad_times)
    rows = (
        events + affected + sum(each.count for each in skipped if each.reason == FUTURE_TIME_REASON)
    )
    if affected > MAX_BAD_TIME_SHARE * rows:
        worst = max(bad_times, key=lambda each: each.count)
        raise InputError(
            f"{source.path}: {affected:,} of {rows:,} rows have a blank or "
            f"unreadable time, such as {worst.example}. {worst.hint}"
        )
    if not events:
        causes = " ".join(each.describe() for each in skipped)
        causes = causes or "It has column names and no rows. Check the export that made it."
        raise InputError(f"{source.path} has no usable events. {causes}")
    for each in skipped:
        warn(f"{source.path}: {each.describe()}")


def _warn_of_unused_time(source: RawTable, columns: Mapping[str, str]) -> None:
    for name in source.names:
        if name not in columns.values() and re.search(r"(?i)time|date|[_ ](at|on|ts)$", name):
            warn(
                f"{source.path}: no time column is recognised, so row order is the order. "
                f"If {quote_value(name)} is the time, name it with --time-col."
            )
            return


def _numbers(staging: StagingDatabase, source: RawTable, query: str, role: str, name: str) -> Array:
    texts, places = staging.factorise(staging.create_table(f'SELECT "{role}" FROM ({query})'), role)
    numbers = parse_numbers(source, name, texts)
    if others := find_non_numbers(texts, numbers):
        warn(
            f"{source.path}: {quote_value(name)} has values that are not numbers, such as "
            f"{quote_value(others[0])}; those events are kept without one. "
            f"Write plain numbers, or choose another column with --{role}-col."
        )
    # A blank cell's place is -1, which picks the NaN at the end.
    return np.array([*(numbers.get(text, np.nan) for text in texts), np.nan])[places]
