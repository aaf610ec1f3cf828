"""One seed's training and scoring, and the little that is kept of it."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpick.config.settings import Settings
from nextpick.data.arrays import Floats, Rows
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.vectors import VectorPath
from nextpick.recommender.state import ServingState
from nextpick.registry.version import Version
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.runner import run_stages
from nextpick.stages.workspace import Workspace
from nextpick.util.console import note
from nextpick.util.temporary import temporary_folder
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.pipeline.run import train_draft

ITEM_MAP_SIZE = 1000


@dataclass(frozen=True)
class SeedRun:
    seed: int
    lists: dict[str, Rows]
    """As `VersionScorer.all_lists` gives them."""
    facts: dict[str, Any]
    map_items: Rows
    """A sample of the items with training events, as rows of the data."""
    vectors: dict[str, Floats]
    """The vectors of those items, from each path that has any."""


def run_seed(holdout: Holdout, settings: Settings, started: float) -> SeedRun:
    data, split = holdout.data, holdout.split
    with temporary_folder() as folder:
        workspace = Workspace(folder)
        training_input = TrainingInput(holdout.training_dataset, holdout.rules)
        train_draft(workspace, training_input, settings, started)
        note("Leaving out each path in turn")
        run_stages(workspace, "ablate")
        ablations = {
            each.name: RankingPipeline.load(each) for each in workspace.ablations.iterdir()
        }

        note(f"Scoring {holdout.user_count:,} users")
        facts, version = workspace.read_metadata(), Version.open(workspace.draft.root)
        scorer, began = (
            VersionScorer(ServingState.from_version(version, settings), data, split, holdout.seen),
            time.monotonic(),
        )
        lists = scorer.recommend_all_variants(holdout.cases, ablations, holdout.is_ablation_case)
        facts["seconds"]["score"] = round(time.monotonic() - began, 1)
        mapped = _items_to_map(holdout)
        vectors = {
            name: path.arrays["vectors"][scorer.version_rows[mapped]]
            for name, path in version.paths.items()
            if isinstance(path, VectorPath)
        }
    return SeedRun(settings.seed, lists, facts, mapped, vectors)


def _items_to_map(holdout: Holdout) -> Rows:
    """Drawn by their events, as the vector of an item that was met once is mostly noise."""
    counts, rng = holdout.item_event_counts, np.random.default_rng(holdout.seed)
    size = min(ITEM_MAP_SIZE, int(np.count_nonzero(counts)))
    return rng.choice(len(counts), size, replace=False, p=counts / counts.sum()).astype(np.int32)
