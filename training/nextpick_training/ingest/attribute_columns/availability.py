"""Reads an items table's `hidden`, `available_from`, `available_until` and publication time."""

from collections.abc import Collection, Mapping, Sequence

from nextpick.catalogue.sale_status import BOOLEAN_WORDS
from nextpick.data.attributes import Column, make_column, normalise_name
from nextpick.data.dataset import ELIGIBILITY_COLUMNS, HIDDEN
from nextpick.data.events import SECOND
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.attribute_columns.dates import parse_times
from nextpick_training.ingest.cells.numbers import MISSING_VALUE_WORDS
from nextpick_training.ingest.raw_table import Cells, RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase

AVAILABILITY_COLUMN_NAMES = {normalise_name(name): name for name in ELIGIBILITY_COLUMNS}
"""The standard name of each of these columns, by its normalised spelling."""

PUBLICATION_NAMES = (
    "published", "published_at", "published_on", "published_date", "published_time",
    "publication_date", "publication_time", "publish_date", "publish_time", "pub_date",
    "date_published", "created_at", "created_at_ts", "created", "created_on", "creation_date",
    "date_created", "added_at", "date_added",
)  # fmt: skip
"""The usual names of a column of publication times, the most telling first."""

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
        value_by_text = _parse_times(staging, raw, index, time_format)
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


def read_publication_column(
    staging: StagingDatabase, raw: RawTable, rows: Collection[Cells], time_format: str | None
) -> Column | None:
    """Parse the first column that has a usual name for publication times and mostly holds times.

    Nothing here is an error, because such a column may mean something else, as a `published` of
    true and false does. It also stays an attribute, on which a site may filter.
    """
    index_by_name = {normalise_name(name): index for index, name in enumerate(raw.column_names)}
    for name in PUBLICATION_NAMES:
        index = index_by_name.get(normalise_name(name))
        if index is None:
            continue
        try:
            time_by_text = _parse_times(staging, raw, index, time_format)
        except InputError as error:
            warn(f"{quote_value(raw.column_names[index])} gives no publication times. {error}")
            continue
        cells = [row[index] for row in rows]
        # A time of 0 stands for none, or for false.
        times = [time_by_text.get(cell or "") or None for cell in cells]
        filled_count = sum(not _is_missing(cell) for cell in cells)
        if sum(time is not None for time in times) > filled_count / 2:
            return make_column("number", times)
    return None


def _is_missing(cell: str | None) -> bool:
    return cell is None or cell.lower() in MISSING_VALUE_WORDS


def _parse_times(
    staging: StagingDatabase, raw: RawTable, index: int, time_format: str | None
) -> dict[str, int]:
    """Map each text of a column that is a plausible time to its microseconds since 1970."""
    times = parse_times(staging, raw, index, time_format)
    return {text: time for text, time in times.items() if not 0 < time <= MAX_SPREADSHEET_SERIAL}
