"""Recognises and parses a column of dates."""

import re
from collections.abc import Collection

from nextpick.data.dates import format_date
from nextpick.errors import InputError
from nextpick_training.ingest.cells.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.cells.times import build_time_sql
from nextpick_training.ingest.raw_table import RawTable, sql_column_name
from nextpick_training.ingest.staging import StagingDatabase

MAX_TIME = 253_402_300_799_999_999
"""The end of the year 9999, which many exports write for "no end"."""

MIN_TIME = -MAX_TIME // 5
"""A time in the fourth century, before which a value counts as unreadable."""

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_START = re.compile(
    r"([a-z]{3,9},? )?"  # A weekday may come first.
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?(?![-/.]?\d)|\d\d?[-/.]\d\d?[-/.]\d{4}\b|\d\d?/\d\d?/\d\d\b"
    rf"|\d\d?[ -]{MONTH}[ -]\d{{4}}|{MONTH} \d\d?,? .*\d{{4}})",
    re.IGNORECASE,
)
"""Matches the usual dates. It leaves out `1.2.10` and `10-12-14`, which are as often codes."""

NO_DATE = re.compile(r"(0000-00-00|0001-01-01)([ T]00:00.*)?")
"""What MySQL and .NET write for a missing date."""

DATE_NAME = re.compile(r"(?i)(?<![a-z])date|(released|published|created|added)([_ ](at|on))?$")
SPREADSHEET_DAYS = (18_264, 73_051)
"""The numbers that a spreadsheet gives the first days of 1950 and of 2100."""


def look_like_day_numbers(name: str, numbers: Collection[float]) -> bool:
    """Say whether a column of numbers is named for dates, and holds a spreadsheet's days."""
    first, last = SPREADSHEET_DAYS
    return bool(DATE_NAME.search(name)) and all(first <= number <= last for number in numbers)


def is_missing_date(text: str) -> bool:
    """Say whether a text is a placeholder that stands for no date."""
    return text.lower() in MISSING_VALUE_WORDS or bool(NO_DATE.fullmatch(text))


def look_like_dates(texts: Collection[str]) -> bool:
    """Say whether most of a column's distinct texts start as dates do."""
    filled = [text for text in texts if not is_missing_date(text)]
    return sum(bool(DATE_START.match(text)) for text in filled) > len(filled) / 2


def parse_dates(
    staging: StagingDatabase, raw: RawTable, index: int, time_format: str | None
) -> dict[str, str]:
    """Map each text of a column that is a date to its standard text."""
    times = parse_times(staging, raw, index, time_format)
    return {text: format_date(time, text) for text, time in times.items()}


def parse_times(
    staging: StagingDatabase, raw: RawTable, index: int, time_format: str | None
) -> dict[str, int]:
    """Map each text of a column that is a time to its microseconds since 1970.

    `time_format` may have been given for the events. A column that it does not fit is read by the
    format's date alone, or else without a format. Ambiguous dates raise an `InputError`.
    """
    formats = [time_format]
    if time_format is not None:
        date_format = re.split(r"[ ,T]*%-?[HIT]", time_format)[0]
        formats += [date_format or time_format, None]
    column = sql_column_name(index)
    (text_count,) = staging.fetch_one(f"SELECT count(DISTINCT {column}) FROM {raw.sql_name}")
    best: dict[str, int] = {}
    for candidate in dict.fromkeys(formats):
        try:
            micros = build_time_sql(staging, raw, column, candidate).micros
        except InputError:
            if not best:
                raise
            break
        times = f"SELECT DISTINCT {column}, {micros} AS time FROM {raw.sql_name}"
        rows = staging.fetch_all(f"FROM ({times}) WHERE time BETWEEN {MIN_TIME} AND {MAX_TIME}")
        best = max(best, dict(rows), key=len)
        if len(best) > text_count / 2:
            break
    return best
