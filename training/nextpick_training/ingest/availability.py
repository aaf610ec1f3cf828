"""An items file's `hidden`, `available_from` and `available_until` columns."""

from collections.abc import Sequence

from nextpick.data.attributes import Column, make_column, normalise_name
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, HIDDEN
from nextpick.data.events import SECOND
from nextpick.errors import InputError
from nextpick_training.ingest.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.times import build_time_sql

AVAILABILITY_COLUMN_NAMES = {normalise_name(name): name for name in ELIGIBILITY_COLUMNS}
BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
MAX_AVAILABILITY_TIME = 253_402_300_799_000_000
"""The last second of the year 9999, which many exports write for "no end"."""

MAX_SPREADSHEET_SERIAL = 3_000_000 * SECOND
"""Read as epoch seconds, a spreadsheet's day numbers would all fall before this, in early 1970."""


def read_availability_column(
    staging: StagingDatabase,
    source: RawTable,
    place: int,
    cells: Sequence[str | None],
    time_format: str | None,
) -> Column:
    """An unreadable value is an error, since to skip it would show an item that should not be."""
    name = AVAILABILITY_COLUMN_NAMES[normalise_name(source.names[place])]
    given = [
        None if cell is None or cell.lower() in MISSING_VALUE_WORDS else cell for cell in cells
    ]
    values: dict[str, bool | int | None]
    if name == HIDDEN:
        values = {cell: BOOLEAN_WORDS.get(cell.lower()) for cell in given if cell}
        cure = "Write true or false, or leave it blank."
    else:
        time = build_time_sql(staging, source, f"c{place}", time_format).micros
        query = f"SELECT DISTINCT c{place}, {time} AS time FROM {source.table}"
        usable = f"time BETWEEN {-MAX_AVAILABILITY_TIME // 5} AND {MAX_AVAILABILITY_TIME} AND time NOT BETWEEN 1 AND {MAX_SPREADSHEET_SERIAL}"
        values = dict(staging.fetch_all(f"FROM ({query}) WHERE {usable}"))
        cure = (
            "Write times as ISO 8601 (2024-01-05T09:00:00Z), describe them with --time-format, "
            "or leave them blank."
        )
    for cell in given:
        if cell and values.get(cell) is None:
            raise InputError(f"{source.path}: {quote_value(cell)} in {name} is unreadable. {cure}")
    return make_column(
        ELIGIBILITY_COLUMNS[name], [values[cell] if cell else None for cell in given]
    )
