"""From a history and a gate to ordered items: recall, ordering, then the fallbacks."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nextpick.answering.brief import Fallback
from nextpick.answering.fusion import Fused, as_fallback
from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.answering.steps import Steps, completed
from nextpick.answering.view import View
from nextpick.paths.base import NO_CANDIDATES, Candidates

DEPTH = 100
"""How many candidates each path offers, unless more items are wanted."""

Found = Mapping[str, Candidates]

log = logging.getLogger("nextpick")


@dataclass(slots=True)
class Pick:
    row: int
    score: float
    paths: list[str]
    found: Found
    """The candidates that it was chosen from."""
    rules: tuple[str, ...] = ()


@dataclass(slots=True)
class Search:
    view: View
    history: History
    degraded: list[str] | None = None
    """Where a failing path is named. Without it, the failure is raised."""

    def ranked(
        self, ordering: Ordering, gate: Gate, count: int, fallbacks: Sequence[Fallback] = ()
    ) -> list[Pick]:
        return completed(self.ranking(ordering, gate, count, fallbacks))

    def ranking(
        self, ordering: Ordering, gate: Gate, count: int, fallbacks: Sequence[Fallback]
    ) -> Steps[list[Pick]]:
        found = yield from self.recalling(ordering.paths, gate, max(DEPTH, count))
        return (yield from self.selecting(ordering, found, gate, count, fallbacks))

    def recall(self, paths: Iterable[str], gate: Gate, depth: int) -> dict[str, Candidates]:
        return completed(self.recalling(paths, gate, depth))

    def recalling(
        self, paths: Iterable[str], gate: Gate, depth: int
    ) -> Steps[dict[str, Candidates]]:
        """Each path's candidates, best first. A path that the version lacks has none."""
        found, trained = {}, self.view.version.paths
        for name in paths:
            try:
                each = NO_CANDIDATES
                if name in trained:
                    each = yield from trained[name].recalling(self.history, gate, depth)
            except Exception:
                if self.degraded is None:
                    raise
                log.exception("The %s path failed", name)
                if (label := f"{name}_failed") not in self.degraded:
                    self.degraded.append(label)
            else:
                rows = gate.first(each.rows, depth)
                found[name] = Candidates(rows, each.scores, each.signals, each.sure)
            yield
        return found

    def selecting(
        self,
        ordering: Ordering,
        found: Found,
        gate: Gate,
        count: int,
        fallbacks: Sequence[Fallback],
    ) -> Steps[list[Pick]]:
        """The best of the candidates, filled up by each fallback in turn."""
        ordered = yield from ordering.ordering(found, self.history, self.view.version.ties, count)
        picks = _picks(ordered, found)
        for fallback in fallbacks:
            if len(picks) == count:
                break
            gate, missing = gate.without(ordered.rows), count - len(picks)
            if isinstance(fallback, str):
                name, offered = fallback, self.recall([fallback], gate, missing)
                rows = offered.get(name, NO_CANDIDATES).rows
            else:
                name, offered = "listed", {}
                rows = gate.first(self.view.catalogue.ids.rows(dict.fromkeys(fallback)), missing)
            ordered = as_fallback(name, rows, picks[-1].score if picks else 1.0)
            picks += _picks(ordered, {**offered, **found}, f"fallback:{name}")
        return picks


def _picks(ordered: Fused, found: Found, *rules: str) -> list[Pick]:
    each = zip(ordered.rows.tolist(), ordered.scores.tolist(), ordered.paths(), strict=True)
    return [Pick(row, score, paths, found, rules) for row, score, paths in each]
