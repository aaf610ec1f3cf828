"""Searches the catalogue by ID and by title, for the console. The search runs in a thread."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nextpick.data.arrays import Array, Bools, Ints
from nextpick.data.attributes import Column, LabelColumn
from nextpick.data.dataset import Dataset
from nextpick.data.ids import IdMap
from nextpick.recommender.state import ServingState
from nextpick_service.console.cards import title_attribute
from nextpick_service.console.title_index import TitleIndex

EVENT_BATCH_SIZE = 2**20

_title_index_cache = WeakKeyDictionary[IdMap, TitleIndex]()
_id_hashes_cache = WeakKeyDictionary[IdMap, Ints]()
_event_counts_cache = WeakKeyDictionary[IdMap, Array]()
_search_lock = threading.Lock()


class FoundItems(NamedTuple):
    """The IDs that a search has found, best first."""

    items: list[str]
    has_more: bool
    """Whether other items match too, or the search stopped before it had checked them all."""


def find_items(
    state: ServingState, text: str, count: int, *, with_deleted: bool = False
) -> FoundItems:
    """Find up to `count` items that match the text. A blank text matches every item.

    Closer matches come first. Equally close ones are ordered by their number of events.
    """
    catalogue = state.catalogue
    text = text.strip()
    remaining = catalogue.present.copy()
    if with_deleted and text:
        remaining |= catalogue.deleted
    items: list[str] = []
    with _search_lock:
        event_counts = count_events_by_item(state.version.data)
        search = _Search(state, text)
        for matches in search.matches_by_closeness() if text else [remaining]:
            rows = np.flatnonzero(matches & remaining)
            remaining[rows] = False
            scores = np.where(catalogue.deleted[rows], -1, event_counts.take(rows, mode="clip"))
            items += catalogue.ids.ids(_best_rows(rows, scores, count + 1 - len(items)))
            if len(items) > count:
                break
    return FoundItems(items[:count], has_more=len(items) > count or not search.is_complete)


def count_events_by_item(data: Dataset) -> Array:
    """Return the number of events of each of the version's items, with shape (items + 1,).

    The last entry is 0, so that `take(rows, mode="clip")` gives 0 for any newer item.
    """
    item_ids = data.items.ids
    if item_ids not in _event_counts_cache:
        counts = np.zeros(len(data.items) + 1, np.int32)
        event_items = data.events.items
        for start in range(0, len(event_items), EVENT_BATCH_SIZE):
            batch = event_items[start : start + EVENT_BATCH_SIZE]
            counts += np.bincount(batch, minlength=len(counts))
        _event_counts_cache[item_ids] = counts
    return _event_counts_cache[item_ids]


class _Search:
    """One search for a text. Its masks have an entry for each row of the catalogue."""

    def __init__(self, state: ServingState, text: str) -> None:
        self._catalogue = state.catalogue
        self._title_name = title_attribute(state)
        self._text = text
        self.is_complete = True

    def matches_by_closeness(self) -> Iterator[Bools]:
        """Yield a mask for each way to match, the closest first. The later ones cost more."""
        text = self._text
        # The console writes an ID after a "#", so people copy that too.
        bare_id = text.removeprefix("#").lstrip()
        yield self._match_id(text)
        yield self._match_id(bare_id)
        yield self._match_id_in_any_case(text, bare_id)
        yield self._match_titles(lambda index: index.same_title(text))
        yield self._match_titles(lambda index: index.same_main_title(text))
        yield self._match_titles(lambda index: self._match_words(index, whole=True))
        yield self._match_titles(lambda index: self._match_words(index, whole=False))

    def _match_id(self, item: str) -> Bools:
        return np.asarray(np.arange(len(self._catalogue)) == self._catalogue.ids.row(item))

    def _match_id_in_any_case(self, *items: str) -> Bools:
        ids = self._catalogue.ids
        if ids.indexed not in _id_hashes_cache:
            _id_hashes_cache[ids.indexed] = _hash_without_case(ids.indexed)
        added_hashes = _hash_without_case(ids.added_ids)
        hashes = np.concatenate([_id_hashes_cache[ids.indexed], added_hashes])
        return np.isin(hashes, _hash_without_case(items))

    def _match_words(self, index: TitleIndex, *, whole: bool) -> Bools:
        matches, is_complete = index.with_words(self._text, whole=whole)
        self.is_complete &= is_complete
        return matches

    def _match_titles(self, match: Callable[[TitleIndex], Bools]) -> Bools:
        """Mark the items whose titles match. Without titles, the IDs take their place."""
        catalogue = self._catalogue
        if self._title_name is None:
            all_ids = (catalogue.ids.indexed, IdMap.from_ids(catalogue.ids.added_ids))
            return np.concatenate([match(_title_index(ids)) for ids in all_ids])

        def match_column(column: Column) -> Bools:
            if isinstance(column, LabelColumn):
                return column.has_any_label(match(_title_index(column.labels)))
            return np.zeros(len(column), bool)

        return catalogue.attributes[self._title_name].evaluate(match_column, len(catalogue))


def _best_rows(rows: Array, scores: Array, count: int) -> Array:
    """Return the `count` rows with the highest scores. Ties go to the earlier row."""
    costs = rows - (scores.astype(np.int64) << 32)
    if len(rows) > count:
        best = np.argpartition(costs, count)[:count]
        rows = rows[best]
        costs = costs[best]
    return np.asarray(rows[np.argsort(costs)])


def _title_index(titles: IdMap) -> TitleIndex:
    if titles not in _title_index_cache:
        _title_index_cache[titles] = TitleIndex(titles)
    return _title_index_cache[titles]


def _hash_without_case(ids: Iterable[str]) -> Ints:
    return np.fromiter((hash(id_.casefold()) for id_ in ids), np.int64)
