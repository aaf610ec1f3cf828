"""Reads the `hidden`, `available_from` and `available_until` columns of an items table."""

from collections.abc import Mapping, Sequence

from nextpick.data.attributes import Column, make_column, normalise_name
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, HIDDEN
from nextpick.data.events import SECOND
from nextpick.errors import InputError
from nextpick_training.ingest.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.raw_table import RawTable, quote_value, sql_column_name
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.times import build_time_sql

AVAILABILITY_COLUMN_NAMES = {normalise_name(name): name for name in ELIGIBILITY_COLUMNS}
"""The standard name of each of these columns, by its normalised spelling."""

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
MAX_AVAILABILITY_TIME = 253_402_300_799_000_000
"""The last second of the year 9999, which many exports write for "no end"."""

MIN_AVAILABILITY_TIME = -MAX_AVAILABILITY_TIME // 5
"""A time in the fourth century, before which a value counts as unreadable."""

MAX_SPREADSHEET_SERIAL = 3_000_000 * SECOND
"""Read as epoch seconds, a spreadsheet's day numbers would all fall before this, in early 1970."""


def read_availability_column(
    staging: StagingDatabase,
    raw: RawTable,
    index: int,
    cells: Sequence[str | None],
    time_format: str | None,
) -> Column:
    """Parse the cells of the column at `index` as booleans or as times, according to its name.

    An unreadable value is an error, because skipping it could show an item that should be hidden.
    """
    name = AVAILABILITY_COLUMN_NAMES[normalise_name(raw.column_names[index])]
    texts = [None if _is_missing(cell) else cell for cell in cells]
    value_by_text: Mapping[str, bool | int | None]
    if name == HIDDEN:
        value_by_text = {text: BOOLEAN_WORDS.get(text.lower()) for text in texts if text}
        hint = "Write true or false, or leave it blank."
    else:
        value_by_text = _parse_times(staging, raw, sql_column_name(index), time_format)
        hint = (
            "Write times as ISO 8601 (2024-01-05T09:00:00Z), describe them with --time-format, "
            "or leave them blank."
        )
    for text in texts:
        if text and value_by_text.get(text) is None:
            raise InputError(
                f"{raw.source_name}: {quote_value(text)} in {name} is unreadable. {hint}"
            )
    values = [value_by_text[text] if text else None for text in texts]
    return make_column(ELIGIBILITY_COLUMNS[name], values)


def _is_missing(cell: str | None) -> bool:
    return cell is None or cell.lower() in MISSING_VALUE_WORDS


def _parse_times(
    staging: StagingDatabase, raw: RawTable, column: str, time_format: str | None
) -> dict[str, int]:
    """Map each text of a column that is a plausible time to its microseconds since 1970."""
    micros = build_time_sql(staging, raw, column, time_format).micros
    times = f"SELECT DISTINCT {column}, {micros} AS time FROM {raw.sql_name}"
    is_plausible = (
        f"time BETWEEN {MIN_AVAILABILITY_TIME} AND {MAX_AVAILABILITY_TIME} "
        f"AND time NOT BETWEEN 1 AND {MAX_SPREADSHEET_SERIAL}"
    )
    return dict(staging.fetch_all(f"FROM ({times}) WHERE {is_plausible}"))
