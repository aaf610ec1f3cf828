"""From one history and a gate to ordered items: a round, then the fallbacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nextpick.answering.brief import Fallback
from nextpick.answering.gate import ItemMask
from nextpick.answering.history import RecallContext
from nextpick.answering.ordering import RankingPipeline
from nextpick.answering.rounds import (
    PathRankLookup,
    RankedList,
    RankGivenItems,
    RecallAndRank,
    ScoredItem,
)
from nextpick.answering.steps import Batchable
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Rows
from nextpick.paths import FALLBACK_PATH
from nextpick.tally import record_count as tally

FALLBACK_RANK_OFFSET = 10


@dataclass(slots=True)
class CandidateGenerator:
    state: ServingState
    context: RecallContext
    degraded: list[str] = field(default_factory=list)

    def generate(
        self,
        pipeline: RankingPipeline,
        mask: ItemMask,
        count: int,
        fallbacks: Sequence[Fallback] = (),
    ) -> Batchable[list[ScoredItem]]:
        ordered = yield from self.recall_and_rank(pipeline, mask, count)
        if len(ordered.scored_items) == count:
            return ordered.scored_items
        return (yield from self.fill_from_fallbacks(ordered, mask, count, fallbacks))

    def recall_and_rank(
        self, pipeline: RankingPipeline, mask: ItemMask, count: int
    ) -> Batchable[RankedList]:
        ordered: RankedList = yield RecallAndRank(self.state, pipeline, count), (self.context, mask)
        self._note_failures(ordered)
        return ordered

    def rank_given_items(
        self, pipeline: RankingPipeline, mask: ItemMask, rows: Rows
    ) -> Batchable[list[ScoredItem]]:
        """These distinct items, in the order that a list through the gate begins."""
        errand = RankGivenItems(self.state, pipeline, len(rows).bit_length())
        ordered: RankedList = yield errand, (self.context, mask, rows)
        self._note_failures(ordered)
        asked = ItemMask.from_rows(len(self.state.catalogue), rows)
        return (yield from self.fill_from_fallbacks(ordered, asked, len(rows), [FALLBACK_PATH]))

    def fill_from_fallbacks(
        self, ordered: RankedList, mask: ItemMask, count: int, fallbacks: Sequence[Fallback]
    ) -> Batchable[list[ScoredItem]]:
        """Each fallback in turn adds what is missing, with scores that fall with the rank."""
        scored_items = list(ordered.scored_items)
        for fallback in fallbacks:
            if not (missing := count - len(scored_items)):
                break
            mask = mask.without(
                np.array([scored_item.row for scored_item in scored_items], np.int32)
            )
            if isinstance(fallback, str):
                more = yield from self.recall_and_rank(
                    RankingPipeline.from_paths(fallback), mask, missing
                )
                name, rows = fallback, [scored_item.row for scored_item in more.scored_items]
                ranks: PathRankLookup = partial(_either, more.path_ranks, ordered.path_ranks)
            else:
                listed = self.state.catalogue.ids.rows(dict.fromkeys(fallback))
                name, rows, ranks = (
                    "listed",
                    mask.first_allowed(listed, missing).tolist(),
                    ordered.path_ranks,
                )
            tally("fallbacks", name, bool(rows))
            top = (scored_items[-1].score if scored_items else 1.0) * FALLBACK_RANK_OFFSET / 2
            scored_items += [
                ScoredItem(
                    row, top / (FALLBACK_RANK_OFFSET + place), (name,), ranks, (f"fallback:{name}",)
                )
                for place, row in enumerate(rows)
            ]
        return scored_items

    def _note_failures(self, ordered: RankedList) -> None:
        for name in ordered.failed:
            label = f"{name}_failed"
            if label not in self.degraded:
                self.degraded.append(label)


def _either(first: PathRankLookup, second: PathRankLookup, row: int) -> dict[str, int]:
    return first(row) | second(row)
