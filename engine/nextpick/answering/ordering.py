"""From the paths' candidates to one ordered list: fusion, then the ranker if there is one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from nextpick.answering.fusion import Fused, Fusion
from nextpick.answering.history import History
from nextpick.answering.kernels import best_places
from nextpick.answering.ranker import CANDIDATES, Ranker, features_of
from nextpick.answering.steps import Steps
from nextpick.data.arrays import Ints
from nextpick.paths import FALLBACK, IMPERSONAL, TRENDING
from nextpick.paths.base import Candidates

FOR_STRANGERS = Fusion(weights={FALLBACK: 1.0, TRENDING: 1.0}, c=10)


class _Saved(BaseModel):
    fusion: Fusion
    ranker_paths: tuple[str, ...]


@dataclass(frozen=True)
class Ordering:
    """A version has one for hiding seen items, and one for allowing them."""

    fusion: Fusion
    ranker: Ranker | None = None
    ranker_paths: tuple[str, ...] = ()
    named: bool = False
    """Whether the caller chose the paths, so that no others may stand in for them."""

    @classmethod
    def of_paths(cls, names: Iterable[str]) -> Self:
        return cls(Fusion(weights=dict.fromkeys(names, 1.0), c=10), named=True)

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = _Saved.model_validate_json((folder / "ordering.json").read_bytes())
        ranker = Ranker.load(folder / "ranker") if saved.ranker_paths else None
        return cls(saved.fusion, ranker, saved.ranker_paths)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        saved = _Saved(fusion=self.fusion, ranker_paths=self.ranker_paths)
        (folder / "ordering.json").write_text(saved.model_dump_json(indent=2))
        if self.ranker is not None:
            self.ranker.save(folder / "ranker")

    @cached_property
    def paths(self) -> list[str]:
        """The paths that a request runs."""
        more = () if self.named else FOR_STRANGERS.paths
        return list(dict.fromkeys([*self.fusion.paths, *self.ranker_paths, *more]))

    def fuse(self, found: Mapping[str, Candidates], ties: Ints, count: int) -> Fused:
        lists = {
            name: each.rows if self.named else each.rows[: each.sure]
            for name, each in found.items()
        }
        personal = any(len(lists.get(name, ())) for name in self.paths if name not in IMPERSONAL)
        return (self.fusion if personal or self.named else FOR_STRANGERS).fuse(lists, ties, count)

    def ordering(
        self, found: Mapping[str, Candidates], history: History, ties: Ints, k: int
    ) -> Steps[Fused]:
        """The ranker stands back when a path has failed or the history is empty: it saw neither."""
        complete = all(name in found for name in self.ranker_paths)
        if self.ranker is None or not complete or not history.has_known_items:
            return self.fuse(found, ties, k)
        fused = self.fuse(found, ties, max(k, CANDIDATES))
        rows = fused.rows[:CANDIDATES]
        if not len(rows):
            return fused
        features = yield from features_of(self.ranker_paths, found, history, rows)
        logits = self.ranker.scores(features)
        yield
        if TRENDING not in self.ranker_paths and (trend := found.get(TRENDING)) and trend.signals:
            # A logit is a log chance, so it moves with the log of the item's rate.
            logits = logits + trend.signals(rows)[1].clip(min=0).astype(np.float32)
        best = best_places(rows, logits, ties, k)
        chances = np.exp(logits - logits[best[0]])
        # Adding the last fused score keeps these above those of any items that follow.
        scores = fused.scores.copy()
        scores[: len(rows)] = chances / chances.sum() + scores[len(rows) - 1]
        order = np.concatenate((best, np.arange(len(rows), min(k, len(scores)))))
        return Fused(fused.rows[order], scores[order], fused.sources[order], fused.names)


NOTHING = Ordering.of_paths([])
SIMILAR = Ordering(
    Fusion(weights={"ibcf": 1.0, "eges": 1.0, "content": 1.0, "transitions": 0.5}, c=10), named=True
)
SIMILAR_TO_NEW = Ordering(Fusion(weights={"content": 1.0, "eges": 0.3}, c=10), named=True)
"""EGES gives a new item the plain mean of its attributes, in which a price outweighs a title."""
