"""The stages that give a draft's live pipeline its ranker, and make its ablations.

They decide which paths the ranker reads, and whether it is worth having. The fitting itself is in
`network`.
"""

import math
import time
from collections.abc import Sequence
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
from nextpick_training.ranking.listwise import mean_loss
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
CHECK_TIME_SHARE = 0.3
FINAL_FIT_TIME_SHARE = 0.35

MIN_LIVE_PATH_LOSS_REDUCTION = 0.004
"""What a live path that the fusion does not need must take off a list's loss to stay."""


def add_live_ranker(workspace: Workspace, budget: Budget) -> RankerSummary:
    """Add a ranker to the live pipeline if one helps, and return its summary."""
    settings = workspace.plan.settings
    folder = workspace.draft.live_pipeline(settings.seen)
    pipeline = RankingPipeline.load(folder)
    examples = RankerExamples.load(workspace.live_ranker_examples)

    # A linear model is quick to fit, but cannot tell the worth of a live path, whose signals matter
    # only in combination. The network judges those.
    droppable = droppable_paths(pipeline, examples)
    trained = [name for name in droppable if not PATHS[name].needs_vote_window]
    live = [name for name in droppable if name not in trained and _has_min_weight(pipeline, name)]
    sample = examples.spaced(PATH_SELECTION_LISTS)
    sample = drop_unhelpful_paths(sample, trained, budget.portion(PATH_SELECTION_TIME_SHARE))
    examples = examples.select_paths(sample.paths)

    ranker, summary = choose_live_ranker(examples, live, budget, settings.seed)
    if ranker is not None:
        dropped = set(droppable) - set(summary.paths)
        with_ranker(pipeline, ranker, tuple(summary.paths), dropped).save(folder)
    return summary


def _has_min_weight(pipeline: RankingPipeline, name: str) -> bool:
    return pipeline.fusion.weights.get(name, 0) <= PATHS[name].uses.min_live_weight


def choose_live_ranker(
    examples: RankerExamples, optional: Sequence[str], budget: Budget, seed: int
) -> tuple[Ranker | None, RankerSummary]:
    """Return a ranker, or None if the fusion is better, and its summary for the manifest.

    Trial fits are checked on users that they did not learn from. They decide that, and which of the
    `optional` paths are left out. The ranker is then fitted on all the users.
    """
    users = np.unique(examples.users)
    if len(users) < MIN_RANKER_USERS:
        return None, RankerSummary(kept=False)
    checked_users = np.random.default_rng(seed).permutation(users)[::CHECK_EVERY]
    is_checked = np.isin(examples.users, checked_users)
    training = examples.take(~is_checked)
    checked = examples.take(is_checked)

    def trial_scores(paths: Sequence[str], trial_budget: Budget) -> Array:
        trial = fit_network_ranker(training.select_paths(paths), trial_budget, seed)
        return score_lists(trial, checked.select_paths(paths))

    selection_budget = budget.portion(1 - FINAL_FIT_TIME_SHARE)
    started = time.monotonic()
    paths = list(examples.paths)
    scores = trial_scores(paths, budget.portion(CHECK_TIME_SHARE))
    trial_seconds = time.monotonic() - started
    max_loss = mean_loss(checked, scores) + MIN_LIVE_PATH_LOSS_REDUCTION
    for dropped in optional:
        if selection_budget.seconds_left < trial_seconds:
            break
        reduced_paths = [name for name in paths if name != dropped]
        reduced_scores = trial_scores(reduced_paths, selection_budget)
        if mean_loss(checked, reduced_scores) < max_loss:
            paths = reduced_paths
            scores = reduced_scores

    # The gain on the checked lists is carried over to all, so that the scores can be compared.
    gains = (checked.list_ndcgs(scores) - checked.list_ndcgs()) * checked.weights * len(examples)
    gain = float(gains.mean())
    # A ranker nearly always helps, so a loss that may be chance does not rule it out.
    is_kept = gain > -float(gains.std()) / math.sqrt(len(gains))
    fused_ndcg = examples.weighted_ndcg()
    summary = RankerSummary(
        kept=is_kept, fused=round(fused_ndcg, 5), ranked=round(fused_ndcg + gain, 5)
    )
    if not summary.kept:
        return None, summary
    summary.paths = paths
    return fit_network_ranker(examples.select_paths(paths), budget, seed), summary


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
