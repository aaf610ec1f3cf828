"""Array types and helpers, and the plain files in which arrays and small records are kept.

A ragged array holds lists of uneven length end to end: list `n` is
`values[offsets[n]:offsets[n + 1]]`.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Rows = NDArray[np.int32]
"""Row numbers: the internal form of user and item IDs."""

NO_ROWS = np.empty(0, np.int32)


def save_arrays(folder: Path, **arrays: Array) -> None:
    """Write each array to `<name>.npy` in the folder, which is created if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        path = folder / f"{name}.npy"
        # Writing into a file that is mapped would change, or crash, whoever reads it.
        path.unlink(missing_ok=True)
        np.save(path, np.ascontiguousarray(array), allow_pickle=False)


def load_array(folder: Path, name: str) -> Array:
    """Memory-map a saved array, so that all workers share one copy.

    The map is copy-on-write because numba compiles a second time for read-only arrays.
    """
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c", allow_pickle=False))


def load_arrays(folder: Path) -> dict[str, Array]:
    """Memory-map every array in a folder, and return them by name."""
    return {path.stem: load_array(folder, path.stem) for path in folder.glob("*.npy")}


def pad_with_zeros(array: Array, size: int) -> Array:
    """Return a copy of a 1-D array, lengthened to `size` with zeros."""
    longer = np.zeros(size, array.dtype)
    longer[: len(array)] = array
    return longer


def stack_padded(lists: Sequence[Rows]) -> Rows:
    """Stack lists into [lists, longest length], padded on the right with -1 and at least 1 wide."""
    width = max(1, *map(len, lists))
    table = np.full((len(lists), width), -1, np.int32)
    for index, rows in enumerate(lists):
        table[index, : len(rows)] = rows
    return table


def gather_ragged(values: Array, offsets: Ints, rows: Array) -> tuple[Array, Ints]:
    """Select lists from a ragged array, and return their values and their new offsets.

    A negative row gives an empty list.
    """
    starts = offsets[rows]
    lengths = np.where(rows < 0, 0, offsets[rows + 1] - starts)
    new_offsets = lengths_to_offsets(lengths)
    shifts = (starts - new_offsets[:-1]).repeat(lengths)
    return values[np.arange(new_offsets[-1]) + shifts], new_offsets


def lengths_to_offsets(lengths: Array | list[int]) -> Ints:
    """Return a ragged array's offsets: where each list starts, and then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class JsonModel(BaseModel, frozen=True):
    """An immutable record that can be saved to a JSON file and loaded from it."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=1).encode())


@lru_cache(4096)
def decode_path_bits(path_bits: int, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names of the recall paths whose bits are set. Bit `n` stands for `names[n]`."""
    return tuple(name for bit, name in enumerate(names) if (path_bits >> bit) & 1)
