"""From the paths' candidates to ordered lists: fusion, then the ranker if there is one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.answering.batch import Batch
from nextpick.answering.fusion import Fused, Fusion
from nextpick.answering.ranker import CANDIDATES, Ranker, feature_names, features_of
from nextpick.data.arrays import Floats, Ints, Rows
from nextpick.kernels.scoring import rescored
from nextpick.paths import FALLBACK, IMPERSONAL, TRENDING
from nextpick.paths.base import Candidates
from nextpick.rules import Seen

FOR_STRANGERS = Fusion(weights={FALLBACK: 1.0, TRENDING: 1.0}, c=10)

Found = Mapping[str, Candidates]


class _Saved(BaseModel):
    fusion: Fusion
    ranker_paths: tuple[str, ...]
    tuned_with_seen_days: bool = False


@dataclass(frozen=True, eq=False)
class Ordering:
    """A version has one for hiding seen items, and one for allowing them.

    Requests share a batch only if they have the same object, so those that are made are kept.
    """

    fusion: Fusion
    ranker: Ranker | None = None
    ranker_paths: tuple[str, ...] = ()
    named: bool = False
    """Whether the caller chose the paths, so that no others may stand in for them."""
    tuned_with_seen_days: bool = False
    """Whether seen items could come back after a while in the cases that it was tuned on."""
    _narrowed: dict[frozenset[str], "Ordering"] = field(default_factory=dict, init=False)

    @staticmethod
    @cache
    def of_paths(*names: str) -> "Ordering":
        return Ordering(Fusion(weights=dict.fromkeys(names, 1.0), c=10), named=True)

    def of_only(self, names: Iterable[str]) -> "Ordering":
        if (key := frozenset(names)) not in self._narrowed:
            self._narrowed[key] = Ordering(self.fusion.of_only(key), named=True)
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
        more = () if self.named else FOR_STRANGERS.paths
        return tuple(dict.fromkeys([*self.fusion.paths, *self.ranker_paths, *more]))

    @cached_property
    def _feature_places(self) -> Ints | None:
        """Where the ranker's features lie among those that are computed, if they differ."""
        if self.ranker is None:
            return None
        return self.ranker.places_among(feature_names(self.ranker_paths))

    def order(self, found: Found, batch: Batch, ties: Ints, count: int) -> Fused:
        """The best `count` items, of CANDIDATES at most."""
        if not self.uses_ranker(found, batch):
            return self.fuse(found, len(batch), ties, count)
        fused = self.fuse(found, len(batch), ties, CANDIDATES)
        logits = self.logits(found, batch, fused.rows)
        scores = rescored(fused.rows, fused.scores, logits, batch.known)
        return Fused(fused.rows, scores, fused.sources, fused.names).best(ties, count)

    def uses_ranker(self, found: Found, batch: Batch) -> bool:
        """The ranker stands back when a path has failed or the history is empty: it saw neither."""
        complete = all(name in found for name in self.ranker_paths)
        return self.ranker is not None and complete and bool(batch.known.any())

    def logits(self, found: Found, batch: Batch, rows: Rows) -> Floats:
        """The ranker's score for each of the rows. None depends on the others."""
        assert self.ranker is not None
        features = features_of(self.ranker_paths, found, batch, rows)
        if self._feature_places is not None:
            features = features[self._feature_places]
        logits = self.ranker.scores(features)
        if TRENDING not in self.ranker_paths and (trend := found.get(TRENDING)) and trend.signals:
            # A logit is a log chance, so it moves with the log of the item's rate.
            logits += np.maximum(trend.signals(rows)[1], 0)
        return logits

    def fuse(self, found: Found, requests: int, ties: Ints, count: int) -> Fused:
        lists = self.lists_in(found)

        def fused(fusion: Fusion) -> Fused:
            return fusion.fuse(lists, requests, ties, count, self.paths)

        return self.by_request(lists, requests, fused)

    def lists_in(self, found: Found) -> dict[str, Rows]:
        """The part of each path's candidates that is fused."""
        return {name: each.rows if self.named else each.sure_rows for name, each in found.items()}

    def by_request(
        self, lists: Mapping[str, Rows], requests: int, apply: Callable[[Fusion], Fused]
    ) -> Fused:
        """Apply to each request the fusion that suits it.

        A request for which no personal path has found anything gets the one for strangers.
        """
        fused = apply(self.fusion)
        if self.named:
            return fused
        strangers = np.ones((requests, 1), bool)
        for name in self.paths:
            if name in lists and name not in IMPERSONAL:
                strangers &= lists[name][:, :1] < 0
                if not strangers.any():
                    return fused
        theirs = apply(FOR_STRANGERS)
        rows, scores, sources = (np.where(strangers, theirs[at], fused[at]) for at in range(3))
        return Fused(rows, scores, sources, self.paths)


def served_mode(orderings: Mapping[Seen, Ordering], seen: Seen, *, forgets: bool) -> Seen:
    """Which of a version's orderings serves a request. `forgets` says that `seen_days` is set.

    Seen items then come back, and an ordering that was tuned with all of them hidden has learned
    nothing about repeats.
    """
    return "allow" if forgets and not orderings[seen].tuned_with_seen_days else seen


NOTHING = Ordering.of_paths()
SIMILAR = Ordering(
    Fusion(weights={"ibcf": 1.0, "eges": 1.0, "content": 1.0, "transitions": 0.5}, c=10), named=True
)
SIMILAR_TO_NEW = Ordering(Fusion(weights={"content": 1.0, "eges": 0.3}, c=10), named=True)
"""EGES gives a new item the plain mean of its attributes, in which a price outweighs a title."""
