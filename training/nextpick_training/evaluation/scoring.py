"""Scoring a version on held-out events, through the Recommender that would serve it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from rich.progress import track

from nextpick.answering.fusion import Fusion
from nextpick.answering.history import build_history
from nextpick.answering.ordering import Ordering
from nextpick.answering.query import Query
from nextpick.answering.recommender import DEPTH, Recommender
from nextpick.config import Seen
from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.dataset import Dataset
from nextpick.stores.base import Event
from nextpick.terminal import note, stderr
from nextpick.versions.version import Version
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.splits import Case, Split
from nextpick_training.progress import SECONDS_BETWEEN_LINES

WITHOUT = "without:"
NO_ITEM = -1


class Scorer:
    """`data` is all the events; the version was made from the split's training part alone."""

    def __init__(self, version: Version, data: Dataset, split: Split, seen: Seen) -> None:
        self._version, self._data, self._split, self._seen = version, data, split, seen
        self._recommender, self._query = Recommender(version), Query(k=K)
        self.version_rows = version.data.items.ids.rows(data.items.ids)
        """Each of the data's items as the version's row: UNKNOWN if it has never heard of it."""
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        self._fusions = {
            "rrf": Ordering(version.orderings[seen].fusion),
            "rrf_equal": Ordering(Fusion(weights=always)),
        }

    def lists(
        self, case: Case, ablations: Mapping[str, Ordering] | None = None
    ) -> dict[str, Array]:
        """The top K of the pipeline, both fusions, each path and each ablation, as version rows."""
        version, ids = self._version, self._version.data.items.ids
        user = self._data.users.ids.id(case.user)
        history = build_history(version.data, user, list(self._earlier_held_out(case)))
        if case.candidates is not None:
            case = replace(case, candidates=self.version_rows[case.candidates])
        gate = case.gate(len(ids), history, self._seen)
        found = self._recommender.recall(version.paths, history, gate, DEPTH)

        def served(ordering: Ordering) -> Array:
            items = self._recommender.select(ordering, found, history, gate, self._query)
            return ids.rows(item.id for item in items)

        return {
            "pipeline": served(version.orderings[self._seen]),
            **{
                name: each.fuse(found, version.ties, K).rows for name, each in self._fusions.items()
            },
            **{name: candidates.rows[:K].copy() for name, candidates in found.items()},
            **{WITHOUT + name: served(each) for name, each in (ablations or {}).items()},
        }

    def all_lists(
        self, cases: list[Case], ablations: Mapping[str, Ordering], ablated: Bools
    ) -> dict[str, Rows]:
        """Each name's lists as [cases, K] rows of the data, with NO_ITEM in any empty place.

        The ablations have lists only for the cases that `ablated` marks.
        """
        data_rows = self._data.items.ids.rows(self._version.data.items.ids)
        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        for place in _with_progress(len(cases)):
            for name, rows in self.lists(cases[place], ablations if ablated[place] else {}).items():
                tables[name][place, : len(rows)] = data_rows[rows]
        return dict(tables)

    def _earlier_held_out(self, case: Case) -> Iterator[Event]:
        log, first = self._data.events, int(self._data.events.offsets[case.user])
        user = self._data.users.ids.id(case.user)
        for at in (first + np.flatnonzero(~self._split.learned[first : case.start])).tolist():
            yield Event(
                user, f"held-out-{at}", self._data.items.ids.id(log.items[at]), int(log.times[at])
            )


def _with_progress(count: int) -> Iterator[int]:
    """A bar on a terminal, and an occasional line in a log."""
    if stderr.is_terminal:
        yield from track(range(count), "  scoring", console=stderr, transient=True)
        return
    started = last_line = time.monotonic()
    for place in range(count):
        yield place
        if (now := time.monotonic()) - last_line > SECONDS_BETWEEN_LINES or place == count - 1:
            last_line = now
            note(f"  scoring: {place + 1:,} of {count:,} cases ({now - started:.0f} s)")
