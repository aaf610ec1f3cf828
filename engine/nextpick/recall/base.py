"""The interface of a recall path."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows, load_arrays
from nextpick.data.features import TokenFeatures
from nextpick.kernels import EMPTY
from nextpick.recall.context import Batch

OPTIONS_FILE = "options.json"


@dataclass(frozen=True)
class NewItemOverlay:
    rows: Rows
    """The items that have been embedded, sorted."""
    arrays: Mapping[str, Array]
    """A row for each, then one that stands for any item that has not been."""

    def find_positions(self, rows: Rows) -> Array:
        places = self.rows.searchsorted(rows)
        return np.where(np.append(self.rows, -1)[places] == rows, places, -1)

    def merge(self, newer: "NewItemOverlay", wanted: Rows) -> "NewItemOverlay":
        """The wanted items, each from the newer overlay if that has it."""
        new, old = newer.find_positions(wanted), self.find_positions(wanted)
        places = np.append(np.where(new >= 0, len(self.rows) + 1 + new, old), -1)
        arrays = {
            name: np.concatenate((array, newer.arrays[name]))[places]
            for name, array in self.arrays.items()
        }
        return NewItemOverlay(wanted, arrays)


class Candidates(NamedTuple):
    """[requests, items]: each request's distinct items, best first, then padding."""

    rows: Rows
    scores: Floats
    signals: Callable[[Rows], Sequence[Array]] | None = None
    """For the ranker: the path's score for any items, then each of its `extra_signals`."""
    confident_rows: Rows | None = None
    """If not all, the rows that are fused when the path was not asked for by name."""

    @property
    def fusable_rows(self) -> Rows:
        return self.rows if self.confident_rows is None else self.confident_rows


def no_candidates(batch: Batch) -> Candidates:
    shape = len(batch), 1
    return Candidates(np.full(shape, EMPTY, np.int32), np.zeros(shape, np.float32))


class RecallPath(ABC):
    optional: ClassVar[bool] = True
    """Whether tuning may leave the path out of the fusion."""

    needs_events: ClassVar[bool] = True
    """Whether a site must have a history before the path can be fitted."""

    reads_all_labels: ClassVar[bool] = False
    """Whether its features have tokens for labels that no item with events has."""

    extra_signals: ClassVar[tuple[str, ...]] = ()

    user_arrays: ClassVar[tuple[str, ...]] = ()
    """The arrays that have a row for each user. An erased user's rows are taken out of them."""

    def __init__(
        self,
        folder: Path,
        ties: Ints,
        options: Mapping[str, float] | None = None,
        arrays: Mapping[str, Array] | None = None,
    ) -> None:
        """Tuning gives `options` and `arrays` to try in place of those in the folder."""
        self.folder, self.tie_breakers, self.indexed_item_count = folder, ties, len(ties)
        self.overlay: NewItemOverlay | None = None
        self.arrays = load_arrays(folder) if arrays is None else dict(arrays)
        saved = folder / OPTIONS_FILE
        self.options: Mapping[str, float] = options or (
            json.loads(saved.read_bytes()) if saved.exists() else {}
        )

    @abstractmethod
    def recall(self, batch: Batch, count: int) -> Candidates:
        """Up to `count` items that each request's gate allows; none with nothing to go on."""

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """Arrays that cover new items too, which the index stage makes anew without training."""
        return {}

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """The same for items that are newer than the version: a row for each of the features'."""
        return {}

    def with_overlay(self, overlay: NewItemOverlay, ties: Ints) -> Self:
        """This path for a larger catalogue, which `ties` covers."""
        larger = copy.copy(self)
        larger.overlay, larger.tie_breakers = overlay, ties
        return larger

    def take_rows(self, name: str, rows: Rows) -> Array:
        """Rows of an array that the overlay continues."""
        if self.overlay is None or not (new := rows >= self.indexed_item_count).any():
            return self.arrays[name].take(rows, axis=0)
        taken = self.arrays[name].take(np.where(new, 0, rows), axis=0)
        taken[new] = self.overlay.arrays[name][self.overlay.find_positions(rows[new])]
        return taken

    def gather_for_kernel(
        self, names: list[str], rows: list[Rows]
    ) -> tuple[list[Array], list[Rows]]:
        """For a kernel: arrays that hold all these rows, and the rows' places in them."""
        if self.overlay is None or all(
            each.max(initial=0) < self.indexed_item_count for each in rows
        ):
            return [self.arrays[name] for name in names], rows
        distinct = np.unique(np.concatenate(rows, axis=None))
        places = [np.where(r < 0, EMPTY, distinct.searchsorted(r)).astype(np.int32) for r in rows]
        return [self.take_rows(name, distinct) for name in names], places

    def link_strengths(self, items: Rows, row: int) -> Array:
        """For an explanation: how strongly each of the items leads to one, or 0 for not at all."""
        return np.zeros(len(items))
