"""Scoring the draft beside the live version, and checking what catching up has done to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextpick.answering.gate import ItemMask
from nextpick.answering.view import ServingState
from nextpick.data.arrays import Array, load_array, save_arrays, stack_padded
from nextpick.data.dataset import Dataset
from nextpick.live.embedding import NewItemEmbedder
from nextpick.making.workspace import Workspace
from nextpick.versions.version import Version
from nextpick_training.evaluation.intervals import INTERVAL_QUANTILES, bootstrap_means
from nextpick_training.evaluation.metrics import K, build_hit_matrix, ndcg
from nextpick_training.evaluation.scoring import VersionScorer
from nextpick_training.evaluation.splits import HeldOutCase, Split

OVERLAP_CASES, OVERLAP_DEPTH = 128, 100
MIN_SCORE = 1e-9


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
