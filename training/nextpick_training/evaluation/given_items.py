"""Scores the lists for a few given items of a held-out order or visit.

A *task* is one way of asking: a relation of `/similar`, or `/recommend` with one length of history.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nextpick.config.types import SIMILAR_TASKS, Relation
from nextpick.data.arrays import Array
from nextpick.data.events import NO_TIME, now_micros
from nextpick.errors import NextpickError
from nextpick.recall.context import split_into_batches
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query, SimilarQuery
from nextpick.schemas.responses import Recommendation
from nextpick.util.batching import Batchable, run_batch_or_raise
from nextpick_training.common.metrics import K, build_hit_matrix, list_metrics
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.intervals import BootstrapEstimates
from nextpick_training.sampling.groups import GroupedLog
from nextpick_training.sampling.similar_cases import (
    SimilarCase,
    sample_cut_cases,
    sample_similar_cases,
)

MAX_SIMILAR_CASES = 2000
MAX_CUT_CASES = 1000
REPORTED_HISTORY_LENGTHS = (1, 2, 3)

Request = Callable[[Recommender, list[str], list[str]], Batchable[Recommendation]]
"""Asks a recommender for a list, with the IDs of the given items and of the excluded ones."""


class TaskScores(NamedTuple):
    """How one version did in one task."""

    cases: int
    by_user: dict[str, Array]
    """Each metric's mean over each user's cases, as [users]."""


def score_similar(state: ServingState, holdout: Holdout) -> dict[str, TaskScores]:
    """Score each task of /similar that has enough test cases. No case depends on the version."""
    grouped = GroupedLog(holdout.data.events, holdout.rules)
    is_held_out = ~holdout.split.is_training
    scores = {}
    for name, relation in SIMILAR_TASKS.items():
        groups = grouped.for_relation(relation)
        cases = sample_similar_cases(groups, is_held_out, holdout.seed, MAX_SIMILAR_CASES)
        if cases:
            scores[name] = _score_task(state, holdout, cases, partial(_ask_similar, relation))
    return scores


def score_short_histories(state: ServingState, holdout: Holdout) -> dict[str, TaskScores]:
    """Score /recommend for an unknown user, at each reported length of history that has cases."""
    groups = GroupedLog(holdout.data.events, holdout.rules).for_relation(None)
    is_held_out = ~holdout.split.is_training
    scores = {}
    for length in REPORTED_HISTORY_LENGTHS:
        cases = sample_cut_cases(groups, is_held_out, length, holdout.seed, MAX_CUT_CASES)
        if cases:
            name = "1 item" if length == 1 else f"{length} items"
            scores[name] = _score_task(state, holdout, cases, _ask_recommend)
    return scores


def summarise_tasks(by_seed: Sequence[dict[str, TaskScores]], seed: int) -> dict[str, Any]:
    """Return each scored task's size, and its means over the seeds with their intervals."""
    summary = {}
    for name, first in by_seed[0].items():
        estimates = BootstrapEstimates([{name: run[name].by_user} for run in by_seed], seed)
        summary[name] = {
            "users": estimates.user_count,
            "cases": first.cases,
            "results": {metric: estimates.mean(name, metric) for metric in first.by_user},
            "intervals": {metric: estimates.interval(name, metric) for metric in first.by_user},
        }
    return summary


def _ask_similar(
    relation: Relation | None, recommender: Recommender, given: list[str], excluded: list[str]
) -> Batchable[Recommendation]:
    return recommender.similar(SimilarQuery(item=given, exclude=excluded, relation=relation, k=K))


def _ask_recommend(
    recommender: Recommender, given: list[str], excluded: list[str]
) -> Batchable[Recommendation]:
    return recommender.recommend(Query(recent=given, exclude=excluded, k=K))


def _score_task(
    state: ServingState, holdout: Holdout, cases: list[SimilarCase], request: Request
) -> TaskScores:
    # The catalogue caches which items are available around one moment only.
    cases = sorted(cases, key=lambda case: holdout.data.events.times[case.start])
    return _score_lists(_serve(state, holdout, cases, request), cases)


def _serve(
    state: ServingState, holdout: Holdout, cases: list[SimilarCase], request: Request
) -> list[Array]:
    """Return each case's list, in rows of the holdout's data. A degraded answer is an error."""
    ids = holdout.data.items.ids
    catalogue = holdout.split.resolve_timeline(holdout.data).catalogue

    def ask(case: SimilarCase) -> Batchable[Recommendation]:
        time = int(holdout.data.events.times[case.start])
        recommender = Recommender(state, clock=now_micros if time == NO_TIME else lambda: time)
        return request(recommender, ids.ids(case.given), ids.ids(case.excluded))

    lists: list[Array] = []
    for batch_cases in split_into_batches(cases):
        for answer in run_batch_or_raise([ask(case) for case in batch_cases]):
            if answer.degraded:
                reasons = ", ".join(answer.degraded)
                raise NextpickError(f"Version {state.version.name} cannot be scored: {reasons}.")
            lists.append(catalogue.representatives(ids.rows([item.id for item in answer.items])))
    return lists


def _score_lists(lists: list[Array], cases: list[SimilarCase]) -> TaskScores:
    hits = build_hit_matrix(lists, [case.targets for case in cases])
    by_case = list_metrics(hits, np.array([len(case.targets) for case in cases]))
    _, users = np.unique([case.user for case in cases], return_inverse=True)
    by_user: dict[str, Array] = {
        metric: np.bincount(users, values) / np.bincount(users)
        for metric, values in by_case.items()
    }
    return TaskScores(len(cases), by_user)
