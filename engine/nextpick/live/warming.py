"""Opening every file and compiling every kernel, so that no caller waits for either."""

from dataclasses import replace

from nextpick.answering.gate import Gate
from nextpick.answering.past import build_past
from nextpick.answering.query import Query
from nextpick.answering.recommender import Recommender
from nextpick.answering.search import DEPTH, Search
from nextpick.answering.view import View
from nextpick.data.events import NO_TIME
from nextpick.rules import SEEN_MODES
from nextpick.stores.base import Event, LiveUser


def warm_up(view: View) -> None:
    item, users = view.catalogue.ids.id(0), view.version.data.users.ids
    user, recommender = users.id(0) if len(users) else None, Recommender(view)
    # A negative value is a dislike or a return, if values mean anything.
    types = [None, *view.meaning.rules.types]
    events = [Event("", "", item, NO_TIME, name, -1.0) for name in types]
    build_past(view, user, LiveUser(events))
    for recent in ([], [item]):
        history = replace(build_past(view, user, recent=recent).history, attributes={})
        Search(view, history).recall(view.version.paths, Gate.all_but(len(view.catalogue)), DEPTH)
        for seen in SEEN_MODES:
            recommender.recommend(Query(user=user, recent=recent, exclude=[item], seen=seen))
    recommender.recommend(Query())
