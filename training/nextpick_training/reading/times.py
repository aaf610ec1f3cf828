"""Times, from the text of a cell to microseconds since 1970."""

import re
from datetime import UTC, datetime

import duckdb

from nextpick.data.events import SECOND, to_micros
from nextpick.errors import InputError
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Source, quoted

EARLIEST, LATEST = (to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1900, 2200))
"""Anything outside is a placeholder, such as 9999-12-31, or a misreading."""

NUMBER = r"-?\d+([.,]\d+)?(e\+?\d+)?"
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
SHORT_DATE = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
LONGEST_EXAMPLE = 80
COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
SPELLED_FORMATS = [
    date + clock
    for date in ("%Y-%m-%d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
    for clock in ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
] + ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"]


def time_sql(scratch: Scratch, source: Source, cell: str, time_format: str | None) -> str:
    """The column as microseconds, NULL where it is unreadable."""
    is_number = f"regexp_full_match({cell}, '{NUMBER}')"
    if time_format in (None, "%s"):
        number, text = _number_sql(scratch, source, cell), _year_first(scratch, source, cell)
        return f"CASE WHEN {is_number} THEN {number} ELSE {_text_sql(text)} END"
    # One of several files may need no format. A format of digits alone must fit, though.
    number = "NULL" if re.fullmatch(r"(%.)+", time_format) else _number_sql(scratch, source, cell)
    usual = f"CASE WHEN {is_number} THEN {number} ELSE {_text_sql(cell)} END"
    return f"coalesce({_formatted_sql(scratch, cell, time_format)}, {usual})"


def is_clock(scratch: Scratch, source: Source, cell: str) -> bool:
    """Whether a column holds times of day, without dates."""
    share = f"avg(regexp_full_match({cell}, '{CLOCK}')::INTEGER)"
    return bool(scratch.one(f"SELECT {share} > 0.5 FROM {source.table}")[0])


def _formatted_sql(scratch: Scratch, cell: str, time_format: str) -> str:
    spelled_out = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    try:
        scratch.run(f"SET VARIABLE time_format = {_spaced('$text')}", text=spelled_out)
        scratch.run("SELECT try_strptime('', getvariable('time_format'))")
    except duckdb.Error as error:
        raise InputError(
            f"--time-format {time_format!r} is not a strftime format. "
            "Write it like '%d/%m/%Y %H:%M'."
        ) from error
    return f"epoch_us(try_strptime({_spaced(cell)}, getvariable('time_format')))"


def _number_sql(scratch: Scratch, source: Source, cell: str) -> str:
    (middle,) = scratch.one(f"SELECT median(try_cast({cell} AS BIGINT)) FROM {source.table}")
    digits = str(int(middle or 0))
    if len(digits) in COMPACT_FORMATS and "1900" <= digits[:4] < "2100":
        whole = f"try_cast({cell} AS BIGINT)::VARCHAR"
        parsed = f"epoch_us(try_strptime({whole}, '{COMPACT_FORMATS[len(digits)]}'))"
        return f"CASE WHEN length({whole}) = {len(digits)} THEN {parsed} END"
    text = f"replace({cell}, ',', '.')"
    size = f"abs(try_cast({text} AS DOUBLE))"
    # A double holds today's time to a quarter of a microsecond.
    return f"""try_cast(CASE
        WHEN {size} < 1e11 THEN try_cast({text} AS DOUBLE) * {SECOND}
        WHEN {size} < 1e14 THEN try_cast({text} AS DOUBLE) * 1000
        WHEN {size} < 1e17 THEN try_cast({text} AS DOUBLE)
        ELSE try_cast({text} AS BIGINT) // 1000 END AS BIGINT)"""


def _spaced(text: str) -> str:
    """Browsers and phones put a no-break space before the hour or the AM."""
    return f"replace(replace({text}, '\xa0', ' '), '\u202f', ' ')"


def _text_sql(text: str) -> str:
    dashed = rf"regexp_replace({_spaced(text)}, '^(\d{{4}})[./](\d\d?)[./]', '\1-\2-')"
    tidy = rf"regexp_replace({dashed}, ' ([-+]\d\d:?\d\d)$', '\1')"
    # Unguarded, the cast takes `1/2/24` for the year 1, and `epoch` for a time.
    return rf"""CASE WHEN {text} IS NOT NULL THEN coalesce(
        CASE WHEN regexp_matches({text}, '^\d{{4}}[-/.]') THEN coalesce(
            epoch_us(try_cast({text} AS TIMESTAMPTZ)), epoch_us(try_cast({tidy} AS TIMESTAMPTZ))
        ) END,
        epoch_us(try_strptime({dashed}, {SPELLED_FORMATS}))
    ) END"""


def _year_first(scratch: Scratch, source: Source, cell: str) -> str:
    """Reorder dates such as 25/12/2024, if the file proves which number is the day."""
    first, second = (f"regexp_extract({cell}, '{SHORT_DATE}', {n})::INTEGER" for n in (1, 3))
    example, day_first, month_first, full_years = scratch.one(
        f"SELECT {_spaced(f'arg_min({cell}, rowid)')}, "
        f"bool_or({first} BETWEEN 13 AND 31), bool_or({second} BETWEEN 13 AND 31), "
        f"bool_and(length(regexp_extract({cell}, '{SHORT_DATE}', 4)) = 4) "
        f"FROM {source.table} WHERE regexp_matches({cell}, '{SHORT_DATE}')"
    )
    if example is None:
        return cell
    if day_first == month_first or not full_years:
        example = example[:LONGEST_EXAMPLE]
        raise InputError(
            f"{source.path}: a date such as {quoted(example)} could be day-first or month-first. "
            f"Say which with --time-format '{_format_like(example, '%d', '%m')}' "
            f"or --time-format '{_format_like(example, '%m', '%d')}'."
        )
    order = r"\4-\3-\1" if day_first else r"\4-\1-\3"
    return f"regexp_replace({cell}, '{SHORT_DATE},?', '{order}')"


def _format_like(example: str, first: str, second: str) -> str:
    """The strftime format of a short date and of the time that follows it."""
    _, _, mark, _, year, rest = re.split(SHORT_DATE, example, maxsplit=1, flags=re.ASCII)
    hour = "%I" if re.search("(?i)[ap]m", rest) else "%H"
    parts = {r"\d+:\d+": f"{hour}:%M", r":\d+": ":%S", r"\.\d+": ".%f", "(?i)[ap]m": "%p"}
    for pattern, directive in parts.items():
        rest = re.sub(pattern, directive, rest, count=1)
    return mark.join([first, second, "%Y" if len(year) == 4 else "%y"]) + rest
