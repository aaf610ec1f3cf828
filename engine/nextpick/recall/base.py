"""The interface of a recall path, and the candidates that a path returns."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nextpick.config.rules import ConfigSection
from nextpick.data.arrays import Array, Floats, Ints, Rows, load_arrays
from nextpick.data.features import TokenFeatures, VocabularyScope
from nextpick.kernels import EMPTY
from nextpick.recall.context import Batch
from nextpick.recall.uses import PathUses

OPTIONS_FILE = "options.json"


class Candidates(NamedTuple):
    """The items that one path found for a batch of requests.

    The arrays are [requests, items]: each request's distinct items, best first, and then padding
    with the row EMPTY.
    """

    rows: Rows
    scores: Floats
    signals: Callable[[Rows], Sequence[Array]] | None = None
    """Computes the ranker's inputs for any rows [requests, items], found by this path or not.

    It returns the path's scores, and then an array for each of the path's `extra_signals`.
    Without it, the ranker gets only each item's rank in this path, and never reads `scores`.
    """
    confident_rows: Rows | None = None
    """If set, only these rows are fused, unless the request asked for the path by name."""

    @property
    def fusable_rows(self) -> Rows:
        """The rows that are fused when the request did not ask for the path by name."""
        return self.rows if self.confident_rows is None else self.confident_rows


def no_candidates(batch: Batch) -> Candidates:
    """Return candidates that hold only padding."""
    shape = (len(batch), 1)
    return Candidates(np.full(shape, EMPTY, np.int32), np.zeros(shape, np.float32))


@dataclass(frozen=True)
class NewItemOverlay:
    """A path's arrays for the items that were added after its version was built."""

    rows: Rows
    """The catalogue rows of the new items that have been embedded, sorted."""
    arrays: Mapping[str, Array]
    """Each array has an entry for each of `rows`, and a last one for any other new item."""

    def find_positions(self, rows: Rows) -> Array:
        """Return each item's position in `arrays`, which is -1 (the last) if it is not embedded."""
        positions = self.rows.searchsorted(rows)
        # The appended entry is read for a row that sorts after all the others.
        is_embedded = np.append(self.rows, -1)[positions] == rows
        return np.where(is_embedded, positions, -1)

    def merge(self, newer: "NewItemOverlay", wanted: Rows) -> "NewItemOverlay":
        """Build an overlay of the `wanted` rows, taking each from `newer` if that has it."""
        newer_positions = newer.find_positions(wanted)
        older_positions = self.find_positions(wanted)
        # The positions refer to the older and the newer array joined end to end.
        newer_start = len(self.rows) + 1
        positions = np.where(newer_positions >= 0, newer_start + newer_positions, older_positions)
        positions = np.append(positions, -1)
        arrays = {
            name: np.concatenate((array, newer.arrays[name]))[positions]
            for name, array in self.arrays.items()
        }
        return NewItemOverlay(wanted, arrays)


class RecallPath(ABC):
    """A trained model that proposes candidate items for a batch of requests.

    A subclass has to give only a `name`, a `description` and `recall`. Its other class attributes
    tell the rest of the program how to treat it. The arrays that training saved in the path's
    folder are in `self.arrays`, and the hyperparameters that it chose are in `self.options`.

    For a personal path, start from `NeighbourPath` in `neighbours` or `VectorPath` in `vectors`.
    """

    name: ClassVar[str]
    """The name in requests and in the config, and of the path's folder and training module."""

    description: ClassVar[str]
    """A few words on what the path finds, which the console shows."""

    settings_type: ClassVar[type[ConfigSection] | None] = None
    """The type of the config section that has the path's name. Every key needs a default."""

    uses: ClassVar[PathUses] = PathUses()
    """Its part in /similar, the cold start and the other lists whose weights are not tuned."""

    is_personal: ClassVar[bool] = True
    """Whether its candidates depend on who asks."""

    has_item_neighbours: ClassVar[bool] = False
    """Whether it can find items that are like a given one. The console shows those for an item."""

    finds_only_seen_items: ClassVar[bool] = False
    """Whether all its candidates are in the history, so that it finds none if those are hidden."""

    needs_trend: ClassVar[bool] = False
    """Whether it finds nothing without the live counts in `RecallContext.trend`."""

    needs_vote_window: ClassVar[bool] = False
    """Whether it finds nothing without the recent votes in `RecallContext.vote_window`."""

    min_fusable_score: ClassVar[float] = -np.inf
    """An item with a lower score is left out when fused scores are estimated."""

    is_network: ClassVar[bool] = False
    """Whether it is trained with torch. The other paths are fitted first, while torch loads."""

    optional: ClassVar[bool] = True
    """Whether tuning may leave the path out of the fusion."""

    needs_events: ClassVar[bool] = True
    """Whether a site must have events before the path can be fitted."""

    vocabulary_scope: ClassVar[VocabularyScope] = VocabularyScope.LEARNED
    """Which of the version's vocabularies encodes the item features that the path is given."""

    extra_signals: ClassVar[tuple[str, ...]] = ()
    """The names of the ranker features that `Candidates.signals` returns after the score."""

    user_arrays: ClassVar[tuple[str, ...]] = ()
    """The arrays that have a row for each user. An erased user's rows are taken out of them."""

    def __init__(
        self,
        folder: Path,
        tie_breakers: Ints,
        options: Mapping[str, float] | None = None,
        arrays: Mapping[str, Array] | None = None,
    ) -> None:
        """Load a path from its folder. Tuning passes `options` and `arrays` to try instead."""
        self.folder = folder
        self.tie_breakers = tie_breakers
        """[items]: of two items with equal scores, the one with the lower value comes first."""
        self.indexed_item_count = len(tie_breakers)
        """The number of items in the version. Any later rows belong to the overlay."""
        self.overlay: NewItemOverlay | None = None
        self.arrays = load_arrays(folder) if arrays is None else dict(arrays)
        self.options: Mapping[str, float] = options or _load_options(folder)

    @abstractmethod
    def recall(self, batch: Batch, count: int) -> Candidates:
        """Find up to `count` items for each request, among those that its mask allows.

        A request about which the path knows nothing gets no items.
        """

    def catalogue_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """Compute the arrays that cover the whole catalogue, including items without events.

        The index stage calls this, so these arrays can be rebuilt without training.
        """
        return {}

    def overlay_arrays(self, features: TokenFeatures) -> dict[str, Array]:
        """Compute the arrays for items newer than the version, with a row for each feature row."""
        return {}

    def with_overlay(self, overlay: NewItemOverlay, tie_breakers: Ints) -> Self:
        """Return a copy of this path for a larger catalogue, all of which has tie-breakers."""
        extended = copy.copy(self)
        extended.overlay = overlay
        extended.tie_breakers = tie_breakers
        return extended

    def take_rows(self, name: str, rows: Rows) -> Array:
        """Read items' rows of an array, taking those of new items from the overlay."""
        if self.overlay is None:
            return self.arrays[name].take(rows, axis=0)
        is_new = rows >= self.indexed_item_count
        if not is_new.any():
            return self.arrays[name].take(rows, axis=0)
        values = self.arrays[name].take(np.where(is_new, 0, rows), axis=0)
        values[is_new] = self.overlay.arrays[name][self.overlay.find_positions(rows[is_new])]
        return values

    def gather_for_kernel(
        self, names: list[str], rows: list[Rows]
    ) -> tuple[list[Array], list[Rows]]:
        """Return the named arrays, and the positions of the given items in them.

        A compiled kernel cannot read the overlay. So if any item is new, the entries of all the
        given items are copied into small arrays. Otherwise the positions are just the rows.
        """
        if self.overlay is None or all(
            group.max(initial=0) < self.indexed_item_count for group in rows
        ):
            return [self.arrays[name] for name in names], rows
        distinct_rows = np.unique(np.concatenate(rows, axis=None))
        positions = [
            np.where(group < 0, EMPTY, distinct_rows.searchsorted(group)).astype(np.int32)
            for group in rows
        ]
        return [self.take_rows(name, distinct_rows) for name in names], positions

    def link_strengths(self, items: Rows, row: int) -> Array:
        """Say how strongly each history item leads to the item `row`, or 0 for not at all.

        An explanation names the history item with the strongest link.
        """
        return np.zeros(len(items))


def _load_options(folder: Path) -> Mapping[str, float]:
    file = folder / OPTIONS_FILE
    return json.loads(file.read_bytes()) if file.exists() else {}
