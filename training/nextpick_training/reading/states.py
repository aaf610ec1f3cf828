"""An items file's `hidden`, `available_from` and `available_until` columns."""

from collections.abc import Sequence

from nextpick.data.attributes import Column, make_column, plain
from nextpick.data.events import SECOND
from nextpick.data.listing import HIDDEN, STATES
from nextpick.errors import InputError
from nextpick_training.reading.numbers import NO_NUMBER
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Source, quoted
from nextpick_training.reading.times import time_sql

STATE_NAMES = {plain(name): name for name in STATES}
FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
FURTHEST = 253_402_300_799_000_000
"""The last second of the year 9999, which many exports write for "no end"."""

SERIALS = 3_000_000 * SECOND
"""Read as epoch seconds, a spreadsheet's day numbers would all fall before this, in early 1970."""


def read_state(
    scratch: Scratch,
    source: Source,
    place: int,
    cells: Sequence[str | None],
    time_format: str | None,
) -> Column:
    """An unreadable value is an error, since to skip it would show an item that should not be."""
    name = STATE_NAMES[plain(source.names[place])]
    given = [None if cell is None or cell.lower() in NO_NUMBER else cell for cell in cells]
    values: dict[str, bool | int | None]
    if name == HIDDEN:
        values = {cell: FLAGS.get(cell.lower()) for cell in given if cell}
        cure = "Write true or false, or leave it blank."
    else:
        time = time_sql(scratch, source, f"c{place}", time_format).micros
        query = f"SELECT DISTINCT c{place}, {time} AS time FROM {source.table}"
        usable = (
            f"time BETWEEN {-FURTHEST // 5} AND {FURTHEST} AND time NOT BETWEEN 1 AND {SERIALS}"
        )
        values = dict(scratch.run(f"FROM ({query}) WHERE {usable}"))
        cure = (
            "Write times as ISO 8601 (2024-01-05T09:00:00Z), describe them with --time-format, "
            "or leave them blank."
        )
    for cell in given:
        if cell and values.get(cell) is None:
            raise InputError(f"{source.path}: {quoted(cell)} in {name} is unreadable. {cure}")
    return make_column(STATES[name], [values[cell] if cell else None for cell in given])
