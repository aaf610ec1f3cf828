"""The strftime formats of `--time-format`: reading by one, and suggesting one."""

import re

import duckdb

from nextpick.data.time_spellings import SHORT_DATE, UP_TO_ZONE
from nextpick.data.time_zones import is_zone
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.time_zones import find_zones, zoned_time_sql

DIRECTIVE = re.compile(r"(%-?.)")
DIRECTIVE_PATTERNS = {
    **dict.fromkeys(("%a", "%A", "%b", "%B", "%h", "%p"), "[A-Za-z]+"),
    **dict.fromkeys(("%c", "%x", "%X"), r"[-\d: ]*\d"),
    "%z": r"[-+][\d:]+",
    "%%": "%",
}
"""What each directive matches, if not just digits."""

ZONE_MARK = "@"
"""Takes the place of the zone in both the format and the text, so that DuckDB passes over it."""


def formatted_time_sql(
    staging: StagingDatabase, source: RawTable, cell: str, time_format: str
) -> tuple[str, bool]:
    """SQL for the microseconds of the cells that fit a format, and whether it has a zone."""
    parts = _parts(time_format)
    text = f"replace(replace({cell}, '\xa0', ' '), '\u202f', ' ')"
    marked = [ZONE_MARK if part == "%Z" else part for part in parts]
    strptime_format = staging.define_constant("$text", text="".join(marked))
    try:
        staging.fetch_all(f"SELECT try_strptime('', {strptime_format})")
    except duckdb.Error as error:
        raise InputError(
            f"--time-format {time_format!r} is not a strftime format. "
            "Write it like '%d/%m/%Y %H:%M'."
        ) from error
    if "%Z" not in parts:
        return f"epoch_us(try_strptime({text}, {strptime_format}))", "%z" in parts
    place = parts.index("%Z")
    before = "".join(map(_pattern_of, parts[:place]))
    after = "".join(map(_pattern_of, parts[place + 1 :]))
    pattern = staging.define_constant("$text", text=rf"^(\s*{before})([-+A-Za-z].*?)({after}\s*)$")
    without_zone = rf"regexp_replace({text}, {pattern}, '\1{ZONE_MARK}\3')"
    parsed = f"try_strptime({without_zone}, {strptime_format})"
    if "%z" in parts:
        # The offset says all that the name could.
        return f"epoch_us({parsed})", True
    zone = f"regexp_extract({text}, {pattern}, 2)"
    zones = find_zones(staging, source, cell, zone, "true")
    return zoned_time_sql(staging, parsed, zone, zones), True


def suggest_time_format(example: str, first: str, second: str) -> str:
    """The strftime format of a short date and of the time and zone that follow it."""
    found = re.match(UP_TO_ZONE, example)
    local = found[0] if found else example
    zone = re.sub(r"\S.*", "%Z", example.removeprefix(local))
    anywhere = SHORT_DATE.removeprefix("^")
    weekday, _, mark, _, year, rest = re.split(anywhere, local, maxsplit=1, flags=re.ASCII)
    weekday = re.sub("[A-Za-z]+", lambda name: "%a" if len(name[0]) == 3 else "%A", weekday)
    hour = "%I" if re.search("(?i)[ap]m", rest) else "%H"
    parts = {r"\d+:\d+": f"{hour}:%M", r":\d+": ":%S", r"\.\d+": ".%f", "(?i)[ap]m": "%p"}
    for pattern, directive in parts.items():
        rest = re.sub(pattern, directive, rest, count=1)
    date = mark.join([first, second, "%Y" if len(year) == 4 else "%y"])
    return weekday + date + rest + zone


def _parts(time_format: str) -> list[str]:
    """A format's directives and the texts between them.

    A zone that is spelled out, as in `%H:%M CET`, becomes `%Z`. Otherwise it would be read as UTC.
    """
    spelled_out = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    parts = DIRECTIVE.split(re.sub("[\xa0\u202f]", " ", spelled_out))
    if "%Z" in parts or "%z" in parts:
        return parts
    for place, part in enumerate(parts):
        word = part.strip(" ,()[]")
        # The end of `%Y-%m-01` is no offset.
        if is_zone(word) and "%M" in parts[:place]:
            before, _, after = part.partition(word)
            return [*parts[:place], before, "%Z", after, *parts[place + 1 :]]
    return parts


def _pattern_of(part: str) -> str:
    """A regular expression for one of a format's parts."""
    if DIRECTIVE.fullmatch(part):
        return DIRECTIVE_PATTERNS.get(part, r"\d+")
    return r"\s+".join(map(re.escape, re.split(" +", part)))
