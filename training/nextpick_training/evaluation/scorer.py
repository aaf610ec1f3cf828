"""Scoring a version on held-out events, by asking the Recommender that would serve it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SEEN_MODES, SeenMode
from nextpick.data.arrays import Bools, Ints, Rows, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, EventLog
from nextpick.errors import NextpickError
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline, choose_seen_mode
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.context import (
    TREND_HALF_LIVES,
    Batch,
    RecallContext,
    Trend,
    split_into_batches,
)
from nextpick.recall.paths import TRENDING_PATH
from nextpick.recommender.history import FixedUserHistory, UserHistory
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_batch_or_raise
from nextpick.util.console import track_progress
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import HeldOutCase, Split

MAX_REPLAYED_EVENTS = 10_000
"""Of more than this in the window, evenly spaced ones stand for the rest."""

NEVER = np.iinfo(np.int64).max

ABLATION_PREFIX = "without:"
NO_ITEM = -1


class TrendReplay:
    """Counts people as serving does: one vote for each user and item, at its latest time."""

    def __init__(self, state: ServingState, log: EventLog, items: Rows) -> None:
        """`log` has all events, and `items` each one's row in the view, which may be UNKNOWN."""
        self._ties = state.version.tie_breakers
        self._half_life = state.half_life
        # Each event is weighed alone, as on arrival, so that no later one cancels it.
        meanings = state.meanings
        alone = meanings.weigh(
            np.arange(len(log)), meanings.log_rule_indices(log), log.extra_column("values")
        )
        votes = np.flatnonzero((alone.weights > 0) & (items >= 0) & (log.times != NO_TIME))
        votes = votes[np.argsort(log.times[votes], kind="stable")]
        self._items = items[votes]
        self._times = log.times[votes]
        self._replaced = _next_times(log.users[votes], self._items, self._times)

    def with_trend(self, history: RecallContext, now: int) -> RecallContext:
        """The history with the counts of a moment. Nothing of that very moment is counted."""
        start, end = self._times.searchsorted([now - int(TREND_HALF_LIVES * self._half_life), now])
        if start == end:
            return history
        step = -(-(end - start) // MAX_REPLAYED_EVENTS)
        votes = np.arange(start, end, step)
        votes = votes[self._replaced[votes] >= now]
        counts = step * 0.5 ** ((now - self._times[votes]) / self._half_life)
        rows, places = np.unique(self._items[votes], return_inverse=True)
        trend = Trend.from_counts(rows, np.bincount(places, counts), self._ties)
        return replace(history, trend=trend, trend_decay=1.0)


def _next_times(users: Rows, items: Rows, times: Ints) -> Ints:
    """For events in order of time: when the same user next had the same item, or NEVER."""
    pairs = users.astype(np.int64) << 32 | items
    order = np.argsort(pairs, kind="stable")
    again = pairs[order[1:]] == pairs[order[:-1]]
    following = np.full(len(times), NEVER)
    following[order[:-1][again]] = times[order[1:][again]]
    return following


class CachedPath:
    """A path that does not search again when it is asked about the same requests."""

    def __init__(self, path: RecallPath) -> None:
        self._path = path
        self._results: list[tuple[Batch, int, Candidates]] = []

    def recall(self, batch: Batch, count: int) -> Candidates:
        for earlier, earlier_count, found in self._results:
            if count == earlier_count and _are_same(batch, earlier):
                return found
        found = self._path.recall(batch, count)
        self._results.append((batch, count, found))
        return found


def with_cached_paths(state: ServingState) -> ServingState:
    """A view for one batch of plain requests. It keeps all that its paths find."""
    paths = {name: cast(RecallPath, CachedPath(path)) for name, path in state.version.paths.items()}
    return replace(state, version=replace(state.version, paths=paths))


def _are_same(one: Batch, other: Batch) -> bool:
    if len(one) != len(other) or one.bitmaps.tobytes() != other.bitmaps.tobytes():
        return False
    return all(map(_is_same, one.contexts, other.contexts))


def _is_same(one: RecallContext, other: RecallContext) -> bool:
    """Whether they are of one case. Each request may have a copy with unknown items blanked."""
    return one is other or (
        one.times is other.times
        and one.trend is other.trend
        and np.array_equal(one.items, other.items)
    )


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
