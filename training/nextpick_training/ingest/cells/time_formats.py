"""Reads times by the strftime format of `--time-format`, and suggests such formats."""

import re

import duckdb

from nextpick.data.time_spellings import SHORT_DATE, UP_TO_ZONE
from nextpick.data.time_zones import is_zone
from nextpick.errors import InputError
from nextpick_training.ingest.cells.time_zones import find_zones, zoned_time_sql
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.staging import StagingDatabase

DIRECTIVE = re.compile(r"(%-?.)")
DIRECTIVE_PATTERNS = {
    **dict.fromkeys(("%a", "%A", "%b", "%B", "%h", "%p"), "[A-Za-z]+"),
    **dict.fromkeys(("%c", "%x", "%X"), r"[-\d: ]*\d"),
    "%z": r"[-+][\d:]+",
    "%%": "%",
}
"""What each directive matches, if not just digits."""

ZONE_MARK = "@"
"""Replaces the zone's name in both the format and the text, so that DuckDB passes over it."""


def formatted_time_sql(
    staging: StagingDatabase, raw: RawTable, column: str, time_format: str
) -> tuple[str, bool]:
    """Return SQL for the microseconds of the cells that fit a format, and whether it has a zone."""
    parts = _split_format(time_format)
    has_zone_name = "%Z" in parts
    has_offset = "%z" in parts
    marked_format = "".join(ZONE_MARK if part == "%Z" else part for part in parts)
    format_sql = staging.define_constant("$text", text=marked_format)
    _check_format(staging, format_sql, time_format)

    # No-break spaces count as plain ones.
    text = f"replace(replace({column}, '\xa0', ' '), '\u202f', ' ')"
    if not has_zone_name:
        return f"epoch_us(try_strptime({text}, {format_sql}))", has_offset

    pattern = staging.define_constant("$text", text=_zone_name_pattern(parts))
    marked_text = rf"regexp_replace({text}, {pattern}, '\1{ZONE_MARK}\3')"
    parsed = f"try_strptime({marked_text}, {format_sql})"
    if has_offset:
        # The offset says all that the name could.
        return f"epoch_us({parsed})", True
    zone = f"regexp_extract({text}, {pattern}, 2)"
    zones = find_zones(staging, raw, column, zone, condition="true")
    return zoned_time_sql(staging, parsed, zone, zones), True


def suggest_time_format(example: str, first: str, second: str) -> str:
    """Return the strftime format of an example such as `Fri 05/07/24 12:00 CET`.

    `first` and `second` are the directives for the date's first two numbers, `%d` and `%m`.
    """
    up_to_zone = re.match(UP_TO_ZONE, example)
    local_time = up_to_zone[0] if up_to_zone else example
    zone_format = re.sub(r"\S.*", "%Z", example.removeprefix(local_time))

    date_anywhere = SHORT_DATE.removeprefix("^")
    weekday, _, separator, _, year, clock = re.split(
        date_anywhere, local_time, maxsplit=1, flags=re.ASCII
    )
    weekday_format = re.sub("[A-Za-z]+", _weekday_directive, weekday)
    year_format = "%Y" if len(year) == len("2024") else "%y"
    date_format = separator.join([first, second, year_format])
    return weekday_format + date_format + _time_of_day_format(clock) + zone_format


def _weekday_directive(weekday: re.Match[str]) -> str:
    return "%a" if len(weekday[0]) == len("Mon") else "%A"


def _time_of_day_format(clock: str) -> str:
    hour = "%I" if re.search("(?i)[ap]m", clock) else "%H"
    directives = {r"\d+:\d+": f"{hour}:%M", r":\d+": ":%S", r"\.\d+": ".%f", "(?i)[ap]m": "%p"}
    for pattern, directive in directives.items():
        clock = re.sub(pattern, directive, clock, count=1)
    return clock


def _check_format(staging: StagingDatabase, format_sql: str, time_format: str) -> None:
    try:
        staging.execute(f"SELECT try_strptime('', {format_sql})")
    except duckdb.Error as error:
        raise InputError(
            f"--time-format {time_format!r} is not a strftime format. "
            "Write it like '%d/%m/%Y %H:%M'."
        ) from error


def _split_format(time_format: str) -> list[str]:
    """Split a format into its directives and the literal texts between them.

    A zone that is spelled out, as in `%H:%M CET`, becomes `%Z`. Otherwise it would be read as UTC.
    """
    expanded = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    with_plain_spaces = re.sub("[\xa0\u202f]", " ", expanded)
    parts = DIRECTIVE.split(with_plain_spaces)
    if "%Z" in parts or "%z" in parts:
        return parts
    for index, part in enumerate(parts):
        word = part.strip(" ,()[]")
        # A zone follows the minutes. The end of `%Y-%m-01` is no offset.
        if is_zone(word) and "%M" in parts[:index]:
            before, _, after = part.partition(word)
            return [*parts[:index], before, "%Z", after, *parts[index + 1 :]]
    return parts


def _zone_name_pattern(parts: list[str]) -> str:
    """Build a pattern with three groups: the text before the zone, the zone, and the rest."""
    zone_index = parts.index("%Z")
    before = "".join(_part_pattern(part) for part in parts[:zone_index])
    after = "".join(_part_pattern(part) for part in parts[zone_index + 1 :])
    return rf"^(\s*{before})([-+A-Za-z].*?)({after}\s*)$"


def _part_pattern(part: str) -> str:
    """Return a regular expression for what one of a format's parts matches."""
    if DIRECTIVE.fullmatch(part):
        return DIRECTIVE_PATTERNS.get(part, r"\d+")
    words = re.split(" +", part)
    return r"\s+".join(re.escape(word) for word in words)
