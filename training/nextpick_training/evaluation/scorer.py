"""Produces a version's lists for held-out cases, by asking the Recommender that would serve it.

Two numberings of the items meet here. *Data rows* are those of the dataset that was split, and
*version rows* are those of the serving state's catalogue. A list in data rows names each product
by its representative, as the targets do, so any variant of a target's product is a hit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Bools, Rows, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.errors import NextpickError
from nextpick.recall.context import RecallContext, split_into_batches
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
from nextpick_training.evaluation.site_replay import SiteReplay
from nextpick_training.evaluation.trend_replay import TrendReplay
from nextpick_training.evaluation.variants import Variant, served_variant, standard_variants

ABLATION_PREFIX = "without:"
"""An ablation's lists are named with this, followed by the path that is left out."""
NO_ITEM = -1
"""Fills the empty positions of a list that is too short."""


@dataclass(frozen=True, slots=True)
class CaseRequest:
    """A held-out case in the form that the Recommender takes, in version rows."""

    user_history: UserHistory
    now: int
    allowed_mask: ItemMask | None

    def clock(self) -> int:
        """Return the time of the request, in place of the Recommender's real clock."""
        return self.now

    def with_context(self, context: RecallContext) -> "CaseRequest":
        """Return this request with another input for the recall paths."""
        return replace(self, user_history=self.user_history._replace(context=context))


class VersionScorer:
    """Gives the lists that a serving state would have served for held-out cases.

    `data` has the positives that the split was cut from. The state's version must have learned
    from the training part alone.

    Under a split by time, each case has the votes, the trending counts and the items that existed
    at its moment. The other splits have no such moment, so their models are given none of these.
    """

    def __init__(self, state: ServingState, data: Dataset, split: Split, seen: SeenMode) -> None:
        self._state = state
        self._data = data
        self._seen = seen
        self._timeline = split.resolve_timeline(data)
        self._split = split
        self._is_temporal = self._timeline.by_time
        self._served = self._as_scored(served_variant(state, seen))

        self.version_rows = state.catalogue.ids.rows(data.items.ids)
        """For each data row, the item's version row, or UNKNOWN if the version lacks the item."""
        known_items = np.flatnonzero(self.version_rows >= 0)
        self._data_rows = np.full(len(state.catalogue), NO_ITEM, np.int32)
        self._data_rows[self.version_rows[known_items]] = known_items

    def recommend(
        self,
        cases: list[HeldOutCase],
        count: int,
        among: ItemMask | None = None,
        scenario: str | None = None,
    ) -> list[Rows]:
        """Return the list that would be served for each case, in data rows.

        `among` limits the items that may be listed, and is in version rows.
        """
        query = Query(k=count, seen=self._seen, scenario=scenario)
        order = self._indices_in_time_order(cases)
        reads_window = self._is_temporal and self._served.reads_vote_window(self._state)
        batches = self._split_into_batches(cases, order, reads_window)
        lists_by_case: dict[int, Rows] = {}
        for indices, requests in self._build_requests(cases, batches, reads_window, among):
            lists = _serve(self._state, query, requests)
            lists_by_case.update(zip(indices, lists, strict=True))
        return [self._to_data_rows(lists_by_case[index]) for index in range(len(cases))]

    def recommend_all_variants(
        self, cases: list[HeldOutCase], ablations: Mapping[str, Variant], is_ablation_case: Bools
    ) -> dict[str, Rows]:
        """Return each variant's lists by its name, as [cases, K] data rows padded with NO_ITEM.

        The variants are the served pipeline, both fusions, each path alone and each ablation. The
        ablations have lists only for the cases that `is_ablation_case` marks. A path that reads
        the recent votes is left out unless the split is by time.
        """
        variants = {
            name: variant
            for name, variant in standard_variants(self._state, self._served).items()
            if self._is_temporal
            or variant.path is None
            or not variant.reads_vote_window(self._state)
        }
        with_ablations = variants | {
            ABLATION_PREFIX + name: self._as_scored(variant) for name, variant in ablations.items()
        }
        order = self._indices_in_time_order(cases)
        ablated = [index for index in order if is_ablation_case[index]]
        others = [index for index in order if not is_ablation_case[index]]

        tables: dict[str, Rows] = defaultdict(lambda: np.full((len(cases), K), NO_ITEM, np.int32))
        for indices, wanted in ((ablated, with_ablations), (others, variants)):
            for reads_window in (False, True):
                group = {
                    name: variant
                    for name, variant in wanted.items()
                    if reads_window
                    == (self._is_temporal and variant.reads_vote_window(self._state))
                }
                if indices and group:
                    self._fill_tables(tables, cases, indices, group, reads_window)
        return dict(tables)

    def _as_scored(self, variant: Variant) -> Variant:
        """Drop the live pipeline under a split that has no recent votes for it to read."""
        return variant if self._is_temporal else replace(variant, live_pipeline=None)

    def _fill_tables(
        self,
        tables: Mapping[str, Rows],
        cases: list[HeldOutCase],
        order: list[int],
        variants: Mapping[str, Variant],
        reads_window: bool,
    ) -> None:
        """Serve the cases in `order` with each variant, and write the lists into its table."""
        batches = self._split_into_batches(cases, order, reads_window)
        requests_by_batch = self._build_requests(cases, batches, reads_window)
        for _ in track_progress(len(batches), "batches"):
            indices, requests = next(requests_by_batch)
            state = with_cached_paths(self._state)
            for name, variant in variants.items():
                lists = self._serve_variant(state, variant, requests)
                rows = stack_padded(list(map(self._to_data_rows, lists)))
                tables[name][indices, : rows.shape[1]] = rows

    def _to_data_rows(self, version_rows: Rows) -> Rows:
        """Convert a list. A version that does not group a product can hit it only once."""
        rows: Rows = self._data_rows[version_rows]
        products = self._timeline.catalogue.products
        if products is None:
            return rows
        is_first = products.first_of_each_product(rows)
        return np.where(is_first, products.representatives[rows], np.int32(NO_ITEM))

    def _serve_variant(
        self, state: ServingState, variant: Variant, requests: list[CaseRequest]
    ) -> list[Rows]:
        query = Query(k=K, seen=self._seen)
        if variant.path is not None:
            query = Query(k=K, seen=self._seen, paths=[variant.path])
            if PATHS[variant.path].needs_trend and not self._is_temporal:
                requests = [self._with_trend(request) for request in requests]
        return _serve(variant.apply_to(state), query, requests)

    def _split_into_batches(
        self, cases: list[HeldOutCase], order: list[int], reads_window: bool
    ) -> list[Sequence[int]]:
        """Batch the indices. The window changes in place, so its readers must share a moment."""
        if not reads_window:
            return list(split_into_batches(order))
        moments = groupby(order, lambda index: self._timeline.request_time(cases[index].start))
        return [batch for _, indices in moments for batch in split_into_batches(list(indices))]

    def _build_requests(
        self,
        cases: list[HeldOutCase],
        batches: list[Sequence[int]],
        reads_window: bool,
        among: ItemMask | None = None,
    ) -> Iterator[tuple[Sequence[int], list[CaseRequest]]]:
        """Yield each batch with its requests, which must be served before the next is taken."""
        replay = None
        if self._is_temporal:
            cut_time = self._split.cut_time(self._data.events)
            replay = SiteReplay(self._state, self._timeline.data, self.version_rows, cut_time)
        for indices in batches:
            requests = [self._build_request(cases[index], among) for index in indices]
            if replay is None:
                yield indices, [_without_moment(request) for request in requests]
            else:
                requests = [_at_moment(request, replay, reads_window) for request in requests]
                yield indices, [self._with_trend(request) for request in requests]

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
            candidate_rows = state.catalogue.with_variants(self.version_rows[case.candidates])
            candidates = ItemMask.from_rows(len(state.catalogue), candidate_rows)
            allowed_mask = candidates if among is None else candidates & among

        return CaseRequest(user_history, self._timeline.request_time(case.start), allowed_mask)

    def _with_trend(self, request: CaseRequest) -> CaseRequest:
        context = self._trend_replay.with_trend(request.user_history.context, request.now)
        return request.with_context(context)

    @cached_property
    def _trend_replay(self) -> TrendReplay:
        return TrendReplay(self._state, self._timeline.data, self.version_rows)


def _at_moment(request: CaseRequest, replay: SiteReplay, reads_window: bool) -> CaseRequest:
    """Advance the replay to the request, and give it the items and votes that there were then."""
    replay.advance_to(request.now)
    allowed_mask = replay.existing_items
    if request.allowed_mask is not None:
        allowed_mask = allowed_mask & request.allowed_mask
    window = replay.window if reads_window else None
    context = replace(request.user_history.context, vote_window=window)
    return replace(request, allowed_mask=allowed_mask).with_context(context)


def _without_moment(request: CaseRequest) -> CaseRequest:
    """Hide the test event's time from the models, which would give its item away.

    They are told the time of the user's last event instead. The site's rules still read the clock.
    """
    context = request.user_history.context
    last_event_time = int(context.times.max(initial=0))
    return request.with_context(replace(context, now=last_event_time, vote_window=None))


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
