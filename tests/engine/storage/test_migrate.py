"""Copying one store to another keeps everything, or says why it could not."""

import random
from contextlib import closing

import pytest

from nextpick.config.settings import Settings
from nextpick.errors import NextpickError, StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE, Event, FeedEntry
from nextpick.storage.factory import open_store
from nextpick.storage.migrate import migrate_store
from nextpick.storage.votes import Vote
from tests.support.commands import invoke, invoke_json
from tests.support.processes import Service, wait_until

USERS = ["a", "b", "c", "d {e}\0é"]


def opened(url):
    return closing(open_store(Settings(store=url)))


def sqlite(folder, name):
    return opened(f"sqlite:///{folder}/{name}.sqlite")


def write_at_random(store, seed):
    """Make random writes, with so few IDs and times that merges bring equal ones together."""
    rng = random.Random(seed)
    for _ in range(300):
        user, other = rng.sample(USERS, 2)
        chance = rng.random()
        if chance < 0.85:
            event = Event(user, str(rng.randrange(9)), rng.choice("xyz"), rng.randrange(3))
            store.add_events([event._replace(value=rng.choice([None, 0.1, 2.0]))])
        elif chance < 0.9:
            store.set_attributes({user: rng.choice([{}, {"age": rng.randrange(99)}])})
        else:
            store.merge_or_erase_user(user, other if chance < 0.99 else None)


def contents(store):
    users = [store.read_user(user) for user in [*USERS, "many", "target"]]
    counts = {count.item: count[2:] for count in store.votes.counts()}
    return users, store.all_users(), list(store.read_feed()), counts


def test_a_store_goes_there_and_back_unchanged_and_stays_usable(tmp_path, any_store_url):
    with sqlite(tmp_path, "a") as first, opened(any_store_url) as there:
        write_at_random(first, seed=0)
        first.add_events([Event("many", str(n), "x", n % 7) for n in range(STORE_BATCH_SIZE + 1)])
        first.add_events([Event("target", "1", "x", 0), Event("visitor", "1", "y", 0)])
        first.merge_or_erase_user("visitor", "target")
        first.write_feed_entries(
            [FeedEntry(0, f"item:{n}", "{}") for n in range(STORE_BATCH_SIZE + 1)]
        )
        first.votes.add([Vote(1, "x", 10), Vote(2, "x", 10), Vote(-1, "y", 20)])
        migrate_store(first, there)
        with sqlite(tmp_path, "b") as back:
            migrate_store(there, back)
            assert contents(first) == contents(there) == contents(back)
            assert [event.item for event in back.read_user("target").events] == ["x", "y"]
            for store in (there, back):
                assert store.add_events([Event("many", "0", "x", 0)]) == []
                store.remove_events([Event("target", "1", "y", 0)])
                store.merge_or_erase_user("target", "many")
                assert len(store.read_user("many").events) == STORE_BATCH_SIZE + 1
                assert list(store.read_feed())[:-1] == list(first.read_feed())


def test_a_write_during_the_copy_is_noticed(tmp_path, monkeypatch):
    with sqlite(tmp_path, "old") as old, sqlite(tmp_path, "new") as new:
        old.add_events([Event("u", "1", "x", 0)])
        old.votes.add([Vote(1, "x", 0)])
        monkeypatch.setattr(new.votes, "add", lambda *_: old.add_events([Event("u", "2", "x", 0)]))
        with pytest.raises(NextpickError, match="changed meanwhile"):
            migrate_store(old, new)


def test_a_target_that_fills_up_says_what_to_do(tmp_path, redis_server):
    with sqlite(tmp_path, "old") as old, opened(redis_server.url) as new:
        write_at_random(old, seed=1)
        redis_server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailableError, match="keep using the old store"):
            migrate_store(old, new)


def test_trending_counts_are_not_added_to_those_of_another_copy(tmp_path):
    with sqlite(tmp_path, "old") as old, sqlite(tmp_path, "new") as new:
        old.votes.add([Vote(1, "x", 0), Vote(2, "x", 0)])
        migrate_store(old, new)
        with pytest.raises(NextpickError, match="is in use"):
            migrate_store(old, new)
        assert [count.total for count in new.votes.counts()] == [2.0]


@pytest.mark.parametrize("url", ["", "new.sqlite"])
def test_a_bad_target_is_put_down_to_its_own_flag(tmp_path, url):
    message = invoke("copy-store", "--home", tmp_path, "--to", url, status=2).stderr
    assert "--to" in message
    assert "--store" not in message


@pytest.mark.slow
def test_a_site_moves_to_a_cluster_and_gives_the_same_lists(home, cluster_url):
    def lists(service):
        return {user: service.ids(user=user) for user in ("u1", "u2", "u3", "visitor")}

    command = ("copy-store", "--home", home, "--to", cluster_url)
    assert "nothing to copy" in invoke(*command, status=2).stderr
    with Service("--home", home) as service:
        untouched = lists(service)
        http = service.http
        http.post("/events", json={"user": "visitor", "item": "a4-4"}).raise_for_status()
        http.post("/users/merge", json={"from": "visitor", "into": "u1"}).raise_for_status()
        http.delete("/users", params={"user": "u2"}).raise_for_status()
        http.patch("/items", json={"id": untouched["u3"][0], "hidden": True}).raise_for_status()
        wait_until(lambda: service.ids(paths="trending"))
        before = lists(service)
    assert all(before[user] != untouched[user] for user in ("u1", "u2", "u3"))
    assert invoke_json(*command) == {"events": 1, "users": 1, "changes": 3}
    assert "keeps its live events in" in invoke(*command, status=2).stderr
    (home / "store.json").unlink()
    assert "is in use" in invoke(*command, status=2).stderr
    with Service("--home", home, "--store", cluster_url) as service:
        assert lists(service) == before
