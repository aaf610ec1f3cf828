"""A version, opened for answering requests."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.data.arrays import Ints, load_array
from nextpick.data.dataset import Dataset
from nextpick.data.features import Vocabulary
from nextpick.errors import InputError
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.base import RecallPath
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import DAMAGED_VERSION_HINT


@dataclass(frozen=True)
class Version:
    name: str
    data: Dataset
    tie_breakers: Ints
    paths: dict[str, RecallPath]
    pipelines: dict[SeenMode, RankingPipeline]
    rules: SiteRules
    watermark: Watermark
    vocabularies: dict[bool, Vocabulary]
    """By `RecallPath.reads_all_labels`."""
    lock: VersionLock | None = None
    """Some files are opened only when first needed, so the folder must outlast this object."""

    @classmethod
    def from_lock(cls, hold: VersionLock) -> Self:
        try:
            return replace(hold.read(cls.open), lock=hold)
        except (OSError, ValueError, LookupError) as error:
            raise InputError(
                f"Cannot open {hold.folder}: {error!r}. {DAMAGED_VERSION_HINT}"
            ) from error

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder that is trusted: a draft, or one that `Registry.verified` has checked."""
        layout = VersionLayout(folder)
        pipelines = {seen: RankingPipeline.load(layout.pipeline(seen)) for seen in SEEN_MODES}
        ties = load_array(layout.paths, "ties")
        paths = {name: PATHS[name](layout.paths / name, ties) for name in layout.path_names()}
        data = Dataset.load(layout.data)
        words = {each: Vocabulary.load(layout.item_vocabulary(each)) for each in (False, True)}
        made = SiteRules.load(layout.rules), Watermark.load(layout.watermark)
        return cls(folder.name, data, ties, paths, pipelines, *made, words)

    def can_personalise(self, context: RecallContext) -> bool:
        """Whether any path has something personal to go on."""
        if context.has_known_items:
            return True
        vector_paths = (path for path in self.paths.values() if isinstance(path, VectorPath))
        return any(path.encode(Batch([context]))[1][0] for path in vector_paths)
