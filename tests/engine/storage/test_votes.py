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
    counts = [each for each in store.votes.counts() if each.voters]
    totals = {each.item: each.total * 0.5 ** ((NOW - each.time) / HOUR) for each in counts}
    return totals, {each.item: each.voters for each in counts}


def test_counts_always_equal_those_of_each_user_s_latest_votes(store):
    rng, latest = random.Random(0), {}
    for _ in range(150):
        user, heir = rng.sample(USERS, 2)
        if rng.random() < 0.85:
            cast = [(rng.choice(ITEMS), NOW - rng.randrange(5 * HOUR)) for _ in range(3)]
            store.votes.add([Vote(stable_hash(user), item, time) for item, time in cast])
            heir = user
        else:
            heir = rng.choice([heir, None])
            store.move_user(user, heir)
            cast = [(item, latest.pop((user, item))) for item in ITEMS if (user, item) in latest]
        for item, time in cast if heir else ():
            latest[heir, item] = max(time, latest.get((heir, item), time))

        times = {item: [t for (_, i), t in latest.items() if i == item] for _, item in latest}
        totals, voters = counts_now(store)
        assert voters == {item: len(own) for item, own in times.items()}
        assert totals == pytest.approx(
            {item: sum(0.5 ** ((NOW - time) / HOUR) for time in own) for item, own in times.items()}
        )
    held = {vote for batch in store.votes.iter_batches() for vote in batch}
    assert held == {Vote(stable_hash(user), item, time) for (user, item), time in latest.items()}


def test_only_changed_counts_are_read_again_even_after_empty_ones_have_gone(store):
    many = [Vote(1, f"item {n}", NOW) for n in range(VOTE_BATCH_SIZE + 1)]
    store.votes.add(many)
    assert sorted(store.votes.get_by_user(1)) == sorted(many)
    assert len(store.votes.counts()) == len(many)
    store.votes.remove(many[1:])
    end = store.votes.counts()[-1].position
    store.votes.drop_empty_counts()
    store.votes.add([many[0], Vote(2, "new", -5)])
    assert [each.item for each in store.votes.counts()] == ["item 0", "new"]
    assert [each[1:] for each in store.votes.counts(end)] == [("new", 1, -5, 1)]


def test_redating_gives_back_what_a_vote_from_the_future_had_faded(store):
    store.votes.add([Vote(1, "a", NOW - HOUR), Vote(2, "a", NOW + 30 * DAY), Vote(2, "b", NOW)])
    store.votes.clamp_future_votes({"a"}, NOW)
    assert counts_now(store) == ({"a": 1.5, "b": 1}, {"a": 2, "b": 1})
