"""A version, opened for answering requests."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nextpick.answering.batch import Batch
from nextpick.answering.history import History
from nextpick.answering.ordering import Ordering
from nextpick.data.arrays import Ints, load_array
from nextpick.data.dataset import Dataset
from nextpick.data.features import Vocabulary
from nextpick.errors import InputError
from nextpick.paths import PATHS
from nextpick.paths.base import RecallPath
from nextpick.paths.vectors import VectorPath
from nextpick.rules import SEEN_MODES, Rules, Seen
from nextpick.versions.holds import Hold
from nextpick.versions.layout import Layout
from nextpick.versions.manifest import CURE
from nextpick.versions.origin import Origin


@dataclass(frozen=True)
class Version:
    name: str
    data: Dataset
    ties: Ints
    paths: dict[str, RecallPath]
    orderings: dict[Seen, Ordering]
    rules: Rules
    origin: Origin
    vocabularies: dict[bool, Vocabulary]
    """By `RecallPath.reads_all_labels`."""
    hold: Hold | None = None
    """Some files are opened only when first needed, so the folder must outlast this object."""

    @classmethod
    def of(cls, hold: Hold) -> Self:
        try:
            return replace(hold.read(cls.open), hold=hold)
        except (OSError, ValueError, LookupError) as error:
            raise InputError(f"Cannot open {hold.folder}: {error!r}. {CURE}") from error

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder that is trusted: a draft, or one that `Registry.verified` has checked."""
        layout = Layout(folder)
        orderings = {seen: Ordering.load(layout.ordering(seen)) for seen in SEEN_MODES}
        ties = load_array(layout.paths, "ties")
        paths = {name: PATHS[name](layout.paths / name, ties) for name in layout.path_names()}
        data = Dataset.load(layout.data)
        words = {each: Vocabulary.load(layout.item_vocabulary(each)) for each in (False, True)}
        made = Rules.load(layout.rules), Origin.load(layout.origin)
        return cls(folder.name, data, ties, paths, orderings, *made, words)

    def knows(self, history: History) -> bool:
        """Whether any path has something personal to go on."""
        if history.has_known_items:
            return True
        vector_paths = (path for path in self.paths.values() if isinstance(path, VectorPath))
        return any(path.encode(Batch([history]))[1][0] for path in vector_paths)
