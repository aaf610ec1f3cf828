"""Scoring a version on held-out events, through the Recommender that would serve it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nextpick.answering.fusion import Fusion
from nextpick.answering.history import build_history
from nextpick.answering.query import Query
from nextpick.answering.recommender import DEPTH, Recommender
from nextpick.config import Seen
from nextpick.data.arrays import Array
from nextpick.data.dataset import Dataset
from nextpick.errors import NextpickError
from nextpick.stores.base import Event
from nextpick.versions.version import Version
from nextpick_training.evaluation.metrics import K, hits_of, list_metrics
from nextpick_training.evaluation.splits import Case, Split, case_weights


@dataclass
class Replay:
    """Stands where the store would, holding the held-out events that came before a case."""

    events: Sequence[Event] = ()

    def events_of(self, user: str) -> Sequence[Event]:
        return self.events


class Scorer:
    """`data` is all the events; the version was made from the split's training part alone."""

    def __init__(self, version: Version, data: Dataset, split: Split, seen: Seen) -> None:
        self._version, self._data, self._split = version, data, split
        self._replay = Replay()
        self._recommender = Recommender(version, self._replay, seen)
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        self._fusions = {"rrf": version.fusion, "rrf_equal": Fusion(weights=always)}

    def lists(self, case: Case) -> dict[str, Array]:
        """The top K of the pipeline, of both fusions and of each path, as the version's rows."""
        version, recommender = self._version, self._recommender
        query = Query(user=self._data.users.ids.id(case.user), k=K)
        self._replay.events = list(self._earlier_held_out(case))
        served = recommender.recommend(query)
        if served.degraded:
            raise NextpickError(f"An answer was degraded ({', '.join(served.degraded)}).")
        history = build_history(version.data, query.user, self._replay.events)
        found = recommender.recall(version.paths, history, recommender.gate(history, query), DEPTH)
        lists = {"pipeline": version.data.items.ids.rows(item.id for item in served.items)}
        for name, fusion in self._fusions.items():
            lists[name] = fusion.fuse(
                {path: found[path] for path in fusion.paths}, version.ties, K
            ).rows
        return lists | {name: rows[:K].copy() for name, rows in reversed(found.items())}

    def results(self, cases: list[Case]) -> dict[str, dict[str, float]]:
        ranked = defaultdict(list)
        for case in cases:
            for name, rows in self.lists(case).items():
                ranked[name].append(rows)
        # A target that the version has never heard of is UNKNOWN, which no list holds: a miss.
        rows = self._version.data.items.ids.rows(self._data.items.ids)
        targets = [rows[case.targets] for case in cases]
        counts, weights = np.array(list(map(len, targets))), case_weights(cases)
        return {
            name: {
                metric: round(float(values @ weights), 5)
                for metric, values in list_metrics(hits_of(lists, targets), counts).items()
            }
            for name, lists in ranked.items()
        }

    def _earlier_held_out(self, case: Case) -> Iterator[Event]:
        log, first = self._data.events, int(self._data.events.offsets[case.user])
        user = self._data.users.ids.id(case.user)
        for at in (first + np.flatnonzero(~self._split.learned[first : case.start])).tolist():
            yield Event(
                user, f"held-out-{at}", self._data.items.ids.id(log.items[at]), int(log.times[at])
            )
