"""Array types, and the plain files in which arrays and small records are kept."""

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
"""Row numbers: the inside form of user and item IDs."""

NO_ROWS = np.empty(0, np.int32)


def save_arrays(folder: Path, **arrays: Array) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        path = folder / f"{name}.npy"
        # Writing into a file that is mapped would change, or crash, whoever reads it.
        path.unlink(missing_ok=True)
        np.save(path, np.ascontiguousarray(array), allow_pickle=False)


def load_array(folder: Path, name: str) -> Array:
    """Map an array, so that all workers share one copy.

    The map is copy-on-write because numba compiles a second time for read-only arrays.
    """
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c", allow_pickle=False))


def load_arrays(folder: Path) -> dict[str, Array]:
    return {path.stem: load_array(folder, path.stem) for path in folder.glob("*.npy")}


def pad_with_zeros(array: Array, size: int) -> Array:
    """A copy with zeros at its end."""
    longer = np.zeros(size, array.dtype)
    longer[: len(array)] = array
    return longer


def stack_padded(lists: Sequence[Rows]) -> Rows:
    """[lists, the longest's length or 1], padded with -1."""
    table = np.full((len(lists), max(1, *map(len, lists))), -1, np.int32)
    for at, rows in enumerate(lists):
        table[at, : len(rows)] = rows
    return table


def gather_ragged(values: Array, offsets: Ints, rows: Array) -> tuple[Array, Ints]:
    """These rows' runs, end to end, and their offsets. A negative row has an empty run."""
    starts = offsets[rows]
    lengths = np.where(rows < 0, 0, offsets[rows + 1] - starts)
    taken = lengths_to_offsets(lengths)
    return values[np.arange(taken[-1]) + (starts - taken[:-1]).repeat(lengths)], taken


def lengths_to_offsets(lengths: Array | list[int]) -> Ints:
    """Where each run starts when runs of these lengths lie end to end, then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class JsonModel(BaseModel, frozen=True):
    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def save(self, path: Path) -> None:
        path.write_bytes(self.model_dump_json(indent=1).encode())


@lru_cache(4096)
def decode_path_bits(sources: int, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(names) if sources >> bit & 1)
