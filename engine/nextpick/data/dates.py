"""The values of date attributes.

A date is kept as ISO 8601 text: a day such as `2024-01-05`, or a time in UTC such as
`2024-01-05T09:00:00Z`. It is compared as microseconds since 1970, and a day counts as its start.
"""

import re
from collections.abc import Iterable
from datetime import datetime

import numpy as np

from nextpick.data.arrays import Ints
from nextpick.data.events import DAY, to_iso, to_micros
from nextpick.data.time_parsing import NUMBER, parse_timestamp

YEAR_OR_MONTH = re.compile(r"\d{4}(-(0[1-9]|1[0-2]))?", re.ASCII)


def format_date(micros: int, written_as: str) -> str:
    """Return a date's standard text. It is a day if it was written without a time of day."""
    text = to_iso(micros)
    is_day = micros % DAY == 0 and ":" not in written_as
    return text.partition("T")[0] if is_day else text


def standardise_date(text: str) -> str | None:
    """Return the standard text of a date, or None if the text is no date or is ambiguous."""
    if NUMBER.fullmatch(text):
        return None
    try:
        parsed = parse_timestamp(text)
        moment = parsed if isinstance(parsed, datetime) else datetime.fromisoformat(parsed)
        return format_date(to_micros(moment), text)
    except (ValueError, TypeError, OverflowError):
        return None


def dates_to_micros(dates: Iterable[str]) -> Ints:
    """Convert standard texts to microseconds since 1970."""
    return np.array([date.removesuffix("Z") for date in dates], "datetime64[us]").astype(np.int64)


def parse_period(text: str) -> tuple[int, int] | None:
    """Return the first and the last microsecond of a year, a month, a day or a time, or None."""
    standard = text if YEAR_OR_MONTH.fullmatch(text) else standardise_date(text)
    if standard is None:
        return None
    if "T" in standard:
        (moment,) = dates_to_micros([standard]).tolist()
        return moment, moment
    # NumPy takes the unit from the text, so adding 1 gives the next year, month or day.
    period = np.datetime64(standard)
    start, next_start = dates_to_micros([standard, str(period + 1)]).tolist()
    return start, next_start - 1
