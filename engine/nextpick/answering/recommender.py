"""The one Recommender behind HTTP, the command line, the Python API, evaluation and the gate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nextpick.answering.answers import Explanation, Recommendation, RecommendedItem, Why
from nextpick.answering.barriers import barrier_to, gate_for
from nextpick.answering.brief import Brief, brief_of, plain_brief
from nextpick.answering.cursor import cursor_after
from nextpick.answering.explaining import REASONS, is_capped, why_of
from nextpick.answering.gate import Gate
from nextpick.answering.ordering import NOTHING, SIMILAR, SIMILAR_TO_NEW, Ordering, served_mode
from nextpick.answering.page import fill_page
from nextpick.answering.past import Past, build_past, for_paths
from nextpick.answering.past_source import PastSource
from nextpick.answering.query import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.answering.rounds import Pick
from nextpick.answering.search import Search
from nextpick.answering.steps import Steps
from nextpick.answering.view import View
from nextpick.catalogue.values import to_json
from nextpick.data.arrays import NO_ROWS
from nextpick.data.events import now_micros
from nextpick.measuring.trials import Arm
from nextpick.paths import IMPERSONAL
from nextpick.stores.journal import new_request_id
from nextpick.tally import count
from nextpick.users.live_part import NOBODY
from nextpick.users.reader import LiveReader

PLAIN_QUERY = Query()


class Chosen(NamedTuple):
    """A page of recommendations in item rows, before it is written out as an answer."""

    search: Search
    brief: Brief
    picks: list[Pick]


class Recommender:
    """Each method gives Steps, which `completed` runs for one request and `together` for many."""

    def __init__(
        self,
        view: View,
        live: LiveReader | None = None,
        clock: Callable[[], int] = now_micros,
        arm: Arm | None = None,
        pasts: PastSource | None = None,
    ) -> None:
        """A user's past is the version's snapshot plus `live` events, unless `pasts` gives it."""
        self.view = view
        self._live = live
        self._clock = clock
        self._arm = arm
        self._pasts = pasts

    def recommend(self, query: Query) -> Steps[Recommendation]:
        search, brief, picks = yield from self.page(query)
        return self._answer(query.user, search, brief, picks)

    def page(self, query: Query, among: Gate | None = None) -> Steps[Chosen]:
        """Choose the items that `recommend` returns. `among` narrows them as a filter does."""
        brief, now = brief_of(self.view, query, self._arm), self._clock()
        past, search = yield from self._begin(query.user, query.recent, now)
        gate = gate_for(self.view, brief, past, now)
        if among is not None:
            gate &= among
        picks = yield from fill_page(search, self._ordering(brief, search), gate, brief)
        return Chosen(search, brief, picks)

    def similar(self, query: SimilarQuery) -> Steps[Recommendation]:
        """The items are the history. The user's own only keeps items out."""
        brief, now = brief_of(self.view, query, self._arm), self._clock()
        brief.exclude = [*brief.exclude, *query.item]
        past, search = yield from self._begin(query.user, (), now)
        basket = build_past(self.view, None, recent=list(dict.fromkeys(query.item)), now=now)
        search.history = replace(for_paths(self.view, basket.history), is_basket=True)
        ordering = SIMILAR if self.view.has_learned(basket.history.items) else SIMILAR_TO_NEW
        ordering = Ordering.of_paths(*sorted({*brief.paths})) if brief.paths else ordering
        picks = yield from fill_page(search, ordering, gate_for(self.view, brief, past, now), brief)
        return self._answer(query.user, search, brief, picks)

    def rank(self, query: RankQuery) -> Steps[Recommendation]:
        """Put items in the order of the user's own recommendations, with disliked ones last.

        The query's filter and exclusions only leave items out. They do not change the order.
        """
        view = self.view
        now = self._clock()
        items = list(dict.fromkeys(query.items))
        brief = plain_brief(view, query, max(len(items), 1), "allow")
        past, search = yield from self._begin(query.user, query.recent, now)
        eligible = gate_for(view, brief, past._replace(disliked=NO_ROWS), now)
        rows = eligible.first(view.catalogue.ids.rows(items), len(items))
        usual = brief_of(view, PLAIN_QUERY)
        gate = gate_for(view, usual, past, now)
        picks = yield from search.in_order(self._ordering(usual, search), gate, rows)
        picks = _disliked_last(picks, past)
        answer = self._answer(query.user, search, brief, picks)
        # Nothing is known of these, so they cannot be shown to match a filter.
        unknown = [] if query.filter else view.stock.unknown_among(items, query.exclude)
        # An unconfirmed item is unknown to others, but is ranked for a user who has had it.
        ranked = {item.id for item in answer.items}
        unknown = [item for item in unknown if item not in ranked]
        count("unknown_items", "request", len(unknown))
        blank = dict.fromkeys(brief.fields) or None
        why = Why({}, None, ["unknown"]) if brief.explain else None
        answer.items += [RecommendedItem(item, 0.0, [], blank, why) for item in unknown]
        answer.next_cursor = None
        return answer

    def explain(self, query: ExplainQuery) -> Steps[Explanation]:
        view, row = self.view, self.view.catalogue.ids.row(query.item)
        brief, now = brief_of(view, query, self._arm), self._clock()
        past, search = yield from self._begin(query.user, query.recent, now)
        gate, ordering = gate_for(view, brief, past, now), self._ordering(brief, search)
        picks = yield from fill_page(search, ordering, gate, brief)
        rank, why = None, Why({}, None, [])
        if places := [at for at, pick in enumerate(picks) if pick.row == row]:
            stage, rank, pick = "listed", len(brief.shown) + places[0] + 1, picks[places[0]]
            why = why_of(search, row, pick.ranks(row), pick.rules)
        elif not (stage := barrier_to(row, view, brief, past, now) or ""):
            ordered = yield from search.ordered(ordering, gate, brief.k)
            why = why_of(search, row, ordered.ranks(row))
            uncapped = "ranking" if why.ranks else "recall"
            stage = "cap" if is_capped(view, brief, picks, row) else uncapped
        name = view.version.name
        return Explanation(query.item, name, rank, stage, REASONS[stage], why, search.degraded)

    def _begin(
        self, user: str | None, recent: Sequence[str], now: int
    ) -> Steps[tuple[Past, Search]]:
        degraded = []
        if self._pasts is not None:
            past = self._pasts(self.view, user, recent, now)
        else:
            live = NOBODY if self._live is None else (yield self._live, (self.view, user))
            past = build_past(self.view, user, live or NOBODY, recent, now)
            if not live:
                degraded.append("store_unavailable")
        return past, Search(self.view, for_paths(self.view, past.history), degraded)

    def _ordering(self, brief: Brief, search: Search) -> Ordering:
        orderings = self.view.version.orderings
        ordering = orderings[served_mode(orderings, brief.seen, forgets=self.view.meaning.forgets)]
        if brief.paths:
            return ordering.of_only(brief.paths)
        if brief.scenario.fallbacks and not self.view.version.knows(search.history):
            return NOTHING
        return ordering

    def _answer(
        self, user: str | None, search: Search, brief: Brief, picks: list[Pick]
    ) -> Recommendation:
        catalogue = self.view.catalogue
        id_of = catalogue.ids.id
        items = [RecommendedItem(id_of(pick.row), pick.score, list(pick.paths)) for pick in picks]
        if brief.fields or brief.explain:
            columns = {name: catalogue.attributes[name] for name in brief.fields}
            for item, pick in zip(items, picks, strict=True):
                values = {name: to_json(each.value(pick.row)) for name, each in columns.items()}
                item.attributes = values or None
                if brief.explain:
                    item.why = why_of(search, pick.row, pick.ranks(pick.row), pick.rules)
        # A cap can cut a page short although more items are eligible.
        more = len(picks) == brief.k or bool(picks and brief.scenario.caps)
        return Recommendation(
            request_id=new_request_id(),
            model=self.view.version.name,
            user=user,
            personalized=search.history.has_known_items
            or any(not IMPERSONAL.issuperset(pick.paths) for pick in picks),
            degraded=search.degraded,
            next_cursor=cursor_after(brief.shown, [item.id for item in items]) if more else None,
            items=items,
            experiment=self._arm and self._arm.experiment,
            variant=self._arm and self._arm.variant,
        )


def _disliked_last(picks: list[Pick], past: Past) -> list[Pick]:
    disliked = set(past.disliked.tolist())
    others = [pick for pick in picks if pick.row not in disliked]
    return others + [replace(pick, score=0.0) for pick in picks if pick.row in disliked]
