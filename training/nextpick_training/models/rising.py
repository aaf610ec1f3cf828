"""Fitting the `rising` path, which ranks by live counts of people.

Training gives it the time of each item's first event, and the half-life by which it orders items.
"""

from typing import Any

from nextpick.data.arrays import save_arrays
from nextpick.kernels.vote_window import HALF_LIFE_COUNT
from nextpick.live_stats.log_votes import VoteReplay, votes_in_log
from nextpick.live_stats.window import DEFAULT_LEADER_HALF_LIFE, VoteWindow
from nextpick_training.common.context import FitContext
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import MIN_LIVE_CASES
from nextpick_training.trainer.search import Hyperparameters, search_hyperparameters

TIME_SHARE = 0.01

OTHER_HALF_LIVES = [index for index in range(HALF_LIFE_COUNT) if index != DEFAULT_LEADER_HALF_LIFE]
GRID = {"half_life": (DEFAULT_LEADER_HALF_LIFE, *OTHER_HALF_LIVES)}
"""The values are indices of the vote window's half-lives."""

MAX_SEARCH_CASES = 2000
SEARCH_NDCG_DEPTH = 50


def fit(context: FitContext) -> dict[str, Any]:
    """Choose the half-life whose leaders best predict a replay of the held-out events."""
    log = context.data.events
    item_count = len(context.data.items)
    seen = context.settings.seen
    cases = context.validation.get(seen, [])[:MAX_SEARCH_CASES]
    can_replay = len(cases) >= MIN_LIVE_CASES // 2 and cases[0].is_temporal
    cases = sorted(cases, key=lambda case: int(log.times[case.start]))

    def score(options: Hyperparameters) -> float:
        window = VoteWindow(item_count, leader_half_life=int(options["half_life"]))
        replay = VoteReplay(votes, int(context.events.times.max()), window)
        lists = []
        for case in cases:
            replay.advance_to(int(log.times[case.start]))
            mask = case.build_mask(item_count, case.user_history(log), seen)
            lists.append(mask.first_allowed(window.tables.leaders, SEARCH_NDCG_DEPTH))
        return mean_ndcg(lists, cases, SEARCH_NDCG_DEPTH)

    if can_replay:
        votes = votes_in_log(context.data, meanings=None)
    options = search_hyperparameters(context, GRID, score if can_replay else None)
    save_arrays(context.folder, first_times=context.events.first_times(item_count))
    return {"options": options}
