"""Times, from the text of a cell to microseconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from nextpick.data import spellings
from nextpick.data.events import DAY, SECOND, to_micros
from nextpick.data.spellings import ISO_CLOCK, ISO_DATE, SHORT_DATE, UP_TO_ZONE
from nextpick.errors import InputError
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Source, quoted
from nextpick_training.reading.time_formats import format_like, formatted_sql
from nextpick_training.reading.zones import zoned_sql, zones_in

EARLIEST, LATEST = (to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1900, 2200))
"""Anything outside is a placeholder, such as 9999-12-31, or a misreading."""

ZONED_ISO = rf"{ISO_DATE}{ISO_CLOCK}(Z| UTC|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)"
LOCAL_ISO = rf"{ISO_DATE}({ISO_CLOCK})?"
LOOSE_ISO = r"\d{4}-\d\d?-\d\d?( \d\d?:\d\d?(:\d\d?(\.\d+)?)?)?"
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?[-+A-Za-z].*)?"
MIDNIGHT = r"^[^:]*[T ](0?0:00(:00(\.0+)?)?( ?[-+A-Za-z]|$)|12:00(:00)? ?[Aa][Mm]\b)"
LONGEST_EXAMPLE = 80
COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
SPELLED_DATES = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
SPELLED_FORMATS = [
    date + clock
    for clocks in (
        ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"),
        (" %H:%M:%S.%f", " %I:%M:%S.%f %p"),
    )
    for date in SPELLED_DATES
    for clock in clocks
]


@dataclass(frozen=True)
class TimeSql:
    """SQL expressions that read a column of times."""

    micros: str
    """NULL where the time is unreadable."""
    lacks_zone: str
    """True where the time is written without a zone, and so is read as UTC."""


def time_sql(scratch: Scratch, source: Source, cell: str, time_format: str | None) -> TimeSql:
    """Read each cell as the first kind of time that it fits.

    Most columns hold one kind, so the SQL leaves out the kinds that no cell has.
    """
    if time_format == "%s":
        time_format = None
    conditions = {}
    readers = {
        "zoned": TimeSql(f"epoch_us(try_cast({cell} AS TIMESTAMPTZ))", "false"),
        "local": TimeSql(f"epoch_us(try_cast({cell} AS TIMESTAMP))", "true"),
    }
    if time_format is not None:
        micros, has_zone = formatted_sql(scratch, source, cell, time_format)
        conditions["formatted"] = f"{micros} IS NOT NULL"
        readers["formatted"] = TimeSql(micros, str(not has_zone))
    # One of several files may need no format. A format of digits alone must fit, though.
    if not re.fullmatch(r"(%.)+", time_format or ""):
        conditions["number"] = f"regexp_full_match({cell}, '{spellings.NUMBER}')"
    conditions["zoned"] = f"regexp_full_match({cell}, '{ZONED_ISO}')"
    conditions["local"] = f"regexp_full_match({cell}, '{LOCAL_ISO}')"
    conditions["other"] = f"{cell} IS NOT NULL"

    kinds = _kinds_present(scratch, source, conditions)
    if not kinds:
        return TimeSql("NULL::BIGINT", "false")
    if "number" in kinds:
        readers["number"] = _number_sql(scratch, source, cell)
    if "other" in kinds:
        is_other = _first_of([(conditions[kind], str(kind == "other")) for kind in kinds])
        readers["other"] = _text_sql(scratch, source, cell, is_other, reorder=time_format is None)
    return TimeSql(
        _first_of([(conditions[kind], readers[kind].micros) for kind in kinds]),
        _first_of([(conditions[kind], readers[kind].lacks_zone) for kind in kinds]),
    )


def is_clock(scratch: Scratch, source: Source, cell: str) -> bool:
    """Whether a column holds times of day, without dates."""
    share = f"avg(regexp_full_match({cell}, '{CLOCK}')::INTEGER)"
    return bool(scratch.one(f"SELECT {share} > 0.5 FROM {source.table}")[0])


def has_only_dates(scratch: Scratch, source: Source, cell: str, time: TimeSql) -> bool:
    """Whether every readable time is a midnight, in UTC or in the zone that it is written with."""
    return not scratch.run(
        f"SELECT 1 FROM (SELECT {cell} AS text, {time.micros} AS time FROM {source.table}) "
        f"WHERE CASE WHEN time % {DAY} <> 0 THEN time >= {EARLIEST} AND time < {LATEST} "
        f"AND NOT regexp_matches(text, '{MIDNIGHT}') END LIMIT 1"
    )


def _kinds_present(scratch: Scratch, source: Source, conditions: dict[str, str]) -> list[str]:
    """The kinds whose condition is the first that some row meets, in the order given."""
    cases = (f"WHEN {condition} THEN {n}" for n, condition in enumerate(conditions.values()))
    rows = scratch.run(f"SELECT DISTINCT CASE {' '.join(cases)} END FROM {source.table}")
    return [kind for n, kind in enumerate(conditions) if (n,) in rows]


def _first_of(cases: list[tuple[str, str]]) -> str:
    """SQL for the value of the first condition that holds, given that one of them does."""
    *others, (_, last_value) = cases
    branches = " ".join(f"WHEN {condition} THEN {value}" for condition, value in others)
    return f"CASE {branches} ELSE {last_value} END" if others else f"({last_value})"


def _number_sql(scratch: Scratch, source: Source, cell: str) -> TimeSql:
    """Read digits such as 20190616 if the column's middle number is such, or else epoch times."""
    whole = f"try_cast({cell} AS BIGINT)"
    (middle,) = scratch.one(f"SELECT quantile_disc({whole}, 0.5) FROM {source.table}")
    digits = str(middle or 0)
    if len(digits) in COMPACT_FORMATS and re.match(spellings.COMPACT_YEAR, digits):
        parsed = f"epoch_us(try_strptime({whole}::VARCHAR, '{COMPACT_FORMATS[len(digits)]}'))"
        fits = f"length({whole}::VARCHAR) = {len(digits)}"
        return TimeSql(f"CASE WHEN {fits} THEN {parsed} END", "true")
    text = f"replace({cell}, ',', '.')"
    # A double holds today's time to a quarter of a microsecond.
    number = f"try_cast({text} AS DOUBLE)"
    micros = f"""CASE
        WHEN abs({number}) < {spellings.LEAST_MILLISECONDS}
            THEN try_cast({number} * {SECOND} AS BIGINT)
        WHEN abs({number}) < {spellings.LEAST_MICROSECONDS} THEN try_cast({number} * 1000 AS BIGINT)
        WHEN abs({number}) < {spellings.LEAST_NANOSECONDS} THEN try_cast({number} AS BIGINT)
        ELSE try_cast({text} AS BIGINT) // 1000 END"""
    return TimeSql(micros, "false")


def _text_sql(
    scratch: Scratch, source: Source, cell: str, condition: str, *, reorder: bool
) -> TimeSql:
    """Read the less usual spellings, which the rows that meet the condition have."""
    text = _rewritten(scratch, source, cell, condition)
    zone = f"trim(regexp_replace({text}, '{UP_TO_ZONE}|^.*', ''))"
    zones = zones_in(scratch, source, cell, zone, condition)
    local = f"regexp_extract({text}, '{UP_TO_ZONE}|^.*')" if zones else text
    if reorder:
        local = _year_first(scratch, source, cell, local, condition)
    # Unguarded, the cast takes `1/2/24` for the year 1, and `epoch` for a time.
    parsed = (
        f"CASE WHEN regexp_full_match({local}, '{LOOSE_ISO}') THEN try_cast({local} AS TIMESTAMP) "
        f"ELSE try_strptime({local}, {SPELLED_FORMATS}) END"
    )
    if not zones:
        return TimeSql(f"epoch_us({parsed})", "true")
    return TimeSql(zoned_sql(scratch, parsed, zone, zones), f"{zone} = ''")


def _rewritten(scratch: Scratch, source: Source, cell: str, condition: str) -> str:
    """The cell after those of the rewrites that some row needs."""
    text = cell
    for pattern, replacement in spellings.REWRITES:
        needs_it = f"CASE WHEN regexp_matches({text}, '{pattern}') THEN {condition} END"
        if scratch.run(f"SELECT 1 FROM {source.table} WHERE {needs_it} LIMIT 1"):
            text = f"regexp_replace({text}, '{pattern}', '{replacement}', 'g')"
    return text


def _year_first(scratch: Scratch, source: Source, cell: str, text: str, condition: str) -> str:
    """Reorder dates such as 25/12/2024, if the file proves which number is the day."""
    dates = (
        f"SELECT regexp_extract({text}, '{SHORT_DATE}') AS date, min(rowid) AS position "
        f"FROM {source.table} WHERE {condition} GROUP BY date HAVING date <> ''"
    )
    first, second = (f"regexp_extract(date, '{SHORT_DATE}', {n})::INTEGER" for n in (1, 3))
    position, day_first, month_first, full_years = scratch.one(
        f"SELECT min(position), "
        f"bool_or({first} BETWEEN 13 AND 31), bool_or({second} BETWEEN 13 AND 31), "
        f"bool_and(length(regexp_extract(date, '{SHORT_DATE}', 4)) = 4) FROM ({dates})"
    )
    if position is None:
        return text
    if day_first == month_first or not full_years:
        (example,) = scratch.one(f"SELECT {cell} FROM {source.table} WHERE rowid = {position}")
        example = " ".join(example.split())[:LONGEST_EXAMPLE]
        raise InputError(
            f"{source.path}: a date such as {quoted(example)} could be day-first or month-first. "
            f"Say which with --time-format '{format_like(example, '%d', '%m')}' "
            f"or --time-format '{format_like(example, '%m', '%d')}'."
        )
    order = r"\4-\3-\1" if day_first else r"\4-\1-\3"
    return f"regexp_replace({text}, '{SHORT_DATE}', '{order}')"
