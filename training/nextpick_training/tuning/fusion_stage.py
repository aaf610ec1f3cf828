"""Tuning a draft's fusion through the engine that serves it, and making the ranker's examples."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nextpick.answering.fusion import Fusion
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.answering.ranker import CANDIDATES, features_of
from nextpick.answering.recommender import DEPTH, Recommender
from nextpick.config import SEEN_MODES, Seen
from nextpick.data.arrays import Ints
from nextpick.making.workspace import Workspace
from nextpick.paths import PATHS
from nextpick.paths.base import Candidates
from nextpick.versions.version import Version
from nextpick_training.budget import Budget
from nextpick_training.evaluation.metrics import K, mean_ndcg
from nextpick_training.evaluation.splits import LEAST_CASES, Case
from nextpick_training.tuning.examples import Examples
from nextpick_training.tuning.weights import tune_fusion

SURE_CASES, FUSION_CASES, RANKER_CASES = 300, 4000, 30_000
OPTIONAL = {name for name, path in PATHS.items() if path.optional}
Answer = tuple[Case, History, dict[str, Candidates]]


def tune_draft(
    workspace: Workspace, validation: Mapping[Seen, list[Case]], budget: Budget
) -> dict[str, Any]:
    """A mode without cases of its own takes the other's weights, or else equal ones."""
    draft, main = workspace.draft, workspace.plan.settings.seen
    fusion = Fusion(weights={name: float(name not in OPTIONAL) for name in PATHS})
    for seen in SEEN_MODES:
        Ordering(fusion).save(draft.ordering(seen))
    modes = [seen for seen in SEEN_MODES if len(validation.get(seen, [])) >= LEAST_CASES]
    recommender, facts = Recommender(Version.open(draft.root)), {}
    for place, seen in enumerate(sorted(modes, key=lambda seen: seen != main)):
        share = budget.part(1.0 if place == len(modes) - 1 else 0.6)
        examples = workspace.examples(seen) if workspace.plan.settings.ranker else None
        fusion, facts[seen] = _tune_mode(recommender, validation[seen], seen, share, examples)
        for mode in [seen] if place else SEEN_MODES:
            Ordering(fusion).save(draft.ordering(mode))
    return facts


def _tune_mode(
    recommender: Recommender, cases: list[Case], seen: Seen, budget: Budget, examples: Path | None
) -> tuple[Fusion, dict[str, Any]]:
    paths = [name for name in PATHS if seen == "allow" or name != "repeat"]
    first = list(_answers(recommender, paths, cases[:FUSION_CASES], seen, budget.part(0.35)))
    used = cases[: len(first)]
    lists = [{name: found[name].rows for name in paths} for _, _, found in first]
    fusion, ties = tune_fusion(lists, used, OPTIONAL), recommender.version.ties
    ranked = {name: [each[name] for each in lists] for name in paths}
    ranked["rrf"] = [fusion.fuse(each, ties, K).rows for each in lists]
    if examples is not None:
        more = _answers(recommender, paths, cases[len(first) : RANKER_CASES], seen, budget, sure=0)
        _examples(Ordering(fusion), paths, ties, first, more).save(examples)
    return fusion, {
        "users": len({case.user for case in used}),
        f"ndcg@{K}": {name: round(mean_ndcg(each, used), 5) for name, each in ranked.items()},
        "fusion": fusion.model_dump(),
    }


def _answers(
    recommender: Recommender,
    paths: list[str],
    cases: list[Case],
    seen: Seen,
    budget: Budget,
    sure: int = SURE_CASES,
) -> Iterator[Answer]:
    data = recommender.version.data
    for done, case in enumerate(cases):
        if done >= sure and budget.seconds_left <= 0:
            return
        history = case.history(data.events)
        gate = case.gate(len(data.items), history, seen)
        yield case, history, recommender.recall(paths, history, gate, DEPTH)


def _examples(
    ordering: Ordering, paths: list[str], ties: Ints, first: list[Answer], more: Iterator[Answer]
) -> Examples:
    cases, lists = [], {}
    for answers in (first, more):
        for case, history, found in answers:
            rows = ordering.fuse(found, ties, CANDIDATES).rows
            hits = (rows[:, None] == case.targets).any(axis=1)
            if hits.any():
                lists[len(cases)] = features_of(paths, found, history, rows), hits
            cases.append(case)
    return Examples.of(paths, cases, lists)
