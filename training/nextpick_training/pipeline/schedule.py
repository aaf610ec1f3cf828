"""How a run's time is shared among its stages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from nextpick.config.rules import SeenMode
from nextpick.data.dataset import Dataset
from nextpick.stages.workspace import RunPlan, Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase

STAGE_ORDER = ("fit", "tune", "rank", "catch_up")
USUAL_IMPORT_SECONDS, MAX_SLOWDOWN = 1.3, 2.5
START_SECONDS = {"tune": 1.5, "rank": 1.5, "catch_up": 5.0}
INDEX_SECONDS, INDEX_SECONDS_PER_ITEM, PUBLISH_SECONDS = 1.5, 5e-5, 3.0
PUBLISHING_SHARE = 0.6
"""Checksums and the last export grow with the catalogue, as indexing does."""

COUNTING_SECONDS_PER_EVENT = 5e-6
TUNE_SECONDS_PER_CASE, RANK_SECONDS_PER_CASE = 1.5e-3, 1.6e-3
GATE_CHECK_SECONDS, GATE_CHECK_SHARE, COMPARING_SECONDS_PER_CASE = 2.0, 0.1, 2e-3


@dataclass(frozen=True)
class StageSchedule:
    """Each stage's claim. A stage gets its share of what is left, so savings pass to the next."""

    claims: dict[str, float]
    index_seconds: float
    slowness: float = 1.0
    comparing_seconds: float = 0.0
    rechecking_seconds: float = 0.0

    @classmethod
    def from_plan(
        cls,
        plan: RunPlan,
        data: Dataset,
        held_out: int,
        validation: Mapping[SeenMode, list[HeldOutCase]],
    ) -> Self:
        """How long a stage's imports took says how much slower than usual this machine is."""
        slowness = min(max(plan.import_seconds / USUAL_IMPORT_SECONDS, 1.0), MAX_SLOWDOWN)
        seconds = max(Budget.from_plan(plan).seconds_left, 1.0) / slowness
        cases = sum(map(len, validation.values()))
        counting = min(COUNTING_SECONDS_PER_EVENT * len(data.events) / seconds, 0.15)
        claims = {
            "tune": min((4 + TUNE_SECONDS_PER_CASE * cases) / seconds, 0.15),
            "rank": min((4 + RANK_SECONDS_PER_CASE * cases) / seconds, 0.1),
            "catch_up": min(0.06 + 0.7 * held_out / len(data.events), 0.2) + counting,
        }
        index_seconds = INDEX_SECONDS + INDEX_SECONDS_PER_ITEM * len(data.items)
        return cls(claims | {"fit": 1 - sum(claims.values())}, slowness * index_seconds, slowness)

    def with_gate(self, cases: int, may_level: bool) -> Self:
        judging = self.slowness * GATE_CHECK_SECONDS + GATE_CHECK_SHARE * self.index_seconds
        scoring = self.slowness * COMPARING_SECONDS_PER_CASE * cases
        levelling = 2 * self.slowness * START_SECONDS["catch_up"] + self.index_seconds
        comparing = judging + scoring + may_level * (levelling + judging + scoring)
        return replace(self, comparing_seconds=comparing, rechecking_seconds=judging)

    def stage_budget(self, stage: str, workspace: Workspace) -> Budget:
        later = STAGE_ORDER[STAGE_ORDER.index(stage) + 1 :]
        measured = workspace.read_metadata().get("seconds", {}).get("index")
        indexing = 2 * self.index_seconds if measured is None else 1.1 * measured
        reserve = (
            indexing + PUBLISH_SECONDS + PUBLISHING_SHARE * (self.index_seconds - INDEX_SECONDS)
        )
        reserve += self.slowness * sum(START_SECONDS[name] for name in later)
        reserve += self.rechecking_seconds + (self.comparing_seconds if later else 0)
        claims = self.claims[stage] + sum(self.claims[name] for name in later)
        return Budget.from_plan(workspace.plan).portion(self.claims[stage] / claims, reserve)
