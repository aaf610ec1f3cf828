"""A version, opened for answering requests."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from nextpick.catalogue.parents import LearnedProducts
from nextpick.config.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.config.types import SIMILAR_TASKS, Relation
from nextpick.data.arrays import NO_ROWS, Ints, Rows, load_array
from nextpick.data.dataset import Dataset
from nextpick.data.features import Vocabulary, VocabularyScope
from nextpick.data.segments import Segments
from nextpick.data.text_vectors import TextVectors
from nextpick.errors import InputError
from nextpick.live_stats.window import DEFAULT_LEADER_HALF_LIFE, VoteWindow
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.base import RecallPath
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import PATHS
from nextpick.recall.paths.rising import Rising
from nextpick.recall.vectors import VectorPath
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.layout import VersionLayout, Watermark
from nextpick.registry.locks import VersionLock
from nextpick.registry.manifest import DAMAGED_VERSION_HINT


@dataclass(frozen=True)
class Version:
    """One trained model version in memory: its data, recall paths, ranking pipelines and rules."""

    name: str
    data: Dataset
    tie_breakers: Ints
    """A number for each item that puts equal scores in a fixed order, of shape [items]."""
    paths: dict[str, RecallPath]
    pipelines: dict[SeenMode, RankingPipeline]
    rules: SiteRules
    watermark: Watermark
    vocabularies: dict[VocabularyScope, Vocabulary]
    """The two item vocabularies, of which a path reads the one of its `vocabulary_scope`."""
    live_pipelines: dict[SeenMode, RankingPipeline] = field(default_factory=dict)
    """These read the recent votes, and replace `pipelines` while the site has its usual traffic.

    Training tunes one for the site's own seen mode, if the log has times and enough events.
    """
    similar_pipelines: dict[Relation | None, RankingPipeline] = field(default_factory=dict)
    """The pipelines of /similar that training has tuned. None stands for the default blend."""
    short_history_pipeline: RankingPipeline | None = None
    """It serves a new visitor's first clicks, if the others were tuned on too few of those."""
    segments: Segments = field(default_factory=Segments)
    """The context values that it has learned."""
    learned_products: LearnedProducts | None = None
    """How it groups product variants, or None if `parent_id` is an ordinary attribute to it."""
    text_vectors: TextVectors | None = None
    """The vectors of its items' texts, if it was trained with a text model."""
    earlier: EarlierEvents = field(default_factory=EarlierEvents.empty)
    earlier_item_rows: Rows = field(default_factory=NO_ROWS.copy)
    """The row in `data` of each of the earlier events' items, or UNKNOWN."""
    feed: FeedSnapshot = field(default_factory=FeedSnapshot)
    lock: VersionLock | None = None
    """Keeps the folder from being pruned, because some files are opened only when first needed."""

    @classmethod
    def from_lock(cls, lock: VersionLock) -> Self:
        """Verify and open a published version, which stays locked while the result lives."""
        try:
            version = lock.read(cls.open)
            return replace(version, lock=lock)
        except (OSError, ValueError, LookupError) as error:
            raise InputError(
                f"Cannot open {lock.folder}: {error!r}. {DAMAGED_VERSION_HINT}"
            ) from error

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a trusted folder: a draft, or one that `Registry.verified_folder` has checked."""
        layout = VersionLayout(folder)
        pipelines = {seen: RankingPipeline.load(layout.pipeline(seen)) for seen in SEEN_MODES}
        live_pipelines = {
            seen: RankingPipeline.load(layout.live_pipeline(seen))
            for seen in SEEN_MODES
            if layout.live_pipeline(seen).exists()
        }
        tie_breakers = load_array(layout.paths, "ties")
        paths = {
            name: PATHS[name](layout.paths / name, tie_breakers) for name in layout.path_names()
        }
        data = Dataset.load(layout.data)
        earlier = EarlierEvents.load(layout.earlier_events)
        vocabularies = {
            scope: Vocabulary.load(layout.item_vocabulary(scope)) for scope in VocabularyScope
        }
        return cls(
            name=folder.name,
            data=data,
            tie_breakers=tie_breakers,
            paths=paths,
            pipelines=pipelines,
            rules=SiteRules.load(layout.rules),
            watermark=Watermark.load(layout.watermark),
            vocabularies=vocabularies,
            live_pipelines=live_pipelines,
            similar_pipelines=_load_similar_pipelines(layout),
            short_history_pipeline=_load_basket_pipeline(layout.short_history_pipeline),
            segments=Segments.load(layout.segments),
            learned_products=LearnedProducts.load(layout.products),
            text_vectors=TextVectors.load(layout.text),
            earlier=earlier,
            earlier_item_rows=data.items.ids.rows(earlier.items),
            feed=FeedSnapshot.load(layout.feed),
        )

    def new_vote_window(self) -> VoteWindow:
        """Return an empty window of votes that suits this version's items and `rising` path."""
        rising = self.paths.get(Rising.name)
        options = {} if rising is None else rising.options
        half_life = int(options.get("half_life", DEFAULT_LEADER_HALF_LIFE))
        return VoteWindow(len(self.tie_breakers), leader_half_life=half_life)

    def can_personalise(self, context: RecallContext) -> bool:
        """Say whether any recall path knows enough about this user to personalise a list."""
        if context.has_known_items:
            return True
        for path in self.paths.values():
            if isinstance(path, VectorPath):
                _, has_vector = path.encode(Batch([context]))
                if has_vector[0]:
                    return True
        return False


def _load_similar_pipelines(layout: VersionLayout) -> dict[Relation | None, RankingPipeline]:
    return {
        relation: pipeline
        for task, relation in SIMILAR_TASKS.items()
        if (pipeline := _load_basket_pipeline(layout.similar_pipeline(task)))
    }


def _load_basket_pipeline(folder: Path) -> RankingPipeline | None:
    """Load a pipeline that was tuned on given items, if there is one. It has no cold start."""
    if not folder.exists():
        return None
    return replace(RankingPipeline.load(folder), has_explicit_paths=True)
