"""Searches the catalogue by title, for the console.

The search runs in a thread. It scans the titles in blocks, so that no single step holds the GIL for
long enough to keep the event loop waiting.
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

LABELS_PER_BLOCK = 4096
EVENT_BATCH_SIZE = 2**20
MAX_QUERY_WORDS = 8

MAX_LABELS_CHECKED = 20_000
"""Words so common that they pass this limit find items only in the catalogue's first rows."""

_text_blocks_cache = WeakKeyDictionary[IdMap, list[str]]()
_event_counts_cache = WeakKeyDictionary[IdMap, Array]()
_search_lock = threading.Lock()


def find_items(state: ServingState, text: str, count: int) -> list[str]:
    """Return the IDs of up to `count` items that match the text.

    An item whose ID is the text comes first. Then come those whose title has all of its words,
    ordered by their number of events.
    """
    catalogue = state.catalogue
    words = _fold_text(text).split()[:MAX_QUERY_WORDS]
    with _search_lock:
        matches = catalogue.present
        if words:
            matches = matches & _match_items(state, words)
        rows = np.flatnonzero(matches)
        event_counts = count_events_by_item(state.version.data).take(rows, mode="clip")
    if len(rows) > count:
        most_popular = np.sort(np.argpartition(-event_counts, count)[:count])
        rows = rows[most_popular]
        event_counts = event_counts[most_popular]
    by_popularity = np.argsort(-event_counts, kind="stable")
    items = catalogue.ids.ids(rows[by_popularity])

    typed_id = text.strip()
    if catalogue.has_item(typed_id):
        items = [typed_id, *(item for item in items if item != typed_id)]
    return items[:count]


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


def match_labels(labels: IdMap, words: list[str]) -> Bools:
    """Return which labels contain all of the words, with shape (labels,)."""
    matches = np.zeros(len(labels), bool)
    candidates = _candidate_lines(_text_blocks(labels), words)
    for label_row, line in islice(candidates, MAX_LABELS_CHECKED):
        matches[label_row] = all(word in line for word in words)
    return matches


def _match_items(state: ServingState, words: list[str]) -> Bools:
    """Return which items' titles contain all of the words. Without titles, IDs are searched."""
    catalogue = state.catalogue

    def match_column(column: Column) -> Bools:
        if isinstance(column, LabelColumn):
            return column.has_any_label(match_labels(column.labels, words))
        return np.zeros(len(column), bool)

    title_name = title_attribute(state)
    if title_name:
        return catalogue.attributes[title_name].evaluate(match_column, len(catalogue))
    indexed_matches = match_labels(catalogue.ids.indexed, words)
    added_matches = match_labels(IdMap.from_ids(catalogue.ids.added_ids), words)
    return np.concatenate([indexed_matches, added_matches])


def _text_blocks(labels: IdMap) -> list[str]:
    """Return the folded labels, one to a line, in blocks of `LABELS_PER_BLOCK` lines."""
    if labels not in _text_blocks_cache:
        folded_labels = (_fold_text(label[:MAX_TITLE_LENGTH]) for label in labels)
        lines = (label.replace("\n", " ") + "\n" for label in folded_labels)
        _text_blocks_cache[labels] = [
            "".join(islice(lines, LABELS_PER_BLOCK))
            for _ in range(0, len(labels), LABELS_PER_BLOCK)
        ]
    return _text_blocks_cache[labels]


def _candidate_lines(blocks: list[str], words: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the row and text of each line that has the word which is rarest in its block."""
    for block_number, block in enumerate(blocks):
        rarest_word = min(words, key=block.count)
        label_row = block_number * LABELS_PER_BLOCK
        line_end = 0
        offset = block.find(rarest_word)
        while offset >= 0:
            label_row += block.count("\n", line_end, offset)
            line_start = block.rfind("\n", 0, offset) + 1
            line_end = block.find("\n", offset)
            yield label_row, block[line_start:line_end]
            offset = block.find(rarest_word, line_end)


def _fold_text(text: str) -> str:
    """Return the text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in decomposed if not unicodedata.combining(character))
