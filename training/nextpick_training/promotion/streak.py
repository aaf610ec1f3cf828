"""Decides when several refused runs in a row show a lasting change rather than one bad export.

Time alone shows nothing, since an export job can stay broken. The runs must agree with each other,
their data must move on, and their models must be good. Each refused version records the streak
up to itself, so only the last one needs to be kept.
"""

from pydantic import BaseModel

from nextpick.data.events import DAY, HOUR
from nextpick.registry.metadata import Validation

MIN_RUNS = 3
"""How many runs it takes to accept a change whose models score as well as the live version."""
MIN_SCORE_RATIO = 0.95
"""Models score as well as the live version if they reach this share of its score."""

# A change whose models score worse is accepted too, but only after longer. The comparison may
# favour the live version, because users choose among the items that it shows.
MIN_RUNS_IF_WORSE = 7
MIN_DAYS_IF_WORSE = 14
MIN_SCORE_RATIO_IF_LASTING = 0.5

MIN_TIME_ADVANCE = 12 * HOUR
"""A run counts towards a streak only if its data ends this much later than the last run's."""
MIN_NEW_SHARE = 0.005
"""Without times, a run counts only if this share of its rows is new."""

MIN_GAIN_SHARE = 1 / 3
"""A run needs this share of the live version's lead over `popular`. Scrambled data has little."""


class RunEvidence(BaseModel, frozen=True):
    """What one training run contributes to a streak."""

    end: int | None
    """When the run's data ends, or None if it has no times."""
    is_thinned: bool
    """Whether it has far fewer pairs than the live version in the period that both cover."""
    beats_popular: bool
    score: float | None
    """The run's NDCG, if it had enough held-out events for one."""
    live_score: float | None


class RefusalStreak(BaseModel, frozen=True):
    """A series of refused runs, in which each run's data agrees with that of the one before."""

    runs: int
    first_end: int | None
    """When the first run's data ends."""
    is_thinned: bool
    """Whether the first run was thinned. It had the most time in common with the live version."""
    recent: tuple[RunEvidence, ...]
    """The last few runs that counted, oldest first."""

    @classmethod
    def from_first_run(cls, run: RunEvidence) -> "RefusalStreak":
        """Start a streak of one run."""
        return cls(runs=1, first_end=run.end, is_thinned=run.is_thinned, recent=(run,))

    def with_run(self, run: RunEvidence, new_share: float) -> "RefusalStreak":
        """Return the streak with one more run, or unchanged if the run's data has not moved on.

        `new_share` is the share of the run's rows that the run before it lacked.
        """
        last_end = self.recent[-1].end
        if run.end is None or last_end is None:
            has_moved_on = new_share >= MIN_NEW_SHARE
        else:
            has_moved_on = run.end >= last_end + MIN_TIME_ADVANCE
        if not has_moved_on:
            return self
        recent = (*self.recent, run)[-MIN_RUNS_IF_WORSE:]
        return self.model_copy(update={"runs": self.runs + 1, "recent": recent})

    def is_lasting_change(self, run: RunEvidence) -> bool:
        """Say whether the change should go live with `run`, which must be the streak's latest."""
        if run != self.recent[-1] or self.runs < MIN_RUNS:
            return False
        if not all(recent_run.beats_popular for recent_run in self.recent[-MIN_RUNS:]):
            return False
        # A thinned export that stays so is a broken job, unless its models are no worse for it.
        if self.is_thinned:
            has_lost_its_score = run.score is None and run.live_score is not None
            return not has_lost_its_score and self._scores_reach(MIN_SCORE_RATIO)
        if self._has_lasted(run):
            return self._scores_reach(MIN_SCORE_RATIO_IF_LASTING)
        return self._scores_reach(MIN_SCORE_RATIO)

    def _has_lasted(self, run: RunEvidence) -> bool:
        """Say whether the streak is long enough to accept a worse score."""
        if run.end is None or self.first_end is None:
            # Without times, each run is taken to be one day.
            return self.runs >= MIN_DAYS_IF_WORSE
        duration = run.end - self.first_end
        return self.runs >= MIN_RUNS_IF_WORSE and duration >= MIN_DAYS_IF_WORSE * DAY

    def _scores_reach(self, ratio: float) -> bool:
        """Say whether the runs score at least `ratio` times what the live version does.

        The scores of all recent runs are added up, so that one lucky run decides nothing.
        """
        total = sum(run.score or 0 for run in self.recent)
        live_total = sum(run.live_score or 0 for run in self.recent)
        return total >= ratio * live_total


def beats_popular(validation: Validation, live_validation: Validation) -> bool:
    """Say whether a run's lead over `popular` is a fair share of the live version's lead.

    Any run passes if the live version has no lead.
    """
    live_gain = _gain_over_popular(live_validation)
    return live_gain <= 0 or _gain_over_popular(validation) >= MIN_GAIN_SHARE * live_gain


def _gain_over_popular(validation: Validation) -> float:
    """Return the fusion's NDCG minus that of `popular`, in the seen mode that was trained for."""
    mode = validation.trained_mode
    if mode is None:
        return 0.0
    return mode.fused_ndcg - mode.ndcg.get("popular", 0)
