"""Scoring a version on held-out events, by asking the Recommender that would serve it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextpick.answering.batch import in_batches
from nextpick.answering.fusion import Fusion
from nextpick.answering.gate import Gate
from nextpick.answering.ordering import Ordering, served_mode
from nextpick.answering.past import Past
from nextpick.answering.past_source import FixedPast
from nextpick.answering.query import Query
from nextpick.answering.recommender import Recommender
from nextpick.answering.steps import all_completed
from nextpick.answering.view import View
from nextpick.data.arrays import Bools, Rows, stacked
from nextpick.data.dataset import Dataset
from nextpick.errors import NextpickError
from nextpick.paths import TRENDING
from nextpick.rules import SEEN_MODES, Seen
from nextpick.terminal import with_progress
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.recall_cache import with_cached_paths
from nextpick_training.evaluation.replay import Replay
from nextpick_training.evaluation.splits import Case, Split

WITHOUT = "without:"
NO_ITEM = -1


@dataclass(frozen=True, slots=True)
class Request:
    """A case as the Recommender gets it, in the rows of the view."""

    past: Past
    now: int
    among: Gate | None

    def clock(self) -> int:
        return self.now


class Scorer:
    """Gives the lists that a view would have served for held-out cases.

    `data` has the positives that the split was cut from. The view's version has learned from the
    training part alone.
    """

    def __init__(self, view: View, data: Dataset, split: Split, seen: Seen) -> None:
        self._view = view
        self._data = data
        self._seen = seen
        self._timeline = split.timeline_of(data)
        # Only under a temporal split is there a present, whose counts the pipeline may be given.
        self._has_present = split.name == "temporal"
        self.version_rows = view.catalogue.ids.rows(data.items.ids)
        """Each of the data's items as the view's row: UNKNOWN if it has never heard of it."""
        known = np.flatnonzero(self.version_rows >= 0)
        self._data_rows = np.full(len(view.catalogue) + 1, NO_ITEM, np.int32)
        self._data_rows[self.version_rows[known]] = known

    def all_lists(
        self, cases: list[Case], ablations: Mapping[str, Ordering], ablated: Bools
    ) -> dict[str, Rows]:
        """Each name's lists as [cases, K] rows of the data, with NO_ITEM in any empty place.

        The names are those of the pipeline, both fusions, each path and each ablation. The
        ablations have lists only for the cases that `ablated` marks.
        """
        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        fusions = self._fusions()
        every = {WITHOUT + name: each for name, each in ablations.items()} | fusions
        order = self._in_time_order(cases)
        groups = [
            (places, orderings)
            for marked, orderings in ((ablated, every), (~ablated, fusions))
            for places in in_batches([place for place in order if marked[place]])
        ]
        for group in with_progress(len(groups), "batches"):
            places, orderings = groups[group]
            for name, lists in self._lists([cases[at] for at in places], orderings).items():
                rows = stacked(lists)
                tables[name][places, : rows.shape[1]] = self._data_rows[rows]
        return dict(tables)

    def pages(self, cases: list[Case], count: int, among: Gate | None = None) -> list[Rows]:
        """What would be served, as rows of the data. `among` is in the rows of the view."""
        query = Query(k=count, seen=self._seen)
        pages: dict[int, Rows] = {}
        for places in in_batches(self._in_time_order(cases)):
            requests = [self._request(cases[place], among) for place in places]
            pages.update(zip(places, _served(self._view, query, requests), strict=True))
        return [self._data_rows[pages[place]] for place in range(len(cases))]

    def _lists(self, cases: list[Case], orderings: Mapping[str, Ordering]) -> dict[str, list[Rows]]:
        view = with_cached_paths(self._view)
        query = Query(k=K, seen=self._seen)
        requests = [self._request(case) for case in cases]
        lists = {"pipeline": _served(view, query, requests)}
        for name, ordering in orderings.items():
            lists[name] = _served(_with_ordering(view, ordering), query, requests)
        for name in view.version.paths:
            asked = requests
            if name == TRENDING and not self._has_present:
                asked = [self._with_trend(request) for request in requests]
            lists[name] = _served(view, Query(k=K, seen=self._seen, paths=[name]), asked)
        return lists

    def _fusions(self) -> dict[str, Ordering]:
        version = self._view.version
        mode = served_mode(version.orderings, self._seen, forgets=self._view.meaning.forgets)
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        return {
            "rrf": Ordering(version.orderings[mode].fusion),
            "rrf_equal": Ordering(Fusion(weights=always)),
        }

    def _in_time_order(self, cases: list[Case]) -> list[int]:
        """The cases' places. The catalogue remembers what is available around one moment only."""
        return sorted(range(len(cases)), key=lambda at: self._timeline.moment(cases[at].start))

    def _request(self, case: Case, among: Gate | None = None) -> Request:
        view = self._view
        user = view.version.data.users.ids.row(self._data.users.ids.id(case.user))
        past = self._timeline.past_in(view, user, self.version_rows, case.start)
        if case.candidates is not None:
            candidates = Gate.only(len(view.catalogue), self.version_rows[case.candidates])
            among = candidates if among is None else candidates & among
        request = Request(past, self._timeline.moment(case.start), among)
        return self._with_trend(request) if self._has_present else request

    def _with_trend(self, request: Request) -> Request:
        history = self._replay.joined(request.past.history, request.now)
        return replace(request, past=request.past._replace(history=history))

    @cached_property
    def _replay(self) -> Replay:
        log = self._timeline.data.events
        return Replay(self._view, log, self.version_rows[log.items])


def _served(view: View, query: Query, requests: Sequence[Request]) -> list[Rows]:
    """Each request's list, in the rows of the view."""
    pages = all_completed(
        [
            Recommender(view, clock=each.clock, pasts=FixedPast(each.past)).page(query, each.among)
            for each in requests
        ]
    )
    for page in pages:
        if page.search.degraded:
            reasons = ", ".join(page.search.degraded)
            raise NextpickError(f"Version {view.version.name} cannot be scored: {reasons}.")
    return [np.array([pick.row for pick in page.picks], np.int32) for page in pages]


def _with_ordering(view: View, ordering: Ordering) -> View:
    orderings = dict.fromkeys(SEEN_MODES, ordering)
    return replace(view, version=replace(view.version, orderings=orderings))
