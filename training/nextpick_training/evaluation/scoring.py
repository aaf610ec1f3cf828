"""Scoring a version on held-out events, through the code that would serve it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nextpick.answering.fusion import Fusion
from nextpick.answering.ordering import Ordering
from nextpick.answering.search import DEPTH, Search
from nextpick.answering.steps import completed
from nextpick.answering.view import View
from nextpick.data.arrays import Array, Bools, Rows
from nextpick.data.dataset import Dataset
from nextpick.paths import FALLBACK, TRENDING
from nextpick.rules import Seen
from nextpick.terminal import with_progress
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.replay import Replay
from nextpick_training.evaluation.splits import Case, Split

WITHOUT = "without:"
NO_ITEM = -1


class Scorer:
    """`data` is all the events; the version was made from the split's training part alone."""

    def __init__(self, view: View, data: Dataset, split: Split, seen: Seen) -> None:
        version = self._version = view.version
        self._view, self._data, self._split, self._seen = view, data, split, seen
        self.version_rows = version.data.items.ids.rows(data.items.ids)
        """Each of the data's items as the version's row: UNKNOWN if it has never heard of it."""
        self._replay = Replay(view, data.events, self.version_rows[data.events.items])
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        self._fusions = {
            "rrf": Ordering(version.orderings[seen].fusion),
            "rrf_equal": Ordering(Fusion(weights=always)),
        }

    def lists(
        self, case: Case, ablations: Mapping[str, Ordering] | None = None
    ) -> dict[str, Array]:
        """The top K of the pipeline, both fusions, each path and each ablation, as version rows."""
        version, history = self._version, case.history(self._data.events)
        user = version.data.users.ids.row(self._data.users.ids.id(case.user))
        history = replace(history, user=user, items=self.version_rows[history.items])
        if case.candidates is not None:
            case = replace(case, candidates=self.version_rows[case.candidates])
        gate = case.gate(len(version.ties), history, self._seen)
        # Only under a temporal split is there a present, whose counts the pipeline may be given.
        trending = Search(self._view, self._replay.joined(history, case))
        search = trending if self._split.name == "temporal" else Search(self._view, history)
        found = search.recall(version.paths, gate, DEPTH)

        def served(ordering: Ordering) -> Array:
            picks = completed(search.selecting(ordering, found, gate, K, [FALLBACK]))
            return np.array([pick.row for pick in picks], np.int32)

        return {
            "pipeline": served(version.orderings[self._seen]),
            **{
                name: each.fuse(found, version.ties, K).rows for name, each in self._fusions.items()
            },
            **{name: candidates.rows[:K].copy() for name, candidates in found.items()},
            TRENDING: trending.recall([TRENDING], gate, K)[TRENDING].rows,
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
        for place in with_progress(len(cases), "cases"):
            for name, rows in self.lists(cases[place], ablations if ablated[place] else {}).items():
                tables[name][place, : len(rows)] = data_rows[rows]
        return dict(tables)
