"""Searching the catalogue by title.

It runs in a thread, and takes the text in blocks so that no step keeps the event loop waiting.
"""

import threading
import unicodedata
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np

from nextpick.data.arrays import Array, Bools
from nextpick.data.attributes import Column, LabelColumn
from nextpick.data.dataset import Dataset
from nextpick.data.ids import IdMap
from nextpick.recommender.state import ServingState
from nextpick_service.console.cards import MAX_TITLE_LENGTH, title_attribute

LABELS_PER_BLOCK, EVENT_BATCH_SIZE = 4096, 2**20
MAX_QUERY_WORDS, MAX_LABELS_CHECKED = 8, 20_000
"""Words so common that they pass this limit find items only in the catalogue's first rows."""

_blocks = WeakKeyDictionary[IdMap, list[str]]()
_event_counts = WeakKeyDictionary[IdMap, Array]()
_one_at_a_time = threading.Lock()


def find_items(state: ServingState, text: str, count: int) -> list[str]:
    """The item of that ID, then those with all the words, the one with most events first."""
    catalogue, words = state.catalogue, _folded(text).split()[:MAX_QUERY_WORDS]
    with _one_at_a_time:
        matching = _matching(state, words) if words else True
        rows = np.flatnonzero(catalogue.present & matching)
        counts = count_events_by_item(state.version.data).take(rows, mode="clip")
    if len(rows) > count:
        best = np.sort(np.argpartition(-counts, count)[:count])
        rows, counts = rows[best], counts[best]
    exact = [text.strip()] if catalogue.has_item(text.strip()) else []
    found = catalogue.ids.ids(rows[np.argsort(-counts, kind="stable")])
    return list(dict.fromkeys(exact + found))[:count]


def count_events_by_item(data: Dataset) -> Array:
    """For each of the version's items, and then 0 for any newer one."""
    if data.items.ids not in _event_counts:
        counts, items = np.zeros(len(data.items) + 1, np.int32), data.events.items
        for start in range(0, len(items), EVENT_BATCH_SIZE):
            counts += np.bincount(items[start : start + EVENT_BATCH_SIZE], minlength=len(counts))
        _event_counts[data.items.ids] = counts
    return _event_counts[data.items.ids]


def match_labels(labels: IdMap, words: list[str]) -> Bools:
    if labels not in _blocks:
        lines = (_folded(label[:MAX_TITLE_LENGTH]).replace("\n", " ") + "\n" for label in labels)
        _blocks[labels] = [
            "".join(islice(lines, LABELS_PER_BLOCK))
            for _ in range(0, len(labels), LABELS_PER_BLOCK)
        ]
    found = np.zeros(len(labels), bool)
    for place, line in islice(_lines_to_try(_blocks[labels], words), MAX_LABELS_CHECKED):
        found[place] = all(word in line for word in words)
    return found


def _matching(state: ServingState, words: list[str]) -> Bools:
    """A catalogue without titles is searched by ID."""
    catalogue = state.catalogue

    def test(column: Column) -> Bools:
        if isinstance(column, LabelColumn):
            return column.has_any_label(match_labels(column.labels, words))
        return np.zeros(len(column), bool)

    if title := title_attribute(state):
        return catalogue.attributes[title].evaluate(test, len(catalogue))
    ids = catalogue.ids.indexed, IdMap.from_ids(catalogue.ids.added_ids)
    return np.concatenate([match_labels(each, words) for each in ids])


def _lines_to_try(blocks: list[str], words: list[str]) -> Iterator[tuple[int, str]]:
    """Those that have their block's rarest word, with their places among all lines."""
    for number, block in enumerate(blocks):
        rarest, place, end = min(words, key=block.count), number * LABELS_PER_BLOCK, 0
        while (at := block.find(rarest, end)) >= 0:
            place += block.count("\n", end, at)
            start, end = block.rfind("\n", 0, at) + 1, block.find("\n", at)
            yield place, block[start:end]


def _folded(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(each for each in letters if not unicodedata.combining(each))
