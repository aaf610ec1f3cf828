"""Times with a month's name, with the day or month first, or with AM and PM."""

from nextpick.data.time_spellings import REWRITES, SHORT_DATE, UP_TO_ZONE
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.time_formats import suggest_time_format
from nextpick_training.ingest.time_zones import find_zones, zoned_time_sql

MAX_EXAMPLE_LENGTH = 80
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
TIME_OF_DAY_FORMATS = (
    "",
    " %H:%M:%S",
    " %H:%M",
    " %H:%M:%S.%f",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %I:%M:%S.%f %p",
)
DATETIME_FORMATS = [date + clock for date in DATE_FORMATS for clock in TIME_OF_DAY_FORMATS]
END_OF_DAY = r"\d{4}-\d\d?-\d\d? 24:00(:00(\.0+)?)?"
"""ISO 8601 allows this hour. A cast reads it, and `strptime` does not."""


def spelled_time_sql(
    staging: StagingDatabase, source: RawTable, cell: str, condition: str, *, reorder: bool
) -> tuple[str, str]:
    """SQL for the microseconds of the rows that meet a condition, and for their lack of a zone.

    Each step is costly, so only those that some row needs are taken. That is decided on the
    cells' shapes, in which every digit is a 1. Shapes are few, and are valid times themselves.
    """
    shapes = staging.create_table(
        f"SELECT DISTINCT translate({cell}, '023456789', '111111111') AS {cell} "
        f"FROM {source.table} WHERE {condition}"
    )

    def some_shape(test: str) -> bool:
        return bool(staging.fetch_all(f"SELECT 1 FROM {shapes} WHERE {test} LIMIT 1"))

    text = cell
    for pattern, replacement in REWRITES:
        if some_shape(f"regexp_matches({text}, '{pattern}')"):
            text = f"regexp_replace({text}, '{pattern}', '{replacement}', 'g')"

    # A text without a time of day has no zone.
    before_zone = f"{UP_TO_ZONE}|^.*"
    zone = f"trim(regexp_replace({text}, '{before_zone}', ''))"
    zones = (
        find_zones(staging, source, cell, zone, condition) if some_shape(f"{zone} <> ''") else {}
    )
    local = f"regexp_extract({text}, '{before_zone}')" if zones else text

    if reorder and some_shape(f"regexp_matches({text}, '{SHORT_DATE}')"):
        order = _date_order(staging, source, cell, text, condition)
        local = f"regexp_replace({local}, '{SHORT_DATE}', '{order}')"

    formats = [
        each for each in DATETIME_FORMATS if some_shape(f"try_strptime({local}, '{each}') NOT NULL")
    ]
    parsed = (
        f"coalesce(try_strptime({local}, {formats or DATETIME_FORMATS[:1]}), "
        f"if(regexp_full_match({local}, '{END_OF_DAY}'), try_cast({local} AS TIMESTAMP), NULL))"
    )
    if not zones:
        return f"epoch_us({parsed})", "true"
    return zoned_time_sql(staging, parsed, zone, zones), f"{zone} = ''"


def _date_order(
    staging: StagingDatabase, source: RawTable, cell: str, text: str, condition: str
) -> str:
    """How to reorder dates such as 25/12/2024, if the file proves which number is the day."""
    dates = (
        f"SELECT regexp_extract({text}, '{SHORT_DATE}') AS date, min(rowid) AS position "
        f"FROM {source.table} WHERE {condition} GROUP BY date HAVING date <> ''"
    )
    first, second = (f"regexp_extract(date, '{SHORT_DATE}', {n})::INTEGER" for n in (1, 3))
    position, day_first, month_first, full_years = staging.fetch_one(
        f"SELECT min(position), "
        f"bool_or({first} BETWEEN 13 AND 31), bool_or({second} BETWEEN 13 AND 31), "
        f"bool_and(length(regexp_extract(date, '{SHORT_DATE}', 4)) = 4) FROM ({dates})"
    )
    if day_first == month_first or not full_years:
        (example,) = staging.fetch_one(
            f"SELECT {cell} FROM {source.table} WHERE rowid = {position}"
        )
        example = " ".join(example.split())[:MAX_EXAMPLE_LENGTH]
        raise InputError(
            f"{source.path}: a date such as {quote_value(example)} could be day-first or month-first. "
            f"Say which with --time-format '{suggest_time_format(example, '%d', '%m')}' "
            f"or --time-format '{suggest_time_format(example, '%m', '%d')}'."
        )
    return r"\4-\3-\1" if day_first else r"\4-\1-\3"
