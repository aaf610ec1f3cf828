"""Opening every file and compiling every kernel, so that no caller waits for either."""

from dataclasses import replace

from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import SEEN_MODES
from nextpick.data.events import NO_TIME
from nextpick.recall.context import Batch
from nextpick.recall.vectors import VectorPath
from nextpick.recommender.candidates import run_recall_paths
from nextpick.recommender.history import build_user_history
from nextpick.recommender.live_history import LiveHistory
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query
from nextpick.storage.base import Event
from nextpick.util.batching import run_one


def warm_up(state: ServingState) -> None:
    item, users = state.catalogue.ids.id(0), state.version.data.users.ids
    user, recommender = users.id(0) if len(users) else None, Recommender(state)
    # A negative value is a dislike or a return, if values mean anything.
    types = [None, *state.meanings.rules.types]
    events = [Event("", "", item, NO_TIME, name, -1.0) for name in types]
    build_user_history(state, user, LiveHistory.from_events(state, "", events))
    # An index takes memory in each worker, so one that no list needs waits until it is named.
    used = {name for each in state.version.pipelines.values() for name in each.paths}
    paths = [
        n for n, p in state.version.paths.items() if n in used or not isinstance(p, VectorPath)
    ]
    for recent in ([], [item]):
        context = replace(build_user_history(state, user, recent=recent).context, attributes={})
        batch = Batch([context], [ItemMask.all_except(len(state.catalogue))])
        for found in run_recall_paths(state, paths, batch, 1).values():
            if found.signals is not None:
                found.signals(found.rows)
        for seen in SEEN_MODES:
            query = Query(user=user, recent=recent, exclude=[item], seen=seen)
            run_one(recommender.recommend(query))
    run_one(recommender.recommend(Query()))
