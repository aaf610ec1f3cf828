"""Tuning a draft's fusion through the engine that serves it, and making the ranker's examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextpick.answering.batch import Batch, split_into_batches
from nextpick.answering.fusion import Fusion
from nextpick.answering.ordering import CandidatesByPath, RankingPipeline
from nextpick.answering.ranker import RECALL_DEPTH, build_ranker_features
from nextpick.answering.rounds import run_recall_paths
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Ints, Rows, stack_padded
from nextpick.data.events import EventLog
from nextpick.making.workspace import Workspace
from nextpick.paths import PATHS, TRENDING_PATH
from nextpick.rules import SEEN_MODES, SeenMode
from nextpick.versions.version import Version
from nextpick_training.budget import Budget
from nextpick_training.evaluation.metrics import K, mean_ndcg
from nextpick_training.evaluation.replay import TrendReplay
from nextpick_training.evaluation.splits import (
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
    build_case_batch,
)
from nextpick_training.tuning.examples import RankerExamples
from nextpick_training.tuning.weights import tune_fusion

MIN_TUNING_CASES, MAX_FUSION_CASES = 2500, 4000
"""The first are asked however late the run is: with fewer, the ranker learns too little."""

MIN_TRENDING_WEIGHT = 0.1
"""Enough to put the most trending items before the ranker, even if tuning could not judge them."""

NO_TREND_EVERY = 3
"""One case in this many has no trending counts, as when a site sends no live events."""

OPTIONAL_PATHS = {name for name, path in PATHS.items() if path.optional}
RecalledBatch = tuple[Sequence[HeldOutCase], Batch, CandidatesByPath]


def tune_draft_fusion(
    workspace: Workspace,
    log: EventLog,
    split: Split,
    validation: Mapping[SeenMode, list[HeldOutCase]],
    budget: Budget,
) -> dict[SeenMode, Any]:
    """A mode without cases of its own takes the other's weights, or else keeps equal ones."""
    draft, settings = workspace.draft, workspace.plan.settings
    modes = [seen for seen in SEEN_MODES if len(validation.get(seen, [])) >= MIN_VALIDATION_CASES]
    state, facts = ServingState.from_version(Version.open(draft.root), settings), {}
    # Under any other split, the counts before a case would hold events that the paths learned from.
    events = state.version.data.events
    replay = TrendReplay(state, events, events.items) if split.name == "temporal" else None
    for place, seen in enumerate(sorted(modes, key=lambda seen: seen != settings.seen)):
        share = budget.portion(1.0 if place == len(modes) - 1 else 0.6)
        examples = workspace.ranker_examples(seen) if settings.ranker else None
        asker = CandidateSource(state, log, replay, seen)
        fusion, facts[seen] = _tune_mode(asker, validation[seen], share, examples)
        for mode in [seen] if place else SEEN_MODES:
            with_seen_days = mode == seen and split.seen_expires
            RankingPipeline(fusion, tuned_with_seen_days=with_seen_days).save(draft.pipeline(mode))
    return facts


@dataclass(frozen=True)
class CandidateSource:
    state: ServingState
    log: EventLog
    replay: TrendReplay | None
    seen: SeenMode

    @property
    def paths(self) -> list[str]:
        hides_for_ever = self.seen == "hide" and not self.state.meanings.has_seen_expiry
        idle = {"repeat": hides_for_ever, TRENDING_PATH: self.replay is None}
        return [name for name in PATHS if not idle.get(name)]

    def recall_batches(
        self, cases: list[HeldOutCase], budget: Budget, sure: int
    ) -> Iterator[RecalledBatch]:
        paths, items, done = self.paths, len(self.state.catalogue), 0
        for some in split_into_batches(cases):
            if done >= sure and budget.seconds_left <= 0:
                return
            user_histories = [case.user_history(self.log) for case in some]
            for at, case in enumerate(some):
                if self.replay is not None and (done + at) % NO_TREND_EVERY:
                    history = self.replay.with_trend(
                        user_histories[at].context, int(self.log.times[case.start])
                    )
                    user_histories[at] = user_histories[at]._replace(context=history)
            batch = build_case_batch(some, user_histories, items, self.seen)
            done += len(some)
            yield some, batch, run_recall_paths(self.state, paths, batch, RECALL_DEPTH)


def _tune_mode(
    asker: CandidateSource, cases: list[HeldOutCase], budget: Budget, examples: Path | None
) -> tuple[Fusion, dict[str, Any]]:
    paths, ties = asker.paths, asker.state.version.tie_breakers
    used, lists = _path_lists(
        asker.recall_batches(cases[:MAX_FUSION_CASES], budget.portion(0.25), MIN_TUNING_CASES)
    )
    tuned = tune_fusion(lists, used, OPTIONAL_PATHS)
    trending = max(tuned.weights.get(TRENDING_PATH, 0), MIN_TRENDING_WEIGHT)
    fusion = Fusion(weights=tuned.weights | {TRENDING_PATH: trending}, c=tuned.c)
    ranked = {name: stack_padded([each[name] for each in lists]) for name in paths}
    ranked["rrf"] = fusion.fuse(ranked, len(used), ties, K).rows
    if examples is not None:
        answers = asker.recall_batches(cases, budget, MIN_TUNING_CASES)
        _examples(RankingPipeline(fusion), paths, ties, answers).save(examples)
    scores = {name: round(mean_ndcg(list(each), used), 5) for name, each in ranked.items()}
    users = len({case.user for case in used})
    return fusion, {"users": users, f"ndcg@{K}": scores, "fusion": fusion.model_dump()}


def _path_lists(
    answers: Iterator[RecalledBatch],
) -> tuple[list[HeldOutCase], list[dict[str, Rows]]]:
    cases: list[HeldOutCase] = []
    lists = []
    for some, _, found in answers:
        fused = {n: each.fusable_rows for n, each in found.items()}
        lists += [
            {n: rows[at][rows[at] >= 0] for n, rows in fused.items()} for at in range(len(some))
        ]
        cases += some
    return cases, lists


def _examples(
    pipeline: RankingPipeline, paths: list[str], ties: Ints, answers: Iterator[RecalledBatch]
) -> RankerExamples:
    cases: list[HeldOutCase] = []
    lists = {}
    for some, batch, found in answers:
        fused = pipeline.fuse(found, len(batch), ties, RECALL_DEPTH).rows
        features = build_ranker_features(paths, found, batch, fused)
        for at, (case, rows) in enumerate(zip(some, fused, strict=True)):
            if (hits := (rows[rows >= 0, None] == case.targets).any(axis=1)).any():
                lists[len(cases) + at] = features[:, at, : len(hits)].copy(), hits
        cases += some
    return RankerExamples.from_lists(paths, cases, lists)
