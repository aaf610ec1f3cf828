"""The stages that give a draft's live pipeline its ranker, and make its ablations.

They decide which paths the ranker reads, and whether it is worth having. The fitting itself is in
`network`.
"""

from dataclasses import replace

import numpy as np

from nextpick.data.arrays import Array
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import Ranker
from nextpick.recall.paths import PATHS
from nextpick.registry.metadata import RankerSummary
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import RankerExamples
from nextpick_training.ranking.network import fit_network_ranker
from nextpick_training.ranking.ranker import (
    ABLATION_LISTS,
    MIN_RANKER_USERS,
    NO_PATH_REMOVED,
    PATH_SELECTION_LISTS,
    PATH_SELECTION_TIME_SHARE,
    drop_unhelpful_paths,
    droppable_paths,
    with_ranker,
)

CHECK_EVERY = 5
"""One user in this many is set aside to check the ranker."""
CHECK_TIME_SHARE = 0.45


def add_live_ranker(workspace: Workspace, budget: Budget) -> RankerSummary:
    """Add a ranker to the live pipeline if one helps, and return its summary."""
    settings = workspace.plan.settings
    folder = workspace.draft.live_pipeline(settings.seen)
    pipeline = RankingPipeline.load(folder)
    examples = RankerExamples.load(workspace.live_ranker_examples)

    # A linear model cannot tell the worth of the live paths, whose signals act through each other.
    droppable = droppable_paths(pipeline, examples)
    optional = [name for name in droppable if not PATHS[name].needs_vote_window]
    sample = examples.spaced(PATH_SELECTION_LISTS)
    paths = drop_unhelpful_paths(sample, optional, budget.portion(PATH_SELECTION_TIME_SHARE)).paths

    ranker, summary = choose_live_ranker(examples.select_paths(paths), budget, settings.seed)
    if ranker is not None:
        with_ranker(pipeline, ranker, paths, dropped=set(optional) - set(paths)).save(folder)
        summary.paths = list(paths)
    return summary


def choose_live_ranker(
    examples: RankerExamples, budget: Budget, seed: int
) -> tuple[Ranker | None, RankerSummary]:
    """Return a ranker, or None if none beats the fusion, and its summary for the manifest.

    A first fit is checked on users that it did not learn from. The ranker is then fitted on all.
    """
    users = np.unique(examples.users)
    if len(users) < MIN_RANKER_USERS:
        return None, RankerSummary(kept=False)
    checked_users = np.random.default_rng(seed).permutation(users)[::CHECK_EVERY]
    is_checked = np.isin(examples.users, checked_users)
    trial = fit_network_ranker(examples.take(~is_checked), budget.portion(CHECK_TIME_SHARE), seed)

    checked = examples.take(is_checked)
    checked_gain = checked.weighted_ndcg(score_lists(trial, checked)) - checked.weighted_ndcg()
    # The gain on the checked lists is carried over to all, so that the scores can be compared.
    gain = checked_gain * len(examples) / len(checked)
    fused_ndcg = examples.weighted_ndcg()
    summary = RankerSummary(
        kept=gain > 0, fused=round(fused_ndcg, 5), ranked=round(fused_ndcg + gain, 5)
    )
    return fit_network_ranker(examples, budget, seed) if summary.kept else None, summary


def score_lists(ranker: Ranker, examples: RankerExamples) -> Array:
    """Return the scores of the examples' candidates, as [lists, candidates]."""
    return ranker.scores(np.ascontiguousarray(np.moveaxis(examples.features, 2, 0)))


def save_live_ablations(workspace: Workspace) -> None:
    """Do what `save_ablations` does for the draft's live pipeline."""
    settings = workspace.plan.settings
    full = RankingPipeline.load(workspace.draft.live_pipeline(settings.seen))
    sample = None
    if full.ranker is not None:
        sample = RankerExamples.load(workspace.live_ranker_examples).spaced(ABLATION_LISTS)

    for removed in (NO_PATH_REMOVED, *full.paths):
        fusion = full.fusion.restrict_to(name for name in full.fusion.paths if name != removed)
        ablated = replace(full, fusion=fusion)
        if sample is not None:
            examples = sample.select_paths([name for name in full.ranker_paths if name != removed])
            ranker = fit_network_ranker(examples, Budget(), settings.seed)
            ablated = replace(ablated, ranker=ranker, ranker_paths=examples.paths)
        ablated.save(workspace.live_ablations / removed)
