"""Tuning a draft's fusion through the engine that serves it, and making the ranker's examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextpick.answering.batch import Batch, in_batches
from nextpick.answering.fusion import Fusion
from nextpick.answering.ordering import Found, Ordering
from nextpick.answering.ranker import CANDIDATES, features_of
from nextpick.answering.rounds import recall
from nextpick.answering.view import View
from nextpick.data.arrays import Ints, Rows, stacked
from nextpick.data.events import EventLog
from nextpick.making.workspace import Workspace
from nextpick.paths import PATHS, TRENDING
from nextpick.rules import SEEN_MODES, Seen
from nextpick.versions.version import Version
from nextpick_training.budget import Budget
from nextpick_training.evaluation.metrics import K, mean_ndcg
from nextpick_training.evaluation.replay import Replay
from nextpick_training.evaluation.splits import LEAST_CASES, Case, Split, batch_of
from nextpick_training.tuning.examples import Examples
from nextpick_training.tuning.weights import tune_fusion

SURE_CASES, FUSION_CASES = 2500, 4000
"""The first are asked however late the run is: with fewer, the ranker learns too little."""

LEAST_TRENDING_WEIGHT = 0.1
"""Enough to put the most trending items before the ranker, even if tuning could not judge them."""

QUIET_EVERY = 3
"""One case in this many has no trending counts, as when a site sends no live events."""

OPTIONAL = {name for name, path in PATHS.items() if path.optional}
Answers = tuple[Sequence[Case], Batch, Found]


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
    events = view.version.data.events
    replay = Replay(view, events, events.items) if split.name == "temporal" else None
    for place, seen in enumerate(sorted(modes, key=lambda seen: seen != settings.seen)):
        share = budget.part(1.0 if place == len(modes) - 1 else 0.6)
        examples = workspace.examples(seen) if settings.ranker else None
        asker = Asker(view, log, replay, seen)
        fusion, facts[seen] = _tune_mode(asker, validation[seen], share, examples)
        for mode in [seen] if place else SEEN_MODES:
            with_seen_days = mode == seen and split.forgets
            Ordering(fusion, tuned_with_seen_days=with_seen_days).save(draft.ordering(mode))
    return facts


@dataclass(frozen=True)
class Asker:
    view: View
    log: EventLog
    replay: Replay | None
    seen: Seen

    @property
    def paths(self) -> list[str]:
        hides_for_ever = self.seen == "hide" and not self.view.meaning.forgets
        idle = {"repeat": hides_for_ever, TRENDING: self.replay is None}
        return [name for name in PATHS if not idle.get(name)]

    def answers(self, cases: list[Case], budget: Budget, sure: int) -> Iterator[Answers]:
        paths, items, done = self.paths, len(self.view.catalogue), 0
        for some in in_batches(cases):
            if done >= sure and budget.seconds_left <= 0:
                return
            pasts = [case.past(self.log) for case in some]
            for at, case in enumerate(some):
                if self.replay is not None and (done + at) % QUIET_EVERY:
                    history = self.replay.joined(pasts[at].history, int(self.log.times[case.start]))
                    pasts[at] = pasts[at]._replace(history=history)
            batch = batch_of(some, pasts, items, self.seen)
            done += len(some)
            yield some, batch, recall(self.view, paths, batch, CANDIDATES)


def _tune_mode(
    asker: Asker, cases: list[Case], budget: Budget, examples: Path | None
) -> tuple[Fusion, dict[str, Any]]:
    paths, ties = asker.paths, asker.view.version.ties
    used, lists = _path_lists(asker.answers(cases[:FUSION_CASES], budget.part(0.25), SURE_CASES))
    tuned = tune_fusion(lists, used, OPTIONAL)
    trending = max(tuned.weights.get(TRENDING, 0), LEAST_TRENDING_WEIGHT)
    fusion = Fusion(weights=tuned.weights | {TRENDING: trending}, c=tuned.c)
    ranked = {name: stacked([each[name] for each in lists]) for name in paths}
    ranked["rrf"] = fusion.fuse(ranked, len(used), ties, K).rows
    if examples is not None:
        answers = asker.answers(cases, budget, SURE_CASES)
        _examples(Ordering(fusion), paths, ties, answers).save(examples)
    scores = {name: round(mean_ndcg(list(each), used), 5) for name, each in ranked.items()}
    users = len({case.user for case in used})
    return fusion, {"users": users, f"ndcg@{K}": scores, "fusion": fusion.model_dump()}


def _path_lists(answers: Iterator[Answers]) -> tuple[list[Case], list[dict[str, Rows]]]:
    cases: list[Case] = []
    lists = []
    for some, _, found in answers:
        fused = {n: each.sure_rows for n, each in found.items()}
        lists += [
            {n: rows[at][rows[at] >= 0] for n, rows in fused.items()} for at in range(len(some))
        ]
        cases += some
    return cases, lists


def _examples(
    ordering: Ordering, paths: list[str], ties: Ints, answers: Iterator[Answers]
) -> Examples:
    cases: list[Case] = []
    lists = {}
    for some, batch, found in answers:
        fused = ordering.fuse(found, len(batch), ties, CANDIDATES).rows
        features = features_of(paths, found, batch, fused)
        for at, (case, rows) in enumerate(zip(some, fused, strict=True)):
            if (hits := (rows[rows >= 0, None] == case.targets).any(axis=1)).any():
                lists[len(cases) + at] = features[:, at, : len(hits)].copy(), hits
        cases += some
    return Examples.of(paths, cases, lists)
