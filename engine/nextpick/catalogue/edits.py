"""All that the API has said about one item, as the store keeps it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson

from nextpick.data.dataset import HIDDEN
from nextpick.data.events import now_micros
from nextpick.data.values import AttributeShape
from nextpick.errors import StoreUnavailableError
from nextpick.storage.base import ITEM_KEY_PREFIX, FeedEntry, Store


@dataclass(frozen=True)
class StoredEdit:
    """Revisions are times, so that a catalogue can say which edits a later file has outdated."""

    revision: int = 0
    fields: dict[str, tuple[Any, int]] = field(default_factory=dict)
    """Each attribute or state that was set, with its value and revision."""
    replaced: int = 0
    """The revision that blanked every other field, if one did."""
    created: bool = False
    """Whether the item is listed even if no file has it."""
    deleted: bool = False
    shapes: dict[str, AttributeShape] = field(default_factory=dict)
    """Of every attribute ever set here, so that its kind does not hang on the values left."""

    @classmethod
    def parse(cls, body: str) -> Self:
        edit = cls(**orjson.loads(body))
        return replace(edit, shapes={name: (kind, n) for name, (kind, n) in edit.shapes.items()})

    def put(self, values: Mapping[str, Any], shapes: Mapping[str, AttributeShape]) -> "StoredEdit":
        blank = StoredEdit(self.revision, shapes=self.shapes).patch(values, shapes, create=True)
        return replace(blank, replaced=blank.revision)

    def patch(
        self, values: Mapping[str, Any], shapes: Mapping[str, AttributeShape], create: bool
    ) -> "StoredEdit":
        revision = max(now_micros(), self.revision + 1)
        fields = self.fields | {name: (value, revision) for name, value in values.items()}
        own = self.shapes | {name: shapes[name] for name in values if name in shapes}
        created = self.created or create
        return replace(self, revision=revision, fields=fields, created=created, shapes=own)

    def delete(self) -> "StoredEdit":
        return replace(self, deleted=True)

    def field_revision(self, name: str) -> int:
        return self.fields[name][1] if name in self.fields else self.replaced

    def effective_values(self, names: Iterable[str], outdated: Mapping[str, int]) -> dict[str, Any]:
        """What wins over the file, which has these names. No file shows a hidden item again."""
        values = dict.fromkeys(names if self.replaced else ())
        values |= {name: value for name, (value, _) in self.fields.items()}
        return {
            name: value
            for name, value in values.items()
            if self.field_revision(name) > outdated.get(name, 0) or (name == HIDDEN and value)
        }


def parse_edits(changes: Iterable[FeedEntry]) -> dict[str, StoredEdit]:
    return {
        change.key.removeprefix(ITEM_KEY_PREFIX): StoredEdit.parse(change.body)
        for change in changes
        if change.key.startswith(ITEM_KEY_PREFIX)
    }


def write_edits(
    store: Store, steps: Sequence[tuple[str, Callable[[StoredEdit], StoredEdit]]]
) -> None:
    """Apply each step to its item's edit: all at once, and again if another writer came between."""
    keys = list(dict.fromkeys(ITEM_KEY_PREFIX + item for item, _ in steps))
    deadline = time.monotonic() + store.breaker.timeouts.write
    while True:
        held = store.read_feed_entries(keys)
        edits = parse_edits(held.values())
        for item, step in steps:
            edits[item] = step(edits.get(item, StoredEdit()))
        changes = [
            FeedEntry(
                held[key].position if key in held else 0,
                key,
                orjson.dumps(edits[key.removeprefix(ITEM_KEY_PREFIX)]).decode(),
            )
            for key in keys
        ]
        if store.write_feed_entries(changes):
            return
        if time.monotonic() > deadline:
            raise StoreUnavailableError("Other writers keep changing these items. Try again.")
