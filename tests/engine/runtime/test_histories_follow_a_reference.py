"""Random writes, merges, erasures, trainings and rollbacks, against a dictionary of lists."""

import gc
import random
from contextlib import ExitStack

import pytest

from nextpick.data.events import NO_TIME, now_micros, to_iso
from nextpick.errors import InputError
from nextpick.recommender.history import build_user_history
from nextpick.registry.archive import EventArchive
from nextpick.runtime.users import erase_user, merge_users, read_user
from tests.support import shop
from tests.support.views import Site

pytestmark = pytest.mark.slow

USERS = ["ann", "bob", "cat", "dan"]
ITEMS = ["a", "b", "c", "unlisted"]
STEPS = 70


class World:
    """The shop's own export keeps every row that it was given, under the ID that it had then."""

    def __init__(self, stack, folder, store_url, train, seed):
        self.rng = random.Random(seed)
        self.folder = folder
        self._train = train
        self._stack = stack
        self.settings = {"home": folder, "store": store_url, "keep_versions": 1 + seed % 3}
        self.id_col = "event" if seed % 2 else None
        self.histories = {user: [] for user in USERS}
        self.exported = []
        self.sent = []
        self.count = 0
        for user in USERS:
            # Only the export has it, so it must be too old to be taken for a live event.
            first = self._new_event(user)
            first["time"] = "2002-01-01T00:00:00Z"
            self.exported.append(first)
        items = shop.write_csv(
            folder / "items.csv", ["item", "tag"], [(i, "x") for i in ITEMS[:-1]]
        )
        self.train_on_files(items=items)
        self.sites = [Site(stack, **self.settings) for _ in range(2)]

    @property
    def site(self):
        return self.rng.choice(self.sites)

    def _new_event(self, user):
        """Often a twin of the user's last, in all but its ID."""
        self.count += 1
        event = {
            "item": self.rng.choice(ITEMS),
            "time": to_iso(now_micros()),
            "type": self.rng.choice(["view", "buy"]),
        }
        last = self.exported[-1] if self.exported else None
        if last and last is self._fresh and last["user"] == user:
            event = last
        event = event | {"user": user, "id": f"e{self.count}"}
        self.histories[user].append(event)
        return event

    _fresh = None

    def send(self):
        event = self._new_event(self.rng.choice(USERS))
        assert self.site.send(event).accepted == 1
        self.sent.append(event)
        if self.rng.random() < 0.6:
            self.exported.append(event)
            self._fresh = event

    def send_late(self):
        event = self._new_event(self.rng.choice(USERS))
        event["time"] = f"2001-01-01T00:{self.count // 60:02}:{self.count % 60:02}Z"
        self.site.send(event)

    def send_again(self):
        if self.sent:
            event = self.rng.choice(self.sent)
            for user, events in self.histories.items():
                if any(known is event for known in events):
                    assert self.site.send(event | {"user": user}).duplicates == 1

    def merge(self):
        visitor, into = self.rng.sample(USERS, 2)
        merge_users(self.site.runtime, visitor, into)
        self.histories[into] += self.histories[visitor]
        self.histories[visitor] = []
        self._fresh = None

    def erase(self):
        user = self.rng.choice(USERS)
        erase_user(self.site.runtime, user)
        gone = self.histories[user]
        self.histories[user] = []
        self._fresh = None
        archived = EventArchive(self.site.runtime.registry.backend).iter_events_by_user()
        assert not {event["id"] for event in gone} & {
            e.id for _, events in archived for e in events
        }

    def train_on_files(self, **more):
        rows = [
            [event[key] for key in ("user", "item", "time", "type", "id")]
            for event in self.exported
        ]
        header = ["user", "item", "time", "event_type", "event"]
        file = shop.write_csv(self.folder / "events.csv", header, rows)
        self._train(file, id_col=self.id_col, **self.settings, **more)

    def train(self):
        self._train(promote=self.rng.random() < 0.8, **self.settings)

    def roll_back(self):
        try:
            self.site.runtime.registry.rollback()
        except InputError:
            self.site.runtime.registry.promote(
                self.rng.choice(self.site.runtime.registry.version_names())
            )

    def restart(self):
        self.sites[0] = Site(self._stack, **self.settings)

    def check(self):
        for site in self.sites:
            site.runtime.reload_if_changed()
            site.runtime.sync()
            for user, events in self.histories.items():
                (live,) = site.runtime._store_sync.history_reader([(site.runtime.state, user)])
                history = build_user_history(site.runtime.state, user, live).context
                times = history.times.tolist()
                served = zip(
                    map(to_iso, times),
                    site.runtime.state.catalogue.ids.ids(history.items),
                    strict=True,
                )
                assert NO_TIME not in times
                assert times == sorted(times)
                assert sorted(served) == sorted((event["time"], event["item"]) for event in events)
        user = self.rng.choice(USERS)
        record = read_user(self.site.runtime, user)
        events = self.histories[user]
        assert (record is None) == (not events)
        returned = (
            [(event.time, event.item, event.type) for event in record.events] if record else []
        )
        assert sorted(returned) == sorted(
            (event["time"], event["item"], event["type"]) for event in events
        )


# These seeds keep one, two and three versions, and export with and without event IDs.
@pytest.mark.parametrize(
    ("store_url", "seed"),
    [("sqlite", 0), ("sqlite", 1), ("redis", 2)],
    indirect=["store_url"],
)
def test_each_user_s_history_always_equals_the_reference(tmp_path, store_url, quick_train, seed):
    with ExitStack() as stack:
        world = World(stack, tmp_path, store_url, quick_train, seed)
        steps = [world.send] * 8 + [world.merge, world.train, world.train_on_files] * 2
        steps += [world.send_late, world.send_again, world.erase, world.roll_back, world.restart]
        for _ in range(STEPS):
            world.rng.choice(steps)()
            world.check()
        gc.collect()  # A worker that was restarted holds its version until then.
        for _ in range(world.settings["keep_versions"] + 1):
            quick_train(**world.settings)
            world.check()
        assert not any(world.site.store.all_events())
