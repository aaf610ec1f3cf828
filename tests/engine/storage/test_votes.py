"""The contract of every store's votes."""

import random
from contextlib import closing

import pytest

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, HOUR
from nextpick.data.ids import stable_hash
from nextpick.storage.factory import open_store
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote

NOW = 20_000 * DAY
USERS = ["ann", "bob", "cat"]
ITEMS = ["a", "ab", 'a"1', "a\0b", "é}:events", "7"]


@pytest.fixture
def store(any_store_url):
    settings = Settings(store=any_store_url, trending={"half_life_hours": 1})
    with closing(open_store(settings)) as opened:
        yield opened


def counts_now(store):
    counts = [count for count in store.votes.counts() if count.voters]
    totals = {count.item: count.total * 0.5 ** ((NOW - count.time) / HOUR) for count in counts}
    return totals, {count.item: count.voters for count in counts}


def test_counts_always_equal_those_of_every_user_s_latest_votes(store):
    rng = random.Random(0)
    latest = {}
    for _ in range(150):
        user, target = rng.sample(USERS, 2)
        if rng.random() < 0.85:
            cast = [(rng.choice(ITEMS), NOW - rng.randrange(5 * HOUR)) for _ in range(3)]
            store.votes.add([Vote(stable_hash(user), item, time) for item, time in cast])
            target = user
        else:
            target = rng.choice([target, None])
            store.merge_or_erase_user(user, target)
            cast = [(item, latest.pop((user, item))) for item in ITEMS if (user, item) in latest]
        if target is not None:
            for item, time in cast:
                latest[target, item] = max(time, latest.get((target, item), time))

        times_by_item = {}
        for (_, item), time in latest.items():
            times_by_item.setdefault(item, []).append(time)
        totals, voters = counts_now(store)
        assert voters == {item: len(times) for item, times in times_by_item.items()}
        assert totals == pytest.approx(
            {
                item: sum(0.5 ** ((NOW - time) / HOUR) for time in times)
                for item, times in times_by_item.items()
            }
        )
    stored = {vote for batch in store.votes.iter_batches() for vote in batch}
    assert stored == {Vote(stable_hash(user), item, time) for (user, item), time in latest.items()}


def test_only_changed_counts_are_read_again_even_after_empty_ones_have_gone(store):
    many = [Vote(1, f"item {n}", NOW) for n in range(VOTE_BATCH_SIZE + 1)]
    store.votes.add(many)
    assert sorted(store.votes.get_by_user(1)) == sorted(many)
    assert len(store.votes.counts()) == len(many)
    store.votes.remove(many[1:])
    end = store.votes.counts()[-1].position
    store.votes.drop_empty_counts()
    store.votes.add([many[0], Vote(2, "new", -5)])
    assert [count.item for count in store.votes.counts()] == ["item 0", "new"]
    assert [count[1:] for count in store.votes.counts(end)] == [("new", 1, -5, 1)]


def test_redating_gives_back_what_a_vote_from_the_future_had_decayed(store):
    store.votes.add([Vote(1, "a", NOW - HOUR), Vote(2, "a", NOW + 30 * DAY), Vote(2, "b", NOW)])
    store.votes.clamp_future_votes({"a"}, NOW)
    assert counts_now(store) == ({"a": 1.5, "b": 1}, {"a": 2, "b": 1})
