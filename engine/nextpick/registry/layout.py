"""Where each part of a version lies in its folder, and how much of the store the version holds."""

from dataclasses import dataclass
from pathlib import Path

from nextpick.data.arrays import JsonModel


class Watermark(JsonModel, frozen=True):
    position: int = 0
    """Its snapshot reflects the merges and erasures up to this position in the feed."""
    archive_part: int = 0
    """It holds the events of the archive's parts up to this one."""
    time: int = 0
    """When it began to read the store, in microseconds."""
    stand_in: str | None = None
    """How the IDs of sessions that stand in for a user begin."""


@dataclass(frozen=True)
class VersionLayout:
    root: Path

    @property
    def data(self) -> Path:
        """ID maps, attributes and the snapshot of every user's history."""
        return self.root / "data"

    @property
    def users(self) -> Path:
        return self.data / "users"

    @property
    def events(self) -> Path:
        return self.data / "events"

    @property
    def item_snapshot(self) -> Path:
        return self.data / "items"

    @property
    def rules(self) -> Path:
        return self.root / "rules.json"

    @property
    def watermark(self) -> Path:
        return self.root / "origin.json"

    def item_vocabulary(self, all_labels: bool) -> Path:
        return self.root / ("all-item-tokens.json" if all_labels else "learned-item-tokens.json")

    def pipeline(self, seen: str) -> Path:
        """The fusion weights and ranker for one way of treating seen items."""
        return self.root / f"seen-{seen}"

    @property
    def paths(self) -> Path:
        """One folder for each recall path, beside the tie-breakers that they share."""
        return self.root / "paths"

    def path_names(self) -> list[str]:
        """A version has the paths that there were when it was trained."""
        return sorted(folder.name for folder in self.paths.iterdir() if folder.is_dir())
