"""Scoring the draft and the live version on held-out events that nothing was tuned on."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array, Bools, load_array, save_arrays, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.recommender.state import ServingState
from nextpick.registry.version import Version
from nextpick.runtime.new_items import NewItemEmbedder
from nextpick.stages.workspace import Workspace
from nextpick_training.common.metrics import K, build_hit_matrix, ndcg
from nextpick_training.common.splits import (
    MAX_VALIDATION_CASES,
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
)
from nextpick_training.evaluation.intervals import INTERVAL_QUANTILES, bootstrap_means
from nextpick_training.evaluation.scorer import VersionScorer

MIN_GATE_USERS, MAX_GATE_USERS = 200, 2000
CASES_PER_USER, MAX_GATE_CASES = 3, 3000

OVERLAP_CASES, OVERLAP_DEPTH = 128, 100
MIN_SCORE = 1e-9


@dataclass(frozen=True)
class GateCases:
    cases: list[HeldOutCase]
    skip_reason: str = ""

    def remove_from(
        self, validation: dict[SeenMode, list[HeldOutCase]]
    ) -> dict[SeenMode, list[HeldOutCase]]:
        starts = {case.start for case in self.cases}
        return {seen: [c for c in own if c.start not in starts] for seen, own in validation.items()}


def reserve_gate_cases(
    log: EventLog,
    split: Split,
    fresh: Bools,
    validation: list[HeldOutCase],
    seen: SeenMode,
    seed: int,
) -> GateCases:
    """About half of the users with `fresh` held-out events each give half of those."""
    (starts, ends), stale_before = split.baskets.T, np.append(0, np.cumsum(~fresh))
    usable = (stale_before[starts] == stale_before[ends]) & (log.positions[starts] > 0)
    by_user = defaultdict[int, list[HeldOutCase]](list)
    narrowed = replace(split, baskets=split.baskets[usable])
    for case in narrowed.sample_cases(log, seen, seed, MAX_VALIDATION_CASES):
        by_user[case.user].append(case)
    if len(by_user) < MIN_GATE_USERS:
        return GateCases(
            [],
            f"{len(by_user):,} users have a history and held-out events that the live version "
            f"lacks, and a comparison needs {MIN_GATE_USERS}",
        )
    chosen = list(by_user.values())[: min(max(len(by_user) // 2, MIN_GATE_USERS), MAX_GATE_USERS)]
    cases = [
        own[nth] for nth in range(CASES_PER_USER) for own in chosen if nth < max(len(own) // 2, 1)
    ]
    taken = GateCases(cases[:MAX_GATE_CASES])
    if len(taken.remove_from({seen: validation})[seen]) < MIN_VALIDATION_CASES:
        return GateCases([], "it would have left no held-out events to tune on")
    return taken


class VersionComparer:
    def __init__(self, workspace: Workspace, data: Dataset, split: Split) -> None:
        self._workspace, self._data, self._split = workspace, data, split
        self._draft_view = ServingState.from_version(
            Version.open(workspace.draft.root), workspace.plan.settings
        )
        self._draft = self._scorer(self._draft_view)

    def compare(self, cases: list[HeldOutCase]) -> dict[str, Any]:
        live = self._scorer(self._live_view())
        scores = np.column_stack([_by_user(each, cases) for each in (self._draft, live)])
        return compare_scores(scores, self._workspace.plan.settings.seed)

    def save_lists(self, cases: list[HeldOutCase]) -> None:
        lists = self._draft.recommend(cases[:OVERLAP_CASES], K, self._learned())
        save_arrays(self._workspace.baseline, lists=stack_padded(lists))

    def measure_overlap(self, cases: list[HeldOutCase]) -> float:
        """The share of the noted lists' items that are still among the best."""
        before = load_array(self._workspace.baseline, "lists")
        after = self._draft.recommend(cases[:OVERLAP_CASES], OVERLAP_DEPTH, self._learned())
        kept = sum(np.isin(old, new).sum() for old, new in zip(before, after, strict=True))
        return round(float(kept / noted), 3) if (noted := (before >= 0).sum()) else 1.0

    def _learned(self) -> ItemMask:
        """Items first met in the held-out events may well push all others aside."""
        items = self._data.events.items[self._split.is_training]
        return ItemMask.from_bools(
            np.bincount(items, minlength=len(self._data.items)) > 0, keep_rows_if_few=False
        )

    def _live_view(self) -> ServingState:
        """The live version with the draft's catalogue, as it would serve after a rollback.

        Otherwise it would score with items that have been hidden since, and the draft could not.
        """
        settings = self._workspace.plan.settings
        version = Version.open(self._workspace.baseline / "version")
        state = ServingState.from_version(
            version, settings, self._draft_view.version.data.item_snapshot
        )
        newer = np.arange(len(version.tie_breakers), len(state.catalogue), dtype=np.int32)
        embedder = NewItemEmbedder(version, state.catalogue, settings.overlay_limit)
        return replace(state, version=embedder.extend_version(state.catalogue, newer))

    def _scorer(self, state: ServingState) -> VersionScorer:
        return VersionScorer(state, self._data, self._split, self._workspace.plan.settings.seen)


def compare_scores(scores: Array, seed: int) -> dict[str, Any]:
    """From [users, 2] NDCG of the candidate and the live version. Users are resampled in pairs."""
    (candidate, live), means = scores.mean(axis=0), bootstrap_means(scores, seed)
    changes = (means[:, 0] - means[:, 1]) / means[:, 1].clip(min=MIN_SCORE)
    return {
        "users": len(scores),
        "candidate": round(float(candidate), 5),
        "live": round(float(live), 5),
        "change": round(float((candidate - live) / max(live, MIN_SCORE)), 4),
        "interval": np.quantile(changes, INTERVAL_QUANTILES).round(4).tolist(),
    }


def _by_user(scorer: VersionScorer, cases: list[HeldOutCase]) -> Array:
    targets = [case.targets for case in cases]
    scores = ndcg(
        build_hit_matrix(scorer.recommend(cases, K), targets), np.array(list(map(len, targets)))
    )
    _, users = np.unique([case.user for case in cases], return_inverse=True)
    return np.asarray(np.bincount(users, scores) / np.bincount(users))
