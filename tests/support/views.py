"""Views and live engines in the test's own process."""

from collections import Counter
from contextlib import closing

import numpy as np

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.recommender.history import build_user_history
from nextpick.recommender.live_history import LiveHistory
from nextpick.recommender.state import ServingState
from nextpick.registry.layout import Watermark
from nextpick.registry.version import Version
from nextpick.runtime.events import add_events
from nextpick.runtime.items import edit_items, read_item
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import ItemEdit, NewEvent
from nextpick.schemas.requests import ExplainQuery, Query
from nextpick.storage.factory import open_store
from nextpick.util.batching import run_one
from nextpick.util.instrumentation import RequestStats, current_stats


def serving_state_of(data, **settings):
    """Of a version that has a snapshot and no paths."""
    version = Version(
        "test", data, np.arange(len(data.items)), {}, {}, SiteRules(), Watermark(), {}
    )
    return ServingState.from_version(version, Settings(**settings))


def user_history_of(state, events, recent=(), now=0):
    """Of the user "u", given their live events."""
    return build_user_history(state, "u", LiveHistory.from_events(state, "u", events), recent, now)


class Site:
    """A worker in this process, with a clock that the test moves."""

    def __init__(self, stack, **settings):
        self.settings, self.now = Settings(**settings), now_micros()
        self.store = stack.enter_context(closing(open_store(self.settings)))
        self.runtime = Runtime(self.settings, self.store, clock=lambda: self.now)

    def send(self, *sent):
        receipt = run_one(add_events(self.runtime, [NewEvent(**each) for each in sent]))
        self.runtime.sync()
        return receipt

    def put(self, *items):
        edit_items(self.runtime, [ItemEdit(**each) for each in items], replace=True)

    def patch(self, *items):
        edit_items(self.runtime, [ItemEdit(**each) for each in items], replace=False)

    def item(self, item):
        return read_item(self.runtime, item)

    def recommend(self, **query):
        return run_one(self.runtime.recommender.recommend(Query(**query)))

    def ids(self, **query):
        return ids_in(self.recommend(**query))

    def stage(self, item, **query):
        return run_one(self.runtime.recommender.explain(ExplainQuery(item=item, **query))).stage

    def pipeline(self, **query):
        """The label under which the metric counts a request."""
        (label,) = counted_pipelines(self.runtime.recommender.recommend(Query(**query)))
        return label


def counted_pipelines(request):
    """Run a request, and return the labels under which the metric has counted it."""
    stats = RequestStats()
    token = current_stats.set(stats)
    try:
        run_one(request)
    finally:
        current_stats.reset(token)
    counts = Counter(stats.counts)
    return [label for name, label in counts.elements() if name == "pipeline_requests"]


def ids_in(answer):
    return [item.id for item in answer.items]
