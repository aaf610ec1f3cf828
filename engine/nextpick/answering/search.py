"""From one history and a gate to ordered items: a round, then the fallbacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nextpick.answering.brief import Fallback
from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.answering.rounds import Ordered, Pick, RankRound, Ranks, Round
from nextpick.answering.steps import Steps
from nextpick.answering.view import View
from nextpick.data.arrays import Rows
from nextpick.paths import FALLBACK
from nextpick.tally import count as tally

FALLBACK_C = 10


@dataclass(slots=True)
class Search:
    view: View
    history: History
    degraded: list[str] = field(default_factory=list)

    def ranked(
        self, ordering: Ordering, gate: Gate, count: int, fallbacks: Sequence[Fallback] = ()
    ) -> Steps[list[Pick]]:
        ordered = yield from self.ordered(ordering, gate, count)
        if len(ordered.picks) == count:
            return ordered.picks
        return (yield from self.filled(ordered, gate, count, fallbacks))

    def ordered(self, ordering: Ordering, gate: Gate, count: int) -> Steps[Ordered]:
        ordered: Ordered = yield Round(self.view, ordering, count), (self.history, gate)
        self._note_failures(ordered)
        return ordered

    def in_order(self, ordering: Ordering, gate: Gate, rows: Rows) -> Steps[list[Pick]]:
        """These distinct items, in the order that a list through the gate begins."""
        errand = RankRound(self.view, ordering, len(rows).bit_length())
        ordered: Ordered = yield errand, (self.history, gate, rows)
        self._note_failures(ordered)
        asked = Gate.only(len(self.view.catalogue), rows)
        return (yield from self.filled(ordered, asked, len(rows), [FALLBACK]))

    def filled(
        self, ordered: Ordered, gate: Gate, count: int, fallbacks: Sequence[Fallback]
    ) -> Steps[list[Pick]]:
        """Each fallback in turn adds what is missing, with scores that fall with the rank."""
        picks = list(ordered.picks)
        for fallback in fallbacks:
            if not (missing := count - len(picks)):
                break
            gate = gate.without(np.array([pick.row for pick in picks], np.int32))
            if isinstance(fallback, str):
                more = yield from self.ordered(Ordering.of_paths(fallback), gate, missing)
                name, rows = fallback, [pick.row for pick in more.picks]
                ranks: Ranks = partial(_either, more.ranks, ordered.ranks)
            else:
                listed = self.view.catalogue.ids.rows(dict.fromkeys(fallback))
                name, rows, ranks = "listed", gate.first(listed, missing).tolist(), ordered.ranks
            tally("fallbacks", name, bool(rows))
            top = (picks[-1].score if picks else 1.0) * FALLBACK_C / 2
            picks += [
                Pick(row, top / (FALLBACK_C + place), (name,), ranks, (f"fallback:{name}",))
                for place, row in enumerate(rows)
            ]
        return picks

    def _note_failures(self, ordered: Ordered) -> None:
        for name in ordered.failed:
            label = f"{name}_failed"
            if label not in self.degraded:
                self.degraded.append(label)


def _either(first: Ranks, second: Ranks, row: int) -> dict[str, int]:
    return first(row) | second(row)
