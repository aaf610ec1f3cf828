"""Fitting a draft's rankers: a softmax over each list, first linear and then with boosted trees.

The linear part needs few users and blends the paths' scores smoothly. Trees add what is left.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.data.arrays import Array, Floats
from nextpick.ranking.pipeline import RankingPipeline, choose_seen_mode
from nextpick.ranking.ranker import Ranker, feature_names
from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS
from nextpick.stages.workspace import Workspace
from nextpick.users.event_meanings import EventMeanings
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import RankerExamples
from nextpick_training.ranking.trees import grow_trees

MIN_RANKER_USERS = 50
MAX_TREES, TREES_PER_CHECK = 200, 20
RIDGE_PENALTY = 5.0
PATH_SELECTION_LISTS = 2500
MIN_PATH_LOSS_REDUCTION = 0.01
"""What a path must take off a list's loss to be run in every request: 1% of likelihood."""

ABLATION_LISTS, ABLATION_TREES = 2500, 60
NO_PATH_REMOVED = "nothing"


def drop_unhelpful_paths(
    examples: RankerExamples, optional: Sequence[str], budget: Budget
) -> RankerExamples:
    """Leave out each optional path that the linear ranker hardly misses."""
    if not optional or len(np.unique(examples.users)) < MIN_RANKER_USERS:
        return examples
    trial = examples.take(slice(PATH_SELECTION_LISTS))
    whole = _linear_loss(trial)
    for name in optional:
        if budget.seconds_left <= 0:
            break
        fewer = trial.select_paths([each for each in trial.paths if each != name])
        if (loss := _linear_loss(fewer)) < whole + MIN_PATH_LOSS_REDUCTION:
            trial, whole = fewer, loss
    return examples if trial.paths == examples.paths else examples.select_paths(trial.paths)


def choose_ranker(
    examples: RankerExamples, budget: Budget, seed: int
) -> tuple[Ranker | None, dict[str, Any]]:
    """A ranker, if one beats the fusion on users that it was not fitted on: each half judges."""
    users = np.unique(examples.users)
    if len(users) < MIN_RANKER_USERS:
        return None, {"kept": False}
    half = np.isin(examples.users, np.random.default_rng(seed).permutation(users)[::2])
    curves = [
        _gains(examples.take(side), examples.take(~side), budget.portion(share), seed)
        for side, share in ((half, 0.25), (~half, 0.33))
    ]
    gains = [a + b for a, b in zip(*curves, strict=False)]
    trees, fused = TREES_PER_CHECK * int(np.argmax(gains)), examples.weighted_ndcg()
    facts = {"kept": max(gains) > fused, "fused": round(fused, 5), "ranked": round(max(gains), 5)}
    if not facts["kept"]:
        return None, facts
    ranker = fit_ranker(examples, trees, budget, seed)
    return ranker, facts | {"trees": len(ranker.splits)}


def fit_ranker(examples: RankerExamples, trees: int, budget: Budget, seed: int) -> Ranker:
    weights = _fit_linear(examples)
    start, loss = examples.features @ weights, _softmax_loss(examples)

    def derivatives(scores: Array, _: object) -> tuple[Array, Array]:
        _, slopes, curvatures = loss(start + scores.reshape(start.shape))
        return slopes.ravel(), curvatures.ravel()

    rows = examples.features.reshape(start.size, -1)
    grown = grow_trees(rows, derivatives, trees, budget, seed)
    return Ranker(weights, *grown, names=tuple(feature_names(examples.paths)))


def _gains(
    fitted: RankerExamples, judged: RankerExamples, budget: Budget, seed: int
) -> list[float]:
    """The judged lists' gain with no trees, and then at each check."""
    ranker = fit_ranker(fitted, MAX_TREES, budget, seed)
    features = np.ascontiguousarray(judged.features.reshape(-1, len(ranker.weights)).T)
    scores = ranker.weights @ features
    gains = [judged.weighted_ndcg(scores.reshape(judged.real.shape))]
    for start in range(0, len(ranker.splits), TREES_PER_CHECK):
        part = slice(start, start + TREES_PER_CHECK)
        trees = (ranker.splits[part], ranker.thresholds[part], ranker.leaves[part])
        scores += Ranker(np.zeros_like(ranker.weights), *trees, ranker.names).scores(features)
        gains.append(judged.weighted_ndcg(scores.reshape(judged.real.shape)))
    return gains


def _softmax_loss(examples: RankerExamples) -> Callable[[Array], tuple[float, Array, Array]]:
    """A function from scores to the loss and its first and second derivatives."""
    # A basket says more than one click, but not in proportion to its size.
    found = examples.hits.sum(axis=1, keepdims=True)
    weights = examples.weights[:, None] / examples.weights.mean() * np.sqrt(found)
    weights, wanted = weights.astype(np.float32), (examples.hits / found).astype(np.float32)
    padding = np.where(examples.real, 0, -1e4).astype(np.float32)

    def loss(scores: Array) -> tuple[float, Array, Array]:
        scores = scores.astype(np.float32) + padding
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(scores)
        totals = chances.sum(axis=1, keepdims=True)
        chances /= totals
        value = (weights * wanted * (np.log(totals) - scores)).sum(dtype=np.float64)
        return float(value), weights * (chances - wanted), weights * chances * (1 - chances)

    return loss


def _linear_loss(examples: RankerExamples) -> float:
    """For each list. A feature fitted to noise takes off about half, so it is charged that."""
    weights = _fit_linear(examples)
    loss = _softmax_loss(examples)(examples.features @ weights)[0]
    return (loss + len(weights) / 2) / len(examples)


def _fit_linear(examples: RankerExamples) -> Floats:
    # Only differences within a list matter, so features are measured from its first item's.
    spread = (examples.features - examples.features[:, :1]) * examples.real[:, :, None]
    spread = spread.reshape(-1, spread.shape[2])
    scale = np.sqrt(np.einsum("ij,ij->j", spread, spread) / len(spread)).clip(min=1e-4)
    loss = _softmax_loss(examples)

    def objective(weights: Array) -> tuple[float, Array]:
        scores = spread @ (weights / scale).astype(np.float32)
        value, slopes, _ = loss(scores.reshape(examples.real.shape))
        gradient = slopes.ravel() @ spread / scale
        return value + RIDGE_PENALTY * float(
            weights @ weights
        ), gradient + 2 * RIDGE_PENALTY * weights

    start = np.zeros(len(scale))
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 40})
    return np.asarray(best.x / scale, np.float32)


def add_rankers(workspace: Workspace, budget: Budget) -> dict[SeenMode, Any]:
    draft, settings, facts = workspace.draft, workspace.plan.settings, {}
    modes = [seen for seen in SEEN_MODES if workspace.ranker_examples(seen).exists()]
    for place, seen in enumerate(modes):
        pipeline = RankingPipeline.load(draft.pipeline(seen))
        fusion = pipeline.fusion
        examples = RankerExamples.load(workspace.ranker_examples(seen))
        share, needed = (
            budget.portion(1 / (len(modes) - place)),
            {fusion.paths[0], *NON_PERSONAL_PATHS},
        )
        optional = [name for name in examples.paths if PATHS[name].optional and name not in needed]
        examples = drop_unhelpful_paths(examples, optional, share.portion(0.3))
        ranker, facts[seen] = choose_ranker(examples, share, settings.seed)
        if ranker is not None:
            kept = [name for name in fusion.paths if name in {*examples.paths, *needed}]
            ranked = replace(
                pipeline,
                fusion=fusion.restrict_to(kept),
                ranker=ranker,
                ranker_paths=examples.paths,
            )
            ranked.save(draft.pipeline(seen))
            facts[seen]["paths"] = examples.paths
    return facts


def save_ablations(workspace: Workspace) -> None:
    """The pipeline without each path in turn, and without `nothing`, to compare them with.

    Each has a ranker of its own, as one that had learned to rely on a path would exaggerate its
    worth. They are smaller than the real ranker, to save time.
    """
    settings = workspace.plan.settings
    pipelines = {seen: RankingPipeline.load(workspace.draft.pipeline(seen)) for seen in SEEN_MODES}
    forgets = EventMeanings(SiteRules.load(workspace.draft.rules).events).has_seen_expiry
    mode = choose_seen_mode(pipelines, settings.seen, seen_expires=forgets)
    whole = pipelines[mode]
    for left_out in (NO_PATH_REMOVED, *whole.paths):
        fusion = whole.fusion.restrict_to(name for name in whole.fusion.paths if name != left_out)
        pipeline = RankingPipeline(fusion)
        if whole.ranker is not None:
            examples = RankerExamples.load(workspace.ranker_examples(mode)).take(
                slice(ABLATION_LISTS)
            )
            examples = examples.select_paths(
                [name for name in whole.ranker_paths if name != left_out]
            )
            trees = min(len(whole.ranker.splits), ABLATION_TREES)
            pipeline = RankingPipeline(
                fusion, fit_ranker(examples, trees, Budget(), settings.seed), examples.paths
            )
        pipeline.save(workspace.ablations / left_out)
