"""The recall paths. Each is fitted by the module of its name in `nextpick_training.paths`."""

from nextpick.paths.base import RecallPath
from nextpick.paths.content import Content
from nextpick.paths.eges import Eges
from nextpick.paths.ibcf import Ibcf
from nextpick.paths.mf import Mf
from nextpick.paths.popular import Popular
from nextpick.paths.repeat import Repeat
from nextpick.paths.sasrec import Sasrec
from nextpick.paths.transitions import Transitions
from nextpick.paths.trending import Trending
from nextpick.paths.two_tower import TwoTower

PATHS: dict[str, type[RecallPath]] = {
    "popular": Popular,
    "trending": Trending,
    "ibcf": Ibcf,
    "transitions": Transitions,
    "content": Content,
    "repeat": Repeat,
    "mf": Mf,
    "eges": Eges,
    "two_tower": TwoTower,
    "sasrec": Sasrec,
}
"""In the order of training: time that one path leaves unused goes to those after it."""

FALLBACK, TRENDING = "popular", "trending"
IMPERSONAL = frozenset({FALLBACK, TRENDING, "listed"})
"""Where an item can come from when nothing is known of the user."""
