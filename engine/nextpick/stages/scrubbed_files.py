"""Writes the files that change when erased users are removed from a version or a catalogue.

Each function reads a published folder, and writes only the changed files to another folder.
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
from nextpick.data.events import NO_TIME, EventLog
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash
from nextpick.data.segments import Segments, find_common_values, without_rare_values
from nextpick.data.values import coerce_attributes
from nextpick.recall.paths import PATHS
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.layout import VersionLayout
from nextpick.storage.base import Attributes
from nextpick.users.features import USER_ENCODER_FILE, UserEncoder

PLACEHOLDER_PREFIX = "nextpick-erased-"
"""The start of the random text that replaces an erased item ID or label, so that no row moves."""

LiveUsersReader = Callable[[], Mapping[str, Attributes | None]]
"""A function that reads every user's attributes from the store."""


def write_without_users(
    old: VersionLayout,
    new: VersionLayout,
    erased_hashes: set[int],
    live_users: LiveUsersReader,
    expiry_time: int = NO_TIME,
) -> None:
    """Write the files of a version that change when users, given by their IDs' hashes, go.

    This removes their attributes, events and vectors, and any text that only they brought in:
    unconfirmed items' IDs, event types, context values and attribute labels. The live events before
    `expiry_time` go too, and so do the users of whom the version knows nothing else.
    """
    _write_earlier_events(old, new, erased_hashes, expiry_time)
    data, lapsed_rows = Dataset.load(old.data).without_live_events_before(expiry_time)
    erased_rows = np.array([data.users.ids.row_of_hash(user) for user in erased_hashes], np.int64)
    erased_rows = np.union1d(erased_rows[erased_rows != UNKNOWN], lapsed_rows)
    if not erased_hashes and len(data.events) == len(EventLog.load(old.events)):
        return
    is_kept_user = np.ones(len(data.users), bool)
    is_kept_user[erased_rows] = False

    kept_ids = data.users.ids.take(np.flatnonzero(is_kept_user))
    users = data.users.reindex(kept_ids)
    users.save(new.users)
    events = _keep_users_events(data.events, is_kept_user).without_unused_types()
    events = without_rare_values(events)
    events.save(new.events)
    if old.segments.exists():
        _blank_rare_segments(Segments.load(old.segments), events).save(new.segments)

    item_snapshot = data.item_snapshot
    orphaned_items = _find_orphaned_items(item_snapshot, events)
    if orphaned_items:
        write_without_items(item_snapshot, new.item_snapshot, orphaned_items)
        _write_new_tie_breakers(old, new, item_snapshot.items.ids.rows(orphaned_items))

    for name in old.path_names():
        old_folder = old.paths / name
        new_folder = new.paths / name
        for array_name in PATHS[name].user_arrays:
            kept_rows = np.delete(load_array(old_folder, array_name), erased_rows, axis=0)
            save_arrays(new_folder, **{array_name: kept_rows})
        if (old_folder / USER_ENCODER_FILE).exists():
            encoder = UserEncoder.load(old_folder / USER_ENCODER_FILE)
            encoder = _blank_unused_labels(encoder, users, live_users)
            encoder.save(new_folder / USER_ENCODER_FILE)


def write_without_items(item_snapshot: ItemSnapshot, folder: Path, items: set[str]) -> None:
    """Write an item snapshot in which these unconfirmed items have placeholders for IDs.

    They keep their rows, and stay unconfirmed.
    """
    placeholders = {item: _new_placeholder() for item in items}
    ids = IdMap.from_ids(placeholders.get(item, item) for item in item_snapshot.items.ids)
    outdated = {item: value for item, value in item_snapshot.outdated.items() if item not in items}
    scrubbed = replace(
        item_snapshot,
        items=AttributeTable(ids, item_snapshot.items.columns),
        outdated=outdated,
        unconfirmed=[placeholders.get(item, item) for item in item_snapshot.unconfirmed],
    )
    scrubbed.save(folder)


def drop_placeholders(texts: set[str]) -> set[str]:
    """Return the item IDs or labels that an earlier scrub has not already replaced."""
    return {text for text in texts if not text.startswith(PLACEHOLDER_PREFIX)}


def _write_earlier_events(
    old: VersionLayout, new: VersionLayout, erased_hashes: set[int], expiry_time: int
) -> None:
    earlier = EarlierEvents.load(old.earlier_events)
    is_erased = np.isin(earlier.users.hashes(), np.fromiter(erased_hashes, np.int64))
    is_kept = ~is_erased[earlier.events.users] & (earlier.events.times >= expiry_time)
    if not is_kept.all():
        earlier.filter(is_kept).save(new.earlier_events)


def _new_placeholder() -> str:
    return PLACEHOLDER_PREFIX + secrets.token_hex(8)


def _keep_users_events(log: EventLog, is_kept_user: Bools) -> EventLog:
    """Return the kept users' events, with those users renumbered into consecutive rows."""
    kept_lengths = log.lengths[is_kept_user[: log.user_count]]
    kept_events = log.filter(is_kept_user[log.users])
    return replace(kept_events, offsets=lengths_to_offsets(kept_lengths))


def _blank_rare_segments(segments: Segments, events: EventLog) -> Segments:
    """Replace each segment that has too few users left. The others keep their bits."""
    common = find_common_values(events)
    pairs = []
    for name, value in segments.pairs:
        is_kept = (name, value) in common or name.startswith(PLACEHOLDER_PREFIX)
        pairs.append((name, value) if is_kept else (_new_placeholder(), ""))
    return Segments(tuple(pairs))


def _find_orphaned_items(item_snapshot: ItemSnapshot, events: EventLog) -> set[str]:
    """Return the IDs of the unconfirmed items that none of these events is about."""
    ids = item_snapshot.items.ids
    orphaned_rows = np.setdiff1d(ids.rows(item_snapshot.unconfirmed), events.items)
    return drop_placeholders(set(ids.ids(orphaned_rows)))


def _write_new_tie_breakers(old: VersionLayout, new: VersionLayout, item_rows: Array) -> None:
    """Give these items random tie-breakers, because an item's tie-breaker is a hash of its ID."""
    tie_breakers = load_array(old.paths, "ties").copy()
    tie_breakers[item_rows] = [stable_hash(_new_placeholder()) for _ in item_rows]
    save_arrays(new.paths, ties=tie_breakers)


def _blank_unused_labels(
    encoder: UserEncoder, users: AttributeTable, live_users: LiveUsersReader
) -> UserEncoder:
    """Replace each label that no remaining user has, in the version or in the store."""
    fields = encoder.vocabulary.fields
    unused_per_field = [_find_unused_labels(field, users) for field in fields]
    if not any(unused_per_field):
        return encoder

    stored_users = _to_attribute_table(live_users(), encoder)
    new_fields = []
    for field, unused_in_version in zip(fields, unused_per_field, strict=True):
        unused = drop_placeholders(unused_in_version & _find_unused_labels(field, stored_users))
        labels = tuple(_new_placeholder() if label in unused else label for label in field.labels)
        new_fields.append(field.model_copy(update={"labels": labels}))
    vocabulary = encoder.vocabulary.model_copy(update={"fields": tuple(new_fields)})
    return encoder.model_copy(update={"vocabulary": vocabulary})


def _find_unused_labels(field: FieldEncoder, users: AttributeTable) -> set[str]:
    if not field.labels:
        return set()
    tokens, _ = field.encode(users)
    used_tokens = set(np.unique(tokens).tolist())
    return {label for token, label in enumerate(field.labels, start=1) if token not in used_tokens}


def _to_attribute_table(
    users: Mapping[str, Attributes | None], encoder: UserEncoder
) -> AttributeTable:
    """Arrange the store's user attributes in the columns that the encoder reads."""
    shapes = dict(encoder.shapes)
    records = [coerce_attributes(shapes, attributes or {}) for attributes in users.values()]
    columns = {}
    for name, (kind, _) in shapes.items():
        columns[name] = make_column(kind, [record.get(name) for record in records])
    return AttributeTable(IdMap.from_ids(users), columns)
