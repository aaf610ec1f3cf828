"""Scoring a version on held-out events, through the code that would serve it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nextpick.answering.batch import Batch, in_batches
from nextpick.answering.fusion import Fusion
from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.answering.ranker import CANDIDATES
from nextpick.answering.rounds import listed, recall
from nextpick.answering.search import Search
from nextpick.answering.steps import all_completed
from nextpick.answering.view import View
from nextpick.data.arrays import Bools, Rows, stacked
from nextpick.data.dataset import Dataset
from nextpick.errors import NextpickError
from nextpick.paths import FALLBACK, TRENDING
from nextpick.rules import Seen
from nextpick.terminal import with_progress
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.replay import Replay
from nextpick_training.evaluation.splits import Case, Split, batch_of

WITHOUT = "without:"
NO_ITEM = -1


class Scorer:
    """`data` is all the events; the version was made from the split's training part alone."""

    def __init__(self, view: View, data: Dataset, split: Split, seen: Seen) -> None:
        version = self._version = view.version
        self._view, self._data, self._split, self._seen = view, data, split, seen
        self.version_rows = version.data.items.ids.rows(data.items.ids)
        """Each of the data's items as the version's row: UNKNOWN if it has never heard of it."""
        self._data_rows = np.append(data.items.ids.rows(version.data.items.ids), NO_ITEM)
        self._replay = Replay(view, data.events, self.version_rows[data.events.items])
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        self._fusions = {
            "rrf": Ordering(version.orderings[seen].fusion),
            "rrf_equal": Ordering(Fusion(weights=always)),
        }

    def lists(self, cases: Sequence[Case], orderings: Mapping[str, Ordering]) -> dict[str, Rows]:
        """[cases, K] of the version's rows: for each ordering, both fusions and each path."""
        view, ties = self._view, self._version.ties
        batch, trending = self._batches(cases)
        found = recall(view, view.version.paths, batch, CANDIDATES)

        def served(ordering: Ordering) -> Rows:
            ordered = listed(ordering.order(found, batch, ties, K), found)
            pages = all_completed(
                [
                    Search(view, history).filled(each, gate, K, [FALLBACK])
                    for history, each, gate in zip(
                        batch.histories, ordered, batch.gates, strict=True
                    )
                ]
            )
            return stacked([np.array([pick.row for pick in page], np.int32) for page in pages])

        return {
            **{name: served(each) for name, each in orderings.items()},
            **{n: each.fuse(found, len(batch), ties, K).rows for n, each in self._fusions.items()},
            **{name: candidates.rows[:, :K] for name, candidates in found.items()},
            TRENDING: recall(view, [TRENDING], trending, K)[TRENDING].rows,
        }

    def all_lists(
        self, cases: list[Case], ablations: Mapping[str, Ordering], ablated: Bools
    ) -> dict[str, Rows]:
        """Each name's lists as [cases, K] rows of the data, with NO_ITEM in any empty place.

        The ablations have lists only for the cases that `ablated` marks.
        """
        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        plain = {"pipeline": self._version.orderings[self._seen]}
        every = plain | {WITHOUT + name: each for name, each in ablations.items()}
        groups = [
            (places, orderings)
            for marked, orderings in ((ablated, every), (~ablated, plain))
            for places in in_batches(np.flatnonzero(marked).tolist())
        ]
        for group in with_progress(len(groups), "batches"):
            places, orderings = groups[group]
            for name, rows in self.lists([cases[at] for at in places], orderings).items():
                tables[name][places, : rows.shape[1]] = self._data_rows[rows]
        return dict(tables)

    def pages(self, cases: list[Case], count: int, among: Gate | None = None) -> list[Rows]:
        """What would be served, as rows of the data."""
        ordering, pages = self._version.orderings[self._seen], []
        for some in in_batches(cases):
            batch, _ = self._batches(some)
            searches = [Search(self._view, history) for history in batch.histories]
            pages += all_completed(
                [
                    search.ranked(ordering, gate & (among or gate), count, [FALLBACK])
                    for search, gate in zip(searches, batch.gates, strict=True)
                ]
            )
            for reason in (reason for search in searches for reason in search.degraded):
                raise NextpickError(f"Version {self._version.name} cannot be scored: {reason}.")
        return [self._data_rows[[pick.row for pick in page]] for page in pages]

    def _batches(self, cases: Sequence[Case]) -> tuple[Batch, Batch]:
        """As the pipeline gets the cases, and with the trending counts of their moments."""
        cases, histories = zip(*map(self._in_version, cases), strict=True)
        replayed = list(map(self._replay.joined, histories, cases))
        trending = batch_of(cases, replayed, len(self._version.ties), self._seen)
        # Only under a temporal split is there a present, whose counts the pipeline may be given.
        is_temporal = self._split.name == "temporal"
        return trending if is_temporal else Batch(histories, trending.gates), trending

    def _in_version(self, case: Case) -> tuple[Case, History]:
        history = case.history(self._data.events)
        user = self._version.data.users.ids.row(self._data.users.ids.id(case.user))
        if case.candidates is not None:
            case = replace(case, candidates=self.version_rows[case.candidates])
        return case, replace(history, user=user, items=self.version_rows[history.items])
