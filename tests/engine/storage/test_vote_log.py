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


def test_votes_can_be_read_backwards_from_the_latest(store):
    assert store.votes.latest_position() == 0
    store.votes.add([Vote(9, "earlier", NOW)])
    start = store.votes.latest_position()
    store.votes.add(MANY)
    end = store.votes.latest_position()
    store.votes.add([Vote(9, "later", NOW)])
    last = store.votes.read_last_page(start, end)
    first = store.votes.read_last_page(start, last.position)
    assert (first.votes, last.votes) == (MANY[:5], MANY[5:])
    assert store.votes.read_last_page(start, first.position) == ([], start)


def test_a_vote_keeps_its_context_until_a_later_one_replaces_it(store):
    ann, cat = map(stable_hash, ["ann", "cat"])
    first = Vote(ann, "a", NOW, context=(("country", 'd"é,]'), ("device", "phone")))
    store.votes.add([first])
    store.votes.add([first._replace(context=())])
    assert read_all(store)[0] == [first]
    later = Vote(ann, "a", NOW + 1, context=(("country", "fr"),))
    store.votes.add([later])
    store.merge_or_erase_user("ann", "cat")
    assert read_all(store)[0] == [later._replace(user=cat)]


def test_a_retraction_replaces_a_vote_that_is_no_later_and_is_not_counted(store):
    def voters():
        return {count.item: count.voters for count in store.votes.counts()}

    vote = Vote(1, "a", NOW)
    retractions = [Vote(1, "a", NOW, is_retraction=True), Vote(1, "b", NOW, is_retraction=True)]
    store.votes.add([vote, Vote(2, "a", NOW)])
    for votes in (retractions, retractions, [vote]):
        store.votes.add(votes)
        assert read_all(store)[0] == [Vote(2, "a", NOW), *retractions]
        assert voters() == {"a": 1}
    store.votes.add([vote._replace(time=NOW + 1)])
    store.votes.remove(retractions)
    assert voters() == {"a": 2}


def test_a_copy_has_the_same_latest_votes(store, tmp_path):
    with closing(open_store(Settings(store=f"sqlite:///{tmp_path}/old.sqlite"))) as old:
        old.votes.add(MANY)
        migrate_store(old, store)
    assert read_all(store)[0] == MANY
