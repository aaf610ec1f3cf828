"""Where each part of a version lies in its folder, and how much of the store the version holds."""

from dataclasses import dataclass
from pathlib import Path

from nextpick.data.arrays import JsonModel
from nextpick.data.events import NO_TIME
from nextpick.data.features import VocabularyScope


class Watermark(JsonModel, frozen=True):
    """How far a version has absorbed the store's feed and the event archive."""

    position: int = 0
    """The version's snapshot reflects the merges and erasures up to this position in the feed."""
    archive_part: int = 0
    """The version holds the events of the archive's parts up to this one."""
    time: int = 0
    """When training began to read the store, in microseconds."""
    stand_in: str | None = None
    """The prefix of the IDs of guest users, which are sessions that had no user ID."""
    window_start: int = NO_TIME
    """The snapshot lacks the archived events before this time, unless an export had them."""


@dataclass(frozen=True)
class VersionLayout:
    """The paths of the files and folders within one version's folder."""

    root: Path

    @property
    def data(self) -> Path:
        """The folder of ID maps, attributes and the snapshot of every user's history."""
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
    def earlier_events(self) -> Path:
        """The folder of what is kept of the events before the window. Small sites have none."""
        return self.root / "earlier"

    @property
    def feed(self) -> Path:
        """The folder of the store's feed up to the watermark. It is missing if that was empty."""
        return self.root / "feed"

    @property
    def rules(self) -> Path:
        return self.root / "rules.json"

    @property
    def watermark(self) -> Path:
        return self.root / "origin.json"

    @property
    def segments(self) -> Path:
        return self.root / "segments.json"

    @property
    def products(self) -> Path:
        """The folder that says how items were grouped. Without it, `parent_id` groups nothing."""
        return self.root / "products"

    @property
    def text(self) -> Path:
        """The folder of the items' text vectors. Only a version with a text model has it."""
        return self.root / "text"

    def item_vocabulary(self, scope: VocabularyScope) -> Path:
        """Return the vocabulary file of all item labels, or of those that training learned."""
        if scope is VocabularyScope.ALL:
            return self.root / "all-item-tokens.json"
        return self.root / "learned-item-tokens.json"

    def pipeline(self, seen: str) -> Path:
        """Return the folder of the fusion weights and ranker for one way to treat seen items."""
        return self.root / f"seen-{seen}"

    def live_pipeline(self, seen: str) -> Path:
        """Return the folder of the pipeline that serves while live events are coming in."""
        return self.root / f"live-{seen}"

    def similar_pipeline(self, task: str) -> Path:
        """Return the folder of the pipeline for one relation of /similar, or for its default."""
        return self.root / f"similar-{task}"

    @property
    def short_history_pipeline(self) -> Path:
        """The folder of the pipeline for a new visitor's first clicks. Most versions lack it."""
        return self.root / "short-history"

    @property
    def paths(self) -> Path:
        """The folder that has a subfolder for each recall path, and their shared tie-breakers."""
        return self.root / "paths"

    def path_names(self) -> list[str]:
        """Return the version's recall paths, which are those that existed when it was trained."""
        return sorted(folder.name for folder in self.paths.iterdir() if folder.is_dir())
