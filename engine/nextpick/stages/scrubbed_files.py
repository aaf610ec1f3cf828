"""Writing the files that change when erased users are taken out of a version.

Each function reads a published folder, and writes only the changed files to another.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from nextpick.data.arrays import Array, Bools, lengths_to_offsets, load_array, save_arrays
from nextpick.data.attributes import AttributeTable, make_column
from nextpick.data.dataset import Dataset, ItemSnapshot
from nextpick.data.encoders import FieldEncoder
from nextpick.data.events import NO_TYPE, EventLog
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.values import coerce_attributes
from nextpick.recall.paths import PATHS
from nextpick.recall.paths.two_tower import USER_ENCODER_FILE
from nextpick.registry.layout import VersionLayout
from nextpick.storage.base import Attributes
from nextpick.users.features import UserEncoder

PLACEHOLDER_PREFIX = "nextpick-erased-"
"""How the text begins that stands in for an item's ID or a label, so that no row moves."""

LiveUsersReader = Callable[[], Mapping[str, Attributes | None]]
"""Reads the attributes in the store."""


def write_without_users(
    old: VersionLayout, new: VersionLayout, erased: set[int], live_users: LiveUsersReader
) -> None:
    """Take users out of a version, given the hashes of their IDs."""
    data = Dataset.load(old.data)
    rows = np.array([data.users.ids.row_of_hash(user) for user in erased], np.int64)
    rows = rows[rows != UNKNOWN]
    kept = np.ones(len(data.users), bool)
    kept[rows] = False

    users = data.users.reindex(data.users.ids.take(np.flatnonzero(kept)))
    users.save(new.users)
    events = _events_of(data.events, kept)
    events.save(new.events)

    item_snapshot = data.item_snapshot
    orphans = np.setdiff1d(item_snapshot.items.ids.rows(item_snapshot.unconfirmed), events.items)
    if orphaned := drop_placeholders(set(item_snapshot.items.ids.ids(orphans))):
        write_without_items(item_snapshot, new.item_snapshot, orphaned)
        _write_ties(old, new, item_snapshot.items.ids.rows(orphaned))

    for name in old.path_names():
        folder = old.paths / name
        for array in PATHS[name].user_arrays:
            shorter = np.delete(load_array(folder, array), rows, axis=0)
            save_arrays(new.paths / name, **{array: shorter})
        if (folder / USER_ENCODER_FILE).exists():
            traits = _without_unused_labels(
                UserEncoder.load(folder / USER_ENCODER_FILE), users, live_users
            )
            traits.save(new.paths / name / USER_ENCODER_FILE)


def write_without_items(item_snapshot: ItemSnapshot, folder: Path, items: set[str]) -> None:
    """Give unconfirmed items meaningless IDs. They keep their rows, and stay unconfirmed."""
    names = {item: _placeholder() for item in items}
    ids = IdMap.from_ids(names.get(item, item) for item in item_snapshot.items.ids)
    replace(
        item_snapshot,
        items=AttributeTable(ids, item_snapshot.items.columns),
        outdated={item: each for item, each in item_snapshot.outdated.items() if item not in items},
        unconfirmed=[names.get(item, item) for item in item_snapshot.unconfirmed],
    ).save(folder)


def drop_placeholders(items: set[str]) -> set[str]:
    return {item for item in items if not item.startswith(PLACEHOLDER_PREFIX)}


def _placeholder() -> str:
    return PLACEHOLDER_PREFIX + secrets.token_hex(8)


def _events_of(log: EventLog, kept_users: Bools) -> EventLog:
    """The kept users' events, with those users in consecutive rows."""
    lengths = log.lengths[kept_users[: log.user_count]]
    log = replace(log.filter(kept_users[log.users]), offsets=lengths_to_offsets(lengths))
    if "types" not in log.extras:
        return replace(log, type_names=())
    # A type's name is free text too, and goes with the last event that has it.
    types = log.extras["types"]
    used = np.unique(types[types != NO_TYPE])
    renumbered = np.where(types == NO_TYPE, NO_TYPE, used.searchsorted(types)).astype(types.dtype)
    names = tuple(log.type_names[code] for code in used.tolist())
    return replace(log, extras=log.extras | {"types": renumbered}, type_names=names)


def _write_ties(old: VersionLayout, new: VersionLayout, rows: Array) -> None:
    """An item's tie-breaker is a hash of its ID."""
    ties = load_array(old.paths, "ties").copy()
    ties[rows] = [stable_hash(_placeholder()) for _ in rows]
    save_arrays(new.paths, ties=ties)


def _without_unused_labels(
    traits: UserEncoder, users: AttributeTable, live_users: LiveUsersReader
) -> UserEncoder:
    """Blank each label that no remaining user has, either in the version or in the store."""
    fields = list(traits.vocabulary.fields)
    unused = [_unused_labels(field, users) for field in fields]
    if not any(unused):
        return traits
    stored = _table_of(live_users(), traits)
    for place, field in enumerate(fields):
        gone = drop_placeholders(unused[place] & _unused_labels(field, stored))
        labels = tuple(_placeholder() if label in gone else label for label in field.labels)
        fields[place] = field.model_copy(update={"labels": labels})
    vocabulary = traits.vocabulary.model_copy(update={"fields": tuple(fields)})
    return traits.model_copy(update={"vocabulary": vocabulary})


def _unused_labels(field: FieldEncoder, users: AttributeTable) -> set[str]:
    if not field.labels:
        return set()
    tokens, _ = field.encode(users)
    used = set(np.unique(tokens).tolist())
    return {label for token, label in enumerate(field.labels, 1) if token not in used}


def _table_of(users: Mapping[str, Attributes | None], traits: UserEncoder) -> AttributeTable:
    values = [
        coerce_attributes(dict(traits.shapes), attributes or {}) for attributes in users.values()
    ]
    columns = {
        name: make_column(kind, [each.get(name) for each in values])
        for name, (kind, _) in traits.shapes.items()
    }
    return AttributeTable(IdMap.from_ids(users), columns)
