"""Corrects the choice of a column where its cells show that its name has misled."""

from collections.abc import Sequence
from itertools import chain

from nextpick.data.events import DAY, MAX_ZONE_OFFSET
from nextpick.errors import InputError
from nextpick_training.ingest.cells.times import build_time_sql, has_only_dates
from nextpick_training.ingest.raw_table import RawTable, quote_value, sql_column_name
from nextpick_training.ingest.roles.names import rank_columns
from nextpick_training.ingest.staging import StagingDatabase

MIN_ROWS_FOR_LINE_KEY = 5
"""In fewer rows, real items may well be all different."""
MIN_FILLED_SHARE = 0.5
MIN_SAME_DAY_SHARE = 0.9


def exclude_line_key(
    staging: StagingDatabase, raw: RawTable, free_names: Sequence[str], chosen: list[int]
) -> list[int]:
    """Return the likeliest item columns of an order table, without a key of the order's lines.

    Such a key differs in every row, while another column with an item's name repeats its values.
    """
    ranked = rank_columns(free_names, "item")
    if sum(map(len, ranked)) < 2:
        return chosen

    def count_cells(index: int) -> tuple[int, int]:
        """Return how many of a column's cells are filled, and how many of those differ."""
        column = sql_column_name(index)
        filled, distinct = staging.fetch_one(
            f"SELECT count({column}), count(DISTINCT {column}) FROM {raw.sql_name}"
        )
        return filled, distinct

    line_key = None
    line_count = 0
    for indices in ranked:
        counts = {index: count_cells(index) for index in indices}
        for index, (filled, distinct) in counts.items():
            if index in chosen and distinct == filled and filled >= MIN_ROWS_FOR_LINE_KEY:
                line_key = index
                line_count = filled
        if line_key is None:
            break
        repeating = [
            index
            for index, (filled, distinct) in counts.items()
            if distinct < filled and filled >= MIN_FILLED_SHARE * line_count
        ]
        if repeating:
            staging.notes.append(
                f"{quote_value(raw.column_names[line_key])} differs in every row, so it is taken "
                "for the key of an order's line. If it is the item, name it with --item-col."
            )
            return repeating
    return chosen


def prefer_time_of_day(
    staging: StagingDatabase,
    raw: RawTable,
    free_names: Sequence[str],
    chosen: list[int],
    time_format: str | None,
) -> list[int]:
    """Replace a chosen column of dates with one that gives the same days with the time of day.

    The days must agree, because a `created_at` may as well say when the account was created.
    """
    ranked = list(chain.from_iterable(rank_columns(free_names, "time")))
    if len(ranked) < 2:
        return chosen
    dates = {}
    times = {}
    for index in ranked:
        column = sql_column_name(index)
        try:
            time = build_time_sql(staging, raw, column, time_format)
        except InputError:
            # The error is raised again if this column is the one that is used.
            continue
        if has_only_dates(staging, raw, column, time):
            dates[index] = time.micros
        elif chosen == [index]:
            return chosen
        else:
            times[index] = time.micros

    date = next((dates[index] for index in chosen if index in dates), None)
    if date is None:
        return chosen
    for index, micros in times.items():
        is_same_day = (
            f"{micros} BETWEEN {date} - {MAX_ZONE_OFFSET} AND {date} + {DAY + MAX_ZONE_OFFSET}"
        )
        (share,) = staging.fetch_one(
            f"SELECT avg(coalesce({is_same_day}, false)::INTEGER) FROM {raw.sql_name}"
        )
        if share >= MIN_SAME_DAY_SHARE:
            return [index]
    return chosen
