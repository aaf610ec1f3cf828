"""The recall paths. Each is fitted by the module of its name in `nextpick_training.models`."""

from nextpick.config.rules import SITE_SOURCES
from nextpick.recall.base import RecallPath
from nextpick.recall.paths.alike import Alike
from nextpick.recall.paths.compared import Compared
from nextpick.recall.paths.content import Content
from nextpick.recall.paths.eges import Eges
from nextpick.recall.paths.follows import Follows
from nextpick.recall.paths.ibcf import Ibcf
from nextpick.recall.paths.mf import Mf
from nextpick.recall.paths.peers import Peers
from nextpick.recall.paths.popular import Popular
from nextpick.recall.paths.repeat import Repeat
from nextpick.recall.paths.rising import Rising
from nextpick.recall.paths.sasrec import Sasrec
from nextpick.recall.paths.segment import Segment
from nextpick.recall.paths.sessions import Sessions
from nextpick.recall.paths.together import Together
from nextpick.recall.paths.transitions import Transitions
from nextpick.recall.paths.trending import Trending
from nextpick.recall.paths.two_tower import TwoTower

PATH_CLASSES: tuple[type[RecallPath], ...] = (
    Popular,
    Trending,
    Rising,
    Follows,
    Sessions,
    Peers,
    Segment,
    Together,
    Compared,
    Ibcf,
    Transitions,
    Content,
    Alike,
    Repeat,
    Mf,
    Eges,
    TwoTower,
    Sasrec,
)
"""The paths in the order of training. Time that one leaves unused goes to those after it."""

PATHS = {path.name: path for path in PATH_CLASSES}

FALLBACK_PATH = Popular.name
"""The last fallback of every list, and the baseline in reports. It ranks the whole catalogue."""

FIXED_LIST_SOURCE = "listed"
"""Shown in place of a path's name for an item from a scenario's list of fallback items."""

EXPLORATION_SOURCE = "explore"
"""Shown in place of a path's name, and as its rule, for a new item that is on trial."""

NON_PERSONAL_PATHS = frozenset(
    [
        FIXED_LIST_SOURCE,
        EXPLORATION_SOURCE,
        *SITE_SOURCES,
        *(path.name for path in PATH_CLASSES if not path.is_personal),
    ]
)
"""The sources that an item can come from when nothing is known about the user."""
