"""One event file, from parsed cells to rows that are each an event or counted under a reason."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.attributes import plain
from nextpick.data.events import (
    DATE_ONLY,
    DAY,
    MOST_DAYS_AHEAD,
    NO_TIME,
    NO_ZONE,
    SECOND,
    now_micros,
    to_iso,
)
from nextpick.errors import InputError
from nextpick.terminal import warn
from nextpick_training.reading.columns import ROLES, check_candidates, event_candidates
from nextpick_training.reading.faults import Fault, sift
from nextpick_training.reading.ids import id_faults, id_sql
from nextpick_training.reading.numbers import not_numbers, parse_numbers
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Skipped, Source, quoted
from nextpick_training.reading.times import EARLIEST, LATEST, has_only_dates, is_clock, time_sql

TIME_REASONS = ("no time", "unreadable time")
MOST_BAD_TIMES = 0.1
TIME_CURE = (
    "Write times as ISO 8601 (2024-01-05T09:00:00Z) or epoch seconds, in the years 1900 to 2199; "
    "or describe them with --time-format, or choose another column with --time-col. "
    "Write a zone as an offset (+01:00) or a name (Europe/London)."
)
FUTURE = "future time"
WHO = 'coalesce("user", session)'


@dataclass(frozen=True)
class EventFile:
    query: str
    """Gives the events in file order, with a column for each of ROLES, and their `flags`."""
    columns: dict[str, str]
    skipped: list[Skipped]
    values: Array
    dwells: Array


def read_event_file(
    scratch: Scratch, source: Source, flags: Mapping[str, str], time_format: str | None
) -> EventFile:
    source, candidates = _join_date_and_clock(scratch, source, flags)
    check_candidates(source, candidates)
    cells = {role: f"c{place}" for role, (place,) in candidates.items()}
    columns = {role: source.names[place] for role, (place,) in candidates.items()}
    now = now_micros()
    all_rows = _query(scratch, source, cells, time_format)
    query, skipped = sift(scratch, source, all_rows, _faults(cells, now))
    (count,) = scratch.one(f"SELECT count(*) FROM ({query})")
    skipped = source.skipped + skipped
    _check_future(scratch, source, all_rows, count, skipped, now)
    _check_skipped(source, count, skipped)
    if "time" not in cells:
        _warn_of_unused_time(source, columns)
    values, dwells = (
        _numbers(scratch, source, query, role, columns[role])
        if role in columns
        else np.full(count, np.nan)
        for role in ("value", "dwell")
    )
    return EventFile(query, columns, skipped, values, dwells)


def _join_date_and_clock(
    scratch: Scratch, source: Source, flags: Mapping[str, str]
) -> tuple[Source, dict[str, list[int]]]:
    """Find the columns, taking `date` and a `time` of day beside it as one."""
    candidates = event_candidates(source.names, flags)
    pair = sorted(candidates.get("time", []), key=lambda place: plain(source.names[place]))
    if len(pair) != 2 or not is_clock(scratch, source, f"c{pair[1]}"):
        return source, candidates
    (date, clock), joined = pair, len(source.names)
    table = scratch.store(
        f"SELECT *, c{date} || coalesce(' ' || c{clock}, '') AS c{joined} FROM {source.table}"
    )
    names = [*source.names, f"{source.names[date]} + {source.names[clock]}"]
    return replace(source, table=table, names=names), candidates | {"time": [joined]}


def _query(
    scratch: Scratch, source: Source, cells: Mapping[str, str], time_format: str | None
) -> str:
    columns = dict.fromkeys(ROLES, "NULL::VARCHAR") | {"time": f"{NO_TIME}"} | dict(cells)
    for role in cells.keys() & {"user", "item", "id", "session"}:
        columns[role] = id_sql(scratch, source.table, cells[role])
    columns["flags"] = "0::TINYINT"
    if "time" in cells:
        time = time_sql(scratch, source, cells["time"], time_format)
        date_only = DATE_ONLY if has_only_dates(scratch, source, cells["time"], time) else 0
        columns["time"] = time.micros
        columns["flags"] = f"({date_only} + if({time.lacks_zone}, {NO_ZONE}, 0))::TINYINT"
        columns["timeless"] = f"{cells['time']} IS NULL"
    selected = ", ".join(f'{sql} AS "{role}"' for role, sql in columns.items())
    return f"SELECT rowid AS position, {selected} FROM {source.table}"


def _faults(cells: Mapping[str, str], now: int) -> list[Fault]:
    no_user = "To keep such rows, name a column of visits or orders with --session-col."
    faults = [
        Fault("no user", f"{WHO} IS NULL", "Fill in the user." if "session" in cells else no_user),
        Fault("no item", "item IS NULL", "Fill in the item, or check --item-col."),
        *id_faults(WHO),
        *id_faults("item"),
    ]
    if "time" not in cells:
        return faults
    no_time = "Fill in the time, choose another column with --time-col, or remove the column."
    unreadable = f'"time" IS NULL OR "time" < {EARLIEST} OR "time" >= {LATEST}'
    future = (
        f"That is over {MOST_DAYS_AHEAD} days ahead of this machine's clock, which says "
        f"{to_iso(now - now % SECOND)}. Correct the times in the export, or the clock."
    )
    return [
        *faults,
        Fault("no time", "timeless", no_time),
        Fault("unreadable time", unreadable, TIME_CURE, shows=cells["time"]),
        Fault(FUTURE, _is_future(now), future, shows=cells["time"]),
    ]


def _is_future(now: int) -> str:
    return f'"time" > {now + MOST_DAYS_AHEAD * DAY}'


def _check_future(
    scratch: Scratch, source: Source, all_rows: str, events: int, skipped: list[Skipped], now: int
) -> None:
    """Stop if most of a file lies ahead, since the rest would be a misleading part of it.

    That must hold for its users as well as its rows, so that one busy user cannot stop a run.
    """
    future = next((each for each in skipped if each.reason == FUTURE), None)
    if future is None or future.count <= events:
        return
    users, users_ahead = scratch.one(
        f"SELECT count(DISTINCT {WHO}), count(DISTINCT {WHO}) FILTER ({_is_future(now)}) "
        f"FROM ({all_rows})"
    )
    if users_ahead > users / 2:
        raise InputError(
            f"{source.path}: {future.count:,} of {events + future.count:,} rows lie in the future, "
            f"such as {future.example}. {future.cure} If the times are numbers, check their unit: "
            "they must be seconds, milliseconds, microseconds or nanoseconds since 1970."
        )


def _check_skipped(source: Source, events: int, skipped: list[Skipped]) -> None:
    bad_times = [each for each in skipped if each.reason in TIME_REASONS]
    affected = sum(each.count for each in bad_times)
    rows = events + affected + sum(each.count for each in skipped if each.reason == FUTURE)
    if affected > MOST_BAD_TIMES * rows:
        worst = max(bad_times, key=lambda each: each.count)
        raise InputError(
            f"{source.path}: {affected:,} of {rows:,} rows have a blank or "
            f"unreadable time, such as {worst.example}. {worst.cure}"
        )
    if not events:
        causes = " ".join(each.describe() for each in skipped)
        causes = causes or "It has column names and no rows. Check the export that made it."
        raise InputError(f"{source.path} has no usable events. {causes}")
    for each in skipped:
        warn(f"{source.path}: {each.describe()}")


def _warn_of_unused_time(source: Source, columns: Mapping[str, str]) -> None:
    for name in source.names:
        if name not in columns.values() and re.search(r"(?i)time|date|[_ ](at|on|ts)$", name):
            warn(
                f"{source.path}: no time column is recognised, so row order is the order. "
                f"If {quoted(name)} is the time, name it with --time-col."
            )
            return


def _numbers(scratch: Scratch, source: Source, query: str, role: str, name: str) -> Array:
    texts, places = scratch.numbered(scratch.store(f'SELECT "{role}" FROM ({query})'), role)
    numbers = parse_numbers(source, name, texts)
    if others := not_numbers(texts, numbers):
        warn(
            f"{source.path}: {quoted(name)} has values that are not numbers, such as "
            f"{quoted(others[0])}; those events are kept without one. "
            f"Write plain numbers, or choose another column with --{role}-col."
        )
    # A blank cell's place is -1, which picks the NaN at the end.
    return np.array([*(numbers.get(text, np.nan) for text in texts), np.nan])[places]
