"""Scoring the draft beside the live version, and checking what catching up has done to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextpick.answering.gate import Gate
from nextpick.answering.view import View
from nextpick.data.arrays import Array, load_array, save_arrays, stacked
from nextpick.data.dataset import Dataset
from nextpick.live.embedding import Embedder
from nextpick.making.workspace import Workspace
from nextpick.versions.version import Version
from nextpick_training.evaluation.intervals import TAILS, resampled_means
from nextpick_training.evaluation.metrics import K, hits_of, ndcg
from nextpick_training.evaluation.scoring import Scorer
from nextpick_training.evaluation.splits import Case, Split

WATCHED_CASES, WATCHED_DEPTH = 128, 100
LEAST_SCORE = 1e-9


class Judge:
    def __init__(self, workspace: Workspace, data: Dataset, split: Split) -> None:
        self._workspace, self._data, self._split = workspace, data, split
        self._draft_view = View.of(Version.open(workspace.draft.root), workspace.plan.settings)
        self._draft = self._scorer(self._draft_view)

    def compare(self, cases: list[Case]) -> dict[str, Any]:
        live = self._scorer(self._live_view())
        scores = np.column_stack([_by_user(each, cases) for each in (self._draft, live)])
        return comparison(scores, self._workspace.plan.settings.seed)

    def note_lists(self, cases: list[Case]) -> None:
        lists = self._draft.pages(cases[:WATCHED_CASES], K, self._learned())
        save_arrays(self._workspace.baseline, lists=stacked(lists))

    def overlap(self, cases: list[Case]) -> float:
        """The share of the noted lists' items that are still among the best."""
        before = load_array(self._workspace.baseline, "lists")
        after = self._draft.pages(cases[:WATCHED_CASES], WATCHED_DEPTH, self._learned())
        kept = sum(np.isin(old, new).sum() for old, new in zip(before, after, strict=True))
        return round(float(kept / noted), 3) if (noted := (before >= 0).sum()) else 1.0

    def _learned(self) -> Gate:
        """Items first met in the held-out events may well push all others aside."""
        items = self._data.events.items[self._split.learned]
        return Gate.of_mask(np.bincount(items, minlength=len(self._data.items)) > 0, list_few=False)

    def _live_view(self) -> View:
        """The live version with the draft's catalogue, as it would serve after a rollback.

        Otherwise it would score with items that have been hidden since, and the draft could not.
        """
        settings = self._workspace.plan.settings
        version = Version.open(self._workspace.baseline / "version")
        view = View.of(version, settings, self._draft_view.version.data.listing)
        newer = np.arange(len(version.ties), len(view.catalogue), dtype=np.int32)
        embedder = Embedder(version, view.catalogue, settings.overlay_limit)
        return replace(view, version=embedder.cover(view.catalogue, newer))

    def _scorer(self, view: View) -> Scorer:
        return Scorer(view, self._data, self._split, self._workspace.plan.settings.seen)


def comparison(scores: Array, seed: int) -> dict[str, Any]:
    """From [users, 2] NDCG of the candidate and the live version. Users are resampled in pairs."""
    (candidate, live), means = scores.mean(axis=0), resampled_means(scores, seed)
    changes = (means[:, 0] - means[:, 1]) / means[:, 1].clip(min=LEAST_SCORE)
    return {
        "users": len(scores),
        "candidate": round(float(candidate), 5),
        "live": round(float(live), 5),
        "change": round(float((candidate - live) / max(live, LEAST_SCORE)), 4),
        "interval": np.quantile(changes, TAILS).round(4).tolist(),
    }


def _by_user(scorer: Scorer, cases: list[Case]) -> Array:
    targets = [case.targets for case in cases]
    scores = ndcg(hits_of(scorer.pages(cases, K), targets), np.array(list(map(len, targets))))
    _, users = np.unique([case.user for case in cases], return_inverse=True)
    return np.asarray(np.bincount(users, scores) / np.bincount(users))
