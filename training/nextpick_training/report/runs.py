"""Trains and scores one seed of an evaluation, keeping only what the report needs."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nextpick.config.settings import Settings
from nextpick.data.arrays import Floats, Rows
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.vectors import VectorPath
from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.version import Version
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.runner import run_stages
from nextpick.stages.workspace import Workspace
from nextpick.util.console import note
from nextpick.util.temporary import temporary_folder
from nextpick_training.evaluation.given_items import (
    TaskScores,
    score_short_histories,
    score_similar,
)
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.evaluation.variants import Variant
from nextpick_training.pipeline.run import train_draft

ITEM_MAP_SIZE = 1000
ABLATION_BASELINE = "nothing"
"""The name of the ablation that keeps every path."""


@dataclass(frozen=True)
class SeedRun:
    """The result of training with one seed and recommending for the test cases."""

    seed: int
    lists: dict[str, Rows]
    """Each variant's [cases, K] lists, as `VersionScorer.recommend_all_variants` gives them."""
    metadata: RunMetadata
    """What the training stages recorded."""
    map_items: Rows
    """For the item map: a sample of the items with training events, as rows of the data."""
    vectors: dict[str, Floats]
    """The [map_items, dimensions] vectors of those items, from each path that has any."""
    similar: dict[str, TaskScores] = field(default_factory=dict)
    """The scores of /similar, in each task that has enough test cases."""
    short_histories: dict[str, TaskScores] = field(default_factory=dict)
    """The scores of /recommend for an unknown user, at each length that has enough test cases."""


def run_seed(holdout: Holdout, settings: Settings, started: float) -> SeedRun:
    """Train a temporary version on the holdout's training part, and recommend for its test cases.

    `started` is the time, in epoch seconds, from which the training's time budget counts.
    """
    with temporary_folder() as folder:
        workspace = Workspace(folder)
        training_input = TrainingInput(holdout.training_dataset, holdout.rules)
        train_draft(workspace, training_input, settings, started)
        ablations = _fit_ablations(workspace)

        note(f"Scoring {holdout.user_count:,} users")
        metadata = workspace.read_metadata()
        version = Version.open(workspace.draft.root)
        state = ServingState.from_version(version, settings)
        if holdout.split.is_by_time:
            # The scorer lets each of these items be listed from its first event.
            state = state_with_later_items(version, settings, holdout.data.item_snapshot)
        scorer = VersionScorer(state, holdout.data, holdout.split, holdout.seen)
        scoring_started = time.monotonic()
        lists = scorer.recommend_all_variants(holdout.cases, ablations, holdout.is_ablation_case)
        similar = score_similar(state, holdout)
        short_histories = score_short_histories(state, holdout)
        metadata.seconds["score"] = round(time.monotonic() - scoring_started, 1)

        map_items = _sample_map_items(holdout)
        map_rows = state.catalogue.representatives(scorer.version_rows[map_items])
        vectors = {
            name: path.arrays["vectors"][map_rows]
            for name, path in version.paths.items()
            if isinstance(path, VectorPath)
        }
    return SeedRun(settings.seed, lists, metadata, map_items, vectors, similar, short_histories)


def _fit_ablations(workspace: Workspace) -> dict[str, Variant]:
    """Fit a ranking pipeline without each path in turn, and return them by that path's name."""
    note("Leaving out each path in turn")
    has_live_pipeline = workspace.draft.live_pipeline(workspace.plan.settings.seen).exists()
    run_stages(workspace, "ablate", *(["ablate_live"] if has_live_pipeline else []))
    ordinary = _load_pipelines(workspace.ablations)
    live = _load_pipelines(workspace.live_ablations)
    # A pipeline that does not use a path is the same without it.
    return {
        name: Variant(
            ordinary.get(name, ordinary[ABLATION_BASELINE]),
            live.get(name, live.get(ABLATION_BASELINE)),
        )
        for name in ordinary | live
    }


def _load_pipelines(parent: Path) -> dict[str, RankingPipeline]:
    return {folder.name: RankingPipeline.load(folder) for folder in sorted(parent.glob("*"))}


def _sample_map_items(holdout: Holdout) -> Rows:
    """Draw items in proportion to their events, as a rare item's vector is mostly noise."""
    counts = holdout.item_event_counts
    size = min(ITEM_MAP_SIZE, int(np.count_nonzero(counts)))
    rng = np.random.default_rng(holdout.seed)
    rows = rng.choice(len(counts), size, replace=False, p=counts / counts.sum())
    return rows.astype(np.int32)
