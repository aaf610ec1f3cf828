"""The contract of every store's log of votes, from which workers fill their windows."""

from contextlib import closing

import pytest

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, HOUR
from nextpick.data.ids import stable_hash
from nextpick.storage.factory import open_store
from nextpick.storage.migrate import migrate_store
from nextpick.storage.votes import VOTE_BATCH_SIZE, Vote

NOW = 20_000 * DAY
MANY = [Vote(-n % 7 - 3, f'é"{-n}', NOW - n % 5) for n in range(VOTE_BATCH_SIZE + 5)]


@pytest.fixture
def store(any_store_url):
    with closing(open_store(Settings(store=any_store_url))) as opened:
        yield opened


def read_all(store, position=0):
    votes = []
    while (page := store.votes.read_page(position)).votes:
        assert len(page.votes) <= VOTE_BATCH_SIZE
        votes += page.votes
        position = page.position
    assert page.position == position
    return votes, position


def test_votes_are_read_once_in_the_order_of_writing(store):
    assert read_all(store) == ([], 0)
    store.votes.add(MANY)
    votes, position = read_all(store)
    assert votes == MANY
    assert abs(position - store.votes.now()) < HOUR

    first, second, third = MANY[:3]
    later = first._replace(time=NOW + 1)
    store.votes.add([second, third._replace(time=0), later])
    assert read_all(store, position)[0] == [later]
    assert read_all(store)[0] == [*MANY[1:], later]


def test_an_erasure_leaves_the_log_and_a_merge_is_written_anew(store):
    ann, bob, cat = map(stable_hash, ["ann", "bob", "cat"])
    store.votes.add([Vote(ann, "a", NOW), Vote(bob, "b", NOW)])
    _, position = read_all(store)
    store.merge_or_erase_user("ann", "cat")
    store.merge_or_erase_user("bob", None)
    assert read_all(store)[0] == read_all(store, position)[0] == [Vote(cat, "a", NOW)]


def test_reading_can_start_at_the_latest_votes(store):
    assert store.votes.position_before_latest(3) == 0
    store.votes.add(MANY)
    for count in (0, 3, len(MANY) - 1, len(MANY), len(MANY) + 1):
        position = store.votes.position_before_latest(count)
        assert read_all(store, position)[0] == MANY[max(len(MANY) - count, 0) :]


def test_a_copy_has_the_same_latest_votes(store, tmp_path):
    with closing(open_store(Settings(store=f"sqlite:///{tmp_path}/old.sqlite"))) as old:
        old.votes.add(MANY)
        migrate_store(old, store)
    assert read_all(store)[0] == MANY
