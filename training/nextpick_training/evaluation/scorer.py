"""Produces a version's lists for held-out cases, by asking the Recommender that would serve it.

Two numberings of the items meet here. *Data rows* are those of the dataset that was split, and
*version rows* are those of the serving state's catalogue.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SEEN_MODES, SeenMode
from nextpick.data.arrays import Bools, Ints, Rows, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.data.events import NO_TIME, EventLog
from nextpick.errors import NextpickError
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline, choose_seen_mode
from nextpick.recall.context import TREND_HALF_LIVES, RecallContext, Trend, split_into_batches
from nextpick.recall.paths import PATHS
from nextpick.recommender.history import FixedUserHistory, UserHistory
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_batch_or_raise
from nextpick.util.console import track_progress
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import HeldOutCase, Split
from nextpick_training.evaluation.path_cache import with_cached_paths

ABLATION_PREFIX = "without:"
"""An ablation's lists are named with this, followed by the path that is left out."""
NO_ITEM = -1
"""Fills the empty positions of a list that is too short."""

MAX_REPLAYED_EVENTS = 10_000
"""If the trending window holds more events than this, evenly spaced ones stand for the rest."""
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True, slots=True)
class CaseRequest:
    """A held-out case in the form that the Recommender takes, in version rows."""

    user_history: UserHistory
    now: int
    allowed_mask: ItemMask | None

    def clock(self) -> int:
        """Return the time of the request, in place of the Recommender's real clock."""
        return self.now


class VersionScorer:
    """Gives the lists that a serving state would have served for held-out cases.

    `data` has the positives that the split was cut from. The state's version must have learned
    from the training part alone.
    """

    def __init__(self, state: ServingState, data: Dataset, split: Split, seen: SeenMode) -> None:
        self._state = state
        self._data = data
        self._seen = seen
        self._timeline = split.resolve_timeline(data)
        # Only a temporal split has a "now" whose trending counts the pipeline may be given.
        self._is_temporal = split.name == "temporal"

        self.version_rows = state.catalogue.ids.rows(data.items.ids)
        """For each data row, the item's version row, or UNKNOWN if the version lacks the item."""
        known_items = np.flatnonzero(self.version_rows >= 0)
        # The inverse mapping. Its extra last entry maps a list's padding, -1, to NO_ITEM.
        self._data_rows = np.full(len(state.catalogue) + 1, NO_ITEM, np.int32)
        self._data_rows[self.version_rows[known_items]] = known_items

    def recommend(
        self, cases: list[HeldOutCase], count: int, among: ItemMask | None = None
    ) -> list[Rows]:
        """Return the list that would be served for each case, in data rows.

        `among` limits the items that may be listed, and is in version rows.
        """
        query = Query(k=count, seen=self._seen)
        lists_by_case: dict[int, Rows] = {}
        for indices in split_into_batches(self._indices_in_time_order(cases)):
            requests = [self._build_request(cases[index], among) for index in indices]
            lists = _serve(self._state, query, requests)
            lists_by_case.update(zip(indices, lists, strict=True))
        return [self._data_rows[lists_by_case[index]] for index in range(len(cases))]

    def recommend_all_variants(
        self,
        cases: list[HeldOutCase],
        ablations: Mapping[str, RankingPipeline],
        is_ablation_case: Bools,
    ) -> dict[str, Rows]:
        """Return each variant's lists by its name, as [cases, K] data rows padded with NO_ITEM.

        The variants are the served pipeline, both fusions, each path alone and each ablation. The
        ablations have lists only for the cases that `ablated` marks.
        """
        fusions = self._fusion_pipelines()
        named_ablations = {ABLATION_PREFIX + name: pipeline for name, pipeline in ablations.items()}
        order = self._indices_in_time_order(cases)
        ablated_batches = split_into_batches([index for index in order if is_ablation_case[index]])
        other_batches = split_into_batches(
            [index for index in order if not is_ablation_case[index]]
        )
        batches = [(indices, named_ablations | fusions) for indices in ablated_batches]
        batches += [(indices, fusions) for indices in other_batches]

        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        for batch_number in track_progress(len(batches), "batches"):
            indices, pipelines = batches[batch_number]
            batch_cases = [cases[index] for index in indices]
            for name, lists in self._serve_variants(batch_cases, pipelines).items():
                rows = stack_padded(lists)
                tables[name][indices, : rows.shape[1]] = self._data_rows[rows]
        return dict(tables)

    def _serve_variants(
        self, cases: list[HeldOutCase], pipelines: Mapping[str, RankingPipeline]
    ) -> dict[str, list[Rows]]:
        """Serve one batch with the version's pipeline, each of `pipelines` and each path alone."""
        state = with_cached_paths(self._state)
        query = Query(k=K, seen=self._seen)
        requests = [self._build_request(case) for case in cases]

        lists = {"pipeline": _serve(state, query, requests)}
        for name, pipeline in pipelines.items():
            lists[name] = _serve(_with_pipeline(state, pipeline), query, requests)
        for name in state.version.paths:
            path_requests = requests
            if PATHS[name].needs_trend and not self._is_temporal:
                path_requests = [self._with_trend(request) for request in requests]
            path_query = Query(k=K, seen=self._seen, paths=[name])
            lists[name] = _serve(state, path_query, path_requests)
        return lists

    def _fusion_pipelines(self) -> dict[str, RankingPipeline]:
        """Return the tuned fusion without its ranker, and a fusion with equal weights."""
        version = self._state.version
        mode = choose_seen_mode(
            version.pipelines, self._seen, seen_expires=self._state.meanings.has_seen_expiry
        )
        equal_weights = {name: 1.0 for name, path in version.paths.items() if not path.optional}
        return {
            "rrf": RankingPipeline(version.pipelines[mode].fusion),
            "rrf_equal": RankingPipeline(Fusion(weights=equal_weights)),
        }

    def _indices_in_time_order(self, cases: list[HeldOutCase]) -> list[int]:
        """Return the cases' indices by request time.

        The catalogue caches which items are available around one moment only, so this is quicker.
        """
        times = [self._timeline.request_time(case.start) for case in cases]
        return sorted(range(len(cases)), key=times.__getitem__)

    def _build_request(self, case: HeldOutCase, among: ItemMask | None = None) -> CaseRequest:
        state = self._state
        user_id = self._data.users.ids.id(case.user)
        user_row = state.version.data.users.ids.row(user_id)
        user_history = self._timeline.user_history_for_state(
            state, user_row, self.version_rows, case.start
        )

        allowed_mask = among
        if case.candidates is not None:
            candidate_rows = self.version_rows[case.candidates]
            candidates = ItemMask.from_rows(len(state.catalogue), candidate_rows)
            allowed_mask = candidates if among is None else candidates & among

        request = CaseRequest(user_history, self._timeline.request_time(case.start), allowed_mask)
        return self._with_trend(request) if self._is_temporal else request

    def _with_trend(self, request: CaseRequest) -> CaseRequest:
        context = self._trend_replay.with_trend(request.user_history.context, request.now)
        return replace(request, user_history=request.user_history._replace(context=context))

    @cached_property
    def _trend_replay(self) -> "TrendReplay":
        log = self._timeline.data.events
        return TrendReplay(self._state, log, self.version_rows[log.items])


class TrendReplay:
    """Rebuilds the trending counts that serving would have had at any moment of a log.

    As in serving, each user gives an item one vote, at the time of their latest event on it.
    """

    def __init__(self, state: ServingState, log: EventLog, items: Rows) -> None:
        """`log` has all events. `items` has each event's version row, which may be UNKNOWN."""
        self._tie_breakers = state.version.tie_breakers
        self._half_life = state.trend_half_life

        # Each event is weighed alone, as on arrival, so that no later one cancels it.
        meanings = state.meanings
        weighed = meanings.weigh(
            np.arange(len(log)), meanings.log_rule_indices(log), log.extra_column("values")
        )
        is_vote = (weighed.weights > 0) & (items >= 0) & (log.times != NO_TIME)
        votes = np.flatnonzero(is_vote)
        votes = votes[np.argsort(log.times[votes], kind="stable")]

        self._items = items[votes]
        self._times = log.times[votes]
        self._replaced_times = _next_vote_times(log.users[votes], self._items, self._times)

    def with_trend(self, context: RecallContext, now: int) -> RecallContext:
        """Return the context with the trending counts at `now`, from strictly earlier events."""
        window_start = now - int(TREND_HALF_LIVES * self._half_life)
        start, end = self._times.searchsorted([window_start, now])
        if start == end:
            return context

        stride = -(-(end - start) // MAX_REPLAYED_EVENTS)  # Rounded up.
        votes = np.arange(start, end, stride)
        votes = votes[self._replaced_times[votes] >= now]
        ages = now - self._times[votes]
        weights = stride * 0.5 ** (ages / self._half_life)

        rows, item_of_vote = np.unique(self._items[votes], return_inverse=True)
        counts = np.bincount(item_of_vote, weights)
        trend = Trend.from_counts(rows, counts, self._tie_breakers)
        return replace(context, trend=trend, trend_decay=1.0)


def _next_vote_times(users: Rows, items: Rows, times: Ints) -> Ints:
    """For votes in time order, return when the same user next voted for the item, or NEVER."""
    pairs = users.astype(np.int64) << 32 | items
    order = np.argsort(pairs, kind="stable")
    earlier = order[:-1]
    later = order[1:]
    is_same_pair = pairs[later] == pairs[earlier]
    next_times = np.full(len(times), NEVER)
    next_times[earlier[is_same_pair]] = times[later[is_same_pair]]
    return next_times


def _serve(state: ServingState, query: Query, requests: Sequence[CaseRequest]) -> list[Rows]:
    """Return each request's list in version rows. A degraded answer is an error."""
    calls = []
    for request in requests:
        history_source = FixedUserHistory(request.user_history)
        recommender = Recommender(state, clock=request.clock, history_source=history_source)
        calls.append(recommender.select_page(query, request.allowed_mask))

    lists = []
    for page in run_batch_or_raise(calls):
        if page.generator.degraded:
            reasons = ", ".join(page.generator.degraded)
            raise NextpickError(f"Version {state.version.name} cannot be scored: {reasons}.")
        lists.append(np.array([item.row for item in page.scored_items], np.int32))
    return lists


def _with_pipeline(state: ServingState, pipeline: RankingPipeline) -> ServingState:
    """Return a copy of the state that ranks with this pipeline in every seen mode."""
    pipelines = dict.fromkeys(SEEN_MODES, pipeline)
    return replace(state, version=replace(state.version, pipelines=pipelines))
