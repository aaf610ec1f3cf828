"""Item IDs in serving: the version's rows, then one for each item met since."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash


@dataclass(frozen=True)
class ItemIdMap:
    indexed: IdMap
    added_ids: list[str] = field(default_factory=list)
    added_rows: dict[str, int] = field(default_factory=dict)
    added_hashes: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.indexed) + len(self.added_ids)

    def with_ids(self, ids: Iterable[str]) -> "ItemIdMap":
        new = [id_ for id_ in dict.fromkeys(ids) if self.row(id_) == UNKNOWN]
        if not new:
            return self
        rows = self.added_rows | {id_: row for row, id_ in enumerate(new, len(self))}
        hashes = np.append(self.added_hashes, list(map(stable_hash, new)))
        return ItemIdMap(self.indexed, self.added_ids + new, rows, hashes)

    def row(self, id_: str) -> int:
        return self.added_rows[id_] if id_ in self.added_rows else self.indexed.row(id_)

    def rows(self, ids: Iterable[str]) -> Rows:
        return np.fromiter(map(self.row, ids), np.int32)

    def id(self, row: int) -> str:
        later = row - len(self.indexed) if self.added_ids else -1
        return self.added_ids[later] if later >= 0 else self.indexed.id(row)

    def ids(self, rows: Array) -> list[str]:
        return list(map(self.id, rows.tolist())) if self.added_ids else self.indexed.ids(rows)

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """The items for which `stable_hash(id) >> shift` is among the prefixes."""
        later = np.flatnonzero(np.isin(self.added_hashes >> shift, prefixes)) + len(self.indexed)
        return np.append(self.indexed.rows_by_prefix(prefixes, shift), later).astype(np.int32)
