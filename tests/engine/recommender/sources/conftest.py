from contextlib import ExitStack
from itertools import count

import pytest

from nextpick.data.events import DAY, SECOND
from tests.support import shop
from tests.support.views import Site

COLUMNS = ["user", "item", "timestamp", "type", "quantity", "country"]


class Log:
    """Writes an event file whose days count back from its end, and serves a version of it."""

    def __init__(self, folder, train, stack):
        self.folder, self._train, self._stack = folder, train, stack
        self.rows = []
        self._numbers = count()

    def add(self, item, days_ago, people=1, *, user=None, type="purchase", value=1, country="uk"):
        """Add an event for each of so many new people, or one for a named user."""
        users = [user] if user else [f"p{next(self._numbers)}" for _ in range(people)]
        time = shop.START - int(days_ago * 86_400)
        self.rows += [(name, item, time, type, value, country) for name in users]

    def serve(self, items=None, without=(), **settings):
        """`items` gives each item's aisle and price. `without` names columns to leave out."""
        kept = [index for index, name in enumerate(COLUMNS) if name not in without]
        header, *rows = ([row[index] for index in kept] for row in [COLUMNS, *self.rows])
        events = shop.write_csv(self.folder / "events.csv", header, rows)
        files = {}
        if items:
            rows = [(item, *attributes) for item, attributes in items.items()]
            header = ["item", "aisle", "price"]
            files["items"] = shop.write_csv(self.folder / "items.csv", header, rows)
        self._train(events, home=self.folder / "home", **files, **settings)
        return self.open(**settings)

    def open(self, **settings):
        site = Site(self._stack, home=self.folder / "home", **settings)
        site.days_after_log = lambda days: setattr(site, "now", shop.START * SECOND + days * DAY)
        return site


@pytest.fixture
def log(tmp_path, quick_train):
    with ExitStack() as stack:
        yield Log(tmp_path, quick_train, stack)
