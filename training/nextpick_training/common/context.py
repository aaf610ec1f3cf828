"""The input of a recall path's `fit` function."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nextpick.config.rules import SeenMode, SiteRules
from nextpick.config.settings import Section, Settings
from nextpick.data.arrays import Bools, Ints
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.data.features import TokenFeatures
from nextpick.data.segments import Segments
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase


@dataclass(frozen=True)
class FitContext:
    """Everything that is needed to fit one recall path: its data, time budget and output folder."""

    name: str
    """The path's name, a key of `nextpick.recall.paths.PATHS`."""
    settings: Settings
    data: Dataset
    """IDs and attributes. Its events include the held-out ones, so nothing may learn from them."""
    events: EventLog
    """The events to learn from."""
    item_features: TokenFeatures
    tie_breakers: Ints
    """[items]: the numbers that order items with equal scores."""
    validation: Mapping[SeenMode, list[HeldOutCase]]
    """The cases for early stopping and for choosing options, by seen mode."""
    is_new_event: Bools | None
    """Which of `events` the checkpoint has not learned from, or None in the first fit.

    A path is fitted twice. The first fit holds the validation events out. The second, called
    catching up, continues from the first and learns from those events too.
    """
    budget: Budget
    folder: Path
    """Where the path writes the files that serving reads."""
    checkpoint: Path
    """The file in which a network keeps its weights between the first fit and catching up."""
    segments: Segments = field(default_factory=Segments)
    """The context values that the version learns."""
    rules: SiteRules = field(default_factory=SiteRules)
    """The site's rules, which say which events are purchases."""

    def path_settings(self, settings_type: type[Section]) -> Section:
        """Return this path's section of the config, given the `settings_type` that it declares."""
        return self.settings.path_settings(self.name, settings_type)
