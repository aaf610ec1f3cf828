"""Matches the rows of a known export of events with the items, by ID, SKU or name.

An order keeps the SKU and the name that its product had at the time, and either may be blank or
have changed since. An exporter may also give a SKU where the items are known by their IDs.
"""

from collections.abc import Mapping, Sequence

from nextpick.data.attributes import normalise_name
from nextpick_training.ingest.exports.description import KeyKind
from nextpick_training.ingest.exports.events import find_event_export
from nextpick_training.ingest.exports.items import ITEM_ID, find_item_export
from nextpick_training.ingest.exports.rewrite import set_columns
from nextpick_training.ingest.exports.templates import cell, has_any_column, render
from nextpick_training.ingest.raw_table import RawTable, sql_column_name
from nextpick_training.ingest.staging import StagingDatabase

OWN_ID = "own"
"""The kind of key that is the item's ID itself."""


def find_item_keys(events: RawTable) -> list[tuple[KeyKind, str]]:
    """Return the kind and the template of each key that an event table has for its items."""
    export = find_event_export(events)
    if export is None or "item" not in events.role_columns:
        return []
    keys = [(kind, cell(pattern)) for kind, pattern in export.item_keys]
    return [(kind, template) for kind, template in keys if has_any_column(events, template)]


def read_item_ids(staging: StagingDatabase, tables: Sequence[RawTable]) -> set[str]:
    """Return the items that some known exports of events name, before any is matched."""
    ids = set()
    for raw in tables:
        query = f"SELECT DISTINCT {render(raw, ITEM_ID)} AS id FROM {raw.sql_name}"
        ids.update(staging.fetch_array(f"FROM ({query}) WHERE id IS NOT NULL").tolist())
    return ids


def match_items(
    staging: StagingDatabase, tables: Sequence[RawTable], items: RawTable
) -> list[RawTable]:
    """Give each event the ID of the item that its keys name. An event without one keeps its own."""
    key_table = _create_key_table(staging, items)
    return [_look_up(staging, raw, key_table) if find_item_keys(raw) else raw for raw in tables]


def _create_key_table(staging: StagingDatabase, items: RawTable) -> str:
    """Create a table of the `id` for each `kind` and `key`, without the keys of several items."""
    export = find_item_export(items)
    id_kind: KeyKind = "sku" if "sku" in normalise_name(items.role_columns["item"]) else "id"
    own_keys: Mapping[KeyKind, str] = export.keys if export else {}
    keys = [*({id_kind: ITEM_ID} | dict(own_keys)).items(), (OWN_ID, ITEM_ID)]
    queries = [
        f"SELECT '{kind}' AS kind, {key} AS key, {ITEM_ID} AS id FROM {items.sql_name}"
        for kind, key in keys
    ]
    rows = render(items, " UNION ALL ".join(queries))
    return staging.create_table(
        f"SELECT kind, key, min(id) AS id FROM ({rows}) GROUP BY ALL HAVING min(id) = max(id)"
    )


def _look_up(staging: StagingDatabase, events: RawTable, key_table: str) -> RawTable:
    keys = find_item_keys(events)
    # A feed's `id` may well be a SKU, so the items' own IDs are tried after the keys of a kind.
    attempts = [*keys, *((OWN_ID, key) for _, key in keys)]
    matches = ", ".join(
        f"(SELECT id FROM {key_table} WHERE kind = '{kind}' AND key = {key})"
        for kind, key in attempts
    )
    index = events.column_names.index(events.role_columns["item"])
    return set_columns(staging, events, {index: f"coalesce({matches}, {sql_column_name(index)})"})
