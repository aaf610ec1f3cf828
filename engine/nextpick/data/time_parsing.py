"""Parses one time that a caller sent, in the same way as the file reader would."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from nextpick.data import time_spellings
from nextpick.data.events import EPOCH
from nextpick.data.time_zones import parse_zone

MAX_TIME_TEXT_LENGTH = 200
COMMON_ISO_PATTERN = re.compile(
    rf"{time_spellings.ISO_DATE}(?:{time_spellings.ISO_CLOCK}(?:Z|[-+][01]\d:[0-5]\d)?)?", re.ASCII
)
COMMON_EPOCH_PATTERN = re.compile(r"(?:\d{10}|\d{13})(?:\.\d+)?")
NUMBER = re.compile(time_spellings.NUMBER, re.ASCII)
COMPACT_DATE = re.compile(
    rf"({time_spellings.COMPACT_YEAR})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(?:\.0+)?", re.ASCII
)
REWRITES = [(re.compile(pattern, re.ASCII), new) for pattern, new in time_spellings.REWRITES]
UP_TO_ZONE = re.compile(time_spellings.UP_TO_ZONE, re.ASCII)
SHORT_DATE = re.compile(time_spellings.SHORT_DATE, re.ASCII)

TIME_OF_DAY = (
    r"(?: (?P<hour>\d\d?):(?P<minute>[0-5]?\d)(?::(?P<second>[0-5]?\d(?:\.\d+)?))?"
    r"(?: (?P<half>am|pm))?)?"
)
LOCAL_TIME_PATTERNS = [
    re.compile(day + TIME_OF_DAY, re.ASCII)
    for day in (
        r"(?P<year>\d{4})-(?P<month>\d\d?)-(?P<day>\d\d?)",
        r"(?P<day>\d\d?)[ -](?P<month>[a-z]+)[ -](?P<year>\d{4})",
        r"(?P<month>[a-z]+) (?P<day>\d\d?) (?P<year>\d{4})",
    )
]
# `strptime` would follow the locale of the program that imports this package.
MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june", "july",
    "august", "september", "october", "november", "december",
)  # fmt: skip
MONTH_BY_SPELLING = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES, 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
}


def parse_timestamp(value: Any) -> Any:
    """Turn the spellings that pydantic misreads or refuses into what it reads.

    Usual ISO 8601 and epoch times pass unchanged, for speed. So does anything that is no time,
    which pydantic then refuses. An ambiguous zone or date is a ValueError.
    """
    if isinstance(value, str):
        if COMMON_ISO_PATTERN.fullmatch(value):
            return value
    elif not isinstance(value, int | float):
        return value
    text = str(value)
    if COMMON_EPOCH_PATTERN.fullmatch(text) or len(text) > MAX_TIME_TEXT_LENGTH:
        return value
    with suppress(ArithmeticError):
        if NUMBER.fullmatch(text):
            return _from_number(text.replace(",", "."))
        return _from_text(text) or value
    return value


def _from_number(text: str) -> datetime | float:
    """Parse a compact date such as 20190616, or an epoch time whose size gives its unit."""
    compact = COMPACT_DATE.fullmatch(text)
    if compact:
        year, month, day, hour, minute, second = map(int, compact.groups(default="0"))
        return datetime(year, month, day, hour, minute, second)  # noqa: DTZ001
    number = float(text)
    if abs(number) < time_spellings.MIN_EPOCH_MICROSECONDS:
        # Pydantic tells seconds from milliseconds.
        return number
    if abs(number) < time_spellings.MIN_EPOCH_NANOSECONDS:
        return EPOCH + timedelta(microseconds=round(number))
    return EPOCH + timedelta(microseconds=int(Decimal(text) // 1000))


def _from_text(text: str) -> datetime | None:
    """Parse a date, with any time of day and zone. Return None if the text is not one."""
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    match = UP_TO_ZONE.match(text)
    zone_start = match.end() if match else len(text)
    zone_text = text[zone_start:].strip()
    zone = parse_zone(zone_text)
    local_text = _year_first(text[:zone_start])
    local = _parse_local_time(local_text.lower())
    if local is None or not zone_text:
        return local
    if isinstance(zone, timedelta):
        return local.replace(tzinfo=timezone(zone))
    name = _zone_names().get(zone.lower()) if zone else None
    if name is None:
        raise ValueError(
            f"the time zone {zone_text!r} is unknown. "
            "Write an offset such as +01:00, or a name such as Europe/London"
        )
    # Where the clocks change there are two readings. DuckDB takes the later one for files.
    readings = (local.replace(tzinfo=ZoneInfo(name), fold=fold) for fold in (0, 1))
    return max(reading.astimezone(UTC) for reading in readings)


def _year_first(text: str) -> str:
    """Reorder a date such as 25/12/2024, if its numbers show which is the day."""
    match = SHORT_DATE.match(text)
    if not match:
        return text
    first, _, second, year = match.groups()
    month, day = sorted((int(first), int(second)))
    is_ambiguous = len(year) != 4 or month < day <= 12
    if is_ambiguous:
        raise ValueError(f"{match[0]} could be day-first or month-first. Write it as YYYY-MM-DD")
    return f"{year}-{month}-{day}{text[match.end() :]}"


def _parse_local_time(text: str) -> datetime | None:
    """Parse a lower-case date and time of day, without a zone. Return None if it is not one."""
    matches = (pattern.fullmatch(text) for pattern in LOCAL_TIME_PATTERNS)
    match = next(filter(None, matches), None)
    if not match or match["month"] not in MONTH_BY_SPELLING:
        return None
    hour = int(match["hour"] or 0)
    if match["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    time_of_day = timedelta(
        hours=hour, minutes=int(match["minute"] or 0), seconds=float(match["second"] or 0)
    )
    # ISO 8601 allows 24:00 for the end of a day.
    if time_of_day > timedelta(days=1):
        return None
    day = date(int(match["year"]), MONTH_BY_SPELLING[match["month"]], int(match["day"]))
    return datetime.combine(day, time.min) + time_of_day


@cache
def _zone_names() -> dict[str, str]:
    """Map lower-case IANA names to the real ones, except `localtime`, the server's own zone."""
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
