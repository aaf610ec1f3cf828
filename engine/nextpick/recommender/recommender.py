"""The `Recommender`, which answers every request.

The HTTP service, the command line, the Python API, evaluation and the promotion gate all use it.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.experiments import ExperimentArm
from nextpick.data.arrays import Rows
from nextpick.data.events import now_micros
from nextpick.data.values import value_to_json
from nextpick.recall.paths import NON_PERSONAL_PATHS
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.cursor import encode_cursor
from nextpick.recommender.explain import build_why, describe_stage, explain_variants, is_capped
from nextpick.recommender.exploration import TrialItems, explore
from nextpick.recommender.history import (
    UserHistory,
    UserHistorySource,
    build_user_history,
    drop_uninformative_items,
)
from nextpick.recommender.impression_reader import ImpressionReader
from nextpick.recommender.live_history import EMPTY_LIVE_HISTORY, LiveHistory, LiveHistoryReader
from nextpick.recommender.masking import (
    build_filter_mask,
    build_mask,
    disliked_rows,
    find_exclusion_reason,
)
from nextpick.recommender.options import (
    NO_SCENARIO,
    RequestOptions,
    build_base_options,
    build_options,
)
from nextpick.recommender.pipeline_choice import choose_pipeline
from nextpick.recommender.rerank import fill_page
from nextpick.recommender.similar import choose_similar_pipeline
from nextpick.recommender.sources import rank_from_source
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import BaseQuery, ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import (
    Explanation,
    PathComparison,
    Recommendation,
    RecommendedItem,
    Why,
)
from nextpick.storage.impressions import new_request_id
from nextpick.util.batching import Batchable
from nextpick.util.instrumentation import record_count

DEFAULT_QUERY = Query()


class SelectedPage(NamedTuple):
    """A page of recommendations in item rows, before it is written out as an answer."""

    generator: CandidateGenerator
    options: RequestOptions
    scored_items: list[ScoredItem]


class Recommender:
    """Answers requests from one `ServingState`.

    The public methods are generators, so calling one does no work yet. Run it with a function of
    `nextpick.util.batching`:

        answer = run_one(recommender.recommend(query))
        answers = run_batch([recommender.recommend(query) for query in queries])

    The reason is batching. Reading the store and running the models cost much less per request
    when they are done for many requests at once. So a method is written for one request, and at
    each of those two steps it yields the function to call and its own argument. `run_batch` calls
    that function once for all the requests that yielded it, and sends each its own result.

    To follow a single request, read `x = yield from f()` as the ordinary call `x = f()`.
    """

    def __init__(
        self,
        state: ServingState,
        live_reader: LiveHistoryReader | None = None,
        clock: Callable[[], int] = now_micros,
        arm: ExperimentArm | None = None,
        history_source: UserHistorySource | None = None,
        trials: TrialItems | None = None,
        impression_reader: ImpressionReader | None = None,
    ) -> None:
        """Set up a recommender, optionally for the users of one experiment `arm`.

        A user's history is their events in the version, plus any live events in the store.
        Evaluation passes a `history_source`, which replaces both. Without `trials`, no new item
        is explored, and without an `impression_reader`, no list is rotated.
        """
        self.state = state
        self._live_reader = live_reader
        self._clock = clock
        self._arm = arm
        self._history_source = history_source
        self._trials = trials
        self._impression_reader = impression_reader

    def recommend(self, query: Query) -> Batchable[Recommendation]:
        """Recommend a page of items for a user.

        `select_page`, just below, chooses the items. They are then written out with their IDs,
        attributes and the cursor of the next page.
        """
        page = yield from self.select_page(query)
        return self._build_response(query.user, page.generator, page.options, page.scored_items)

    def select_page(self, query: Query, among: ItemMask | None = None) -> Batchable[SelectedPage]:
        """Choose the items that `recommend` returns. `among` narrows them as a filter does."""
        # 1. Combine the query with its scenario's defaults and rules.
        options = build_options(self.state, query, self._arm)
        now = self._clock()

        # 2. Load the user's history. This pauses for a batched read of the store.
        history, generator = yield from self._load_user(query, query.recent, now)

        # 3. Work out which items may be returned: eligible, matching the filter, not seen.
        mask = build_mask(self.state, options, history, now)
        if among is not None:
            mask &= among

        # 4. Choose the recall paths, their fusion weights and the ranker. Then put the history
        #    in the form that they were tuned on, which for a short one is a basket.
        choice = choose_pipeline(self.state, options, generator.context)
        generator.context = choice.adapt_context(generator.context)

        # 5. Recall and rank candidates, add fallbacks if there are too few, and apply the
        #    scenario's rules. This pauses for batched runs of the models.
        scored_items = yield from fill_page(generator, choice.pipeline, mask, options)
        if choice.kind is not None:
            record_count("pipeline_requests", choice.kind)

        # 6. On a few first pages, give one low slot to a new item.
        if self._trials is not None:
            explore(self._trials, query, generator, mask, options, scored_items, now)
        return SelectedPage(generator, options, scored_items)

    def similar(self, query: SimilarQuery) -> Batchable[Recommendation]:
        """Recommend items that are similar to the query's items.

        The recall paths get those items as the history. The user's own history affects only the
        mask, which keeps out seen and disliked items.
        """
        state = self.state
        options = build_options(state, query, self._arm)
        options.exclude = [*options.exclude, *query.item]
        now = self._clock()
        history, generator = yield from self._load_user(query, recent=(), now=now)
        options.recent = history.recent

        distinct_items = list(dict.fromkeys(query.item))
        basket = build_user_history(state, user_id=None, recent=distinct_items, now=now).context
        basket.segments = generator.context.segments
        if basket.variants is not None and generator.context.variants is not None:
            basket.variants = np.concatenate((generator.context.variants, basket.variants))
        generator.context = replace(drop_uninformative_items(state, basket), is_basket=True)
        pipeline = choose_similar_pipeline(state, basket.items, query.relation, options.paths)

        mask = build_mask(state, options, history, now)
        scored_items = yield from fill_page(generator, pipeline, mask, options)
        return self._build_response(query.user, generator, options, scored_items)

    def rank(self, query: RankQuery) -> Batchable[Recommendation]:
        """Put the query's items in the order of the user's own recommendations.

        Disliked items come after the others, and unknown items last. The query's filter and
        exclusions only leave items out. They do not change the order.
        """
        state = self.state
        now = self._clock()
        item_ids = list(dict.fromkeys(query.items))
        options = build_base_options(state, query, k=max(len(item_ids), 1), seen="allow")
        history, generator = yield from self._load_user(query, query.recent, now)

        # The query decides which of its items are kept. Seen and disliked ones are, and so are the
        # other variants of an excluded one.
        kept_mask = build_filter_mask(state, options, history, now)
        kept_mask = kept_mask.without(state.catalogue.ids.rows(query.exclude))
        rows = kept_mask.first_allowed(state.catalogue.ids.rows(item_ids), len(item_ids))

        # Their order is that of a plain request to `recommend`.
        default_options = build_options(state, DEFAULT_QUERY)
        default_mask = build_mask(state, default_options, history, now)
        choice = choose_pipeline(state, default_options, generator.context)
        generator.context = choice.adapt_context(generator.context)
        scored_items = yield from generator.rank_given_items(choice.pipeline, default_mask, rows)
        scored_items = _move_disliked_last(scored_items, disliked_rows(state, history))

        answer = self._build_response(query.user, generator, options, scored_items)
        self._append_unknown_items(answer, item_ids, query, options)
        answer.next_cursor = None
        return answer

    def explain(self, query: ExplainQuery) -> Batchable[Explanation]:
        """Say where an item is in the query's list, or else which stage kept it out."""
        state = self.state
        row = state.catalogue.ids.row(query.item)
        options = build_options(state, query, self._arm)
        now = self._clock()
        history, generator = yield from self._load_user(query, query.recent, now)
        mask = build_mask(state, options, history, now)
        choice = choose_pipeline(state, options, generator.context)
        generator.context = choice.adapt_context(generator.context)
        pipeline = choice.pipeline
        scored_items = yield from fill_page(generator, pipeline, mask, options)
        if self._trials is not None:
            explore(self._trials, query, generator, mask, options, scored_items, now)

        page_rows = [item.row for item in scored_items]
        rank = None
        if row in page_rows:
            position = page_rows.index(row)
            item = scored_items[position]
            stage = "listed"
            rank = len(options.shown_hashes) + position + 1
            why = build_why(generator, row, item.path_ranks(row), item.rules)
        elif exclusion_reason := find_exclusion_reason(row, state, options, history, now):
            stage = exclusion_reason
            why = Why(ranks={}, because=None, rules=[])
        else:
            ranked = yield from rank_from_source(generator, pipeline, options, mask, options.k)
            why = build_why(generator, row, ranked.path_ranks(row))
            if row in generator.rotated_rows:
                stage = "rotated"
            elif is_capped(state, options, scored_items, row):
                stage = "cap"
            elif why.ranks:
                stage = "ranking"
            else:
                stage = "recall"
        reason = describe_stage(stage, state.catalogue, row)
        explanation = Explanation(
            query.item, state.version.name, rank, stage, reason, why, generator.degraded
        )
        return explain_variants(explanation, generator, row, scored_items)

    def compare_paths(self, query: Query) -> Batchable[PathComparison]:
        """Return the query's list, and each path's own list of the items that the query allows."""
        state = self.state
        served = yield from self.recommend(query)
        now = self._clock()
        history, generator = yield from self._load_user(query, query.recent, now)
        items_by_path = {}
        for name in state.version.paths:
            options = build_options(state, query.model_copy(update={"paths": [name]}), self._arm)
            # The options keep the scenario's filters, and lose its pins and other page rules.
            options.scenario = NO_SCENARIO
            mask = build_mask(state, options, history, now)
            pipeline = choose_pipeline(state, options, generator.context).pipeline
            scored_items = yield from fill_page(generator, pipeline, mask, options)
            items_by_path[name] = [state.catalogue.ids.id(item.row) for item in scored_items]
        return PathComparison(served, items_by_path, generator.degraded)

    def fixed_to(self, state: ServingState, now: int, source: UserHistorySource) -> "Recommender":
        """Return a copy that answers from this state, at this time and with these histories."""
        fixed = copy(self)
        fixed.state = state
        fixed._clock = lambda: now
        fixed._history_source = source
        return fixed

    def _load_user(
        self, query: BaseQuery, recent: Sequence[str], now: int
    ) -> Batchable[tuple[UserHistory, CandidateGenerator]]:
        """Load a user's history, and make the generator of candidates for it.

        If the store is unavailable, the request goes on without live events and says so.
        """
        state = self.state
        user = query.user
        degraded: list[str] = []
        if self._history_source is not None:
            history = self._history_source(state, user, recent, now)
            degraded += history.degraded
        else:
            live_history: LiveHistory | None = EMPTY_LIVE_HISTORY
            if self._live_reader is not None:
                live_history = yield self._live_reader, (state, user)
            if live_history is None:
                live_history = EMPTY_LIVE_HISTORY
                degraded.append("store_unavailable")
            history = build_user_history(state, user, live_history, recent, now)
        context = drop_uninformative_items(state, history.context)
        if query.context:
            context = replace(context, segments=state.version.segments.bits(query.context))
        reader = self._impression_reader
        return history, CandidateGenerator(state, context, degraded, history.events, reader)

    def _build_response(
        self,
        user: str | None,
        generator: CandidateGenerator,
        options: RequestOptions,
        scored_items: list[ScoredItem],
    ) -> Recommendation:
        """Build the response for a page of item rows."""
        id_of = self.state.catalogue.ids.id
        items = [
            RecommendedItem(id_of(item.row), item.score, list(item.paths)) for item in scored_items
        ]
        if options.fields or options.explain:
            self._add_details(items, scored_items, generator, options)

        # A cap can cut a page short although more items are eligible.
        may_be_capped = bool(scored_items and options.scenario.caps)
        next_cursor = None
        if len(scored_items) == options.k or may_be_capped:
            next_cursor = encode_cursor(options.shown_hashes, [item.id for item in items])

        is_personalised = generator.context.has_known_items or any(
            not NON_PERSONAL_PATHS.issuperset(item.paths) for item in scored_items
        )
        arm = self._arm
        return Recommendation(
            request_id=new_request_id(),
            model=self.state.version.name,
            user=user,
            personalized=is_personalised,
            degraded=generator.degraded,
            next_cursor=next_cursor,
            items=items,
            experiment=None if arm is None else arm.experiment,
            variant=None if arm is None else arm.variant,
        )

    def _add_details(
        self,
        items: list[RecommendedItem],
        scored_items: list[ScoredItem],
        generator: CandidateGenerator,
        options: RequestOptions,
    ) -> None:
        """Give the items the attributes and explanations that the request asked for."""
        columns = {name: self.state.catalogue.attributes[name] for name in options.fields}
        for item, scored_item in zip(items, scored_items, strict=True):
            row = scored_item.row
            values = {name: value_to_json(column.value(row)) for name, column in columns.items()}
            item.attributes = values or None
            if options.explain:
                item.why = build_why(generator, row, scored_item.path_ranks(row), scored_item.rules)

    def _append_unknown_items(
        self, answer: Recommendation, item_ids: list[str], query: RankQuery, options: RequestOptions
    ) -> None:
        """Add the unknown items among those that were sent for ranking, with a score of 0."""
        unknown_ids = []
        # An unknown item has no attributes, so it cannot be shown to match a filter or an age.
        if not query.filter and query.max_age_days is None:
            unknown_ids = self.state.eligibility.find_unknown_items(item_ids, query.exclude)
        # An unconfirmed item is unknown to others, but is ranked for a user who has had it.
        ranked_ids = {item.id for item in answer.items}
        unknown_ids = [item_id for item_id in unknown_ids if item_id not in ranked_ids]
        record_count("unknown_items", "request", len(unknown_ids))
        attributes = dict.fromkeys(options.fields) or None
        why = Why(ranks={}, because=None, rules=["unknown"]) if options.explain else None
        answer.items += [
            RecommendedItem(item_id, score=0.0, paths=[], attributes=attributes, why=why)
            for item_id in unknown_ids
        ]


def _move_disliked_last(scored_items: list[ScoredItem], rows: Rows) -> list[ScoredItem]:
    last_rows = set(rows.tolist())
    others = [item for item in scored_items if item.row not in last_rows]
    disliked = [replace(item, score=0.0) for item in scored_items if item.row in last_rows]
    return others + disliked
