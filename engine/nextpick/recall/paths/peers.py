"""User-based collaborative filtering on live events: what people with a like history have now."""

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.events import NO_TIME, VISIT_GAP
from nextpick.kernels import peers as kernels
from nextpick.kernels.sessions import sum_votes
from nextpick.live_stats.window import VoteWindow
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch
from nextpick.recall.session_paths import best_summed_items
from nextpick.recall.uses import PathUses

LIKENESS_SCALE = np.float32(30)
MEAN_LIKENESS_SCALE = np.float32(300)
"""Likenesses are small, so they are scaled up before their logarithm is taken."""
PRIOR_VOTERS = np.float32(5)
PRIOR_STAGE_SHARE = np.float32(1 / 3)


class Peers(RecallPath):
    """Offers the latest items of the users who have had most of this user's last 20 items.

    Its signals describe an item's latest voters. The score is the sum of their likeness to the
    user, `mean` is its mean, and `closest` is high if a few of them are much alike. `same_stage`
    is the share who were at the user's stage: at their first event, back after a pause, or within a
    visit. The signals that start with `latest_` rest on about the last ten voters.
    """

    name = "peers"
    description = "Chosen lately by similar people"
    uses = PathUses(min_live_weight=0.05)
    needs_events = False
    needs_vote_window = True
    extra_signals = (
        *("mean", "closest", "latest_mean", "same_stage", "latest_same_stage"),
        *("is_first_event", "is_in_visit"),
    )

    def recall(self, batch: Batch, count: int) -> Candidates:
        if batch.vote_window is None:
            return no_candidates(batch)
        tables = batch.vote_window.tables
        peers = _find_peers(batch.vote_window, batch)
        item_sums = sum_votes(tables.votes, *kernels.latest_votes_of_peers(tables.votes, peers))
        best_rows, best_sums = best_summed_items(item_sums, batch, self.tie_breakers, count)

        def signals(rows: Rows) -> list[Array]:
            stages = _find_stages(batch)
            item_voters = kernels.read_latest_voters(tables.votes, tables.items, rows, VISIT_GAP)
            sums = kernels.describe_voters(item_voters, peers, stages)
            voters = sums[kernels.VOTERS] + PRIOR_VOTERS
            latest_voters = sums[kernels.LATEST] + 1
            return [
                np.log1p(LIKENESS_SCALE * sums[kernels.LIKENESS]),
                np.log1p(MEAN_LIKENESS_SCALE * sums[kernels.LIKENESS] / voters),
                np.log1p(LIKENESS_SCALE * np.sqrt(sums[kernels.SQUARED_LIKENESS])),
                np.log1p(MEAN_LIKENESS_SCALE * sums[kernels.LATEST_LIKENESS] / latest_voters),
                np.log((sums[kernels.SAME_STAGE] + PRIOR_STAGE_SHARE * PRIOR_VOTERS) / voters),
                np.log((sums[kernels.LATEST_SAME_STAGE] + PRIOR_STAGE_SHARE) / latest_voters),
                stages[:, None] == kernels.FIRST_EVENT,
                stages[:, None] == kernels.SAME_VISIT,
            ]

        return Candidates(best_rows, np.log1p(LIKENESS_SCALE * best_sums), signals)


def count_peers_with_item(window: VoteWindow, batch: Batch, row: int) -> int:
    """Count the closest peers of a single request who have had an item lately."""
    votes = window.tables.votes
    (_, end), numbers, _ = kernels.latest_votes_of_peers(votes, _find_peers(window, batch))
    return int(np.count_nonzero(votes["item"][numbers[:end]] == row))


def _find_peers(window: VoteWindow, batch: Batch) -> kernels.Peers:
    tables = window.tables
    last_items = batch.last_live_items(kernels.HISTORY_ITEMS)
    return kernels.find_peers(tables.votes, tables.items, last_items, batch.user_hashes)


def _find_stages(batch: Batch) -> Rows:
    times = zip(batch.request_times.tolist(), batch.last_event_times.tolist(), strict=True)
    return np.array([_stage(now, last_time) for now, last_time in times], np.int32)


def _stage(now: int, last_event_time: int) -> int:
    if last_event_time == NO_TIME:
        return kernels.FIRST_EVENT
    return kernels.NEW_VISIT if now - last_event_time > VISIT_GAP else kernels.SAME_VISIT
