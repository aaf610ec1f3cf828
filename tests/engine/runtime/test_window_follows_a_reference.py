"""Years of events, under a changing window and retention period, against a dictionary of lists."""

import random
from contextlib import ExitStack

import pytest

from nextpick.cli.expire import expire_events
from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, HOUR, now_micros, to_iso
from nextpick.errors import InputError
from nextpick.recommender.history import build_user_history
from nextpick.registry import feed_copy
from nextpick.registry.archive import EventArchive
from nextpick.registry.earlier_events import EarlierEvents
from nextpick.registry.layout import VersionLayout
from nextpick.runtime.users import erase_user, merge_users, read_user
from nextpick.users import identity
from tests.support import shop
from tests.support.views import Site

pytestmark = pytest.mark.slow

USERS = ["ann", "bob", "cat", "dan", "eve"]
ITEMS = [f"item{number}" for number in range(12)]
TYPES = ["view", "view", "purchase", "purchase", "refund", "dislike"]
STEPS = 40


def summarise(events):
    return sorted((event["time"], event["item"], event["type"]) for event in events)


class World:
    """Windows and retention periods are whole hundreds of days, and ages lie halfway between."""

    def __init__(self, stack, folder, store_url, train, seed):
        self.rng = random.Random(seed)
        self.now = now_micros()
        self._stack = stack
        self._train = train
        self.settings = {"home": folder, "store": store_url, "keep_versions": 1 + seed % 3}
        self.id_col = "event" if seed % 2 else None
        self.histories = {user: [] for user in USERS}
        self.changed_users = set()
        self.count = 0
        exported = [self._new_event(user, is_exported=True) for user in USERS * 3]
        self.unsent = exported.copy()
        rows = [[each[key] for key in ("user", "item", "time", "type", "id")] for each in exported]
        header = ["user", "item", "time", "event_type", "event"]
        self.export = shop.write_csv(folder / "events.csv", header, rows)
        items = shop.write_csv(folder / "items.csv", ["item", "tag"], [(i, "x") for i in ITEMS])
        train(self.export, items=items, id_col=self.id_col, **self.settings)
        self.site = Site(stack, **self.settings)
        self.registry = self.site.runtime.registry

    def _new_event(self, user, is_exported=False):
        self.count += 1
        age = self.rng.randrange(50, 1000, 100)
        event = {
            "user": user,
            "id": f"e{self.count}",
            "item": self.rng.choice(ITEMS),
            "time": to_iso(self.now - age * DAY + self.count * HOUR),
            "type": self.rng.choice(TYPES),
            "age": age,
            "is_exported": is_exported,
        }
        self.histories[user].append(event)
        return event

    def _post(self, event):
        self.site.send({key: event[key] for key in ("user", "id", "item", "time", "type")})

    def send(self):
        for _ in range(3):
            self._post(self._new_event(self.rng.choice(USERS)))

    def send_exported(self):
        if self.unsent:
            event = self.unsent.pop(self.rng.randrange(len(self.unsent)))
            if event["user"] not in self.changed_users:
                self._post(event)

    def merge(self):
        visitor, into = self.rng.sample(USERS, 2)
        merge_users(self.site.runtime, visitor, into)
        self.histories[into] += self.histories[visitor]
        self.histories[visitor] = []
        self.changed_users.add(visitor)

    def erase(self):
        user = self.rng.choice(USERS)
        erase_user(self.site.runtime, user)
        self.histories[user] = []
        self.changed_users.add(user)
        assert self._archived_ids() <= {event["id"] for event in self._all_events()}

    def train(self, *files, **more):
        days = self.rng.randrange(100, 1100, 100)
        window = {"event_window_days": days, "event_window_min_events": 1}
        is_promoted = self.rng.random() < 0.8
        result = self._train(*files, promote=is_promoted, **window, **self.settings, **more)
        layout = VersionLayout(self.registry.verified_folder(result["version"]))
        data = Dataset.load(layout.data)
        start = to_iso(max(self.registry.watermark(result["version"]).window_start, 0))
        assert start <= to_iso(now_micros() - days * DAY)
        for user, events in self.histories.items():
            times = data.events.times[data.events.user_slice(data.users.ids.row(user))]
            expected = [e["time"] for e in events if e["is_exported"] or e["time"] >= start]
            assert sorted(map(to_iso, times)) == sorted(expected)
        self._check_that_versions_hold_nothing_else()

    def train_on_files(self):
        self.train(self.export, id_col=self.id_col)

    def expire(self):
        days = self.rng.randrange(600, 1000, 100)
        for events in self.histories.values():
            events[:] = [event for event in events if event["is_exported"] or event["age"] < days]
        if self.rng.random() < 0.5:
            expire_events(Settings(event_retention_days=days, **self.settings))
        else:
            self._train(event_retention_days=days, **self.settings)
        young = {event["id"] for event in self._all_events() if event["age"] < days}
        stored = {event.id for events in self.site.store.all_events() for event in events}
        assert self._archived_ids() | stored <= young
        self._check_that_versions_hold_nothing_else()

    def roll_back(self):
        try:
            self.registry.rollback()
        except InputError:
            self.registry.promote(self.rng.choice(self.registry.version_names()))

    def restart(self):
        self.site = Site(self._stack, **self.settings)

    def _all_events(self):
        return [event for events in self.histories.values() for event in events]

    def _archived_ids(self):
        by_user = EventArchive(self.registry.backend).iter_events_by_user()
        return {event.id for _, events in by_user for event in events}

    def _check_that_versions_hold_nothing_else(self):
        times = {event["time"] for event in self._all_events()}
        for name in self.registry.version_names():
            layout = VersionLayout(self.registry.verified_folder(name))
            for holder in (Dataset.load(layout.data), EarlierEvents.load(layout.earlier_events)):
                assert set(map(to_iso, holder.events.times)) <= times

    def check(self):
        runtime = self.site.runtime
        runtime.reload_if_changed()
        runtime.sync()
        ids = runtime.state.catalogue.ids
        for user, events in self.histories.items():
            (live,) = runtime._store_sync.history_reader([(runtime.state, user)])
            history = build_user_history(runtime.state, user, live)
            lasting = {event["item"] for event in events if event["type"] != "view"}
            assert lasting <= set(ids.ids(history.seen)) <= {event["item"] for event in events}
            verdicts = [each for each in summarise(events) if each[2] in ("purchase", "dislike")]
            last_verdicts = {item: name for _, item, name in verdicts}
            disliked = {item for item, name in last_verdicts.items() if name == "dislike"}
            assert set(ids.ids(history.disliked)) == disliked
        user = self.rng.choice(USERS)
        record = read_user(runtime, user)
        returned = [event.model_dump() for event in record.events] if record else []
        assert summarise(returned) == summarise(self.histories[user])


@pytest.mark.parametrize(
    ("store_url", "seed"), [("sqlite", 1), ("redis", 2)], indirect=["store_url"]
)
def test_no_event_is_lost_kept_or_repeated(tmp_path, store_url, quick_train, monkeypatch, seed):
    monkeypatch.setattr(identity, "MAX_RECENT_CHANGES", 1)
    monkeypatch.setattr(feed_copy, "SEGMENT_LENGTH", 2)
    with ExitStack() as stack:
        world = World(stack, tmp_path, store_url, quick_train, seed)
        steps = [world.send] * 5 + [world.send_exported, world.merge, world.train] * 3
        steps += [world.train_on_files] * 2
        steps += [world.erase, world.expire, world.roll_back, world.restart]
        for _ in range(STEPS):
            world.rng.choice(steps)()
            world.check()
