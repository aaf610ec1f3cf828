"""Where each part of a version lies in its folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def manifest(self) -> Path:
        return self.root / "manifest.json"

    @property
    def data(self) -> Path:
        """ID maps, attributes and the snapshot of every user's history."""
        return self.root / "data"

    @property
    def item_vocabulary(self) -> Path:
        return self.root / "item-vocabulary.json"

    @property
    def tuning(self) -> Path:
        return self.root / "tuning.json"

    @property
    def paths(self) -> Path:
        """One folder for each recall path, beside the tie-breakers that they share."""
        return self.root / "paths"
