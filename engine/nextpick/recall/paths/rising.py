"""The items that the most people have had lately, counted at several half-lives."""

import numpy as np

from nextpick.data.arrays import Array, Floats, Ints, Rows
from nextpick.data.events import SECOND
from nextpick.kernels import EMPTY
from nextpick.kernels.topk import first_allowed
from nextpick.kernels.vote_window import item_statistics
from nextpick.live_stats.publication import first_known_times
from nextpick.recall.base import Candidates, RecallPath, no_candidates
from nextpick.recall.context import Batch
from nextpick.recall.uses import PathUses

HALF_LIFE_NAMES = ("6m", "30m", "2h", "8h", "32h", "7d")

PRIOR_COUNT = np.float32(0.05)
"""Added to a count before its logarithm is taken."""
PRIOR_PEOPLE = 1.0
MIN_LISTED_COUNT = 0.01

LOG_SECONDS_IF_UNKNOWN = np.float32(-1)


class Rising(RecallPath):
    """Offers the items with the highest counts of people, at the half-life that training chose.

    Its signals tell the ranker what time it is. `share_*` is the log of an item's count over the
    number of people on the site, and `rise_*` compares that with the next longer half-life. The
    signals `age` and `idle` are the log seconds since its publication and its latest event.
    Those that start with `last_` describe the user's last item, and `user_idle` their last event.
    """

    name = "rising"
    description = "Popular right now"
    uses = PathUses(min_live_weight=0.05)
    is_personal = False
    needs_events = False
    needs_vote_window = True
    extra_signals = (
        *(f"share_{name}" for name in HALF_LIFE_NAMES),
        *(f"rise_{name}" for name in HALF_LIFE_NAMES[:-1]),
        "voters",
        "age",
        "idle",
        "age_gap",
        "last_share",
        "last_age",
        "user_idle",
    )

    def recall(self, batch: Batch, count: int) -> Candidates:
        window = batch.vote_window
        catalogue = batch.contexts[0].catalogue
        if window is None or catalogue is None:
            return no_candidates(batch)
        tables = window.tables
        now = batch.request_times
        half_life = window.leader_half_life

        # The window may know of an item that is newer than this request's catalogue.
        leaders = tables.leaders.copy()
        leaders[leaders >= len(self.tie_breakers)] = EMPTY
        best_rows = first_allowed(leaders, batch.bitmaps, count)
        best_counts = item_statistics(tables, best_rows, now)[0][half_life]
        best_rows[best_counts < MIN_LISTED_COUNT] = EMPTY

        def signals(rows: Rows) -> list[Array]:
            # The user's last item is looked up with the others, as the first column.
            rows = np.hstack((batch.last_live_items(1), rows))
            counts, voters, (_, latest_times) = item_statistics(tables, rows, now)
            log_counts = np.log(counts + PRIOR_COUNT)
            people = np.array([window.people(time) for time in now.tolist()], np.float32)
            shares = log_counts - np.log(people.T + PRIOR_PEOPLE)[:, :, None]
            published = first_known_times(rows, catalogue, self.arrays["first_times"], window)
            ages = _log_seconds_since(published, now)
            item_signals = [
                log_counts[half_life],
                *shares,
                *(shares[:-1] - shares[1:]),
                np.log1p(voters),
                ages,
                _log_seconds_since(latest_times, now),
                np.abs(ages - ages[:, :1]),
            ]
            user_idle = _log_seconds_since(batch.last_event_times[:, None], now)
            user_signals = [shares[half_life, :, :1], ages[:, :1], user_idle]
            return [signal[:, 1:] for signal in item_signals] + user_signals

        return Candidates(best_rows, np.log(best_counts + PRIOR_COUNT), signals)


def _log_seconds_since(times: Ints, now: Ints) -> Floats:
    """For `times` [requests, items]. A time that is not positive is unknown."""
    is_known = times > 0
    seconds = np.maximum(now[:, None] - times * is_known, 0) / SECOND
    return np.where(is_known, np.log1p(seconds, dtype=np.float32), LOG_SECONDS_IF_UNKNOWN)
