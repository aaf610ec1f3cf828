"""Times, from the text of a cell to microseconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from nextpick.data import time_spellings
from nextpick.data.events import DAY, SECOND, to_micros
from nextpick.data.time_spellings import ISO_CLOCK, ISO_DATE
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.spelled_times import spelled_time_sql
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.time_formats import formatted_time_sql
from nextpick_training.ingest.time_zones import find_zones, zoned_time_sql

MIN_EVENT_TIME, MAX_EVENT_TIME = (
    to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1900, 2200)
)
"""Anything outside is a placeholder, such as 9999-12-31, or a misreading."""

ZONED_ISO = rf"{ISO_DATE}{ISO_CLOCK}(Z| UTC|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)"
ISO_AND_ZONE = rf"{ISO_DATE}{ISO_CLOCK} [-+A-Za-z][-+:/\w]{{2,}}"
LOCAL_ISO = rf"{ISO_DATE}({ISO_CLOCK})?"
TIME_OF_DAY_PATTERN = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?[-+A-Za-z].*)?"
MIDNIGHT = r"^[^:]*[T ](0?0:00(:00(\.0+)?)?( ?[-+A-Za-z]|$)|12:00(:00)? ?[Aa][Mm]\b)"
COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class TimeSql:
    """SQL expressions that read a column of times."""

    micros: str
    """NULL where the time is unreadable."""
    lacks_zone: str
    """True where the time is written without a zone, and so is read as UTC."""


def build_time_sql(
    staging: StagingDatabase, source: RawTable, cell: str, time_format: str | None
) -> TimeSql:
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
        micros, has_zone = formatted_time_sql(staging, source, cell, time_format)
        conditions["formatted"] = f"{micros} IS NOT NULL"
        readers["formatted"] = TimeSql(micros, str(not has_zone))
    # One of several files may need no format. A format of digits alone must fit, though.
    if not re.fullmatch(r"(%.)+", time_format or ""):
        conditions["number"] = f"regexp_full_match({cell}, '{time_spellings.NUMBER}')"
    conditions["zoned"] = f"regexp_full_match({cell}, '{ZONED_ISO}')"
    conditions["local"] = f"regexp_full_match({cell}, '{LOCAL_ISO}')"
    conditions["zone apart"] = f"regexp_full_match({cell}, '{ISO_AND_ZONE}')"
    conditions["other"] = f"{cell} IS NOT NULL"

    kinds = _kinds_present(staging, source, conditions)
    if not kinds:
        return TimeSql("NULL::BIGINT", "false")

    def is_of_kind(wanted: str) -> str:
        return _first_of([(conditions[kind], str(kind == wanted)) for kind in kinds])

    if "number" in kinds:
        readers["number"] = _number_sql(staging, source, cell)
    if "zone apart" in kinds:
        readers["zone apart"] = _zone_apart_sql(staging, source, cell, is_of_kind("zone apart"))
    if "other" in kinds:
        rows = is_of_kind("other")
        spelled = spelled_time_sql(staging, source, cell, rows, reorder=time_format is None)
        readers["other"] = TimeSql(*spelled)
    return TimeSql(
        _first_of([(conditions[kind], readers[kind].micros) for kind in kinds]),
        _first_of([(conditions[kind], readers[kind].lacks_zone) for kind in kinds]),
    )


def is_time_of_day(staging: StagingDatabase, source: RawTable, cell: str) -> bool:
    """Whether a column holds times of day, without dates."""
    share = f"avg(regexp_full_match({cell}, '{TIME_OF_DAY_PATTERN}')::INTEGER)"
    return bool(staging.fetch_one(f"SELECT {share} > 0.5 FROM {source.table}")[0])


def has_only_dates(staging: StagingDatabase, source: RawTable, cell: str, time: TimeSql) -> bool:
    """Whether every readable time is a midnight, in UTC or in the zone that it is written with."""
    return not staging.fetch_all(
        f"SELECT 1 FROM (SELECT {cell} AS text, {time.micros} AS time FROM {source.table}) "
        f"WHERE CASE WHEN time % {DAY} <> 0 THEN time >= {MIN_EVENT_TIME} AND time < {MAX_EVENT_TIME} "
        f"AND NOT regexp_matches(text, '{MIDNIGHT}') END LIMIT 1"
    )


def _kinds_present(
    staging: StagingDatabase, source: RawTable, conditions: dict[str, str]
) -> list[str]:
    """The kinds whose condition is the first that some row meets, in the order given."""
    cases = (f"WHEN {condition} THEN {n}" for n, condition in enumerate(conditions.values()))
    rows = staging.fetch_all(f"SELECT DISTINCT CASE {' '.join(cases)} END FROM {source.table}")
    return [kind for n, kind in enumerate(conditions) if (n,) in rows]


def _first_of(cases: list[tuple[str, str]]) -> str:
    """SQL for the value of the first condition that holds, given that one of them does."""
    *others, (_, last_value) = cases
    branches = " ".join(f"WHEN {condition} THEN {value}" for condition, value in others)
    return f"CASE {branches} ELSE {last_value} END" if others else f"({last_value})"


def _number_sql(staging: StagingDatabase, source: RawTable, cell: str) -> TimeSql:
    """Read digits such as 20190616 if the column's middle number is such, or else epoch times."""
    whole = f"try_cast({cell} AS BIGINT)"
    (middle,) = staging.fetch_one(f"SELECT quantile_disc({whole}, 0.5) FROM {source.table}")
    digits = str(middle or 0)
    if len(digits) in COMPACT_FORMATS and re.match(time_spellings.COMPACT_YEAR, digits):
        parsed = f"epoch_us(try_strptime({whole}::VARCHAR, '{COMPACT_FORMATS[len(digits)]}'))"
        fits = f"length({whole}::VARCHAR) = {len(digits)}"
        return TimeSql(f"CASE WHEN {fits} THEN {parsed} END", "true")
    text = f"replace({cell}, ',', '.')"
    # A double holds today's time to a quarter of a microsecond.
    number = f"try_cast({text} AS DOUBLE)"
    micros = f"""CASE
        WHEN abs({number}) < {time_spellings.MIN_EPOCH_MILLISECONDS}
            THEN try_cast({number} * {SECOND} AS BIGINT)
        WHEN abs({number}) < {time_spellings.MIN_EPOCH_MICROSECONDS} THEN try_cast({number} * 1000 AS BIGINT)
        WHEN abs({number}) < {time_spellings.MIN_EPOCH_NANOSECONDS} THEN try_cast({number} AS BIGINT)
        ELSE try_cast({text} AS BIGINT) // 1000 END"""
    return TimeSql(micros, "false")


def _zone_apart_sql(
    staging: StagingDatabase, source: RawTable, cell: str, condition: str
) -> TimeSql:
    """Read ISO times with a space before their zone, at less cost than `spelled_sql` would."""
    # The date and the character after it are 11 long.
    space = f"(11 + instr({cell}[12:], ' '))"
    local = f"try_cast({cell}[:{space} - 1] AS TIMESTAMP)"
    zone = f"{cell}[{space} + 1:]"
    zones = find_zones(staging, source, cell, zone, condition)
    return TimeSql(zoned_time_sql(staging, local, zone, zones), "false")
