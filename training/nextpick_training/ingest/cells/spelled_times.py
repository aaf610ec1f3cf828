"""Builds SQL for spelled-out times: with a month's name, the day or month first, or AM and PM."""

from nextpick.data.time_spellings import REWRITES, SHORT_DATE, UP_TO_ZONE
from nextpick.errors import InputError
from nextpick_training.ingest.cells.time_formats import suggest_time_format
from nextpick_training.ingest.cells.time_zones import ZoneMeanings, find_zones, zoned_time_sql
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase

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

DAY_FIRST_TO_ISO = r"\4-\3-\1"
MONTH_FIRST_TO_ISO = r"\4-\1-\3"
"""Replacements for SHORT_DATE, whose groups are a number, a separator, a number and the year."""


def spelled_time_sql(
    staging: StagingDatabase, raw: RawTable, column: str, condition: str, *, infer_date_order: bool
) -> tuple[str, str]:
    """Return SQL for a time's microseconds, and SQL that is true if it lacks a zone.

    The SQL is fit only for the rows that meet `condition`. With `infer_date_order`, dates such as
    25/12/2024 are read too, provided that the column proves which number is the day.

    Each step is costly, so only those that some row needs are taken. That is decided on the
    cells' shapes, in which every digit is a 1. Shapes are few, and are valid times themselves.
    """
    shapes = staging.create_table(
        f"SELECT DISTINCT translate({column}, '023456789', '111111111') AS {column} "
        f"FROM {raw.sql_name} WHERE {condition}"
    )

    def any_shape(predicate: str) -> bool:
        return staging.has_row(shapes, predicate)

    text = column
    for pattern, replacement in REWRITES:
        if any_shape(f"regexp_matches({text}, '{pattern}')"):
            text = f"regexp_replace({text}, '{pattern}', '{replacement}', 'g')"

    # A text without a time of day has no zone.
    before_zone = f"{UP_TO_ZONE}|^.*"
    zone = f"trim(regexp_replace({text}, '{before_zone}', ''))"
    zones: ZoneMeanings = {}
    if any_shape(f"{zone} <> ''"):
        zones = find_zones(staging, raw, column, zone, condition)
    local_text = f"regexp_extract({text}, '{before_zone}')" if zones else text

    if infer_date_order and any_shape(f"regexp_matches({text}, '{SHORT_DATE}')"):
        to_iso_order = _infer_date_order(staging, raw, column, text, condition)
        local_text = f"regexp_replace({local_text}, '{SHORT_DATE}', '{to_iso_order}')"

    formats = [
        time_format
        for time_format in DATETIME_FORMATS
        if any_shape(f"try_strptime({local_text}, '{time_format}') NOT NULL")
    ]
    # `try_strptime` needs at least one format, even if none fits.
    by_format = f"try_strptime({local_text}, {formats or DATETIME_FORMATS[:1]})"
    is_end_of_day = f"regexp_full_match({local_text}, '{END_OF_DAY}')"
    by_cast = f"if({is_end_of_day}, try_cast({local_text} AS TIMESTAMP), NULL)"
    local_time = f"coalesce({by_format}, {by_cast})"
    if not zones:
        return f"epoch_us({local_time})", "true"
    return zoned_time_sql(staging, local_time, zone, zones), f"{zone} = ''"


def _infer_date_order(
    staging: StagingDatabase, raw: RawTable, column: str, text: str, condition: str
) -> str:
    """Return the replacement that puts dates such as 25/12/2024 into ISO order.

    A number over 12 proves which is the day. If there is no such proof, or there is proof of both
    orders, or a year has only two digits, this raises an `InputError` that suggests formats.
    """
    dates = (
        f"SELECT regexp_extract({text}, '{SHORT_DATE}') AS date, min(rowid) AS position "
        f"FROM {raw.sql_name} WHERE {condition} GROUP BY date HAVING date <> ''"
    )
    first_number = f"regexp_extract(date, '{SHORT_DATE}', 1)::INTEGER"
    second_number = f"regexp_extract(date, '{SHORT_DATE}', 3)::INTEGER"
    year = f"regexp_extract(date, '{SHORT_DATE}', 4)"
    first_position, is_day_first, is_month_first, has_full_years = staging.fetch_one(
        f"""
        SELECT
            min(position),
            bool_or({first_number} BETWEEN 13 AND 31),
            bool_or({second_number} BETWEEN 13 AND 31),
            bool_and(length({year}) = 4)
        FROM ({dates})
        """
    )
    if has_full_years and is_day_first != is_month_first:
        return DAY_FIRST_TO_ISO if is_day_first else MONTH_FIRST_TO_ISO

    (cell,) = staging.fetch_one(
        f"SELECT {column} FROM {raw.sql_name} WHERE rowid = {first_position}"
    )
    example = " ".join(cell.split())[:MAX_EXAMPLE_LENGTH]
    day_first_format = suggest_time_format(example, first="%d", second="%m")
    month_first_format = suggest_time_format(example, first="%m", second="%d")
    raise InputError(
        f"{raw.source_name}: a date such as {quote_value(example)} could be day-first or "
        f"month-first. Say which with --time-format '{day_first_format}' "
        f"or --time-format '{month_first_format}'."
    )
