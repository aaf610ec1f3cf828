"""Shares a run's time among its stages, so that the run ends by its deadline.

The constants in seconds are estimates for a usual machine, and are scaled up for a slower one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from nextpick.config.rules import SeenMode
from nextpick.data.dataset import Dataset
from nextpick.stages.workspace import RunPlan, Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase

STAGE_ORDER = (
    *("fit", "tune", "tune_similar", "rank", "rank_similar"),
    *("tune_live", "rank_live", "catch_up"),
)
"""The stages that fit their work to a budget. Time is set aside for the others.

The two for /similar run in the process of the stage before them, and so take no time to start.
"""

USUAL_IMPORT_SECONDS = 1.3
"""How long the stages' shared imports take on a usual machine."""
MAX_SLOWDOWN = 2.5

START_SECONDS = {"tune": 0.5, "rank": 0.5, "tune_live": 0.5, "rank_live": 0.5, "catch_up": 1.5}
"""How long each stage takes before its work begins."""
INDEX_SECONDS = 0.6
INDEX_SECONDS_PER_ITEM = 5e-5
ESTIMATED_INDEX_RUNS = 2
"""Until `index` has run once, time is set aside for both of its runs."""
MEASURED_INDEX_MARGIN = 1.1
"""After that, its last run is expected to take this many times as long as it has so far."""
PUBLISH_SECONDS = 3.0
PUBLISHING_SHARE = 0.6
"""Checksums and the last export grow with the catalogue, by this share of what indexing does."""

TUNE_BASE_SECONDS = 4
TUNE_SECONDS_PER_CASE = 1.5e-3
MAX_TUNE_SHARE = 0.15

RANK_BASE_SECONDS = 4
RANK_SECONDS_PER_CASE = 1.6e-3
MAX_RANK_SHARE = 0.1

ORDINARY_SHARE_BESIDE_LIVE = 0.6
"""Those two limits are multiplied by this in a run that also tunes a live pipeline."""

MAX_SIMILAR_CASES = 12_000
"""The tasks of /similar have about one case for each held-out event, up to this many in all."""
SIMILAR_BASE_SECONDS = 1.5
TUNE_SIMILAR_SECONDS_PER_CASE = 0.7e-3
MAX_TUNE_SIMILAR_SHARE = 0.015
RANK_SIMILAR_SECONDS_PER_CASE = 2e-3
MAX_RANK_SIMILAR_SHARE = 0.035

TUNE_LIVE_SECONDS_PER_CASE = 3.5e-3
MAX_TUNE_LIVE_SHARE = 0.22
RANK_LIVE_SECONDS_PER_CASE = 1.3e-3
MAX_RANK_LIVE_SHARE = 0.09

# Catching up trains the networks further, and counts all events again for the other paths.
CATCH_UP_BASE_SHARE = 0.06
CATCH_UP_SHARE_PER_HELD_OUT_SHARE = 0.7
MAX_CATCH_UP_SHARE = 0.2
COUNTING_SECONDS_PER_EVENT = 5e-6
MAX_COUNTING_SHARE = 0.15

# Each of the gate's checks opens the draft, which takes longer with a larger catalogue.
GATE_CHECK_SECONDS = 2.0
GATE_CHECK_SHARE = 0.1
COMPARING_SECONDS_PER_CASE = 2e-3


@dataclass(frozen=True)
class StageSchedule:
    """Each stage's claim on a run's time, and estimates for the work that has no budget.

    A stage gets its share of the time that is left, so what one saves passes to those after it.
    The names of the fields are stored in the manifest.
    """

    claims: dict[str, float]
    """The share of each stage in `STAGE_ORDER`. They add up to 1."""
    index_seconds: float
    """How long one run of `index` is expected to take."""
    slowness: float = 1.0
    """How many times slower than a usual one this machine is."""
    comparing_seconds: float = 0.0
    """The time set aside for `compare`, and for equalising and comparing again."""
    rechecking_seconds: float = 0.0
    """The time set aside for `recheck`."""

    @classmethod
    def from_plan(
        cls,
        plan: RunPlan,
        data: Dataset,
        held_out_count: int,
        validation: Mapping[SeenMode, list[HeldOutCase]],
        live_case_count: int = 0,
    ) -> Self:
        """Make the schedule of a run without a gate. `fit` gets what the others do not claim."""
        slowness = min(max(plan.import_seconds / USUAL_IMPORT_SECONDS, 1.0), MAX_SLOWDOWN)
        # The time that is left, in seconds of a usual machine.
        usual_seconds = max(Budget.from_plan(plan).seconds_left, 1.0) / slowness

        case_count = sum(len(cases) for cases in validation.values())
        tune_seconds = TUNE_BASE_SECONDS + TUNE_SECONDS_PER_CASE * case_count
        rank_seconds = RANK_BASE_SECONDS + RANK_SECONDS_PER_CASE * case_count
        tune_live_seconds = TUNE_LIVE_SECONDS_PER_CASE * live_case_count
        rank_live_seconds = RANK_LIVE_SECONDS_PER_CASE * live_case_count
        similar_cases = min(held_out_count, MAX_SIMILAR_CASES)
        tune_similar_seconds = SIMILAR_BASE_SECONDS + TUNE_SIMILAR_SECONDS_PER_CASE * similar_cases
        rank_similar_seconds = SIMILAR_BASE_SECONDS + RANK_SIMILAR_SECONDS_PER_CASE * similar_cases
        ordinary_share = ORDINARY_SHARE_BESIDE_LIVE if live_case_count else 1.0
        claims = {
            "tune": min(tune_seconds / usual_seconds, ordinary_share * MAX_TUNE_SHARE),
            "rank": min(rank_seconds / usual_seconds, ordinary_share * MAX_RANK_SHARE),
            "tune_similar": min(tune_similar_seconds / usual_seconds, MAX_TUNE_SIMILAR_SHARE),
            "rank_similar": min(rank_similar_seconds / usual_seconds, MAX_RANK_SIMILAR_SHARE),
            "tune_live": min(tune_live_seconds / usual_seconds, MAX_TUNE_LIVE_SHARE),
            "rank_live": min(rank_live_seconds / usual_seconds, MAX_RANK_LIVE_SHARE),
            "catch_up": _catch_up_claim(len(data.events), held_out_count, usual_seconds),
        }
        claims["fit"] = 1 - sum(claims.values())

        index_seconds = INDEX_SECONDS + INDEX_SECONDS_PER_ITEM * len(data.items)
        return cls(claims, index_seconds=slowness * index_seconds, slowness=slowness)

    def with_gate(self, case_count: int, may_equalise: bool) -> Self:
        """Return the schedule with time set aside for the gate to compare on so many cases."""
        check_seconds = self.slowness * GATE_CHECK_SECONDS + GATE_CHECK_SHARE * self.index_seconds
        scoring_seconds = self.slowness * COMPARING_SECONDS_PER_CASE * case_count
        one_comparison_seconds = check_seconds + scoring_seconds

        comparing_seconds = one_comparison_seconds
        if may_equalise:
            equalising_seconds = 2 * self.slowness * START_SECONDS["catch_up"]
            comparing_seconds += equalising_seconds + self.index_seconds + one_comparison_seconds
        return replace(self, comparing_seconds=comparing_seconds, rechecking_seconds=check_seconds)

    def stage_budget(self, stage: str, workspace: Workspace) -> Budget:
        """Return the budget of a stage that begins now."""
        following = STAGE_ORDER[STAGE_ORDER.index(stage) + 1 :]
        later_stages = tuple(name for name in following if self.claims[name] > 0)
        open_claims = self.claims[stage] + sum(self.claims[name] for name in later_stages)
        share = self.claims[stage] / open_claims
        reserve = self._reserved_seconds(later_stages, workspace)
        return Budget.from_plan(workspace.plan).portion(share, reserve)

    def _reserved_seconds(self, later_stages: tuple[str, ...], workspace: Workspace) -> float:
        """Return the time that the rest of the run needs outside the stages' budgets."""
        measured_seconds = workspace.read_metadata().seconds.get("index")
        if measured_seconds is None:
            reserve = ESTIMATED_INDEX_RUNS * self.index_seconds
        else:
            reserve = MEASURED_INDEX_MARGIN * measured_seconds
        reserve += PUBLISH_SECONDS + PUBLISHING_SHARE * (self.index_seconds - INDEX_SECONDS)
        reserve += self.slowness * sum(START_SECONDS.get(name, 0) for name in later_stages)
        reserve += self.rechecking_seconds
        if later_stages:  # The gate compares before the last stage.
            reserve += self.comparing_seconds
        return reserve


def _catch_up_claim(event_count: int, held_out_count: int, usual_seconds: float) -> float:
    """Return the share of a run's time that `catch_up` claims."""
    held_out_share = held_out_count / event_count
    training_share = CATCH_UP_BASE_SHARE + CATCH_UP_SHARE_PER_HELD_OUT_SHARE * held_out_share
    counting_share = COUNTING_SECONDS_PER_EVENT * event_count / usual_seconds
    return min(training_share, MAX_CATCH_UP_SHARE) + min(counting_share, MAX_COUNTING_SHARE)
