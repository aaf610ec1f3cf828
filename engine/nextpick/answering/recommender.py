"""The one Recommender behind HTTP, the command line and evaluation."""

import logging
import secrets
from collections.abc import Iterable, Sequence

from nextpick.answering.fusion import Fused
from nextpick.answering.gate import Gate
from nextpick.answering.history import History, build_history
from nextpick.answering.query import Item, Query, Recommendation
from nextpick.config import Seen
from nextpick.data.arrays import Rows
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.paths import FALLBACK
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
        paths = self._paths(query)
        depth = max(DEPTH, query.k)
        live = self._live_events(query.user, degraded)
        history = build_history(self.version.data, query.user, live, query.recent)
        gate = self.gate(history, query)
        found = self.recall(paths, history, gate, depth, degraded)
        fused = self.version.fusion.fuse(found, self.version.ties, query.k)
        items = self._items(fused)
        if len(items) < query.k and not query.paths:
            gate.block(fused.rows)
            items += self._fallback(history, gate, query.k - len(items), depth)
        return Recommendation(
            request_id=secrets.token_hex(16),
            model=self.version.name,
            user=query.user,
            personalized=history.has_known_items or any(item.paths != [FALLBACK] for item in items),
            degraded=degraded,
            next_cursor=None,
            items=items,
        )

    def gate(self, history: History, query: Query) -> Gate:
        ids = self.version.data.items.ids
        gate = Gate(len(ids))
        if (query.seen or self._seen) == "hide":
            gate.block(history.items)
        if query.exclude:
            gate.block(ids.rows(query.exclude))
        return gate

    def recall(
        self,
        paths: Iterable[str],
        history: History,
        gate: Gate,
        depth: int,
        degraded: list[str] | None = None,
    ) -> dict[str, Rows]:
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
                found[name] = gate.first(candidates.rows, depth)
        return found

    def warm_up(self) -> None:
        """Open every path and compile every kernel, so that no caller waits for either."""
        data = self.version.data
        user, item = data.users.ids.id(0), data.items.ids.id(0)
        for recent in ([], [item]):
            history = build_history(data, user, recent=recent)
            self.recall(self.version.paths, history, self.gate(history, Query()), DEPTH)
            self.recommend(Query(user=user, recent=recent, exclude=[item], seen="hide"))
        self.recommend(Query())

    def _paths(self, query: Query) -> Sequence[str]:
        for name in query.paths:
            if name not in self.version.paths:
                offered = ", ".join(self.version.paths)
                raise ParameterError("paths", f"There is no path {name!r}. Choose from {offered}.")
        return list(dict.fromkeys(query.paths)) or self.version.fusion.paths

    def _live_events(self, user: str | None, degraded: list[str]) -> Sequence[Event]:
        if user is None or self._live is None:
            return ()
        try:
            return self._live.events_of(user)
        except StoreUnavailableError:
            degraded.append("store_unavailable")
            return ()

    def _items(self, fused: Fused) -> list[Item]:
        ids = self.version.data.items.ids.ids(fused.rows)
        return list(map(Item, ids, fused.scores, fused.paths))

    def _fallback(self, history: History, gate: Gate, count: int, depth: int) -> list[Item]:
        rows = gate.first(self.version.paths[FALLBACK].recall(history, gate, count).rows, count)
        return [
            Item(id_, self.version.fusion.fallback_score(depth, rank), [FALLBACK])
            for rank, id_ in enumerate(self.version.data.items.ids.ids(rows), 1)
        ]
