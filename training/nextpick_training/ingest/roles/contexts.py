"""Reads the columns that `--context-col` names into the contexts of an event log."""

from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.events import NO_CONTEXT, ContextPairs
from nextpick.data.segments import (
    MAX_CONTEXT_LENGTH,
    MIN_SEGMENT_USERS,
    ContextNumbering,
    context_pairs,
)
from nextpick.util.console import warn
from nextpick_training.ingest.raw_table import NESTED_MARKER, quote_value
from nextpick_training.ingest.staging import StagingDatabase

MAX_VALUES_PER_COLUMN = 500
"""Many more than can become segments. It bounds the cost of a column of IDs or URLs."""


def context_sql_name(number: int) -> str:
    """Return the SQL name of the context column with this place among the flags."""
    return f"context{number}"


def read_contexts(
    staging: StagingDatabase, table: str, names: Sequence[str]
) -> tuple[tuple[ContextPairs, ...], Array]:
    """Return the distinct contexts of a table, and the codes, with the shape [events]."""
    (event_count,) = staging.fetch_one(f"SELECT count(*) FROM {table}")
    codes = np.full(event_count, NO_CONTEXT, np.int32)
    numbering = ContextNumbering()
    for number, name in enumerate(names):
        column = context_sql_name(number)
        _blank_unusable_values(staging, table, column, name)
        _keep_commonest_values(staging, table, column, name)
        values, value_codes = staging.factorise(table, column)
        # A blank cell's code is -1, so it chooses the empty context at the start.
        choices = [(), *(context_pairs({name: value}) for value in values)]
        codes = numbering.fill_in_column(codes, choices, value_codes + 1)
    return tuple(numbering.contexts), codes


def _blank_unusable_values(staging: StagingDatabase, table: str, column: str, name: str) -> None:
    """Remove the values that no request could send."""
    is_unusable = (
        f"length(trim({column})) > {MAX_CONTEXT_LENGTH} OR starts_with({column}, '{NESTED_MARKER}')"
    )
    count, example = staging.fetch_one(
        f"SELECT count(*), min({column}) FROM {table} WHERE {is_unusable}"
    )
    if count:
        warn(
            f"The context column {quote_value(name)} has lists, objects or values of over "
            f"{MAX_CONTEXT_LENGTH} characters, such as {quote_value(example)}; those events are "
            "kept without one. Write a short text or a number."
        )
        staging.execute(f"UPDATE {table} SET {column} = NULL WHERE {is_unusable}")


def _keep_commonest_values(staging: StagingDatabase, table: str, column: str, name: str) -> None:
    """Remove all values but those that the most users have had, if there are too many."""
    (count,) = staging.fetch_one(f"SELECT count(DISTINCT {column}) FROM {table}")
    if count <= MAX_VALUES_PER_COLUMN:
        return
    warn(
        f"The context column {quote_value(name)} has {count:,} different values, and only the "
        f"{MAX_VALUES_PER_COLUMN} with the most users are read. A context is something that at "
        f"least {MIN_SEGMENT_USERS} users share, such as a country. Check --context-col."
    )
    commonest = (
        f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL GROUP BY {column} "
        f'ORDER BY count(DISTINCT "user") DESC, {column} LIMIT {MAX_VALUES_PER_COLUMN}'
    )
    staging.execute(f"UPDATE {table} SET {column} = NULL WHERE {column} NOT IN ({commonest})")
