"""Turns one raw table into events. Each row becomes an event, or is counted as skipped."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.config.settings import Settings
from nextpick.data.arrays import Array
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
from nextpick_training.ingest.cells.numbers import find_non_numbers, parse_numbers
from nextpick_training.ingest.cells.times import (
    MAX_EVENT_TIME,
    MIN_EVENT_TIME,
    build_time_sql,
    has_only_dates,
)
from nextpick_training.ingest.raw_table import RawTable, SkippedRows, quote_value, sql_column_name
from nextpick_training.ingest.roles.column_choice import choose_columns
from nextpick_training.ingest.roles.columns import (
    ROLES,
    column_flags_from_settings,
    find_context_columns,
)
from nextpick_training.ingest.roles.contexts import context_sql_name
from nextpick_training.ingest.roles.guests import build_links_query, describe_stand_ins
from nextpick_training.ingest.roles.ids import build_id_sql
from nextpick_training.ingest.roles.non_products import are_order_lines, find_charge_lines
from nextpick_training.ingest.roles.statuses import build_status_check
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.validation import (
    RowCheck,
    build_id_checks,
    normalise_id_sql,
    reject_rows,
)

USER_OR_SESSION_SQL = 'coalesce("user", session)'

NO_TIME_REASON = "no time"
UNREADABLE_TIME_REASON = "unreadable time"
FUTURE_TIME_REASON = "future time"
BAD_TIME_REASONS = (NO_TIME_REASON, UNREADABLE_TIME_REASON)
MAX_BAD_TIME_SHARE = 0.1
TIME_HINT = (
    "Write times as ISO 8601 (2024-01-05T09:00:00Z) or epoch seconds, in the years 1900 to 2199; "
    "or describe them with --time-format, or choose another column with --time-col. "
    "Write a zone as an offset (+01:00) or a name (Europe/London)."
)
TIME_LIKE_NAME_PATTERN = re.compile(r"(?i)time|date|[_ ](at|on|ts)$")


@dataclass(frozen=True)
class EventTable:
    """The usable events of one raw table, most of whose columns stay in the staging database."""

    query: str
    """Selects the events in input order: each of ROLES, the time `flags` and each context."""
    columns: dict[str, str]
    """The user's name for the column of each role that has one."""
    context_columns: dict[str, str]
    """The name of the column that each `--context-col` found in this table."""
    skipped: list[SkippedRows]
    values: Array
    """Each event's value, or NaN, with the shape [events]."""
    dwells: Array
    """Each event's dwell time, or NaN, with the shape [events]."""
    links_query: str | None
    """Selects the stand-ins that are seen with a user, if they may link other rows to that user."""
    charge_lines: dict[str, str]
    """The name of each item that this table describes as postage, a fee or the like."""


def parse_event_table(staging: StagingDatabase, raw: RawTable, settings: Settings) -> EventTable:
    """Find a raw table's columns, parse them, and set aside the rows that cannot be used.

    Skipped rows give a warning. If so many are skipped that the rest would mislead, this raises
    an `InputError`.
    """
    staging.notes += raw.notes
    column_flags = column_flags_from_settings(settings)
    context_indices = find_context_columns(raw, column_flags, settings.context_col)
    raw, columns = choose_columns(staging, raw, settings, context_indices.values())
    column_names = dict(columns.names)

    now = now_micros()
    order_stands_in = settings.guests or "session" in column_names
    ids = build_id_sql(staging, raw, columns, order_stands_in)
    contexts = _build_context_sql(staging, raw, settings.context_col, context_indices)
    sql_columns = {**columns.sql, **ids}
    all_rows = _build_rows_query(staging, raw, sql_columns, contexts, settings.time_format)
    checks = _build_checks(sql_columns, now)
    if "status" in sql_columns:
        checks.insert(0, build_status_check(staging, all_rows, sql_columns["status"]))
    usable_rows, rejected = reject_rows(staging, raw, all_rows, checks)
    event_count, user_count = staging.fetch_one(
        f'SELECT count(*), count("user") FROM ({usable_rows})'
    )

    is_session_flagged = "session" in column_flags and "session" in column_names
    if user_count < event_count:
        staging.notes.append(describe_stand_ins(column_names))
        column_names["session"] = column_names.get("session") or column_names["order"]
    elif not is_session_flagged:
        column_names.pop("session", None)

    skipped = raw.skipped + rejected
    _check_future_share(staging, raw, all_rows, event_count, skipped, now)
    _check_bad_time_share(raw, event_count, skipped)
    _check_has_events(raw, event_count, skipped)
    for rows in skipped:
        warn(f"{raw.source_name}: {rows.describe()}")
    if "time" not in column_names:
        _warn_of_unused_time(raw, column_names)

    def read_numbers(role: str) -> Array:
        if role not in column_names:
            return np.full(event_count, np.nan)
        return _parse_number_column(staging, raw, usable_rows, role, column_names[role])

    may_link = "session" in ids and not is_session_flagged
    is_shop = are_order_lines(column_names)
    return EventTable(
        usable_rows,
        column_names,
        context_columns={name: raw.column_names[index] for name, index in context_indices.items()},
        skipped=skipped,
        values=read_numbers("value"),
        dwells=read_numbers("dwell"),
        links_query=build_links_query(all_rows) if may_link else None,
        charge_lines=find_charge_lines(staging, raw, ids["item"]) if is_shop else {},
    )


def _build_context_sql(
    staging: StagingDatabase, raw: RawTable, wanted: Sequence[str], indices: Mapping[str, int]
) -> dict[str, str]:
    """Return SQL for each wanted context column, by its SQL name. Codes are read as IDs are."""
    expressions = {}
    for number, name in enumerate(wanted):
        sql = "NULL::VARCHAR"
        if name in indices:
            sql = normalise_id_sql(staging, raw.sql_name, sql_column_name(indices[name]))
        expressions[context_sql_name(number)] = sql
    return expressions


def _build_rows_query(
    staging: StagingDatabase,
    raw: RawTable,
    sql_columns: Mapping[str, str],
    contexts: Mapping[str, str],
    time_format: str | None,
) -> str:
    """Build a query for all the rows, with a column for each role, and times parsed."""
    expressions = dict.fromkeys(ROLES, "NULL::VARCHAR") | dict(contexts)
    expressions["time"] = str(NO_TIME)
    expressions["flags"] = "0::TINYINT"
    expressions |= sql_columns

    if "time" in sql_columns:
        time_column = sql_columns["time"]
        time = build_time_sql(staging, raw, time_column, time_format)
        date_flag = DATE_ONLY if has_only_dates(staging, raw, time_column, time) else 0
        expressions["time"] = time.micros
        expressions["flags"] = f"({date_flag} + if({time.lacks_zone}, {NO_ZONE}, 0))::TINYINT"
        expressions["time_is_blank"] = f"{time_column} IS NULL"

    selected = ", ".join(f'{sql} AS "{name}"' for name, sql in expressions.items())
    return f"SELECT rowid AS position, {selected} FROM {raw.sql_name}"


def _build_checks(sql_columns: Mapping[str, str], now: int) -> list[RowCheck]:
    """List the reasons to skip a row. A row is counted under the first one that applies."""
    if "session" in sql_columns:
        no_user_hint = "Fill in the user."
    else:
        no_user_hint = "To keep such rows, name a column of visits or orders with --session-col."
    no_item_hint = "Fill in the item, or check --item-col."
    if "type" in sql_columns:
        no_item_hint = "That is usual for page views and the like. Otherwise check --item-col."
    checks = [
        RowCheck("no user", f"{USER_OR_SESSION_SQL} IS NULL", no_user_hint),
        RowCheck("no item", "item IS NULL", no_item_hint),
        *build_id_checks(USER_OR_SESSION_SQL, "user"),
        *build_id_checks("item", "item"),
    ]
    if "time" in sql_columns:
        checks += _build_time_checks(sql_columns["time"], now)
    return checks


def _build_time_checks(time_column: str, now: int) -> list[RowCheck]:
    no_time_hint = "Fill in the time, choose another column with --time-col, or remove the column."
    is_unreadable = f'"time" IS NULL OR "time" < {MIN_EVENT_TIME} OR "time" >= {MAX_EVENT_TIME}'
    now_to_the_second = now - now % SECOND
    future_hint = (
        f"That is over {MAX_DAYS_AHEAD} days ahead of this machine's clock, which says "
        f"{to_iso(now_to_the_second)}. Correct the times in the export, or the clock."
    )
    return [
        RowCheck(NO_TIME_REASON, "time_is_blank", no_time_hint),
        RowCheck(UNREADABLE_TIME_REASON, is_unreadable, TIME_HINT, example_column=time_column),
        RowCheck(FUTURE_TIME_REASON, _is_future_sql(now), future_hint, example_column=time_column),
    ]


def _is_future_sql(now: int) -> str:
    return f'"time" > {now + MAX_DAYS_AHEAD * DAY}'


def _check_future_share(
    staging: StagingDatabase,
    raw: RawTable,
    all_rows: str,
    event_count: int,
    skipped: list[SkippedRows],
    now: int,
) -> None:
    """Refuse a table that lies mostly in the future, since the rest would be a misleading sample.

    That must hold for its users as well as its rows, so that one busy user cannot stop a run.
    """
    future = next((rows for rows in skipped if rows.reason == FUTURE_TIME_REASON), None)
    if future is None or future.count <= event_count:
        return
    count_users = f"count(DISTINCT {USER_OR_SESSION_SQL})"
    user_count, future_user_count = staging.fetch_one(
        f"SELECT {count_users}, {count_users} FILTER ({_is_future_sql(now)}) FROM ({all_rows})"
    )
    if future_user_count > user_count / 2:
        row_count = event_count + future.count
        raise InputError(
            f"{raw.source_name}: {future.count:,} of {row_count:,} rows lie in the future, "
            f"such as {future.example}. {future.hint} If the times are numbers, check their unit: "
            "they must be seconds, milliseconds, microseconds or nanoseconds since 1970."
        )


def _check_bad_time_share(raw: RawTable, event_count: int, skipped: list[SkippedRows]) -> None:
    """Refuse a table in which too many of the otherwise usable rows have no readable time."""
    bad_times = [rows for rows in skipped if rows.reason in BAD_TIME_REASONS]
    bad_time_count = sum(rows.count for rows in bad_times)
    future_count = sum(rows.count for rows in skipped if rows.reason == FUTURE_TIME_REASON)
    row_count = event_count + bad_time_count + future_count
    if bad_time_count > MAX_BAD_TIME_SHARE * row_count:
        commonest = max(bad_times, key=lambda rows: rows.count)
        raise InputError(
            f"{raw.source_name}: {bad_time_count:,} of {row_count:,} rows have a blank or "
            f"unreadable time, such as {commonest.example}. {commonest.hint}"
        )


def _check_has_events(raw: RawTable, event_count: int, skipped: list[SkippedRows]) -> None:
    if event_count:
        return
    if skipped:
        causes = " ".join(rows.describe() for rows in skipped)
    else:
        causes = "It has column names and no rows. Check the export that made it."
    raise InputError(f"{raw.source_name} has no usable events. {causes}")


def _warn_of_unused_time(raw: RawTable, column_names: Mapping[str, str]) -> None:
    """Point out the first column that has no role, and whose name suggests a time."""
    for name in raw.column_names:
        if name not in column_names.values() and TIME_LIKE_NAME_PATTERN.search(name):
            warn(
                f"{raw.source_name}: no time column is recognised, so row order is the order. "
                f"If {quote_value(name)} is the time, name it with --time-col."
            )
            return


def _parse_number_column(
    staging: StagingDatabase, raw: RawTable, query: str, role: str, name: str
) -> Array:
    """Return a role's numbers, with the shape [events]. A cell that is no number gives NaN."""
    table = staging.create_table(f'SELECT "{role}" FROM ({query})')
    texts, codes = staging.factorise(table, role)
    number_by_text = parse_numbers(raw, name, texts)
    non_numbers = find_non_numbers(texts, number_by_text)
    if non_numbers:
        warn(
            f"{raw.source_name}: {quote_value(name)} has values that are not numbers, such as "
            f"{quote_value(non_numbers[0])}; those events are kept without one. "
            f"Write plain numbers, or choose another column with --{role}-col."
        )
    numbers = [number_by_text.get(text, np.nan) for text in texts]
    # A blank cell's code is -1, which picks the NaN at the end.
    return np.array([*numbers, np.nan])[codes]
