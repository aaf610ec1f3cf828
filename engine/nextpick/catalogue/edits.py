"""All that the API has said about one item, as the store keeps it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson

from nextpick.catalogue.values import Shape
from nextpick.data.events import now_micros
from nextpick.data.listing import HIDDEN
from nextpick.errors import StoreUnavailableError
from nextpick.stores.base import ITEM_KEY, Change, Store


@dataclass(frozen=True)
class Edit:
    """Revisions are times, so that a catalogue can say which edits a later file has outdated."""

    revision: int = 0
    fields: dict[str, tuple[Any, int]] = field(default_factory=dict)
    """Each attribute or state that was set, with its value and revision."""
    replaced: int = 0
    """The revision that blanked every other field, if one did."""
    created: bool = False
    """Whether the item is listed even if no file has it."""
    deleted: bool = False
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of every attribute ever set here, so that its kind does not hang on the values left."""

    @classmethod
    def parse(cls, body: str) -> Self:
        edit = cls(**orjson.loads(body))
        return replace(edit, shapes={name: (kind, n) for name, (kind, n) in edit.shapes.items()})

    def put(self, values: Mapping[str, Any], shapes: Mapping[str, Shape]) -> "Edit":
        blank = Edit(self.revision, shapes=self.shapes).patch(values, shapes, create=True)
        return replace(blank, replaced=blank.revision)

    def patch(self, values: Mapping[str, Any], shapes: Mapping[str, Shape], create: bool) -> "Edit":
        revision = max(now_micros(), self.revision + 1)
        fields = self.fields | {name: (value, revision) for name, value in values.items()}
        own = self.shapes | {name: shapes[name] for name in values if name in shapes}
        created = self.created or create
        return replace(self, revision=revision, fields=fields, created=created, shapes=own)

    def delete(self) -> "Edit":
        return replace(self, deleted=True)

    def revision_of(self, name: str) -> int:
        return self.fields[name][1] if name in self.fields else self.replaced

    def values(self, names: Iterable[str], outdated: Mapping[str, int]) -> dict[str, Any]:
        """What wins over the file, which has these names. No file shows a hidden item again."""
        values = dict.fromkeys(names if self.replaced else ())
        values |= {name: value for name, (value, _) in self.fields.items()}
        return {
            name: value
            for name, value in values.items()
            if self.revision_of(name) > outdated.get(name, 0) or (name == HIDDEN and value)
        }


def edits_in(changes: Iterable[Change]) -> dict[str, Edit]:
    return {
        change.key.removeprefix(ITEM_KEY): Edit.parse(change.body)
        for change in changes
        if change.key.startswith(ITEM_KEY)
    }


def write_edits(store: Store, steps: Sequence[tuple[str, Callable[[Edit], Edit]]]) -> None:
    """Apply each step to its item's edit: all at once, and again if another writer came between."""
    keys = list(dict.fromkeys(ITEM_KEY + item for item, _ in steps))
    deadline = time.monotonic() + store.health.timeouts.write
    while True:
        held = store.read_changes(keys)
        edits = edits_in(held.values())
        for item, step in steps:
            edits[item] = step(edits.get(item, Edit()))
        changes = [
            Change(
                held[key].position if key in held else 0,
                key,
                orjson.dumps(edits[key.removeprefix(ITEM_KEY)]).decode(),
            )
            for key in keys
        ]
        if store.write_changes(changes):
            return
        if time.monotonic() > deadline:
            raise StoreUnavailableError("Other writers keep changing these items. Try again.")
