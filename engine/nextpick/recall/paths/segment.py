"""Live counts by context: what the visitors from the same country, say, are choosing now."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Rows
from nextpick.data.events import VISIT_GAP
from nextpick.data.segments import segment_indices
from nextpick.kernels.peers import count_voters_in_segments, read_latest_voters
from nextpick.kernels.segment_votes import SEGMENT_VOTES, latest_in_segment
from nextpick.kernels.sessions import look_up_sums, sum_votes
from nextpick.kernels.vote_window import VoteTables
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch
from nextpick.recall.session_paths import best_summed_items
from nextpick.recall.uses import PathUses

HALF_LIFE_IN_VOTES = 200
VOTE_WEIGHTS = np.exp2(-np.arange(SEGMENT_VOTES, dtype=np.float32) / HALF_LIFE_IN_VOTES)
"""Votes fade as newer ones come, and not with time, so a quiet segment looks further back."""

NO_VOTES = np.empty(0, np.int32)

LIFTED_SEGMENTS = 3
PRIOR_VOTERS = np.float32(2)
"""Added to both the actual and the expected number of voters, so that a few give little lift."""


class Segment(RecallPath):
    """Offers the items with the most recent votes in the request's most telling segment.

    A version has this path only if it has learned a segment. The array `information` says how much
    each tells about what people choose, and `shares` is its share of the votes with a context.

    The signals compare the number of an item's latest voters who are in a segment with the number
    that its share predicts. `lift_1` to `lift_3` are for the request's most telling segments, and
    `lift_of_all` is for the voters who are in all of its segments.
    """

    name = "segment"
    description = "Popular in the visitor's context"
    uses = PathUses(cold_start_weight=1.0, min_live_weight=0.05)
    is_personal = False
    needs_vote_window = True
    extra_signals = (*(f"lift_{place + 1}" for place in range(LIFTED_SEGMENTS)), "lift_of_all")

    def recall(self, batch: Batch, count: int) -> Candidates:
        window = batch.vote_window
        information = self.arrays["information"]
        segments = [segment_indices(context.segments, information) for context in batch.contexts]
        if window is None or not any(segments):
            return no_candidates(batch)

        tables = window.tables
        numbers = [
            latest_in_segment(tables.segments, own[0]) if own else NO_VOTES for own in segments
        ]
        starts = np.cumsum([0, *map(len, numbers)])
        weights = np.concatenate([VOTE_WEIGHTS[: len(own)] for own in numbers])
        item_sums = sum_votes(tables.votes, starts, np.concatenate(numbers), weights)
        best_rows, best_sums = best_summed_items(item_sums, batch, self.tie_breakers, count)

        def signals(rows: Rows) -> list[Array]:
            scores = np.log1p(look_up_sums(item_sums, rows)[0])
            return [scores, *self._lifts(tables, segments, rows)]

        return Candidates(best_rows, np.log1p(best_sums), signals)

    def count_votes(self, window: VoteWindow, segment_bits: int, row: int) -> int:
        """Count an item's recent votes in the most telling of these segments."""
        segment = segment_indices(segment_bits, self.arrays["information"])[0]
        tables = window.tables
        numbers = latest_in_segment(tables.segments, segment)
        return int(np.count_nonzero(tables.votes["item"][numbers] == row))

    def _lifts(self, tables: VoteTables, segments: list[list[int]], rows: Rows) -> Floats:
        """Return [signals, requests, items]. A place that a request has no segment for gets 0."""
        # The first mask is left at 0, and so counts all the voters with a context.
        masks = np.zeros((LIFTED_SEGMENTS + 2, len(segments)), np.int64)
        shares = np.ones(masks.shape, np.float32)
        for request, own in enumerate(segments):
            for place, segment in enumerate(own, start=1):
                share = self.arrays["shares"][segment]
                if place <= LIFTED_SEGMENTS:
                    masks[place, request] = 1 << segment
                    shares[place, request] = share
                masks[-1, request] |= 1 << segment
                shares[-1, request] *= share
        voters = read_latest_voters(tables.votes, tables.items, rows, VISIT_GAP)
        counts = count_voters_in_segments(voters, masks)
        expected = counts[0] * shares[1:, :, None]
        return np.asarray(np.log((counts[1:] + PRIOR_VOTERS) / (expected + PRIOR_VOTERS)))
