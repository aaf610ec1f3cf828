"""Views and live engines in the test's own process."""

from contextlib import closing

import numpy as np

from nextpick.answering.past import build_past
from nextpick.answering.query import ExplainQuery, Query
from nextpick.answering.steps import completed
from nextpick.answering.view import View
from nextpick.config import Settings
from nextpick.data.events import now_micros
from nextpick.live.bodies import ItemEdit, NewEvent
from nextpick.live.events import add_events
from nextpick.live.items import edit_items, read_item
from nextpick.live.live import Live
from nextpick.rules import Rules
from nextpick.stores.opening import open_store
from nextpick.users.live_part import LivePart
from nextpick.versions.origin import Origin
from nextpick.versions.version import Version


def view_of(data, **settings):
    """Of a version that has a snapshot and no paths."""
    version = Version("test", data, np.arange(len(data.items)), {}, {}, Rules(), Origin(), {})
    return View.of(version, Settings(**settings))


def past_of(view, events, recent=(), now=0):
    """Of the user "u", given their live events."""
    return build_past(view, "u", LivePart.of(view, "u", events), recent, now)


class Site:
    """A worker in this process, with a clock that the test moves."""

    def __init__(self, stack, **settings):
        self.settings, self.now = Settings(**settings), now_micros()
        self.store = stack.enter_context(closing(open_store(self.settings)))
        self.live = Live(self.settings, self.store, clock=lambda: self.now)

    def send(self, *sent):
        receipt = completed(add_events(self.live, [NewEvent(**each) for each in sent]))
        self.live.sync()
        return receipt

    def put(self, *items):
        edit_items(self.live, [ItemEdit(**each) for each in items], replace=True)

    def patch(self, *items):
        edit_items(self.live, [ItemEdit(**each) for each in items], replace=False)

    def item(self, item):
        return read_item(self.live, item)

    def recommend(self, **query):
        return completed(self.live.recommender.recommend(Query(**query)))

    def ids(self, **query):
        return ids_in(self.recommend(**query))

    def stage(self, item, **query):
        return completed(self.live.recommender.explain(ExplainQuery(item=item, **query))).stage


def ids_in(answer):
    return [item.id for item in answer.items]
