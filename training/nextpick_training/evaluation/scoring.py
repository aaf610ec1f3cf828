"""Scoring a version on held-out events, by asking the Recommender that would serve it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextpick.answering.batch import split_into_batches
from nextpick.answering.fusion import Fusion
from nextpick.answering.gate import ItemMask
from nextpick.answering.ordering import RankingPipeline, choose_seen_mode
from nextpick.answering.past import UserHistory
from nextpick.answering.past_source import FixedUserHistory
from nextpick.answering.query import Query
from nextpick.answering.recommender import Recommender
from nextpick.answering.steps import run_batch_or_raise
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Bools, Rows, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.errors import NextpickError
from nextpick.paths import TRENDING_PATH
from nextpick.rules import SEEN_MODES, SeenMode
from nextpick.terminal import track_progress
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.recall_cache import with_cached_paths
from nextpick_training.evaluation.replay import TrendReplay
from nextpick_training.evaluation.splits import HeldOutCase, Split

ABLATION_PREFIX = "without:"
NO_ITEM = -1


@dataclass(frozen=True, slots=True)
class CaseRequest:
    """A case as the Recommender gets it, in the rows of the view."""

    user_history: UserHistory
    now: int
    allowed_mask: ItemMask | None

    def clock(self) -> int:
        return self.now


class VersionScorer:
    """Gives the lists that a view would have served for held-out cases.

    `data` has the positives that the split was cut from. The view's version has learned from the
    training part alone.
    """

    def __init__(self, state: ServingState, data: Dataset, split: Split, seen: SeenMode) -> None:
        self._view = state
        self._data = data
        self._seen = seen
        self._timeline = split.resolve_timeline(data)
        # Only under a temporal split is there a present, whose counts the pipeline may be given.
        self._has_present = split.name == "temporal"
        self.version_rows = state.catalogue.ids.rows(data.items.ids)
        """Each of the data's items as the view's row: UNKNOWN if it has never heard of it."""
        known = np.flatnonzero(self.version_rows >= 0)
        self._data_rows = np.full(len(state.catalogue) + 1, NO_ITEM, np.int32)
        self._data_rows[self.version_rows[known]] = known

    def recommend_all_variants(
        self, cases: list[HeldOutCase], ablations: Mapping[str, RankingPipeline], ablated: Bools
    ) -> dict[str, Rows]:
        """Each name's lists as [cases, K] rows of the data, with NO_ITEM in any empty place.

        The names are those of the pipeline, both fusions, each path and each ablation. The
        ablations have lists only for the cases that `ablated` marks.
        """
        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        fusions = self._fusions()
        every = {ABLATION_PREFIX + name: each for name, each in ablations.items()} | fusions
        order = self._in_time_order(cases)
        groups = [
            (places, pipelines)
            for marked, pipelines in ((ablated, every), (~ablated, fusions))
            for places in split_into_batches([place for place in order if marked[place]])
        ]
        for group in track_progress(len(groups), "batches"):
            places, pipelines = groups[group]
            for name, lists in self._lists([cases[at] for at in places], pipelines).items():
                rows = stack_padded(lists)
                tables[name][places, : rows.shape[1]] = self._data_rows[rows]
        return dict(tables)

    def recommend(
        self, cases: list[HeldOutCase], count: int, among: ItemMask | None = None
    ) -> list[Rows]:
        """What would be served, as rows of the data. `among` is in the rows of the view."""
        query = Query(k=count, seen=self._seen)
        pages: dict[int, Rows] = {}
        for places in split_into_batches(self._in_time_order(cases)):
            requests = [self._request(cases[place], among) for place in places]
            pages.update(zip(places, _served(self._view, query, requests), strict=True))
        return [self._data_rows[pages[place]] for place in range(len(cases))]

    def _lists(
        self, cases: list[HeldOutCase], pipelines: Mapping[str, RankingPipeline]
    ) -> dict[str, list[Rows]]:
        state = with_cached_paths(self._view)
        query = Query(k=K, seen=self._seen)
        requests = [self._request(case) for case in cases]
        lists = {"pipeline": _served(state, query, requests)}
        for name, pipeline in pipelines.items():
            lists[name] = _served(_with_ordering(state, pipeline), query, requests)
        for name in state.version.paths:
            asked = requests
            if name == TRENDING_PATH and not self._has_present:
                asked = [self._with_trend(request) for request in requests]
            lists[name] = _served(state, Query(k=K, seen=self._seen, paths=[name]), asked)
        return lists

    def _fusions(self) -> dict[str, RankingPipeline]:
        version = self._view.version
        mode = choose_seen_mode(
            version.pipelines, self._seen, seen_expires=self._view.meanings.has_seen_expiry
        )
        always = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        return {
            "rrf": RankingPipeline(version.pipelines[mode].fusion),
            "rrf_equal": RankingPipeline(Fusion(weights=always)),
        }

    def _in_time_order(self, cases: list[HeldOutCase]) -> list[int]:
        """The cases' places. The catalogue remembers what is available around one moment only."""
        return sorted(
            range(len(cases)), key=lambda at: self._timeline.request_time(cases[at].start)
        )

    def _request(self, case: HeldOutCase, among: ItemMask | None = None) -> CaseRequest:
        state = self._view
        user = state.version.data.users.ids.row(self._data.users.ids.id(case.user))
        user_history = self._timeline.user_history_for_state(
            state, user, self.version_rows, case.start
        )
        if case.candidates is not None:
            candidates = ItemMask.from_rows(
                len(state.catalogue), self.version_rows[case.candidates]
            )
            among = candidates if among is None else candidates & among
        request = CaseRequest(user_history, self._timeline.request_time(case.start), among)
        return self._with_trend(request) if self._has_present else request

    def _with_trend(self, request: CaseRequest) -> CaseRequest:
        history = self._replay.with_trend(request.user_history.context, request.now)
        return replace(request, user_history=request.user_history._replace(context=history))

    @cached_property
    def _replay(self) -> TrendReplay:
        log = self._timeline.data.events
        return TrendReplay(self._view, log, self.version_rows[log.items])


def _served(state: ServingState, query: Query, requests: Sequence[CaseRequest]) -> list[Rows]:
    """Each request's list, in the rows of the view."""
    pages = run_batch_or_raise(
        [
            Recommender(
                state, clock=each.clock, history_source=FixedUserHistory(each.user_history)
            ).select_page(query, each.allowed_mask)
            for each in requests
        ]
    )
    for page in pages:
        if page.generator.degraded:
            reasons = ", ".join(page.generator.degraded)
            raise NextpickError(f"Version {state.version.name} cannot be scored: {reasons}.")
    return [np.array([pick.row for pick in page.scored_items], np.int32) for page in pages]


def _with_ordering(state: ServingState, pipeline: RankingPipeline) -> ServingState:
    pipelines = dict.fromkeys(SEEN_MODES, pipeline)
    return replace(state, version=replace(state.version, pipelines=pipelines))
