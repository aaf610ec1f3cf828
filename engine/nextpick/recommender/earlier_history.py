"""Adding a user's events from before the training window to their history."""

from collections.abc import Sequence

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.ids import UNKNOWN
from nextpick.recommender.live_history import TIMES
from nextpick.recommender.state import ServingState


def with_earlier_events(
    state: ServingState, earlier_rows: Sequence[int], columns: Sequence[Array]
) -> list[Array]:
    """Return the four columns of a history and of these rows of the earlier events, oldest first.

    An export may hold an earlier event too. The result then has it twice, so it serves only to
    find what is seen and disliked.
    """
    log = state.version.earlier.events
    meanings = state.meanings
    items, times, *rules_and_values = columns
    if not rules_and_values:
        untyped_rules = np.full(len(items), meanings.rule_index(None))
        rules_and_values = [untyped_rules, np.full(len(items), np.nan)]
    parts = []
    for events in map(log.user_slice, earlier_rows):
        rows = _catalogue_rows(state, log.items[events])
        rules = meanings.log_rule_indices(log, events)
        part = (rows, log.times[events], rules, log.extras["values"][events])
        parts.append([column[rows != UNKNOWN] for column in part])
    parts.append([items, times, *rules_and_values])
    joined = [np.concatenate(column_parts) for column_parts in zip(*parts, strict=True)]
    order = np.argsort(joined[TIMES], kind="stable")
    return [column[order] for column in joined]


def _catalogue_rows(state: ServingState, items: Rows) -> Rows:
    """Convert rows of the earlier events' items to rows of the catalogue, or UNKNOWN."""
    version = state.version
    rows: Rows = version.earlier_item_rows[items]
    if len(state.catalogue) > len(version.data.items):
        # An item that the version lacks may have come back since.
        unknown = np.flatnonzero(rows == UNKNOWN)
        rows[unknown] = state.catalogue.ids.rows(version.earlier.items.ids(items[unknown]))
    return rows
