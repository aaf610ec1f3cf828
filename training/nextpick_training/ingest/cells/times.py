"""Builds the SQL that turns a column of text into times, as microseconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from nextpick.data.events import DAY, SECOND, to_micros
from nextpick.data.time_spellings import (
    COMPACT_YEAR,
    ISO_CLOCK,
    ISO_DATE,
    MIN_EPOCH_MICROSECONDS,
    MIN_EPOCH_MILLISECONDS,
    MIN_EPOCH_NANOSECONDS,
    NUMBER,
)
from nextpick_training.ingest.cells.spelled_times import spelled_time_sql
from nextpick_training.ingest.cells.time_formats import formatted_time_sql
from nextpick_training.ingest.cells.time_zones import find_zones, zoned_time_sql
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.staging import StagingDatabase

# A time outside this range is a placeholder, such as 9999-12-31, or a misreading.
MIN_EVENT_TIME = to_micros(datetime(1900, 1, 1, tzinfo=UTC))
MAX_EVENT_TIME = to_micros(datetime(2200, 1, 1, tzinfo=UTC))

ZONED_ISO = rf"{ISO_DATE}{ISO_CLOCK}(Z| UTC|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)"
LOCAL_ISO = rf"{ISO_DATE}({ISO_CLOCK})?"
ISO_THEN_ZONE = rf"{ISO_DATE}{ISO_CLOCK} [-+A-Za-z][-+:/\w]{{2,}}"
TIME_OF_DAY_PATTERN = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?[-+A-Za-z].*)?"
MIDNIGHT = r"^[^:]*[T ](0?0:00(:00(\.0+)?)?( ?[-+A-Za-z]|$)|12:00(:00)? ?[Aa][Mm]\b)"
COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The formats of times that are written as digits alone, by their number of digits."""

EPOCH_SECONDS_FORMAT = "%s"


@dataclass(frozen=True)
class TimeSql:
    """The SQL expressions that read a column of times."""

    micros: str
    """Gives microseconds since 1970, or NULL where the time is unreadable."""
    lacks_zone: str
    """Is true where the time is written without a zone, and so is read as UTC."""


def build_time_sql(
    staging: StagingDatabase, raw: RawTable, column: str, time_format: str | None
) -> TimeSql:
    """Build SQL that reads each cell of a column in the first notation that it fits.

    The notations are, in order: the user's `time_format`, a number, ISO 8601 with an offset, ISO
    8601 without a zone, ISO 8601 followed by a space and a zone, and spelled-out times. Most
    columns use one notation, so the SQL leaves out those that no cell has.
    """
    if time_format == EPOCH_SECONDS_FORMAT:
        # Numbers are read as epoch times without any format.
        time_format = None

    # For each notation, SQL that tells whether a cell fits it, and SQL that reads such a cell.
    conditions = {}
    readers = {
        "zoned ISO": TimeSql(f"epoch_us(try_cast({column} AS TIMESTAMPTZ))", lacks_zone="false"),
        "local ISO": TimeSql(f"epoch_us(try_cast({column} AS TIMESTAMP))", lacks_zone="true"),
    }
    if time_format is not None:
        micros, has_zone = formatted_time_sql(staging, raw, column, time_format)
        conditions["formatted"] = f"{micros} IS NOT NULL"
        readers["formatted"] = TimeSql(micros, lacks_zone="false" if has_zone else "true")
    # One of several files may need no format, so the other notations still apply. But a number
    # that does not fit a format of digits alone, such as %Y%m%d, must not pass for an epoch time.
    format_is_only_directives = re.fullmatch(r"(%.)+", time_format or "")
    if not format_is_only_directives:
        conditions["number"] = f"regexp_full_match({column}, '{NUMBER}')"
    conditions["zoned ISO"] = f"regexp_full_match({column}, '{ZONED_ISO}')"
    conditions["local ISO"] = f"regexp_full_match({column}, '{LOCAL_ISO}')"
    conditions["ISO then zone"] = f"regexp_full_match({column}, '{ISO_THEN_ZONE}')"
    conditions["spelled"] = f"{column} IS NOT NULL"

    notations = _find_notations(staging, raw, conditions)
    if not notations:
        return TimeSql("NULL::BIGINT", lacks_zone="false")

    def is_read_as(wanted: str) -> str:
        return _case_sql([(conditions[name], str(name == wanted)) for name in notations])

    # These readers are built only if needed, because building them queries the table.
    if "number" in notations:
        readers["number"] = _number_sql(staging, raw, column)
    if "ISO then zone" in notations:
        condition = is_read_as("ISO then zone")
        readers["ISO then zone"] = _iso_then_zone_sql(staging, raw, column, condition)
    if "spelled" in notations:
        micros, lacks_zone = spelled_time_sql(
            staging, raw, column, is_read_as("spelled"), infer_date_order=time_format is None
        )
        readers["spelled"] = TimeSql(micros, lacks_zone)

    return TimeSql(
        micros=_case_sql([(conditions[name], readers[name].micros) for name in notations]),
        lacks_zone=_case_sql([(conditions[name], readers[name].lacks_zone) for name in notations]),
    )


def is_time_of_day(staging: StagingDatabase, raw: RawTable, column: str) -> bool:
    """Tell whether most of a column's cells are times of day, without a date."""
    share = f"avg(regexp_full_match({column}, '{TIME_OF_DAY_PATTERN}')::INTEGER)"
    (is_majority,) = staging.fetch_one(f"SELECT {share} > 0.5 FROM {raw.sql_name}")
    return bool(is_majority)


def has_only_dates(staging: StagingDatabase, raw: RawTable, column: str, time: TimeSql) -> bool:
    """Tell whether every readable time is a midnight, in UTC or in the zone it is written with."""
    # The CASE keeps the costly pattern from being tried on times that are midnight in UTC.
    counterexamples = staging.fetch_all(
        f"""
        SELECT 1 FROM (SELECT {column} AS text, {time.micros} AS time FROM {raw.sql_name})
        WHERE CASE WHEN time % {DAY} <> 0 THEN
            time >= {MIN_EVENT_TIME} AND time < {MAX_EVENT_TIME}
            AND NOT regexp_matches(text, '{MIDNIGHT}')
        END
        LIMIT 1
        """
    )
    return not counterexamples


def _find_notations(
    staging: StagingDatabase, raw: RawTable, conditions: dict[str, str]
) -> list[str]:
    """Return the notations whose condition is the first that some row meets, in the given order."""
    branches = " ".join(
        f"WHEN {condition} THEN {index}" for index, condition in enumerate(conditions.values())
    )
    rows = staging.fetch_all(f"SELECT DISTINCT CASE {branches} END FROM {raw.sql_name}")
    used_indices = {index for (index,) in rows}
    return [name for index, name in enumerate(conditions) if index in used_indices]


def _case_sql(cases: list[tuple[str, str]]) -> str:
    """Return SQL for the value of the first (condition, value) pair whose condition holds.

    One of them is taken to hold, so the last condition is not tested.
    """
    *earlier_cases, (_, last_value) = cases
    if not earlier_cases:
        return f"({last_value})"
    branches = " ".join(f"WHEN {condition} THEN {value}" for condition, value in earlier_cases)
    return f"CASE {branches} ELSE {last_value} END"


def _number_sql(staging: StagingDatabase, raw: RawTable, column: str) -> TimeSql:
    """Read numbers as dates such as 20190616 if the column's median is one, or as epoch times."""
    integer = f"try_cast({column} AS BIGINT)"
    (median,) = staging.fetch_one(f"SELECT quantile_disc({integer}, 0.5) FROM {raw.sql_name}")
    digits = str(median or 0)
    compact_format = COMPACT_FORMATS.get(len(digits))
    if compact_format is None or not re.match(COMPACT_YEAR, digits):
        return _epoch_sql(column)
    has_same_length = f"length({integer}::VARCHAR) = {len(digits)}"
    micros = f"epoch_us(try_strptime({integer}::VARCHAR, '{compact_format}'))"
    return TimeSql(f"CASE WHEN {has_same_length} THEN {micros} END", lacks_zone="true")


def _epoch_sql(column: str) -> TimeSql:
    """Read each number as seconds, milliseconds, microseconds or nanoseconds, by its size."""
    text = f"replace({column}, ',', '.')"
    # A double holds today's time to a quarter of a microsecond.
    number = f"try_cast({text} AS DOUBLE)"
    micros = f"""CASE
        WHEN abs({number}) < {MIN_EPOCH_MILLISECONDS} THEN try_cast({number} * {SECOND} AS BIGINT)
        WHEN abs({number}) < {MIN_EPOCH_MICROSECONDS} THEN try_cast({number} * 1000 AS BIGINT)
        WHEN abs({number}) < {MIN_EPOCH_NANOSECONDS} THEN try_cast({number} AS BIGINT)
        ELSE try_cast({text} AS BIGINT) // 1000 END"""
    return TimeSql(micros, lacks_zone="false")


def _iso_then_zone_sql(
    staging: StagingDatabase, raw: RawTable, column: str, condition: str
) -> TimeSql:
    """Read ISO times with a space before their zone, at less cost than `spelled_time_sql` would."""
    date_length = len("2024-01-05T")
    space_position = f"({date_length} + instr({column}[{date_length + 1}:], ' '))"
    local_time = f"try_cast({column}[:{space_position} - 1] AS TIMESTAMP)"
    zone = f"{column}[{space_position} + 1:]"
    zones = find_zones(staging, raw, column, zone, condition)
    return TimeSql(zoned_time_sql(staging, local_time, zone, zones), lacks_zone="false")
