"""From the paths' candidates to ordered lists: fusion, then the ranker if there is one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Floats, Ints, Rows
from nextpick.kernels.scoring import apply_ranker_scores
from nextpick.ranking.fusion import FusedCandidates, Fusion
from nextpick.ranking.ranker import RECALL_DEPTH, Ranker, build_ranker_features, feature_names
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch
from nextpick.recall.paths import FALLBACK_PATH, NON_PERSONAL_PATHS, TRENDING_PATH

COLD_START_FUSION = Fusion(weights={FALLBACK_PATH: 1.0, TRENDING_PATH: 1.0}, c=10)

CandidatesByPath = Mapping[str, Candidates]


class _Saved(BaseModel):
    fusion: Fusion
    ranker_paths: tuple[str, ...]
    tuned_with_seen_days: bool = False


@dataclass(frozen=True, eq=False)
class RankingPipeline:
    """A version has one for hiding seen items, and one for allowing them.

    Requests share a batch only if they have the same object, so those that are made are kept.
    """

    fusion: Fusion
    ranker: Ranker | None = None
    ranker_paths: tuple[str, ...] = ()
    has_explicit_paths: bool = False
    """Whether the caller chose the paths, so that no others may stand in for them."""
    tuned_with_seen_days: bool = False
    """Whether seen items could come back after a while in the cases that it was tuned on."""
    _narrowed: dict[frozenset[str], "RankingPipeline"] = field(default_factory=dict, init=False)

    @staticmethod
    @cache
    def from_paths(*names: str) -> "RankingPipeline":
        return RankingPipeline(
            Fusion(weights=dict.fromkeys(names, 1.0), c=10), has_explicit_paths=True
        )

    def restrict_to(self, names: Iterable[str]) -> "RankingPipeline":
        if (key := frozenset(names)) not in self._narrowed:
            self._narrowed[key] = RankingPipeline(
                self.fusion.restrict_to(key), has_explicit_paths=True
            )
        return self._narrowed[key]

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = _Saved.model_validate_json((folder / "ordering.json").read_bytes())
        ranker = Ranker.load(folder / "ranker", saved.ranker_paths) if saved.ranker_paths else None
        return cls(
            saved.fusion,
            ranker,
            saved.ranker_paths,
            tuned_with_seen_days=saved.tuned_with_seen_days,
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        saved = _Saved.model_validate(self, from_attributes=True)
        (folder / "ordering.json").write_text(saved.model_dump_json(indent=2))
        if self.ranker is not None:
            self.ranker.save(folder / "ranker")

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The paths that a request runs."""
        more = () if self.has_explicit_paths else COLD_START_FUSION.paths
        return tuple(dict.fromkeys([*self.fusion.paths, *self.ranker_paths, *more]))

    @cached_property
    def _feature_places(self) -> Ints | None:
        """Where the ranker's features lie among those that are computed, if they differ."""
        if self.ranker is None:
            return None
        return self.ranker.feature_indices(feature_names(self.ranker_paths))

    def order(
        self, found: CandidatesByPath, batch: Batch, ties: Ints, count: int
    ) -> FusedCandidates:
        """The best `count` items, of CANDIDATES at most."""
        if not self.uses_ranker(found, batch):
            return self.fuse(found, len(batch), ties, count)
        fused = self.fuse(found, len(batch), ties, RECALL_DEPTH)
        logits = self.ranker_logits(found, batch, fused.rows)
        scores = apply_ranker_scores(fused.rows, fused.scores, logits, batch.has_known_items)
        return FusedCandidates(fused.rows, scores, fused.path_bits, fused.path_names).top_k(
            ties, count
        )

    def uses_ranker(self, found: CandidatesByPath, batch: Batch) -> bool:
        """The ranker stands back when a path has failed or the history is empty: it saw neither."""
        complete = all(name in found for name in self.ranker_paths)
        return self.ranker is not None and complete and bool(batch.has_known_items.any())

    def ranker_logits(self, found: CandidatesByPath, batch: Batch, rows: Rows) -> Floats:
        """The ranker's score for each of the rows. None depends on the others."""
        assert self.ranker is not None
        features = build_ranker_features(self.ranker_paths, found, batch, rows)
        if self._feature_places is not None:
            features = features[self._feature_places]
        logits = self.ranker.scores(features)
        if (
            TRENDING_PATH not in self.ranker_paths
            and (trend := found.get(TRENDING_PATH))
            and trend.signals
        ):
            # A logit is a log chance, so it moves with the log of the item's rate.
            logits += np.maximum(trend.signals(rows)[1], 0)
        return logits

    def fuse(
        self, found: CandidatesByPath, requests: int, ties: Ints, count: int
    ) -> FusedCandidates:
        lists = self.fusable_rows_by_path(found)

        def fused(fusion: Fusion) -> FusedCandidates:
            return fusion.fuse(lists, requests, ties, count, self.paths)

        return self.apply_fusion_per_request(lists, requests, fused)

    def fusable_rows_by_path(self, found: CandidatesByPath) -> dict[str, Rows]:
        """The part of each path's candidates that is fused."""
        return {
            name: each.rows if self.has_explicit_paths else each.fusable_rows
            for name, each in found.items()
        }

    def apply_fusion_per_request(
        self, lists: Mapping[str, Rows], requests: int, apply: Callable[[Fusion], FusedCandidates]
    ) -> FusedCandidates:
        """Apply to each request the fusion that suits it.

        A request for which no personal path has found anything gets the one for strangers.
        """
        fused = apply(self.fusion)
        if self.has_explicit_paths:
            return fused
        strangers = np.ones((requests, 1), bool)
        for name in self.paths:
            if name in lists and name not in NON_PERSONAL_PATHS:
                strangers &= lists[name][:, :1] < 0
                if not strangers.any():
                    return fused
        theirs = apply(COLD_START_FUSION)
        rows, scores, sources = (np.where(strangers, theirs[at], fused[at]) for at in range(3))
        return FusedCandidates(rows, scores, sources, self.paths)


def choose_seen_mode(
    pipelines: Mapping[SeenMode, RankingPipeline], seen: SeenMode, *, seen_expires: bool
) -> SeenMode:
    """Which of a version's orderings serves a request. `forgets` says that `seen_days` is set.

    Seen items then come back, and an ordering that was tuned with all of them hidden has learned
    nothing about repeats.
    """
    return "allow" if seen_expires and not pipelines[seen].tuned_with_seen_days else seen


EMPTY_PIPELINE = RankingPipeline.from_paths()
SIMILAR_ITEMS_PIPELINE = RankingPipeline(
    Fusion(weights={"ibcf": 1.0, "eges": 1.0, "content": 1.0, "transitions": 0.5}, c=10),
    has_explicit_paths=True,
)
SIMILAR_TO_NEW_ITEM_PIPELINE = RankingPipeline(
    Fusion(weights={"content": 1.0, "eges": 0.3}, c=10), has_explicit_paths=True
)
"""EGES gives a new item the plain mean of its attributes, in which a price outweighs a title."""
