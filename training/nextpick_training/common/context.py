"""Everything that fitting one path is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nextpick.config.rules import SeenMode
from nextpick.config.settings import Settings
from nextpick.data.arrays import Bools, Ints
from nextpick.data.dataset import Dataset
from nextpick.data.events import EventLog
from nextpick.data.features import TokenFeatures
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import HeldOutCase


@dataclass(frozen=True)
class FitContext:
    name: str
    settings: Settings
    data: Dataset
    """IDs and attributes. Its events include the held-out ones, so nothing may learn from them."""
    events: EventLog
    """The events to learn from."""
    item_features: TokenFeatures
    tie_breakers: Ints
    validation: Mapping[SeenMode, list[HeldOutCase]]
    is_new_event: Bools | None
    """When catching up: which of `events` the checkpoint has not learned from."""
    budget: Budget
    folder: Path
    checkpoint: Path
