"""Combines the parsed event tables into one `EventLog`, numbering its users and items."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array
from nextpick.data.attributes import normalise_name
from nextpick.data.events import NO_KEY, ContextPairs, EventLog
from nextpick.data.ids import stable_hash
from nextpick_training.ingest.events import EventTable
from nextpick_training.ingest.roles.contexts import context_sql_name, read_contexts
from nextpick_training.ingest.roles.guests import fill_in_users
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.warnings import canonical_id, warn_of_near_duplicates


class CombinedEvents(NamedTuple):
    """An event log, with the IDs that its user and item numbers stand for."""

    user_ids: list[str]
    item_ids: list[str]
    events: EventLog
    guest_prefix: str | None
    """What the IDs of guest users start with. It is None if nothing stands in for a user."""


def combine_event_tables(
    staging: StagingDatabase,
    event_tables: Sequence[EventTable],
    roles: Collection[str],
    context_flags: Sequence[str],
) -> CombinedEvents:
    """Concatenate the tables in order. `roles` are those for which any table has a column."""
    context_columns = "".join(f", {context_sql_name(n)}" for n in range(len(context_flags)))
    selects = [
        f'SELECT "user", session, item, "time"::BIGINT AS "time", type, id, "order", '
        f"flags{context_columns} FROM ({event_table.query})"
        for event_table in event_tables
    ]
    table = staging.create_table(" UNION ALL ".join(selects))
    guest_prefix = None
    if "session" in roles:
        link_queries = [each.links_query for each in event_tables if each.links_query is not None]
        guest_prefix = fill_in_users(staging, table, link_queries)

    user_ids, users = staging.factorise(table, "user")
    item_ids, items = staging.factorise(table, "item")
    warn_of_near_duplicates("users", user_ids, canonical_id)
    warn_of_near_duplicates("items", item_ids, canonical_id)

    extras: dict[str, Array] = {}
    type_names: list[str] = []
    if "type" in roles:
        type_names, extras["types"] = staging.factorise(table, "type")
        warn_of_near_duplicates("event types", type_names, normalise_name)
    if "id" in roles:
        _clear_shared_event_ids(staging, table)
        extras["keys"] = _hash_event_ids(staging, table)
    if "order" in roles:
        _, extras["orders"] = staging.factorise(table, '"order"')
    if "value" in roles:
        extras["values"] = np.concatenate([event_table.values for event_table in event_tables])
    if "dwell" in roles:
        extras["dwells"] = np.concatenate([event_table.dwells for event_table in event_tables])
    contexts: tuple[ContextPairs, ...] = ()
    if context_flags:
        contexts, extras["contexts"] = read_contexts(staging, table, context_flags)
    flags = staging.fetch_array(f"SELECT flags FROM {table}")
    if flags.any():
        extras["flags"] = flags

    times = staging.fetch_array(f'SELECT "time" FROM {table}')
    events = EventLog.from_rows(users, items, times, extras, tuple(type_names), contexts)
    return CombinedEvents(user_ids, item_ids, events, guest_prefix)


def _clear_shared_event_ids(staging: StagingDatabase, table: str) -> None:
    """Blank the event IDs that a user has for several items, as the elements of one list have.

    Such an ID does not say which row a live event is, so these rows are matched by their content.
    """
    (row_count,) = staging.fetch_one(
        f'UPDATE {table} SET id = NULL FROM (SELECT "user", id FROM {table} WHERE id IS NOT NULL '
        'GROUP BY "user", id HAVING min(item) <> max(item)) AS shared '
        f'WHERE {table}."user" = shared."user" AND {table}.id = shared.id'
    )
    if row_count:
        staging.notes.append(
            "Rows that share an event ID with other items, and so are matched with live events "
            f"by item, type and time: {row_count:,}."
        )


def _hash_event_ids(staging: StagingDatabase, table: str) -> Array:
    """Return the hash of each event's ID, or NO_KEY if it has none, with the shape [events]."""
    event_ids, codes = staging.factorise(table, "id")
    hashes = [stable_hash(event_id) for event_id in event_ids]
    # A blank cell's code is -1, which picks the NO_KEY at the end.
    return np.array([*hashes, NO_KEY], np.int64)[codes]
