"""Live edits of items: everything that the API has said about an item, as the store keeps it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson

from nextpick.data.dataset import ADDED, HIDDEN
from nextpick.data.events import now_micros
from nextpick.data.values import AttributeShape
from nextpick.errors import StoreUnavailableError
from nextpick.storage.base import ITEM_KEY_PREFIX, FeedEntry, Store


@dataclass(frozen=True)
class StoredEdit:
    """The combined effect of all the PUT, PATCH and DELETE requests for one item.

    Each PUT or PATCH gets a revision, which is its time in microseconds. By revisions a catalogue
    can say which edits a later items file has outdated.
    """

    revision: int = 0
    fields: dict[str, tuple[Any, int]] = field(default_factory=dict)
    """The value and revision of each attribute or eligibility column that was set."""
    replaced: int = 0
    """The revision of the last PUT, which blanked every other field, or 0."""
    created: bool = False
    """Whether the item is listed even if no file has it."""
    deleted: bool = False
    shapes: dict[str, AttributeShape] = field(default_factory=dict)
    """The shape of every attribute ever set here, so that its kind outlasts its values."""

    @classmethod
    def parse(cls, body: str) -> Self:
        """Read an edit from the JSON that the store keeps."""
        edit = cls(**orjson.loads(body))
        # JSON has turned the tuples into lists, which would not compare equal to other shapes.
        shapes = {name: (kind, length) for name, (kind, length) in edit.shapes.items()}
        return replace(edit, shapes=shapes)

    def put(self, values: Mapping[str, Any], shapes: Mapping[str, AttributeShape]) -> "StoredEdit":
        """Return the edit after a PUT, which replaces all fields and undoes a deletion."""
        kept_fields = {ADDED: self.fields[ADDED]} if ADDED in self.fields else {}
        blank = StoredEdit(revision=self.revision, fields=kept_fields, shapes=self.shapes)
        edit = blank.patch(values, shapes, create=True)
        return replace(edit, replaced=edit.revision)

    def patch(
        self, values: Mapping[str, Any], shapes: Mapping[str, AttributeShape], create: bool
    ) -> "StoredEdit":
        """Return the edit after a PATCH, which sets these fields and keeps the others."""
        revision = max(now_micros(), self.revision + 1)
        new_fields = {name: (value, revision) for name, value in values.items()}
        new_shapes = {name: shapes[name] for name in values if name in shapes}
        return replace(
            self,
            revision=revision,
            fields=self.fields | new_fields,
            created=self.created or create,
            shapes=self.shapes | new_shapes,
        )

    def delete(self) -> "StoredEdit":
        return replace(self, deleted=True)

    def field_revision(self, name: str) -> int:
        """Return the revision that last set or blanked a field, or 0 if none did."""
        if name not in self.fields:
            return self.replaced
        _, revision = self.fields[name]
        return revision

    def effective_values(self, names: Iterable[str], outdated: Mapping[str, int]) -> dict[str, Any]:
        """Return the values that override the items file, whose columns are `names`.

        A field is left out if a later file has outdated it, but no file unhides a hidden item.
        """
        values: dict[str, Any] = dict.fromkeys(names) if self.replaced else {}
        values.pop(ADDED, None)  # A PUT does not make a known item new again.
        values |= {name: value for name, (value, _) in self.fields.items()}
        effective = {}
        for name, value in values.items():
            is_current = self.field_revision(name) > outdated.get(name, 0)
            if is_current or (name == HIDDEN and value):
                effective[name] = value
        return effective


def parse_edits(changes: Iterable[FeedEntry]) -> dict[str, StoredEdit]:
    """Return the item edits among entries of the store's change feed, by item ID."""
    return {
        change.key.removeprefix(ITEM_KEY_PREFIX): StoredEdit.parse(change.body)
        for change in changes
        if change.key.startswith(ITEM_KEY_PREFIX)
    }


def write_edits(
    store: Store, updates: Sequence[tuple[str, Callable[[StoredEdit], StoredEdit]]]
) -> None:
    """Apply each update to its item's stored edit, and write all of them atomically.

    If another writer changes one of the items meanwhile, everything is read and applied again.
    """
    keys = list(dict.fromkeys(ITEM_KEY_PREFIX + item for item, _ in updates))
    deadline = time.monotonic() + store.breaker.timeouts.write
    while True:
        stored = store.read_feed_entries(keys)
        edits = parse_edits(stored.values())
        for item, update in updates:
            edits[item] = update(edits.get(item, StoredEdit()))
        entries = []
        for key in keys:
            expected_position = stored[key].position if key in stored else 0
            edit = edits[key.removeprefix(ITEM_KEY_PREFIX)]
            entries.append(FeedEntry(expected_position, key, orjson.dumps(edit).decode()))
        if store.write_feed_entries(entries):
            return
        if time.monotonic() > deadline:
            raise StoreUnavailableError("Other writers keep changing these items. Try again.")
