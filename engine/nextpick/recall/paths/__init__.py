"""The recall paths. Each is fitted by the module of its name in `nextpick_training.models`."""

from importlib import import_module

from nextpick.recall.base import RecallPath

NAMES = (
    "popular",
    "trending",
    "ibcf",
    "transitions",
    "content",
    "repeat",
    "mf",
    "eges",
    "two_tower",
    "sasrec",
)
"""In the order of training: time that one path leaves unused goes to those after it."""

PATHS: dict[str, type[RecallPath]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))
    for name in NAMES
}
"""The module `two_tower` has the class `TwoTower`."""

FALLBACK_PATH, TRENDING_PATH = "popular", "trending"
NON_PERSONAL_PATHS = frozenset({FALLBACK_PATH, TRENDING_PATH, "listed"})
"""Where an item can come from when nothing is known of the user."""
