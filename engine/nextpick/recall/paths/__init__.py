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
"""The paths in the order of training. Time that one leaves unused goes to those after it."""

PATHS: dict[str, type[RecallPath]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))
    for name in NAMES
}
"""Each path's class, found by its name: the module `two_tower` has the class `TwoTower`."""

FALLBACK_PATH = "popular"
TRENDING_PATH = "trending"
FIXED_LIST_SOURCE = "listed"
"""Shown in place of a path's name for an item from a scenario's list of fallback items."""

NON_PERSONAL_PATHS = frozenset({FALLBACK_PATH, TRENDING_PATH, FIXED_LIST_SOURCE})
"""The sources that an item can come from when nothing is known about the user."""
