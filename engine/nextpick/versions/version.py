"""A version, opened for answering requests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nextpick.answering.ordering import Ordering
from nextpick.config import SEEN_MODES, Seen
from nextpick.data.arrays import Ints, load_array
from nextpick.data.dataset import Dataset
from nextpick.paths import PATHS
from nextpick.paths.base import RecallPath
from nextpick.versions.layout import Layout


@dataclass(frozen=True)
class Version:
    name: str
    data: Dataset
    ties: Ints
    paths: dict[str, RecallPath]
    orderings: dict[Seen, Ordering]

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder that is trusted: a draft, or one that `Registry.verified` has checked."""
        layout = Layout(folder)
        ties = load_array(layout.paths, "ties")
        paths = {name: PATHS[name](layout.paths / name, ties) for name in layout.path_names()}
        orderings = {seen: Ordering.load(layout.ordering(seen)) for seen in SEEN_MODES}
        return cls(folder.name, Dataset.load(layout.data), ties, paths, orderings)
