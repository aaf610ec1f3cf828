"""Tuning a draft version through the engine that will serve it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from nextpick.answering.fusion import Fusion
from nextpick.answering.query import Query
from nextpick.answering.recommender import DEPTH, Recommender
from nextpick.config import Seen
from nextpick.data.arrays import Rows
from nextpick.paths import PATHS
from nextpick.versions.layout import Layout
from nextpick.versions.version import Tuning, Version
from nextpick_training.budget import Budget
from nextpick_training.evaluation.metrics import K, mean_ndcg
from nextpick_training.evaluation.splits import LEAST_CASES, Case
from nextpick_training.tuning.weights import tune_fusion

OPTION_CASES, FUSION_CASES = 2000, 12_000
DEFAULT_FUSION = Fusion(weights={name: float(not path.optional) for name, path in PATHS.items()})


def tune_draft(draft: Layout, cases: list[Case], seen: Seen, budget: Budget) -> dict[str, Any]:
    Tuning(fusion=DEFAULT_FUSION).save(draft)
    if len(cases) < LEAST_CASES:
        return {"users": 0}
    version = Version.open(draft.root)
    Recommender(version).warm_up()
    options = {
        name: _best_options(version, name, cases[:OPTION_CASES], seen, budget.part(0.15))
        for name, path in PATHS.items()
        if path.choices
    }
    Tuning(fusion=DEFAULT_FUSION, options=options).save(draft)

    recommender = Recommender(Version.open(draft.root), seen=seen)
    found = list(_recall(recommender, cases[:FUSION_CASES], DEPTH, budget.part(0.6)))
    cases = cases[: len(found)]
    fusion = tune_fusion(found, cases, {name for name, path in PATHS.items() if path.optional})
    Tuning(fusion=fusion, options=options).save(draft)

    lists = {name: [each[name] for each in found] for name in PATHS}
    lists["rrf"] = [
        fusion.fuse({name: each[name] for name in fusion.paths}, version.ties, K).rows
        for each in found
    ]
    return {
        "users": len({case.user for case in cases}),
        f"ndcg@{K}": {name: round(mean_ndcg(ranked, cases), 5) for name, ranked in lists.items()},
        "fusion": fusion.model_dump(),
        "options": options,
    }


def _best_options(
    version: Version, name: str, cases: list[Case], seen: Seen, budget: Budget
) -> dict[str, float]:
    """Time limits how many cases the first choice is tried on; the others get the same cases."""
    path = version.paths[name]
    grid = [dict(zip(path.choices, each, strict=True)) for each in product(*path.choices.values())]
    scores, budget = [], budget.part(2 / len(grid))
    for options in grid:
        alone = replace(version, paths={name: type(path)(path.folder, path.ties, options)})
        lists = [each[name] for each in _recall(Recommender(alone, seen=seen), cases, K, budget)]
        cases, budget = cases[: len(lists)], Budget()
        scores.append(mean_ndcg(lists, cases))
    return grid[int(np.argmax(scores))]


def _recall(
    recommender: Recommender, cases: Sequence[Case], depth: int, budget: Budget
) -> Iterator[dict[str, Rows]]:
    version, query = recommender.version, Query()
    for done, case in enumerate(cases):
        if done >= 10 * LEAST_CASES and budget.seconds_left <= 0:
            return
        history = case.history(version.data.events)
        yield recommender.recall(version.paths, history, recommender.gate(history, query), depth)
