"""The one Recommender behind HTTP, the command line and evaluation."""

import logging
import secrets
from collections.abc import Iterable, Mapping, Sequence

from nextpick.answering.fusion import Fused
from nextpick.answering.gate import Gate
from nextpick.answering.history import History, build_history
from nextpick.answering.ordering import Ordering
from nextpick.answering.query import Item, Query, Recommendation
from nextpick.config import SEEN_MODES, Seen
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.paths import FALLBACK
from nextpick.paths.base import Candidates
from nextpick.stores.base import Event, EventSource
from nextpick.versions.version import Version

DEPTH = 100
"""How many candidates each path offers, unless `k` is greater."""

log = logging.getLogger("nextpick")


class Recommender:
    def __init__(
        self, version: Version, live: EventSource | None = None, seen: Seen = "hide"
    ) -> None:
        self.version = version
        self._live = live
        self._seen = seen

    def recommend(self, query: Query) -> Recommendation:
        degraded: list[str] = []
        ordering = self._ordering(query)
        live = self._live_events(query.user, degraded)
        history = build_history(self.version.data, query.user, live, query.recent)
        gate = self._gate(history, query)
        found = self.recall(ordering.paths, history, gate, max(DEPTH, query.k), degraded)
        items = self.select(ordering, found, history, gate, query)
        return Recommendation(
            request_id=secrets.token_hex(16),
            model=self.version.name,
            user=query.user,
            personalized=history.has_known_items or any(item.paths != [FALLBACK] for item in items),
            degraded=degraded,
            next_cursor=None,
            items=items,
        )

    def recall(
        self,
        paths: Iterable[str],
        history: History,
        gate: Gate,
        depth: int,
        degraded: list[str] | None = None,
    ) -> dict[str, Candidates]:
        """Each path's candidates, best first. Given `degraded`, a failing path is named there."""
        found = {}
        for name in paths:
            try:
                candidates = self.version.paths[name].recall(history, gate, depth)
            except Exception:
                if degraded is None:
                    raise
                log.exception("The %s path failed", name)
                degraded.append(f"{name}_failed")
            else:
                found[name] = Candidates(gate.first(candidates.rows, depth), *candidates[1:])
        return found

    def select(
        self,
        ordering: Ordering,
        found: Mapping[str, Candidates],
        history: History,
        gate: Gate,
        query: Query,
    ) -> list[Item]:
        """The best `k` of the candidates, filled up by the fallback unless paths were named."""
        ordered = ordering.order(found, history, self.version.ties, query.k)
        items = self._items(ordered)
        if len(items) < query.k and not query.paths:
            gate, missing = gate.without(ordered.rows), query.k - len(items)
            rows = gate.first(
                self.version.paths[FALLBACK].recall(history, gate, missing).rows, missing
            )
            items += self._items(ordering.fusion.as_fallback(FALLBACK, rows, max(DEPTH, query.k)))
        return items

    def warm_up(self) -> None:
        """Open every path and compile every kernel, so that no caller waits for either."""
        data = self.version.data
        user, item = data.users.ids.id(0), data.items.ids.id(0)
        for recent in ([], [item]):
            history = build_history(data, user, recent=recent)
            self.recall(self.version.paths, history, Gate(len(data.items), history.items), DEPTH)
            for seen in SEEN_MODES:
                self.recommend(Query(user=user, recent=recent, exclude=[item], seen=seen))
        self.recommend(Query())

    def _ordering(self, query: Query) -> Ordering:
        ordering = self.version.orderings[query.seen or self._seen]
        for name in query.paths:
            if name not in self.version.paths:
                offered = ", ".join(self.version.paths)
                raise ParameterError("paths", f"There is no path {name!r}. Choose from {offered}.")
        return Ordering(ordering.fusion.of_only(query.paths)) if query.paths else ordering

    def _live_events(self, user: str | None, degraded: list[str]) -> Sequence[Event]:
        if user is None or self._live is None:
            return ()
        try:
            return self._live.events_of(user)
        except StoreUnavailableError:
            degraded.append("store_unavailable")
            return ()

    def _gate(self, history: History, query: Query) -> Gate:
        ids = self.version.data.items.ids
        hidden = [history.items] if (query.seen or self._seen) == "hide" else []
        return Gate(len(ids), *hidden, ids.rows(query.exclude))

    def _items(self, ordered: Fused) -> list[Item]:
        ids = self.version.data.items.ids.ids(ordered.rows)
        return list(map(Item, ids, ordered.scores.tolist(), ordered.paths()))
