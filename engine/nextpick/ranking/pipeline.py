"""From the paths' candidates to ordered lists: fusion, then the ranker if there is one."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Bools, Floats, Ints, Rows
from nextpick.kernels.scoring import apply_ranker_scores
from nextpick.ranking.fusion import FusedCandidates, Fusion
from nextpick.ranking.ranker import RECALL_DEPTH, Ranker, build_ranker_features, feature_names
from nextpick.recall.base import Candidates
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS
from nextpick.recall.paths.trending import Trending
from nextpick.recall.uses import PathUses

PIPELINE_FILE = "ordering.json"
RANKER_FOLDER = "ranker"

UNTUNED_FUSION_C = 10
"""The constant `c` of the fusions whose weights are fixed, and not tuned in training."""


def declared_fusion(weight_of: Callable[[PathUses], float]) -> Fusion:
    """Build the fusion of the paths that declare a weight for one use, which `weight_of` reads."""
    weights = {name: weight_of(path.uses) for name, path in PATHS.items()}
    positive_weights = {name: weight for name, weight in weights.items() if weight > 0}
    return Fusion(weights=positive_weights, c=UNTUNED_FUSION_C)


COLD_START_FUSION = declared_fusion(lambda uses: uses.cold_start_weight)
"""The fusion for a request for which no personal path has found anything."""

CandidatesByPath = Mapping[str, Candidates]


class _StoredPipeline(BaseModel):
    """The contents of PIPELINE_FILE."""

    fusion: Fusion
    ranker_paths: tuple[str, ...]
    tuned_with_seen_days: bool = False
    min_people: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class RankingPipeline:
    """Says which recall paths to run, and orders their candidates by fusion and a ranker.

    A version has one pipeline for hiding seen items, and one for allowing them. Requests share a
    batch only if they use the same pipeline object, so derived pipelines are cached.
    """

    fusion: Fusion
    ranker: Ranker | None = None
    ranker_paths: tuple[str, ...] = ()
    """The paths whose signals the ranker reads."""
    has_explicit_paths: bool = False
    """Whether the caller chose the paths. If so, the cold-start paths never replace them."""
    tuned_with_seen_days: bool = False
    """Whether seen items could come back after a while in the cases that it was tuned on."""
    min_people: tuple[float, ...] = ()
    """For a live pipeline: the fewest recent users that it suits, at each half-life."""
    _restricted: dict[frozenset[str], "RankingPipeline"] = field(default_factory=dict, init=False)

    @staticmethod
    @cache
    def from_paths(*names: str) -> "RankingPipeline":
        """Return a pipeline that fuses these paths with equal weights, and has no ranker."""
        fusion = Fusion(weights=dict.fromkeys(names, 1.0), c=UNTUNED_FUSION_C)
        return RankingPipeline(fusion, has_explicit_paths=True)

    def restrict_to(self, names: Iterable[str]) -> "RankingPipeline":
        """Return a pipeline that fuses these paths with their tuned weights, and has no ranker."""
        key = frozenset(names)
        if key not in self._restricted:
            fusion = self.fusion.restrict_to(key)
            self._restricted[key] = RankingPipeline(fusion, has_explicit_paths=True)
        return self._restricted[key]

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = _StoredPipeline.model_validate_json((folder / PIPELINE_FILE).read_bytes())
        ranker = None
        if stored.ranker_paths:
            ranker = Ranker.load(folder / RANKER_FOLDER, stored.ranker_paths)
        return cls(
            stored.fusion,
            ranker,
            stored.ranker_paths,
            tuned_with_seen_days=stored.tuned_with_seen_days,
            min_people=stored.min_people,
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        stored = _StoredPipeline.model_validate(self, from_attributes=True)
        (folder / PIPELINE_FILE).write_text(stored.model_dump_json(indent=2))
        if self.ranker is not None:
            self.ranker.save(folder / RANKER_FOLDER)

    @property
    def is_live(self) -> bool:
        """Whether it was tuned on a replay of live events, with requests of new visitors too."""
        return bool(self.min_people)

    def has_enough_traffic(self, context: RecallContext) -> bool:
        """Say whether enough people have been active lately for this live pipeline to serve.

        It was tuned on counts of the site's whole traffic, and cannot read those of a trickle.
        """
        if context.vote_window is None:
            return False
        people = context.vote_window.people(context.now).tolist()
        return all(map(operator.ge, people, self.min_people))

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The paths that a request runs: for the fusion, for the ranker and for a cold start."""
        cold_start_paths = COLD_START_FUSION.paths if self._has_cold_start else ()
        return tuple(dict.fromkeys([*self.fusion.paths, *self.ranker_paths, *cold_start_paths]))

    def order(
        self, candidates: CandidatesByPath, batch: Batch, tie_breakers: Ints, count: int
    ) -> FusedCandidates:
        """Fuse the candidates, apply the ranker, and return each request's best `count` items.

        `count` is at most RECALL_DEPTH.
        """
        if not self.uses_ranker(candidates, batch):
            return self.fuse(candidates, len(batch), tie_breakers, count)
        fused = self.fuse(candidates, len(batch), tie_breakers, RECALL_DEPTH)
        logits = self.ranker_logits(candidates, batch, fused.rows)
        scores = apply_ranker_scores(fused.rows, fused.scores, logits, self.ranked_requests(batch))
        rescored = FusedCandidates(fused.rows, scores, fused.path_bits, fused.path_names)
        return rescored.top_k(tie_breakers, count)

    def fuse(
        self, candidates: CandidatesByPath, request_count: int, tie_breakers: Ints, count: int
    ) -> FusedCandidates:
        """Return each request's best `count` items by fusion alone."""
        rows_by_path = self.fusable_rows_by_path(candidates)

        def fuse_with(fusion: Fusion) -> FusedCandidates:
            return fusion.fuse(rows_by_path, request_count, tie_breakers, count, self.paths)

        return self.apply_fusion_per_request(rows_by_path, request_count, fuse_with)

    def fusable_rows_by_path(self, candidates: CandidatesByPath) -> dict[str, Rows]:
        """Return the part of each path's candidates that is fused."""
        if self.has_explicit_paths:
            return {name: found.rows for name, found in candidates.items()}
        return {name: found.fusable_rows for name, found in candidates.items()}

    def apply_fusion_per_request(
        self,
        rows_by_path: Mapping[str, Rows],
        request_count: int,
        apply: Callable[[Fusion], FusedCandidates],
    ) -> FusedCandidates:
        """Give each request the result of `apply` for the fusion that suits it.

        That is COLD_START_FUSION if no personal path has found anything for the request, and
        otherwise the pipeline's own.
        """
        fused = apply(self.fusion)
        if not self._has_cold_start:
            return fused
        is_cold = np.ones((request_count, 1), bool)
        for name in self.paths:
            if name in rows_by_path and name not in NON_PERSONAL_PATHS:
                is_cold &= rows_by_path[name][:, :1] < 0
                if not is_cold.any():
                    return fused
        cold_start = apply(COLD_START_FUSION)
        return FusedCandidates(
            np.where(is_cold, cold_start.rows, fused.rows),
            np.where(is_cold, cold_start.scores, fused.scores),
            np.where(is_cold, cold_start.path_bits, fused.path_bits),
            self.paths,
        )

    def uses_ranker(self, candidates: CandidatesByPath, batch: Batch) -> bool:
        """Say whether the ranker applies to any request of the batch.

        It does not if one of its paths has failed, since it was not trained on that case.
        """
        has_all_paths = all(name in candidates for name in self.ranker_paths)
        return self.ranker is not None and has_all_paths and bool(self.ranked_requests(batch).any())

    def ranked_requests(self, batch: Batch) -> Bools:
        """Mark the requests that the ranker suits. Only a live one has learned empty histories."""
        return np.ones(len(batch), bool) if self.is_live else batch.has_known_items

    def ranker_logits(self, candidates: CandidatesByPath, batch: Batch, rows: Rows) -> Floats:
        """Score `rows` [requests, items] with the ranker. No score depends on the other rows."""
        assert self.ranker is not None
        features = build_ranker_features(self.ranker_paths, candidates, batch, rows)
        if self._feature_indices is not None:
            features = features[self._feature_indices]
        logits = self.ranker.scores(features)
        if Trending.name not in self.ranker_paths:
            trending = candidates.get(Trending.name)
            if trending is not None and trending.signals is not None:
                # A logit is a log probability, so it moves with the log of the item's rate.
                lift = trending.signals(rows)[1]
                logits += np.maximum(lift, 0)
        return logits

    @property
    def _has_cold_start(self) -> bool:
        """Whether COLD_START_FUSION serves the requests for which no personal path finds items."""
        return not (self.has_explicit_paths or self.is_live)

    @cached_property
    def _feature_indices(self) -> Ints | None:
        """The indices of the ranker's features among the computed ones, if the two lists differ."""
        if self.ranker is None:
            return None
        return self.ranker.feature_indices(feature_names(self.ranker_paths))


def choose_seen_mode(
    pipelines: Mapping[SeenMode, RankingPipeline], seen: SeenMode, *, seen_expires: bool
) -> SeenMode:
    """Choose which of a version's two pipelines serves a request.

    `seen_expires` says that `seen_days` is set. Seen items then come back, and a pipeline that was
    tuned with all of them hidden has learned nothing about repeats.
    """
    if seen_expires and not pipelines[seen].tuned_with_seen_days:
        return "allow"
    return seen


EMPTY_PIPELINE = RankingPipeline.from_paths()
"""Finds nothing, which leaves the whole list to the fallbacks."""
