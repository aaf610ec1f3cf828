"""When refused runs in a row show a lasting change rather than a bad night.

Time alone shows nothing, since an export job can stay broken. The runs must agree with each other,
their data must move on, and their models must be good. Each refused version records the streak
that it ends, so only the last one needs to be kept.
"""

from typing import Any

from pydantic import BaseModel

from nextpick.data.events import DAY, HOUR

MIN_RUNS = 3
"""For a change whose models score as well as the live version."""
MIN_RUNS_IF_WORSE, MIN_DAYS_IF_WORSE = 7, 14
"""For one whose models score worse. The live version may be favoured, as users choose among the
items that it shows."""
MIN_TIME_ADVANCE = 12 * HOUR
MIN_NEW_SHARE = 0.005
"""How far the data must move on for a run to count: in time or, without times, in new rows."""
MIN_SCORE_RATIO, MIN_SCORE_RATIO_IF_LASTING = 0.95, 0.5
MIN_GAIN_SHARE = 1 / 3
"""Of the live version's lead over `popular`. Scrambled events give next to none."""


class RunEvidence(BaseModel, frozen=True):
    """What one run shows."""

    end: int | None
    """Of its data, if that has times."""
    is_thinned: bool
    """Whether it has far fewer pairs than the live version in the period that both cover."""
    beats_popular: bool
    score: float | None
    live_score: float | None


class RefusalStreak(BaseModel, frozen=True):
    """Refused runs in a row, each holding what the one before it held."""

    runs: int
    first_end: int | None
    is_thinned: bool
    """As the first run showed, when the two versions had the most time in common."""
    recent: tuple[RunEvidence, ...]
    """The last runs that counted."""

    @classmethod
    def from_first_run(cls, run: RunEvidence) -> "RefusalStreak":
        return cls(runs=1, first_end=run.end, is_thinned=run.is_thinned, recent=(run,))

    def with_run(self, run: RunEvidence, new_share: float) -> "RefusalStreak":
        """A run whose data has not moved on leaves the streak as it is."""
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
        """Whether the change should go live with this run, which is the streak's latest."""
        if run != self.recent[-1] or self.runs < MIN_RUNS:
            return False
        if not all(each.beats_popular for each in self.recent[-MIN_RUNS:]):
            return False
        # A thinned export that stays so is a broken job, unless its models are no worse for it.
        if self.is_thinned:
            has_lost_its_score = run.score is None and run.live_score is not None
            return not has_lost_its_score and self._scores_reach(MIN_SCORE_RATIO)
        return self._scores_reach(
            MIN_SCORE_RATIO_IF_LASTING if self._has_lasted(run) else MIN_SCORE_RATIO
        )

    def _has_lasted(self, run: RunEvidence) -> bool:
        if run.end is None or self.first_end is None:
            return self.runs >= MIN_DAYS_IF_WORSE
        return (
            self.runs >= MIN_RUNS_IF_WORSE and run.end - self.first_end >= MIN_DAYS_IF_WORSE * DAY
        )

    def _scores_reach(self, share: float) -> bool:
        """Over all the recent runs, so that one lucky night decides nothing."""
        own = sum(each.score or 0 for each in self.recent)
        return own >= share * sum(each.live_score or 0 for each in self.recent)


def beats_popular(validation: dict[str, Any], live_validation: dict[str, Any]) -> bool:
    """Whether a run's lead over `popular` is a fair part of the live version's, if that has one."""
    live_gain = _gain(live_validation)
    return live_gain <= 0 or _gain(validation) >= MIN_GAIN_SHARE * live_gain


def _gain(validation: dict[str, Any]) -> float:
    """The fused lists' lead over `popular`, in the mode that was trained for."""
    for mode in validation["modes"].values():
        return float(mode["ndcg@10"]["rrf"] - mode["ndcg@10"].get("popular", 0))
    return 0.0
