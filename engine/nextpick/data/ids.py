"""The one place where outside IDs (text) and inside IDs (row numbers) are converted."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import (
    Array,
    Ints,
    Rows,
    gather_ragged,
    lengths_to_offsets,
    load_arrays,
    save_arrays,
)

UNKNOWN = -1
"""The row of an ID that a map does not hold."""

MAX_ID_LENGTH = 512


def stable_hash(text: str, seed: int = 0) -> int:
    """A signed 64-bit hash that is the same in every process and release."""
    hasher = _hasher(seed).copy()
    hasher.update(text.encode())
    return int.from_bytes(hasher.digest(), "little", signed=True)


@cache
def _hasher(seed: int) -> blake2b:
    return blake2b(digest_size=8, salt=seed.to_bytes(8, "little"))


class IdMap:
    """Distinct strings in a fixed order, held as arrays so that loading one costs no memory."""

    def __init__(self, text: Array, offsets: Ints, hashes: Ints, hash_rows: Rows) -> None:
        self._arrays = {"text": text, "offsets": offsets, "hashes": hashes, "hash_rows": hash_rows}
        # Reading one element of a memoryview is several times quicker than of an array.
        self._text, self._offsets = text.data, offsets.data
        self._hashes, self._hash_rows = hashes.data, hash_rows.data

    @classmethod
    def from_ids(cls, ids: Iterable[str]) -> Self:
        ids = list(ids)
        encoded = [id_.encode() for id_ in ids]
        hashes = np.fromiter(map(stable_hash, ids), np.int64, len(ids))
        order = np.argsort(hashes).astype(np.int32)
        text = np.frombuffer(b"".join(encoded), np.uint8)
        return cls(text, lengths_to_offsets([len(id_) for id_ in encoded]), hashes[order], order)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_arrays(folder))

    def save(self, folder: Path) -> None:
        save_arrays(folder, **self._arrays)

    def __len__(self) -> int:
        return len(self._hashes)

    def __iter__(self) -> Iterator[str]:
        return map(self.id, range(len(self)))

    def id(self, row: int) -> str:
        if row < 0:
            raise IndexError(f"row {row} has no ID")
        return str(self._text[self._offsets[row] : self._offsets[row + 1]], "utf-8")

    def ids(self, rows: Array) -> list[str]:
        return [self.id(row) for row in rows.tolist()]

    def row(self, id_: str) -> int:
        wanted = stable_hash(id_)
        place = bisect_left(self._hashes, wanted)
        while place < len(self._hashes) and self._hashes[place] == wanted:
            if self.id(row := self._hash_rows[place]) == id_:
                return row
            place += 1
        return UNKNOWN

    def rows(self, ids: Iterable[str]) -> Rows:
        if isinstance(ids, IdMap) and len(self) and (rows := self._rows_by_hash(ids)) is not None:
            return rows
        return np.fromiter(map(self.row, ids), np.int32)

    def _rows_by_hash(self, ids: "IdMap") -> Rows | None:
        """None if two different IDs share a hash."""
        own, theirs = self._arrays, ids._arrays
        places = own["hashes"].searchsorted(theirs["hashes"]).clip(max=len(self) - 1)
        met = own["hashes"][places] == theirs["hashes"]
        rows = np.full(len(ids), UNKNOWN, np.int32)
        rows[theirs["hash_rows"][met]] = own["hash_rows"][places[met]]
        found = np.flatnonzero(rows != UNKNOWN)
        texts = (
            gather_ragged(a["text"], a["offsets"], r)
            for a, r in ((own, rows[found]), (theirs, found))
        )
        return rows if all(map(np.array_equal, *texts)) else None

    def take(self, rows: Array) -> "IdMap":
        """Distinct rows, in a new order."""
        own, places = self._arrays, np.full(len(self), UNKNOWN, np.int32)
        places[rows] = np.arange(len(rows))
        kept = (places := places[own["hash_rows"]]) != UNKNOWN
        return IdMap(
            *gather_ragged(own["text"], own["offsets"], rows), own["hashes"][kept], places[kept]
        )

    def row_of_hash(self, wanted: int) -> int:
        place = bisect_left(self._hashes, wanted)
        found = place < len(self._hashes) and self._hashes[place] == wanted
        return self._hash_rows[place] if found else UNKNOWN

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """The IDs for which `stable_hash(id) >> shift` is among the prefixes."""
        hashes, rows = self._arrays["hashes"], self._arrays["hash_rows"]
        starts = hashes.searchsorted(prefixes << shift)
        ends = hashes.searchsorted(prefixes << shift | (1 << shift) - 1, "right")
        return np.concatenate([rows[:0], *(rows[a:b] for a, b in zip(starts, ends, strict=True))])

    def tie_breakers(self, seed: int) -> Ints:
        """For each row, a seeded hash of its ID: equal scores are ordered by this."""
        return np.fromiter((stable_hash(id_, seed) for id_ in self), np.int64, len(self))
