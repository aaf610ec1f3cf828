"""The stage that tunes a draft version's fusion, and saves the examples for its ranker.

It runs the fitted recall paths on the validation cases, as serving would. The search for the
weights is in `weight_search`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextpick.config.rules import SEEN_MODES, SeenMode
from nextpick.data.arrays import Ints, stack_padded
from nextpick.data.events import EventLog
from nextpick.data.segments import NO_SEGMENTS
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import CandidatesByPath, RankingPipeline, declared_fusion
from nextpick.ranking.ranker import RECALL_DEPTH, build_ranker_features
from nextpick.recall.base import RecallPath
from nextpick.recall.context import Batch, split_into_batches
from nextpick.recall.paths import PATHS
from nextpick.recommender.candidates import run_recall_paths
from nextpick.recommender.history import UserHistory
from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import FusionSummary, ModeValidation
from nextpick.registry.version import Version
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.metrics import K, mean_ndcg
from nextpick_training.common.splits import (
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
    build_case_batch,
)
from nextpick_training.evaluation.trend_replay import TrendReplay
from nextpick_training.ranking.examples import LabelledList, RankerExamples
from nextpick_training.ranking.weight_search import ListsByPath, tune_fusion

MIN_TUNING_CASES = 2500
"""This many cases are run even after the deadline. With fewer, the ranker learns too little."""
MAX_FUSION_CASES = 4000

FIRST_MODE_TIME_SHARE = 0.6
"""When both seen modes are tuned, the first one's share of the time."""
FUSION_TIME_SHARE = 0.25
"""The share of a mode's time for the fusion's cases. The rest is for the ranker's examples."""

NO_TREND_EVERY = 3
"""One case in this many has no trending counts, as when a site sends no live events."""

NO_CONTEXT_EVERY = 7

OPTIONAL_PATHS = {name for name, path in PATHS.items() if path.optional}


class RecalledBatch(NamedTuple):
    """Some cases, the batch of requests that stands for them, and each path's candidates."""

    cases: Sequence[HeldOutCase]
    batch: Batch
    candidates: CandidatesByPath


def tune_draft_fusion(
    workspace: Workspace,
    log: EventLog,
    split: Split,
    validation: Mapping[SeenMode, list[HeldOutCase]],
    budget: Budget,
) -> dict[str, ModeValidation]:
    """Tune and save the draft's fusion for each seen mode, and return the modes' metadata.

    A mode with too few cases takes the other's weights. If both have too few, they keep equal ones.
    """
    draft = workspace.draft
    settings = workspace.plan.settings
    state = ServingState.from_version(Version.open(draft.root), settings)
    trend_replay = None
    # Under any other split, the counts before a case would hold events that the paths learned from.
    if split.name == "temporal":
        trend_replay = TrendReplay(state, state.version.data)

    modes = [seen for seen in SEEN_MODES if len(validation.get(seen, [])) >= MIN_VALIDATION_CASES]
    modes.sort(key=lambda seen: seen != settings.seen)  # The site's mode comes first.
    metadata: dict[str, ModeValidation] = {}
    for seen in modes:
        mode_budget = budget.portion(1.0 if seen == modes[-1] else FIRST_MODE_TIME_SHARE)
        examples_folder = workspace.ranker_examples(seen) if settings.ranker else None
        source = CandidateSource(state, log, trend_replay, seen)
        fusion, metadata[seen] = _tune_mode(source, validation[seen], mode_budget, examples_folder)

        # The first fusion is saved for both modes, in case the other is not tuned.
        saved_modes = SEEN_MODES if seen == modes[0] else (seen,)
        for mode in saved_modes:
            with_seen_days = mode == seen and split.seen_expires
            pipeline = RankingPipeline(fusion, tuned_with_seen_days=with_seen_days)
            pipeline.save(draft.pipeline(mode))
    return metadata


@dataclass(frozen=True)
class CandidateSource:
    """Runs a draft's recall paths on held-out cases, in one seen mode."""

    state: ServingState
    log: EventLog
    trend_replay: TrendReplay | None
    seen: SeenMode

    @property
    def paths(self) -> list[str]:
        """The names of the paths that can find anything for these cases."""
        has_trend = self.trend_replay is not None
        return [
            name
            for name, path in usable_paths(self.state, self.seen).items()
            if not path.needs_vote_window and (has_trend or not path.needs_trend)
        ]

    def recall_batches(self, cases: list[HeldOutCase], budget: Budget) -> Iterator[RecalledBatch]:
        """Yield the cases' candidates, until time is up and at least MIN_TUNING_CASES are done."""
        paths = self.paths
        item_count = len(self.state.catalogue)
        cases_done = 0
        for batch_cases in split_into_batches(cases):
            if cases_done >= MIN_TUNING_CASES and budget.seconds_left <= 0:
                return
            user_histories = [
                self._user_history(case, with_trend=index % NO_TREND_EVERY != 0)
                for index, case in enumerate(batch_cases, start=cases_done)
            ]
            batch = build_case_batch(batch_cases, user_histories, item_count, self.seen)
            cases_done += len(batch_cases)
            candidates = run_recall_paths(self.state, paths, batch, RECALL_DEPTH)
            yield RecalledBatch(batch_cases, batch, candidates)

    def _user_history(self, case: HeldOutCase, *, with_trend: bool) -> UserHistory:
        """Return the case's history, with the trending counts of its moment if they are wanted."""
        user_history = tuning_history(case, self.log)
        if self.trend_replay is None or not with_trend:
            return user_history
        request_time = int(self.log.times[case.start])
        context = self.trend_replay.with_trend(user_history.context, request_time)
        return user_history._replace(context=context)


def usable_paths(state: ServingState, seen: SeenMode) -> dict[str, type[RecallPath]]:
    """Return the version's paths in the usual order, except those of no use to /recommend."""
    hides_all_seen = seen == "hide" and not state.meanings.has_seen_expiry
    return {
        name: path
        for name, path in PATHS.items()
        if name in state.version.paths
        and not path.uses.is_only_for_similar
        and not (path.finds_only_seen_items and hides_all_seen)
    }


def tuning_history(case: HeldOutCase, log: EventLog) -> UserHistory:
    """Return a case's history. Some lose their context, because some requests come without one."""
    user_history = case.user_history(log)
    if case.start % NO_CONTEXT_EVERY == 0:
        user_history.context.segments = NO_SEGMENTS
    return user_history


def _tune_mode(
    source: CandidateSource, cases: list[HeldOutCase], budget: Budget, examples_folder: Path | None
) -> tuple[Fusion, ModeValidation]:
    """Return one mode's fusion and metadata, and save the ranker's examples if given a folder."""
    paths = source.paths
    tie_breakers = source.state.version.tie_breakers

    recalled = source.recall_batches(cases[:MAX_FUSION_CASES], budget.portion(FUSION_TIME_SHARE))
    tuning_cases, lists = collect_lists(recalled)
    tuned = tune_fusion(lists, tuning_cases, OPTIONAL_PATHS)
    fusion = with_min_weights(tuned, declared_fusion(lambda uses: uses.min_tuned_weight))

    if examples_folder is not None:
        recalled = source.recall_batches(cases, budget)
        examples = build_ranker_examples(RankingPipeline(fusion), paths, tie_breakers, recalled)
        examples.save(examples_folder)
    return fusion, summarise_fusion(fusion, lists, tuning_cases, tie_breakers)


def summarise_fusion(
    fusion: Fusion, lists: list[ListsByPath], cases: list[HeldOutCase], tie_breakers: Ints
) -> ModeValidation:
    """Return the metadata of a tuned fusion, with its NDCG and that of each path alone."""
    rankings = {name: stack_padded([case_lists[name] for case_lists in lists]) for name in lists[0]}
    rankings["rrf"] = fusion.fuse(rankings, len(cases), tie_breakers, K).rows
    scores = {name: round(mean_ndcg(list(rows), cases), 5) for name, rows in rankings.items()}
    user_count = len({case.user for case in cases})
    fusion_summary = FusionSummary(**fusion.model_dump())
    return ModeValidation(users=user_count, ndcg=scores, fusion=fusion_summary)


def with_min_weights(tuned: Fusion, minimums: Fusion) -> Fusion:
    """Raise each path's weight to that which it has in `minimums`."""
    weights = dict(tuned.weights)
    for name, minimum in minimums.weights.items():
        weights[name] = max(weights.get(name, 0), minimum)
    return Fusion(weights=weights, c=tuned.c)


def collect_lists(
    recalled: Iterator[RecalledBatch],
) -> tuple[list[HeldOutCase], list[ListsByPath]]:
    """Return the cases that were run, and each one's list from each path."""
    cases: list[HeldOutCase] = []
    lists: list[ListsByPath] = []
    for batch_cases, _, candidates in recalled:
        padded_rows = {name: found.fusable_rows for name, found in candidates.items()}
        for index in range(len(batch_cases)):
            case_rows = {name: rows[index] for name, rows in padded_rows.items()}
            lists.append({name: rows[rows >= 0] for name, rows in case_rows.items()})
        cases.extend(batch_cases)
    return cases, lists


def build_ranker_examples(
    pipeline: RankingPipeline,
    paths: list[str],
    tie_breakers: Ints,
    recalled: Iterator[RecalledBatch],
) -> RankerExamples:
    """Fuse each case's candidates, and keep the features of the lists that hold a target."""
    cases: list[HeldOutCase] = []
    lists = {}
    for batch_cases, batch, candidates in recalled:
        fused_rows = pipeline.fuse(candidates, len(batch), tie_breakers, RECALL_DEPTH).rows
        features = build_ranker_features(paths, candidates, batch, fused_rows)
        for index, (case, rows) in enumerate(zip(batch_cases, fused_rows, strict=True)):
            listed = rows[rows >= 0]
            hits = (listed[:, None] == case.targets).any(axis=1)
            if hits.any():
                # A copy lets the rest of the batch's features be freed.
                case_features = features[:, index, : len(listed)].copy()
                lists[len(cases) + index] = LabelledList(case_features, hits)
        cases.extend(batch_cases)
    return RankerExamples.from_lists(paths, cases, lists)
