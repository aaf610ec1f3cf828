"""From the paths' candidates to one ordered list: fusion, then the ranker if there is one."""

from collections.abc import Mapping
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
from nextpick.data.arrays import Ints
from nextpick.paths.base import Candidates


class _Saved(BaseModel):
    fusion: Fusion
    ranker_paths: tuple[str, ...]


@dataclass(frozen=True)
class Ordering:
    """A version has one for hiding seen items, and one for allowing them."""

    fusion: Fusion
    ranker: Ranker | None = None
    ranker_paths: tuple[str, ...] = ()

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
        """The paths that a request runs unless it names others."""
        return list(dict.fromkeys([*self.fusion.paths, *self.ranker_paths]))

    def fuse(self, found: Mapping[str, Candidates], ties: Ints, count: int) -> Fused:
        lists = {name: found[name].rows for name in self.fusion.paths if name in found}
        return self.fusion.fuse(lists, ties, count)

    def order(self, found: Mapping[str, Candidates], history: History, ties: Ints, k: int) -> Fused:
        """The ranker stands back when a path has failed or the history is empty: it saw neither."""
        complete = all(name in found for name in self.ranker_paths)
        if self.ranker is None or not complete or not history.has_known_items:
            return self.fuse(found, ties, k)
        fused = self.fuse(found, ties, max(k, CANDIDATES))
        rows = fused.rows[:CANDIDATES]
        if not len(rows):
            return fused
        logits = self.ranker.scores(features_of(self.ranker_paths, found, history, rows))
        best = best_places(rows, logits, ties, k)
        chances = np.exp(logits - logits[best[0]])
        # Adding the last fused score keeps these above those of any items that follow.
        scores = fused.scores.copy()
        scores[: len(rows)] = chances / chances.sum() + scores[len(rows) - 1]
        order = np.concatenate((best, np.arange(len(rows), min(k, len(scores)))))
        return Fused(fused.rows[order], scores[order], fused.sources[order], fused.names)
