"""Item IDs in serving: the version's rows, then one for each item met since."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.ids import UNKNOWN, IdMap, stable_hash


@dataclass(frozen=True)
class ItemIds:
    indexed: IdMap
    later: list[str] = field(default_factory=list)
    later_rows: dict[str, int] = field(default_factory=dict)
    later_hashes: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.indexed) + len(self.later)

    def with_ids(self, ids: Iterable[str]) -> "ItemIds":
        new = [id_ for id_ in dict.fromkeys(ids) if self.row(id_) == UNKNOWN]
        if not new:
            return self
        rows = self.later_rows | {id_: row for row, id_ in enumerate(new, len(self))}
        hashes = np.append(self.later_hashes, list(map(stable_hash, new)))
        return ItemIds(self.indexed, self.later + new, rows, hashes)

    def row(self, id_: str) -> int:
        return self.later_rows[id_] if id_ in self.later_rows else self.indexed.row(id_)

    def rows(self, ids: Iterable[str]) -> Rows:
        return np.fromiter(map(self.row, ids), np.int32)

    def id(self, row: int) -> str:
        later = row - len(self.indexed) if self.later else -1
        return self.later[later] if later >= 0 else self.indexed.id(row)

    def ids(self, rows: Array) -> list[str]:
        return list(map(self.id, rows.tolist())) if self.later else self.indexed.ids(rows)

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """The items for which `stable_hash(id) >> shift` is among the prefixes."""
        later = np.flatnonzero(np.isin(self.later_hashes >> shift, prefixes)) + len(self.indexed)
        return np.append(self.indexed.rows_by_prefix(prefixes, shift), later).astype(np.int32)
