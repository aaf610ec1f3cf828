"""Tuning a draft's fusion through the engine that serves it, and making the ranker's examples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextpick.answering.fusion import Fusion
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.answering.ranker import CANDIDATES, features_of
from nextpick.answering.search import DEPTH, Search
from nextpick.answering.steps import completed
from nextpick.answering.view import View
from nextpick.data.arrays import Ints
from nextpick.data.events import EventLog
from nextpick.making.workspace import Workspace
from nextpick.paths import PATHS, TRENDING
from nextpick.paths.base import Candidates
from nextpick.rules import SEEN_MODES, Seen
from nextpick.versions.version import Version
from nextpick_training.budget import Budget
from nextpick_training.evaluation.metrics import K, mean_ndcg
from nextpick_training.evaluation.replay import Replay
from nextpick_training.evaluation.splits import LEAST_CASES, Case, Split
from nextpick_training.tuning.examples import Examples
from nextpick_training.tuning.weights import tune_fusion

SURE_CASES, FUSION_CASES, RANKER_CASES = 300, 4000, 30_000
LEAST_TRENDING_WEIGHT = 0.1
"""Enough to put the most trending items before the ranker, even if tuning could not judge them."""

QUIET_EVERY = 3
"""One case in this many has no trending counts, as when a site sends no live events."""

OPTIONAL = {name for name, path in PATHS.items() if path.optional}
Answer = tuple[Case, History, dict[str, Candidates]]


def tune_draft(
    workspace: Workspace,
    log: EventLog,
    split: Split,
    validation: Mapping[Seen, list[Case]],
    budget: Budget,
) -> dict[Seen, Any]:
    """A mode without cases of its own takes the other's weights, or else keeps equal ones."""
    draft, settings = workspace.draft, workspace.plan.settings
    modes = [seen for seen in SEEN_MODES if len(validation.get(seen, [])) >= LEAST_CASES]
    view, facts = View.of(Version.open(draft.root), settings), {}
    # Under any other split, the counts before a case would hold events that the paths learned from.
    replay = Replay(view, log, log.items) if split.name == "temporal" else None
    for place, seen in enumerate(sorted(modes, key=lambda seen: seen != settings.seen)):
        share = budget.part(1.0 if place == len(modes) - 1 else 0.6)
        examples = workspace.examples(seen) if settings.ranker else None
        asker = Asker(view, log, replay, seen)
        fusion, facts[seen] = _tune_mode(asker, validation[seen], share, examples)
        for mode in [seen] if place else SEEN_MODES:
            Ordering(fusion).save(draft.ordering(mode))
    return facts


@dataclass(frozen=True)
class Asker:
    view: View
    log: EventLog
    replay: Replay | None
    seen: Seen

    @property
    def paths(self) -> list[str]:
        idle = {"repeat": self.seen == "hide", TRENDING: self.replay is None}
        return [name for name in PATHS if not idle.get(name)]

    def answers(self, cases: list[Case], budget: Budget, sure: int) -> Iterator[Answer]:
        paths, items = self.paths, len(self.view.catalogue)
        for done, case in enumerate(cases):
            if done >= sure and budget.seconds_left <= 0:
                return
            history = case.history(self.log)
            if self.replay is not None and done % QUIET_EVERY:
                history = self.replay.joined(history, case)
            gate = case.gate(items, history, self.seen)
            yield case, history, Search(self.view, history).recall(paths, gate, DEPTH)


def _tune_mode(
    asker: Asker, cases: list[Case], budget: Budget, examples: Path | None
) -> tuple[Fusion, dict[str, Any]]:
    paths, ties = asker.paths, asker.view.version.ties
    first = list(asker.answers(cases[:FUSION_CASES], budget.part(0.35), SURE_CASES))
    used = cases[: len(first)]
    lists = [{name: each.rows[: each.sure] for name, each in found.items()} for *_, found in first]
    tuned = tune_fusion(lists, used, OPTIONAL)
    trending = max(tuned.weights.get(TRENDING, 0), LEAST_TRENDING_WEIGHT)
    fusion = Fusion(weights=tuned.weights | {TRENDING: trending}, c=tuned.c)
    ranked = {name: [each[name] for each in lists] for name in paths}
    ranked["rrf"] = [fusion.fuse(each, ties, K).rows for each in lists]
    if examples is not None:
        more = asker.answers(cases[len(first) : RANKER_CASES], budget, sure=0)
        _examples(Ordering(fusion), paths, ties, first, more).save(examples)
    return fusion, {
        "users": len({case.user for case in used}),
        f"ndcg@{K}": {name: round(mean_ndcg(each, used), 5) for name, each in ranked.items()},
        "fusion": fusion.model_dump(),
    }


def _examples(
    ordering: Ordering, paths: list[str], ties: Ints, first: list[Answer], more: Iterator[Answer]
) -> Examples:
    cases: list[Case] = []
    lists = {}
    for answers in (first, more):
        for case, history, found in answers:
            rows = ordering.fuse(found, ties, CANDIDATES).rows
            hits = (rows[:, None] == case.targets).any(axis=1)
            if hits.any():
                lists[len(cases)] = completed(features_of(paths, found, history, rows)), hits
            cases.append(case)
    return Examples.of(paths, cases, lists)
