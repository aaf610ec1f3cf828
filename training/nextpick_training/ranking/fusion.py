"""Tuning a draft's fusion weights on validation, and making the ranker's examples."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.config.rules import SEEN_MODES, SeenMode
from nextpick.data.arrays import Array, Ints, Rows, lengths_to_offsets, stack_padded
from nextpick.data.events import EventLog
from nextpick.kernels import compiled
from nextpick.ranking.fusion import MIN_FUSION_WEIGHT, Fusion
from nextpick.ranking.pipeline import CandidatesByPath, RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH, build_ranker_features
from nextpick.recall.context import Batch, split_into_batches
from nextpick.recall.paths import PATHS, TRENDING_PATH
from nextpick.recommender.candidates import run_recall_paths
from nextpick.recommender.state import ServingState
from nextpick.registry.version import Version
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.metrics import K, mean_ndcg, rank_discounts
from nextpick_training.common.splits import (
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
    build_case_batch,
    case_weights,
)
from nextpick_training.evaluation.scorer import TrendReplay
from nextpick_training.ranking.examples import RankerExamples

RRF_CONSTANTS = (2.0, 5.0, 10.0, 25.0, 60.0)
WEIGHT_GRID = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
WEIGHT_SEARCH_ROUNDS = 2
MIN_RELATIVE_GAIN = 0.01
"""A search over this many settings finds about such a gain by chance."""

NOT_FOUND = np.inf
TAIL_DEPTH, TAIL_WEIGHT = 30, 0.5
"""Ranks just past K count for a little, which steadies the choice when there are few cases."""

MIN_TUNING_CASES, MAX_FUSION_CASES = 2500, 4000
"""The first are asked however late the run is: with fewer, the ranker learns too little."""

MIN_TRENDING_WEIGHT = 0.1
"""Enough to put the most trending items before the ranker, even if tuning could not judge them."""

NO_TREND_EVERY = 3
"""One case in this many has no trending counts, as when a site sends no live events."""

OPTIONAL_PATHS = {name for name, path in PATHS.items() if path.optional}
RecalledBatch = tuple[Sequence[HeldOutCase], Batch, CandidatesByPath]


@compiled
def _total_gain(scores: Array, offsets: Ints, targets: Ints, worths: Array, gains: Array) -> float:
    """Case `c` has the candidates `offsets[c]:offsets[c + 1]`; the first `targets[c]` are hits."""
    total = 0.0
    for case in range(len(targets)):
        rivals = scores[offsets[case] : offsets[case + 1]]
        for score in rivals[: targets[case]]:
            at_least, above = 0, 0
            for rival in rivals:
                at_least += rival >= score
                above += rival > score
            # A hash orders equal scores, so a tied target gets the mean of the tied ranks.
            if score > 0 and above < len(gains):
                total += worths[case] * gains[above:at_least].sum() / (at_least - above)
    return total


class RankTable:
    """Every candidate's rank in every path, for the cases in which some path found a target."""

    def __init__(self, found: Sequence[Mapping[str, Rows]], cases: list[HeldOutCase]) -> None:
        self.paths = list(found[0])
        tables, targets = zip(*map(self._ranks, found, cases), strict=True)
        useful = np.flatnonzero(targets)
        self._table = np.concatenate([tables[0][:0], *(tables[case] for case in useful)])
        self._offsets = lengths_to_offsets([len(tables[case]) for case in useful])
        self._targets = np.array(targets, np.int64)[useful]
        ideal = np.cumsum(rank_discounts(K))[[min(len(case.targets), K) - 1 for case in cases]]
        self._worths = (case_weights(cases) / ideal)[useful]
        self._gains = rank_discounts(TAIL_DEPTH) * np.where(
            np.arange(TAIL_DEPTH) < K, 1, TAIL_WEIGHT
        )

    def _ranks(self, found: Mapping[str, Rows], case: HeldOutCase) -> tuple[Array, int]:
        items = np.unique(np.concatenate(list(found.values())))
        ranks = np.full((len(items), len(self.paths)), NOT_FOUND, np.float32)
        for column, name in enumerate(self.paths):
            ranks[items.searchsorted(found[name]), column] = np.arange(1, len(found[name]) + 1)
        wanted = np.isin(items, case.targets)
        return np.concatenate((ranks[wanted], ranks[~wanted])), int(wanted.sum())

    def reciprocal_ranks(self, c: float) -> Array:
        return np.asarray(1 / (np.float32(c) + self._table))

    def gain(self, reciprocals: Array, weights: Array) -> float:
        scores = reciprocals @ weights
        return _total_gain(scores, self._offsets, self._targets, self._worths, self._gains)


def tune_fusion(
    found: Sequence[Mapping[str, Rows]], cases: list[HeldOutCase], optional: Collection[str]
) -> Fusion:
    """Start from the best path all but alone and, for each `c`, improve one weight at a time."""
    table = RankTable(found, cases)
    least = np.array(
        [0 if name in optional else MIN_FUSION_WEIGHT for name in table.paths], np.float32
    )
    # With the least `c` and weights, the other paths cannot move the leader's first items.
    starts, c = np.maximum(np.eye(len(least), dtype=np.float32), least), min(RRF_CONSTANTS)
    alone = np.array([table.gain(table.reciprocal_ranks(c), weights) for weights in starts])
    leader, *others = np.argsort(-alone, kind="stable").tolist()
    best, weights = (1 + MIN_RELATIVE_GAIN) * alone[leader], starts[leader]
    for constant in RRF_CONSTANTS:
        gain, climbed = _climb(table, table.reciprocal_ranks(constant), starts[leader], others)
        if gain > best:
            best, weights, c = gain, climbed, constant
    weights = _pruned(
        table, table.reciprocal_ranks(c), weights, [p for p in others if not least[p]]
    )
    rounded = [round(weight, 4) for weight in weights.tolist()]
    return Fusion(weights=dict(zip(table.paths, rounded, strict=True)), c=c)


def _pruned(table: RankTable, reciprocals: Array, weights: Array, optional: list[int]) -> Array:
    """Each path costs every request, so one that adds no more than chance would is left out."""
    enough = table.gain(reciprocals, weights) / (1 + MIN_RELATIVE_GAIN)
    for path in reversed(optional):
        trial = weights.copy()
        trial[path] = 0
        if table.gain(reciprocals, trial) >= enough:
            weights = trial
    return weights


def _climb(
    table: RankTable, reciprocals: Array, start: Array, paths: list[int]
) -> tuple[float, Array]:
    best, weights = table.gain(reciprocals, start), start
    for path in paths * WEIGHT_SEARCH_ROUNDS:
        for weight in (start[path], *WEIGHT_GRID):
            trial = weights.copy()
            trial[path] = weight
            if weight != weights[path] and (gain := table.gain(reciprocals, trial)) > best:
                best, weights = gain, trial
    return best, weights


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
