"""The one Recommender behind HTTP, the command line, the Python API, evaluation and the gate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nextpick.catalogue.mask import ItemMask
from nextpick.config.experiments import ExperimentArm
from nextpick.data.arrays import NO_ROWS
from nextpick.data.events import now_micros
from nextpick.data.values import value_to_json
from nextpick.ranking.pipeline import (
    EMPTY_PIPELINE,
    SIMILAR_ITEMS_PIPELINE,
    SIMILAR_TO_NEW_ITEM_PIPELINE,
    RankingPipeline,
    choose_seen_mode,
)
from nextpick.recall.paths import NON_PERSONAL_PATHS
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.cursor import encode_cursor
from nextpick.recommender.explain import STAGE_REASONS, build_why, is_capped
from nextpick.recommender.history import (
    UserHistory,
    UserHistorySource,
    build_user_history,
    drop_uninformative_items,
)
from nextpick.recommender.live_history import EMPTY_LIVE_HISTORY, LiveHistoryReader
from nextpick.recommender.masking import build_mask, find_exclusion_reason
from nextpick.recommender.options import RequestOptions, build_base_options, build_options
from nextpick.recommender.rerank import fill_page
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation, RecommendedItem, Why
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
    """Each method gives Steps, which `completed` runs for one request and `together` for many."""

    def __init__(
        self,
        state: ServingState,
        live: LiveHistoryReader | None = None,
        clock: Callable[[], int] = now_micros,
        arm: ExperimentArm | None = None,
        history_source: UserHistorySource | None = None,
    ) -> None:
        """A user's past is the version's snapshot plus `live` events, unless `pasts` gives it."""
        self.state = state
        self._live = live
        self._clock = clock
        self._arm = arm
        self._pasts = history_source

    def recommend(self, query: Query) -> Batchable[Recommendation]:
        generator, options, scored_items = yield from self.select_page(query)
        return self._answer(query.user, generator, options, scored_items)

    def select_page(self, query: Query, among: ItemMask | None = None) -> Batchable[SelectedPage]:
        """Choose the items that `recommend` returns. `among` narrows them as a filter does."""
        options, now = build_options(self.state, query, self._arm), self._clock()
        user_history, generator = yield from self._begin(query.user, query.recent, now)
        mask = build_mask(self.state, options, user_history, now)
        if among is not None:
            mask &= among
        scored_items = yield from fill_page(
            generator, self._ordering(options, generator), mask, options
        )
        return SelectedPage(generator, options, scored_items)

    def similar(self, query: SimilarQuery) -> Batchable[Recommendation]:
        """The items are the history. The user's own only keeps items out."""
        options, now = build_options(self.state, query, self._arm), self._clock()
        options.exclude = [*options.exclude, *query.item]
        user_history, generator = yield from self._begin(query.user, (), now)
        basket = build_user_history(
            self.state, None, recent=list(dict.fromkeys(query.item)), now=now
        )
        generator.context = replace(
            drop_uninformative_items(self.state, basket.context), is_basket=True
        )
        pipeline = (
            SIMILAR_ITEMS_PIPELINE
            if self.state.has_learned_any(basket.context.items)
            else SIMILAR_TO_NEW_ITEM_PIPELINE
        )
        pipeline = (
            RankingPipeline.from_paths(*sorted({*options.paths})) if options.paths else pipeline
        )
        scored_items = yield from fill_page(
            generator, pipeline, build_mask(self.state, options, user_history, now), options
        )
        return self._answer(query.user, generator, options, scored_items)

    def rank(self, query: RankQuery) -> Batchable[Recommendation]:
        """Put items in the order of the user's own recommendations, with disliked ones last.

        The query's filter and exclusions only leave items out. They do not change the order.
        """
        state = self.state
        now = self._clock()
        items = list(dict.fromkeys(query.items))
        options = build_base_options(state, query, max(len(items), 1), "allow")
        user_history, generator = yield from self._begin(query.user, query.recent, now)
        eligible = build_mask(state, options, user_history._replace(disliked=NO_ROWS), now)
        rows = eligible.first_allowed(state.catalogue.ids.rows(items), len(items))
        usual = build_options(state, DEFAULT_QUERY)
        mask = build_mask(state, usual, user_history, now)
        scored_items = yield from generator.rank_given_items(
            self._ordering(usual, generator), mask, rows
        )
        scored_items = _disliked_last(scored_items, user_history)
        answer = self._answer(query.user, generator, options, scored_items)
        # Nothing is known of these, so they cannot be shown to match a filter.
        unknown = [] if query.filter else state.eligibility.find_unknown_items(items, query.exclude)
        # An unconfirmed item is unknown to others, but is ranked for a user who has had it.
        ranked = {item.id for item in answer.items}
        unknown = [item for item in unknown if item not in ranked]
        record_count("unknown_items", "request", len(unknown))
        blank = dict.fromkeys(options.fields) or None
        why = Why({}, None, ["unknown"]) if options.explain else None
        answer.items += [RecommendedItem(item, 0.0, [], blank, why) for item in unknown]
        answer.next_cursor = None
        return answer

    def explain(self, query: ExplainQuery) -> Batchable[Explanation]:
        state, row = self.state, self.state.catalogue.ids.row(query.item)
        options, now = build_options(state, query, self._arm), self._clock()
        user_history, generator = yield from self._begin(query.user, query.recent, now)
        mask, pipeline = (
            build_mask(state, options, user_history, now),
            self._ordering(options, generator),
        )
        scored_items = yield from fill_page(generator, pipeline, mask, options)
        rank, why = None, Why({}, None, [])
        if places := [at for at, scored_item in enumerate(scored_items) if scored_item.row == row]:
            stage, rank, scored_item = (
                "listed",
                len(options.shown_hashes) + places[0] + 1,
                scored_items[places[0]],
            )
            why = build_why(generator, row, scored_item.path_ranks(row), scored_item.rules)
        elif not (stage := find_exclusion_reason(row, state, options, user_history, now) or ""):
            ordered = yield from generator.recall_and_rank(pipeline, mask, options.k)
            why = build_why(generator, row, ordered.path_ranks(row))
            uncapped = "ranking" if why.ranks else "recall"
            stage = "cap" if is_capped(state, options, scored_items, row) else uncapped
        name = state.version.name
        return Explanation(
            query.item, name, rank, stage, STAGE_REASONS[stage], why, generator.degraded
        )

    def _begin(
        self, user: str | None, recent: Sequence[str], now: int
    ) -> Batchable[tuple[UserHistory, CandidateGenerator]]:
        degraded = []
        if self._pasts is not None:
            user_history = self._pasts(self.state, user, recent, now)
        else:
            live = (
                EMPTY_LIVE_HISTORY if self._live is None else (yield self._live, (self.state, user))
            )
            user_history = build_user_history(
                self.state, user, live or EMPTY_LIVE_HISTORY, recent, now
            )
            if not live:
                degraded.append("store_unavailable")
        return user_history, CandidateGenerator(
            self.state, drop_uninformative_items(self.state, user_history.context), degraded
        )

    def _ordering(self, options: RequestOptions, generator: CandidateGenerator) -> RankingPipeline:
        pipelines = self.state.version.pipelines
        pipeline = pipelines[
            choose_seen_mode(
                pipelines, options.seen, seen_expires=self.state.meanings.has_seen_expiry
            )
        ]
        if options.paths:
            return pipeline.restrict_to(options.paths)
        if options.scenario.fallbacks and not self.state.version.can_personalise(generator.context):
            return EMPTY_PIPELINE
        return pipeline

    def _answer(
        self,
        user: str | None,
        generator: CandidateGenerator,
        options: RequestOptions,
        scored_items: list[ScoredItem],
    ) -> Recommendation:
        catalogue = self.state.catalogue
        id_of = catalogue.ids.id
        items = [
            RecommendedItem(id_of(scored_item.row), scored_item.score, list(scored_item.paths))
            for scored_item in scored_items
        ]
        if options.fields or options.explain:
            columns = {name: catalogue.attributes[name] for name in options.fields}
            for item, scored_item in zip(items, scored_items, strict=True):
                values = {
                    name: value_to_json(each.value(scored_item.row))
                    for name, each in columns.items()
                }
                item.attributes = values or None
                if options.explain:
                    item.why = build_why(
                        generator,
                        scored_item.row,
                        scored_item.path_ranks(scored_item.row),
                        scored_item.rules,
                    )
        # A cap can cut a page short although more items are eligible.
        more = len(scored_items) == options.k or bool(scored_items and options.scenario.caps)
        return Recommendation(
            request_id=new_request_id(),
            model=self.state.version.name,
            user=user,
            personalized=generator.context.has_known_items
            or any(
                not NON_PERSONAL_PATHS.issuperset(scored_item.paths) for scored_item in scored_items
            ),
            degraded=generator.degraded,
            next_cursor=encode_cursor(options.shown_hashes, [item.id for item in items])
            if more
            else None,
            items=items,
            experiment=self._arm and self._arm.experiment,
            variant=self._arm and self._arm.variant,
        )


def _disliked_last(scored_items: list[ScoredItem], user_history: UserHistory) -> list[ScoredItem]:
    disliked = set(user_history.disliked.tolist())
    others = [scored_item for scored_item in scored_items if scored_item.row not in disliked]
    return others + [
        replace(scored_item, score=0.0)
        for scored_item in scored_items
        if scored_item.row in disliked
    ]
