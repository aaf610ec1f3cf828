"""The one place where external IDs (text) and internal IDs (row numbers) are converted."""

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

PLACEHOLDER_IDS = (
    *("(not set)", "(none)", "(null)", "NULL", "\\N", "#N/A", "<NA>", "undefined"),
    *("[object Object]", "00000000-0000-0000-0000-000000000000"),
)
"""What databases, spreadsheets and trackers write for a missing ID. No user or item has one."""


def stable_hash(text: str, seed: int = 0) -> int:
    """Return a signed 64-bit hash that is the same in every process and release."""
    hasher = _hasher(seed).copy()
    hasher.update(text.encode())
    return int.from_bytes(hasher.digest(), "little", signed=True)


@cache
def _hasher(seed: int) -> blake2b:
    return blake2b(digest_size=8, salt=seed.to_bytes(8, "little"))


class IdMap:
    """A two-way map between distinct string IDs and their rows, 0 to `len - 1`.

    It is held as arrays, so that a saved map can be memory-mapped. `text` and `offsets` are a
    ragged array of the IDs in UTF-8, in row order. `hashes` holds the IDs' hashes, sorted for
    binary search, and `hash_rows` holds the row of each of those hashes.
    """

    def __init__(self, text: Array, offsets: Ints, hashes: Ints, hash_rows: Rows) -> None:
        self._arrays = {"text": text, "offsets": offsets, "hashes": hashes, "hash_rows": hash_rows}
        # Reading one element of a memoryview is several times quicker than of an array.
        self._text = text.data
        self._offsets = offsets.data
        self._hashes = hashes.data
        self._hash_rows = hash_rows.data

    @classmethod
    def from_ids(cls, ids: Iterable[str]) -> Self:
        """Build a map that numbers distinct IDs in the order given."""
        ids = list(ids)
        encoded = [id_.encode() for id_ in ids]
        hashes = np.fromiter(map(stable_hash, ids), np.int64, len(ids))
        order = np.argsort(hashes).astype(np.int32)
        text = np.frombuffer(b"".join(encoded), np.uint8)
        offsets = lengths_to_offsets([len(id_) for id_ in encoded])
        return cls(text, offsets, hashes=hashes[order], hash_rows=order)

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
        """Return an ID's row, or UNKNOWN."""
        id_hash = stable_hash(id_)
        index = bisect_left(self._hashes, id_hash)
        # Different IDs may share a hash, so the text decides.
        while index < len(self._hashes) and self._hashes[index] == id_hash:
            row = self._hash_rows[index]
            if self.id(row) == id_:
                return row
            index += 1
        return UNKNOWN

    def rows(self, ids: Iterable[str]) -> Rows:
        """Return each ID's row, or UNKNOWN. It is much quicker if `ids` is itself an IdMap."""
        if isinstance(ids, IdMap) and len(self):
            rows = self._rows_by_hash(ids)
            if rows is not None:
                return rows
        return np.fromiter(map(self.row, ids), np.int32)

    def _rows_by_hash(self, ids: "IdMap") -> Rows | None:
        """Look up a whole map by its hashes. Return None if two different IDs share a hash."""
        hashes = self._arrays["hashes"]
        query_hashes = ids._arrays["hashes"]
        indices = hashes.searchsorted(query_hashes).clip(max=len(self) - 1)
        is_match = hashes[indices] == query_hashes
        matched_rows = self._arrays["hash_rows"][indices[is_match]]
        matched_query_rows = ids._arrays["hash_rows"][is_match]
        rows = np.full(len(ids), UNKNOWN, np.int32)
        rows[matched_query_rows] = matched_rows

        found = np.flatnonzero(rows != UNKNOWN)
        text, offsets = self._gather_text(rows[found])
        query_text, query_offsets = ids._gather_text(found)
        if np.array_equal(text, query_text) and np.array_equal(offsets, query_offsets):
            return rows
        return None

    def _gather_text(self, rows: Array) -> tuple[Array, Ints]:
        return gather_ragged(self._arrays["text"], self._arrays["offsets"], rows)

    def take(self, rows: Array) -> "IdMap":
        """Return a map of these distinct rows' IDs, numbered in the order given."""
        new_rows = np.full(len(self), UNKNOWN, np.int32)
        new_rows[rows] = np.arange(len(rows))
        new_hash_rows = new_rows[self._arrays["hash_rows"]]
        is_kept = new_hash_rows != UNKNOWN
        text, offsets = self._gather_text(rows)
        return IdMap(text, offsets, self._arrays["hashes"][is_kept], new_hash_rows[is_kept])

    def extended(self, ids: Iterable[str]) -> "IdMap":
        """Return a map that also has these IDs. The new ones take the last rows."""
        new = IdMap.from_ids(id_ for id_ in dict.fromkeys(ids) if self.row(id_) == UNKNOWN)._arrays
        old = self._arrays
        places = old["hashes"].searchsorted(new["hashes"])
        return IdMap(
            text=np.append(old["text"], new["text"]),
            offsets=np.append(old["offsets"], old["offsets"][-1] + new["offsets"][1:]),
            hashes=np.insert(old["hashes"], places, new["hashes"]),
            hash_rows=np.insert(old["hash_rows"], places, new["hash_rows"] + len(self)),
        )

    def row_of_hash(self, id_hash: int) -> int:
        """Return the row of an ID that has this `stable_hash`, or UNKNOWN."""
        index = bisect_left(self._hashes, id_hash)
        found = index < len(self._hashes) and self._hashes[index] == id_hash
        return self._hash_rows[index] if found else UNKNOWN

    def rows_by_prefix(self, prefixes: Ints, shift: int) -> Rows:
        """Return the rows of the IDs for which `stable_hash(id) >> shift` is among the prefixes."""
        hashes = self._arrays["hashes"]
        hash_rows = self._arrays["hash_rows"]
        lowest_hashes = prefixes << shift
        highest_hashes = lowest_hashes | ((1 << shift) - 1)
        starts = hashes.searchsorted(lowest_hashes)
        ends = hashes.searchsorted(highest_hashes, side="right")
        matches = [hash_rows[start:end] for start, end in zip(starts, ends, strict=True)]
        # The empty slice keeps the result's type when there are no prefixes.
        return np.concatenate([hash_rows[:0], *matches])

    def hashes(self) -> Ints:
        """Return the `stable_hash` of each row's ID."""
        by_row = np.empty(len(self), np.int64)
        by_row[self._arrays["hash_rows"]] = self._arrays["hashes"]
        return by_row

    def tie_breakers(self, seed: int) -> Ints:
        """Return a seeded hash of each row's ID, by which equal scores are ordered."""
        return np.fromiter((stable_hash(id_, seed) for id_ in self), np.int64, len(self))
