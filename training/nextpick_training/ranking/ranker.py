"""The stage that gives a draft version its rankers, and the pipelines for an ablation study.

It decides which paths a ranker reads, how many trees it has, and whether it is worth having at all.
The fitting itself is in `listwise`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.data.arrays import Bools
from nextpick.ranking.pipeline import RankingPipeline, choose_seen_mode
from nextpick.ranking.ranker import Ranker, TreeRanker
from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS
from nextpick.registry.metadata import RankerSummary
from nextpick.stages.workspace import Workspace
from nextpick.users.event_meanings import EventMeanings
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import RankerExamples
from nextpick_training.ranking.listwise import fit_ranker, penalised_linear_loss

MIN_RANKER_USERS = 50
MAX_TREES = 200
TREES_PER_CHECK = 20

PATH_SELECTION_TIME_SHARE = 0.3
FIRST_FOLD_TIME_SHARE = 0.25
SECOND_FOLD_TIME_SHARE = 0.33
"""Each is a share of the time then left. The folds get a quarter each, and the final fit a half."""

PATH_SELECTION_LISTS = 2500
MIN_PATH_LOSS_REDUCTION = 0.01
"""What a path must take off a list's loss to be run in every request: 1% of likelihood."""

ABLATION_LISTS = 2500
ABLATION_TREES = 60
NO_PATH_REMOVED = "nothing"
"""The name of the ablation that keeps every path, with which the others are compared."""


def add_rankers(workspace: Workspace, budget: Budget) -> dict[SeenMode, RankerSummary]:
    """Add a ranker to each seen mode's pipeline where one helps, and return each mode's summary."""
    modes = [seen for seen in SEEN_MODES if workspace.ranker_examples(seen).exists()]
    summaries = {}
    for index, seen in enumerate(modes):
        mode_budget = budget.portion(1 / (len(modes) - index))
        summaries[seen] = _add_ranker(workspace, seen, mode_budget)
    return summaries


def _add_ranker(workspace: Workspace, seen: SeenMode, budget: Budget) -> RankerSummary:
    folder = workspace.draft.pipeline(seen)
    pipeline = RankingPipeline.load(folder)
    examples = RankerExamples.load(workspace.ranker_examples(seen))

    optional = droppable_paths(pipeline, examples)
    examples = drop_unhelpful_paths(examples, optional, budget.portion(PATH_SELECTION_TIME_SHARE))
    ranker, summary = choose_ranker(examples, budget, workspace.plan.settings.seed)
    if ranker is not None:
        dropped = set(optional) - set(examples.paths)
        with_ranker(pipeline, ranker, examples.paths, dropped).save(folder)
        summary.paths = list(examples.paths)
    return summary


def droppable_paths(pipeline: RankingPipeline, examples: RankerExamples) -> list[str]:
    """List the optional paths, except the fusion's first and those that are not personal."""
    required = {pipeline.fusion.paths[0], *NON_PERSONAL_PATHS}
    return [name for name in examples.paths if PATHS[name].optional and name not in required]


def with_ranker(
    pipeline: RankingPipeline, ranker: Ranker, paths: tuple[str, ...], dropped: Collection[str]
) -> RankingPipeline:
    """Give a pipeline a ranker over `paths`, and take the `dropped` ones out of its fusion."""
    kept = [name for name in pipeline.fusion.paths if name not in dropped]
    fusion = pipeline.fusion.restrict_to(kept)
    return replace(pipeline, fusion=fusion, ranker=ranker, ranker_paths=paths)


def drop_unhelpful_paths(
    examples: RankerExamples, optional: Sequence[str], budget: Budget
) -> RankerExamples:
    """Return the examples without each optional path that a linear ranker hardly misses."""
    if not optional or len(np.unique(examples.users)) < MIN_RANKER_USERS:
        return examples
    sample = examples.take(slice(PATH_SELECTION_LISTS))
    loss = penalised_linear_loss(sample)
    for dropped in optional:
        if budget.seconds_left <= 0:
            break
        reduced = sample.select_paths([name for name in sample.paths if name != dropped])
        reduced_loss = penalised_linear_loss(reduced)
        if reduced_loss < loss + MIN_PATH_LOSS_REDUCTION:
            sample = reduced
            loss = reduced_loss
    return examples.select_paths(sample.paths)


def choose_ranker(
    examples: RankerExamples, budget: Budget, seed: int
) -> tuple[TreeRanker | None, RankerSummary]:
    """Return a ranker, or None if none beats the fusion, and its summary for the manifest.

    Two-fold cross-validation over the users decides that, and chooses the number of trees. The
    ranker is then fitted on all the examples.
    """
    users = np.unique(examples.users)
    if len(users) < MIN_RANKER_USERS:
        return None, RankerSummary(kept=False)
    half_of_users = np.random.default_rng(seed).permutation(users)[::2]
    in_half = np.isin(examples.users, half_of_users)

    first_curve = _ndcg_by_tree_count(
        examples, in_half, budget.portion(FIRST_FOLD_TIME_SHARE), seed
    )
    second_curve = _ndcg_by_tree_count(
        examples, ~in_half, budget.portion(SECOND_FOLD_TIME_SHARE), seed
    )
    # The folds' parts add up to the mean over all cases. One fold may have grown fewer trees.
    curve = [first + second for first, second in zip(first_curve, second_curve, strict=False)]

    fused_ndcg = examples.weighted_ndcg()
    ranked_ndcg = max(curve)
    is_kept = ranked_ndcg > fused_ndcg
    summary = RankerSummary(kept=is_kept, fused=round(fused_ndcg, 5), ranked=round(ranked_ndcg, 5))
    if not is_kept:
        return None, summary
    best_tree_count = TREES_PER_CHECK * int(np.argmax(curve))
    ranker = fit_ranker(examples, best_tree_count, budget, seed)
    summary.trees = len(ranker.splits)
    return ranker, summary


def save_ablations(workspace: Workspace) -> None:
    """Save the draft's pipeline without each path in turn, and once with every path.

    Each gets a newly fitted ranker, since one that had learned to rely on a path would exaggerate
    its worth. These are smaller than the real ranker, to save time.
    """
    draft = workspace.draft
    settings = workspace.plan.settings
    pipelines = {seen: RankingPipeline.load(draft.pipeline(seen)) for seen in SEEN_MODES}
    seen_expires = EventMeanings(SiteRules.load(draft.rules).events).has_seen_expiry
    mode = choose_seen_mode(pipelines, settings.seen, seen_expires=seen_expires)
    full = pipelines[mode]

    for removed in (NO_PATH_REMOVED, *full.paths):
        fusion = full.fusion.restrict_to(name for name in full.fusion.paths if name != removed)
        ablated = RankingPipeline(fusion)
        if isinstance(full.ranker, TreeRanker):
            ranker_paths = [name for name in full.ranker_paths if name != removed]
            examples = RankerExamples.load(workspace.ranker_examples(mode))
            examples = examples.take(slice(ABLATION_LISTS)).select_paths(ranker_paths)
            max_trees = min(len(full.ranker.splits), ABLATION_TREES)
            ranker = fit_ranker(examples, max_trees, Budget(), settings.seed)
            ablated = RankingPipeline(fusion, ranker, examples.paths)
        ablated.save(workspace.ablations / removed)


def _ndcg_by_tree_count(
    examples: RankerExamples, is_training: Bools, budget: Budget, seed: int
) -> list[float]:
    """Fit a ranker on the marked lists, and return the other lists' NDCG as trees are added.

    The first score is that of the linear part alone, and each later one has TREES_PER_CHECK more.
    """
    ranker = fit_ranker(examples.take(is_training), MAX_TREES, budget, seed)
    return _ndcg_curve(ranker, examples.take(~is_training))


def _ndcg_curve(ranker: TreeRanker, held_out: RankerExamples) -> list[float]:
    candidate_features = held_out.features.reshape(-1, len(ranker.weights))
    features = np.ascontiguousarray(candidate_features.T)  # [features, all candidates]
    scores = ranker.weights @ features
    curve = [held_out.weighted_ndcg(scores.reshape(held_out.real.shape))]
    for start in range(0, len(ranker.splits), TREES_PER_CHECK):
        trees = slice(start, start + TREES_PER_CHECK)
        only_these_trees = replace(
            _with_trees(ranker, trees), weights=np.zeros_like(ranker.weights)
        )
        scores += only_these_trees.scores(features)
        curve.append(held_out.weighted_ndcg(scores.reshape(held_out.real.shape)))
    return curve


def _with_trees(ranker: TreeRanker, trees: slice) -> TreeRanker:
    return replace(
        ranker,
        splits=ranker.splits[trees],
        thresholds=ranker.thresholds[trees],
        leaves=ranker.leaves[trees],
    )
