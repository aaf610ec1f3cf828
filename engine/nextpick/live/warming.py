"""Opening every file and compiling every kernel, so that no caller waits for either."""

from dataclasses import replace

from nextpick.answering.batch import Batch
from nextpick.answering.gate import Gate
from nextpick.answering.past import build_past
from nextpick.answering.query import Query
from nextpick.answering.recommender import Recommender
from nextpick.answering.rounds import recall
from nextpick.answering.steps import completed
from nextpick.answering.view import View
from nextpick.data.events import NO_TIME
from nextpick.paths.vectors import VectorPath
from nextpick.rules import SEEN_MODES
from nextpick.stores.base import Event
from nextpick.users.live_part import LivePart


def warm_up(view: View) -> None:
    item, users = view.catalogue.ids.id(0), view.version.data.users.ids
    user, recommender = users.id(0) if len(users) else None, Recommender(view)
    # A negative value is a dislike or a return, if values mean anything.
    types = [None, *view.meaning.rules.types]
    events = [Event("", "", item, NO_TIME, name, -1.0) for name in types]
    build_past(view, user, LivePart.of(view, "", events))
    # An index takes memory in each worker, so one that no list needs waits until it is named.
    used = {name for each in view.version.orderings.values() for name in each.paths}
    paths = [n for n, p in view.version.paths.items() if n in used or not isinstance(p, VectorPath)]
    for recent in ([], [item]):
        history = replace(build_past(view, user, recent=recent).history, attributes={})
        batch = Batch([history], [Gate.all_but(len(view.catalogue))])
        for found in recall(view, paths, batch, 1).values():
            if found.signals is not None:
                found.signals(found.rows)
        for seen in SEEN_MODES:
            query = Query(user=user, recent=recent, exclude=[item], seen=seen)
            completed(recommender.recommend(query))
    completed(recommender.recommend(Query()))
