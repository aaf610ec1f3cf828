"""A made-up news site, on which articles appear all day and fade within hours.

An article appears every 20 minutes. A reader has a few visits, and in each reads some fresh
articles, often going on to the next one in the same section.
"""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock

from nextpick.config.settings import Settings
from nextpick.data.events import HOUR, SECOND, now_micros
from nextpick.kernels.vote_window import item_statistics
from nextpick.runtime.events import add_events
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.records import NewEvent
from nextpick.storage.factory import open_store
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.processes import nextpick_json
from tests.support.views import Site

ARTICLE_SECONDS = 1200
ARTICLES = 216
LOG_SECONDS = ARTICLES * ARTICLE_SECONDS
HALF_LIFE_IN_ARTICLES = 5
SECTIONS = 3
VISIT_SECONDS = 70
READERS = 2500


def article(number):
    return f"n{number}"


def events(start, end, seed=0):
    """(user, item, seconds since the log began), in order of time and without repeats."""
    rng = np.random.default_rng(seed)
    times = {}
    for moment in range(start, end, VISIT_SECONDS):
        reader = f"r{rng.integers(READERS)}"
        newest = moment // ARTICLE_SECONDS
        number = None
        for step in range(rng.integers(2, 8)):
            if number is not None and rng.random() < 0.5:
                number -= SECTIONS
            else:
                number = newest - int(rng.exponential(HALF_LIFE_IN_ARTICLES / np.log(2)))
            if number >= 0:
                times.setdefault((reader, article(number)), moment + 9 * step)
    return [(reader, item, moment) for (reader, item), moment in times.items()]


@pytest.fixture(scope="session")
def trained_news(tmp_path_factory):
    """The registry, which tests only read, what `train` printed, and when the log began."""
    run = tmp_path_factory.getbasetemp()
    beside = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "trained"
    home = Path(f"{os.environ.get('TRAINED_HOME', beside)}-news")
    with FileLock(f"{home}.lock"):
        if not (printed := home / "printed.json").exists():
            # The log ends early enough for a test's events to be in the past too.
            start = (now_micros() - 12 * HOUR) // SECOND - LOG_SECONDS
            rows = [(user, item, start + time) for user, item, time in events(0, LOG_SECONDS)]
            export = tmp_path_factory.mktemp("news") / "events.csv"
            shop.write_csv(export, ["user", "item", "timestamp"], rows)
            result = nextpick_json("train", export, "--home", home, "--steps", 10)
            printed.write_text(json.dumps({"printed": result, "start": start * SECOND}))
    return SimpleNamespace(registry=home / "models", **json.loads(printed.read_text()))


@pytest.fixture
def open_news(tmp_path, trained_news):
    """Workers that share a store and a clock, which starts at the end of the log."""
    end = trained_news.start + LOG_SECONDS * SECOND
    clock = SimpleNamespace(start=trained_news.start, now=end)
    defaults = {"home": tmp_path, "registry": str(trained_news.registry)}
    with ExitStack() as stack:
        yield lambda **settings: NewsSite(stack, clock, **defaults | settings)


class NewsSite(Site):
    def __init__(self, stack, clock, **settings):
        self.clock = clock
        self.settings = Settings(**settings)
        self.store = stack.enter_context(closing(open_store(self.settings)))
        self.runtime = Runtime(self.settings, self.store, clock=lambda: clock.now)

    def take(self, user, *items):
        """Store a visit, a second for each item, without a sync."""
        for item in items:
            self.clock.now += SECOND
            run_one(add_events(self.runtime, [NewEvent(user=user, item=item)]))

    def play(self, hours):
        """Go on with the site's usual traffic, and return the articles that appeared."""
        start = (self.clock.now - self.clock.start) // SECOND
        end = start + int(hours * 3600)
        numbers = range(-(-start // ARTICLE_SECONDS), -(-end // ARTICLE_SECONDS))
        fresh = [article(number) for number in numbers]
        self.put(*({"id": item} for item in fresh))
        for user, item, time in events(start, end, seed=1):
            self.clock.now = self.clock.start + time * SECOND
            self.take(user, item)
        self.runtime.sync()
        return fresh

    def statistics(self):
        """The people, and each item's voters and counts, which `pytest.approx` can compare."""
        state = self.runtime.state
        window = state.vote_window
        rows = np.arange(len(state.catalogue), dtype=np.int32)[None]
        counts, voters, _ = item_statistics(window.tables, rows, np.array([self.clock.now]))
        found = {("people", index): n for index, n in enumerate(window.people(self.clock.now))}
        for row in np.flatnonzero(voters[0]).tolist():
            values = [voters[0, row], *counts[:, 0, row]]
            found |= {(state.catalogue.ids.id(row), index): n for index, n in enumerate(values)}
        return found
