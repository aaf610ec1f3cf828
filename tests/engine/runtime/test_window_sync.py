"""Every worker's live statistics follow the store, whatever happens to the worker or the store."""

import shutil
import threading
from contextlib import closing

import apsw
import pytest

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, HOUR
from nextpick.data.ids import stable_hash
from nextpick.registry.registry import Registry
from nextpick.runtime import window_sync
from nextpick.runtime.events import add_events
from nextpick.runtime.users import erase_user, merge_users
from nextpick.schemas.records import NewEvent
from nextpick.schemas.requests import Query
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.storage.factory import open_store
from nextpick.storage.migrate import migrate_store
from nextpick.util.batching import run_one
from tests.support import news
from tests.support.load import publish_copy
from tests.support.processes import nextpick_json
from tests.support.views import ids_in

LATEST = news.article(news.ARTICLES - 1)
READERS = ["ann", "bob", "cat"]


def same(statistics):
    return pytest.approx(statistics, rel=1e-3, abs=1e-3)


def following(site, item):
    return site.ids(recent=[item], paths=["follows"])


def read_two_new_articles(site, readers=READERS):
    site.put({"id": "morning"}, {"id": "noon"})
    for reader in readers:
        site.take(reader, "morning", "noon")


@pytest.fixture
def own_registry(tmp_path, trained_news):
    shutil.copytree(trained_news.registry, tmp_path / "models")
    return Registry.from_settings(Settings(home=tmp_path))


def test_the_statistics_start_from_the_training_log(open_news):
    site = open_news()
    log = news.events(0, news.LOG_SECONDS)
    ages = [news.LOG_SECONDS - time for _, item, time in log if item == "n210"]
    statistics = site.statistics()
    assert statistics["n210", 0] == len(ages)
    assert statistics["n210", 3] == pytest.approx(
        sum(0.5 ** (age / 7200) for age in ages), rel=0.01
    )
    assert following(site, "n210")[0] == "n207"


def test_a_new_article_has_neighbours_at_once_and_elsewhere_after_a_sync(open_news, store_url):
    site, other = open_news(store=store_url), open_news(store=store_url)
    read_two_new_articles(site)
    assert following(site, "morning") == ["noon"]
    assert site.ids(recent=["morning"], paths=["sessions"]) == ["noon"]
    assert following(other, "morning") == []
    site.runtime.vote_writer.flush()
    other.runtime.sync()
    assert following(other, "morning") == ["noon"]
    site.runtime.sync()
    assert other.statistics() == same(site.statistics())


def test_an_article_that_only_events_name_keeps_its_first_votes(open_news, store_url):
    site, other = open_news(store=store_url), open_news(store=store_url)
    for reader in READERS:
        site.take(reader, LATEST, "unlisted")
    for worker in (site, other):
        worker.runtime.sync()
        assert worker.statistics()["unlisted", 0] == len(READERS)
        assert "unlisted" in worker.ids(recent=[LATEST], paths=["follows"], k=100)


def test_they_are_equal_after_a_restart_a_swap_and_a_rollback(open_news, own_registry, store_url):
    site = open_news(store=store_url, registry=None)
    untouched = site.statistics()
    site.play(hours=0.5)
    expected = site.statistics()
    assert expected != same(untouched)
    assert open_news(store=store_url, registry=None).statistics() == same(expected)
    copy = publish_copy(own_registry)
    for switch in (lambda: own_registry.promote(copy), own_registry.rollback):
        window = site.runtime.state.vote_window
        switch()
        site.runtime.reload_if_changed()
        assert site.runtime.state.vote_window is not window
        assert site.statistics() == same(expected)


def test_an_event_counts_once_after_training_has_absorbed_it(open_news, own_registry, quick_train):
    site = open_news(registry=None)
    site.play(hours=0.5)
    expected = site.statistics()
    quick_train(home=site.settings.home)
    site.runtime.reload_if_changed()
    assert not site.runtime.state.version.live_pipelines
    # An item's latest vote counts in full once it is no longer live, so only voters are compared.
    counted = [key for key in expected if key[0] == "people" or key[1] == 0]
    absorbed = site.statistics()
    assert [absorbed[key] for key in counted] == same([expected[key] for key in counted])
    own_registry.rollback()
    site.runtime.reload_if_changed()
    assert site.statistics() == same(expected)


def test_erasures_and_merges_reach_every_worker(open_news, store_url):
    site, other = open_news(store=store_url), open_news(store=store_url)
    reader, item, _ = news.events(0, news.LOG_SECONDS)[-1]
    voters = site.statistics()[item, 0]
    read_two_new_articles(site, ["ann", "gone"])
    site.take("cookie", "morning")
    site.take("account", "noon")

    def workers():
        for worker in (site, other):
            worker.runtime.sync()
        return site, other, open_news(store=store_url)

    assert [following(worker, "morning") for worker in workers()] == [["noon"]] * 3
    erase_user(other.runtime, "gone")
    erase_user(other.runtime, reader)
    for worker in workers():
        assert following(worker, "morning") == []
        assert worker.statistics()[item, 0] == voters - 1
    merge_users(other.runtime, "cookie", "account")
    for worker in workers():
        assert following(worker, "morning") == ["noon"]
        assert worker.statistics() == same(site.statistics())
    erase_user(site.runtime, "account")
    for worker in workers():
        assert following(worker, "morning") == []
        assert ("noon", 0) not in worker.statistics()


def test_votes_that_were_merged_into_an_erased_id_are_kept(open_news, store_url):
    site, other = open_news(store=store_url), open_news(store=store_url)
    read_two_new_articles(site, ["ann", "cookie"])
    site.runtime.sync()
    other.take("account", LATEST)
    erase_user(site.runtime, "account")
    merge_users(site.runtime, "cookie", "account")
    other.runtime.sync()
    stored = site.store.votes.get_by_user(stable_hash("account"))
    assert sorted(vote.item for vote in stored) == ["morning", "noon"]
    for worker in (site, other, open_news(store=store_url)):
        assert worker.statistics()["noon", 0] == 2


def test_a_flood_from_one_user_hides_nobody_after_a_restart(open_news, store_url, monkeypatch):
    monkeypatch.setattr(window_sync, "MAX_STARTING_VOTES", 50)
    monkeypatch.setattr(window_sync, "MAX_KEPT_PER_USER", 10)
    site = open_news(store=store_url)
    read_two_new_articles(site)
    site.runtime.sync()
    site.send(*({"user": "flooder", "item": f"junk {n}"} for n in range(1500)))
    restarted = open_news(store=store_url)
    assert following(restarted, "morning") == ["noon"]
    window_users = restarted.runtime.state.vote_window.tables.votes["user"]
    assert (window_users == stable_hash("flooder")).sum() == 10


@pytest.mark.parametrize("event_type", ["dislike", "refund"])
def test_a_dislike_or_a_refund_takes_back_a_vote(open_news, store_url, event_type):
    site, other = open_news(store=store_url), open_news(store=store_url)
    reader, item, _ = news.events(0, news.LOG_SECONDS)[-1]
    voters = site.statistics()[item, 0]
    read_two_new_articles(site)
    site.take("dan", "noon")
    site.runtime.sync()
    other.runtime.sync()
    assert other.ids(paths=["trending"])[0] == "noon"

    pairs = [("ann", "noon"), ("dan", "noon"), (reader, item)]
    events = [NewEvent(user=user, item=item, type=event_type) for user, item in pairs]
    run_one(add_events(site.runtime, events))
    assert site.statistics()["noon", 0] == 2
    for worker in (site, other, open_news(store=store_url)):
        worker.runtime.sync()
        assert worker.statistics()["noon", 0] == 2
        assert worker.statistics()[item, 0] == voters - 1
        assert worker.ids(paths=["trending"]) == ["morning", "noon"]
    site.take("ann", "noon")
    assert site.statistics()["noon", 0] == 3


def test_index_and_scrubbing_keep_the_live_pipeline(open_news, own_registry):
    site = open_news(registry=None)
    site.play(hours=0.5)
    erase_user(site.runtime, news.events(0, news.LOG_SECONDS)[-1][0])
    expected = site.statistics()
    for change in (
        lambda: clean_up_after_run(own_registry, site.store, site.settings),
        lambda: nextpick_json("index", "--home", site.settings.home),
    ):
        window = site.runtime.state.vote_window
        change()
        site.runtime.reload_if_changed()
        assert site.runtime.state.vote_window is not window
        assert site.pipeline() == "live"
        assert site.statistics() == same(expected)


def test_a_worker_that_started_while_the_clock_was_ahead_recovers(open_news):
    site = open_news()
    expected = site.statistics()
    site.clock.now += 365 * DAY
    late = open_news()
    site.clock.now -= 365 * DAY
    late.runtime.sync()
    assert late.statistics() == same(expected)


def test_votes_from_a_clock_that_was_ahead_do_not_hide_later_ones(open_news, store_url):
    site = open_news(store=store_url)
    site.clock.now = site.store.votes.now() + 30 * DAY
    read_two_new_articles(site)
    site.runtime.sync()
    site.clock.now = site.store.votes.now()
    site.runtime.sync()
    assert following(site, "morning") == ["noon"]
    site.clock.now += HOUR
    assert site.statistics()["noon", 2] == pytest.approx(len(READERS) / 4, rel=0.05)
    assert open_news(store=store_url).statistics() == same(site.statistics())


def test_after_the_store_is_lost_all_workers_agree_and_learn_again(open_news, tmp_path):
    site, other = open_news(), open_news()
    read_two_new_articles(site)
    site.runtime.sync()
    for file in tmp_path.glob("store.sqlite*"):
        file.unlink()
    for worker in (site, other) * 2:
        worker.runtime.sync()
    assert site.statistics() == same(open_news().statistics())
    read_two_new_articles(site, ["dan", "eve"])
    for worker in (site, other):
        worker.runtime.sync()
        assert worker.statistics()["noon", 0] == 2


def test_they_move_with_the_store(open_news, redis_server, tmp_path):
    site = open_news()
    site.play(hours=0.5)
    with closing(open_store(Settings(store=redis_server.url))) as target:
        migrate_store(site.store, target)
    moved = open_news(store=redis_server.url, home=tmp_path / "moved")
    assert moved.statistics() == same(site.statistics())


def test_the_events_of_a_store_of_format_1_are_counted(open_news, tmp_path):
    site = open_news()
    site.play(hours=0.5)
    site.store.close()
    with closing(apsw.Connection(str(tmp_path / "store.sqlite"))) as database:
        database.execute(
            "DROP TABLE votes; DROP TABLE vote_counts; DROP TABLE facts;"
            "ALTER TABLE events DROP COLUMN context;"
            "CREATE TABLE heat (item TEXT); PRAGMA user_version = 1"
        )
    assert open_news().statistics() == same(site.statistics())


def test_a_request_is_not_given_items_that_are_newer_than_its_catalogue(open_news):
    site = open_news()
    recommender = site.runtime.recommender
    added = [f"added {n}" for n in range(300)]
    site.put(*({"id": item} for item in added))
    for reader in range(30):
        site.take(f"fan {reader}", LATEST, *added[-3:])
    assert added[-3] in following(site, LATEST)
    for paths in ([], ["rising"], ["follows"], ["sessions"]):
        query = Query(recent=[LATEST], paths=paths, k=200, explain=True)
        answer = run_one(recommender.recommend(query))
        assert answer.items
        assert not answer.degraded
        assert not set(ids_in(answer)) & set(added)


def test_requests_are_answered_while_other_threads_add_items_and_votes(open_news):
    site = open_news()

    def write(name):
        for number in range(25):
            item = f"{name} {number}"
            site.put({"id": item})
            for reader in READERS:
                site.take(f"{reader} {item}", LATEST, item)
            erase_user(site.runtime, f"ann {item}")

    writers = [threading.Thread(target=write, args=(name,)) for name in "ab"]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        answer = site.recommend(recent=[LATEST], explain=True)
        assert (len(answer.items), answer.degraded) == (10, [])
    site.runtime.sync()
    assert site.statistics()["b 24", 0] == 2
    assert site.statistics() == same(open_news().statistics())


def test_what_three_similar_people_have_just_read_is_offered_with_that_reason(open_news):
    site = open_news()
    query = {"recent": ["morning"], "paths": ["peers"], "explain": True}
    read_two_new_articles(site, READERS[:2])
    (first, *_) = site.recommend(**query).items
    assert (first.id, first.why.reasons) == ("noon", [])
    site.take(READERS[2], "morning", "noon")
    assert site.recommend(**query).items[0].why.reasons == ["chosen lately by similar people"]
