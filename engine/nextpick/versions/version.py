"""A version, opened for answering requests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from nextpick.answering.fusion import Fusion
from nextpick.data.arrays import Ints, load_array
from nextpick.data.dataset import Dataset
from nextpick.paths import PATHS
from nextpick.paths.base import RecallPath
from nextpick.versions.layout import Layout


class Tuning(BaseModel, frozen=True):
    """What was chosen on validation."""

    fusion: Fusion
    options: dict[str, dict[str, float]] = {}

    def save(self, layout: Layout) -> None:
        layout.tuning.write_text(self.model_dump_json(indent=2))


@dataclass(frozen=True)
class Version:
    name: str
    data: Dataset
    ties: Ints
    paths: dict[str, RecallPath]
    fusion: Fusion

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder that is trusted: a draft, or one that `Registry.verified` has checked."""
        layout = Layout(folder)
        tuning = Tuning.model_validate_json(layout.tuning.read_bytes())
        ties = load_array(layout.paths, "ties")
        paths = {
            name: PATHS[name](layout.paths / name, ties, tuning.options.get(name))
            for name in tuning.fusion.weights
        }
        return cls(folder.name, Dataset.load(layout.data), ties, paths, tuning.fusion)
