"""One contract for all stores, then what is particular to each."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count

import apsw
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpick.catalogue.edits import StoredEdit, parse_edits, write_edits
from nextpick.config.settings import Settings
from nextpick.data.events import DAY, now_micros
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.storage.base import STORE_BATCH_SIZE, Event, FeedEntry
from nextpick.storage.factory import open_store, open_store_unchecked
from nextpick.storage.redis.node import COMMANDS_PER_SEND
from nextpick.users.identity import parse_identity_changes
from tests.support.processes import RedisServer, free_port

EXAMPLES = count()


def opened(url):
    return closing(open_store(Settings(store=url)))


@pytest.fixture
def store(any_store_url):
    with opened(any_store_url) as store:
        yield store


def test_an_event_comes_back_unchanged(store):
    event = Event("007 {a}\0é", "id'; --", "NA", 1_704_445_200_000_001, "buy", -2.5, 3.0, "r")
    assert len(store.add_events([event])) == 1
    assert store.read_user(event.user, 10).events == [event]
    assert store.read_user("007 {a}", 10).events == []


def test_a_write_for_more_users_than_one_send_holds_reaches_each_of_them(store):
    events = [Event(f"é{n}", "id\0é", "item", n) for n in range(2 * COMMANDS_PER_SEND + 1)]
    assert store.add_events(events[::2]) == events[::2]
    assert store.add_events(events) == events[1::2]
    results = store.read_users([(event.user, None) for event in events])
    assert [result.events for result in results] == [[event] for event in events]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    st.lists(st.lists(st.tuples(st.sampled_from("uv"), st.integers(0, 15), st.integers(-2, 2)))),
    st.integers(1, 12),
)
def test_the_newest_come_in_order_and_a_repeated_id_is_kept_once(store, batches, limit):
    example = next(EXAMPLES)
    kept = {}
    for batch in batches:
        events = [Event(f"{user}{example}", str(id_), "item", time) for user, id_, time in batch]
        before = len(kept)
        for event in events:
            kept.setdefault((event.user, event.id), event)
        assert len(store.add_events(events)) == len(kept) - before
    for user in (f"u{example}", f"v{example}"):
        user_events = [event for event in kept.values() if event.user == user]
        ordered = sorted(user_events, key=lambda event: event.time)
        assert store.read_user(user, limit).events == ordered[-limit:]


def test_racing_writers_store_each_event_once(any_store_url):
    def write(_):
        with opened(any_store_url) as store:
            return sum(len(store.add_events([Event("u", str(n), "item", n)])) for n in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4))) == 50
    with opened(any_store_url) as store:
        assert [event.time for event in store.read_user("u", 99).events] == list(range(50))


def test_a_stored_event_survives_kill_9(any_store_url):
    script = f"""
import os
from nextpick.config.settings import Settings
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store, open_store_unchecked
store = open_store(Settings(store={any_store_url!r}))
store.add_events([Event("u", "1", "item", 5)])
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with opened(any_store_url) as store:
        assert store.read_user("u", 9).events == [Event("u", "1", "item", 5)]


@pytest.mark.usefixtures("default_timeouts")
def test_sqlite_reads_while_another_writer_holds_the_lock(tmp_path):
    with (
        opened(f"sqlite:///{tmp_path}/s") as store,
        closing(apsw.Connection(f"{tmp_path}/s")) as other,
    ):
        store.add_events([Event("u", "1", "item", 5)])
        other.execute("BEGIN IMMEDIATE")
        assert len(store.read_user("u", 9).events) == 1
        with pytest.raises(StoreUnavailableError, match="locked"):
            store.add_events([Event("u", "2", "item", 5)])


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "s").write_text("precious " * 100)
    with pytest.raises(StoreUnavailableError, match="not a database"):
        opened(f"sqlite:///{tmp_path}/s")
    assert (tmp_path / "s").read_text() == "precious " * 100


def test_a_newer_format_is_refused(tmp_path, redis_server):
    with closing(apsw.Connection(f"{tmp_path}/s")) as connection:
        connection.pragma("user_version", 99)
    redis_server.client.set("nextpick:format", 99)
    for url in (f"sqlite:///{tmp_path}/s", redis_server.url):
        with pytest.raises(InputError, match="Upgrade nextpick"):
            opened(url)


def test_a_full_redis_refuses_writes_and_takes_them_again_later(redis_server):
    with opened(redis_server.url) as store:
        redis_server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailableError):
            store.add_events([Event("u", "1", "item", 5)])
        redis_server.client.config_set("maxmemory", 0)
        assert len(store.add_events([Event("u", "1", "item", 5)])) == 1


def test_a_redis_password_works_and_is_never_shown(tmp_path):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        with opened(f"redis://:right@127.0.0.1:{server.port}") as store:
            assert len(store.add_events([Event("u", "1", "item", 5)])) == 1
        for port in (server.port, free_port(), "not-a-port"):
            with pytest.raises((StoreUnavailableError, InputError), match="--store") as refusal:
                opened(f"redis://:hunter2@127.0.0.1:{port}")
            assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["store.db", "redis://127.0.0.1:1/0?ssl=true", "sqlite://", "sqlite:///", "postgres://x"]
)
def test_an_unknown_kind_of_url_names_the_known_ones(url):
    with pytest.raises(InputError, match="HOST:PORT"):
        opened(url)


def ids_and_items(store, user):
    return [(event.id, event.item) for event in store.read_user(user).events]


def test_a_merge_moves_everything_once_even_where_ids_clash(store):
    store.add_events([Event("v", "1", "a", 1), Event("v", "2", "b", 2), Event("v", "3", "c", 3)])
    store.add_events([Event("u", "1", "z", 4), Event("u", "2", "b", 2)])
    store.set_attributes({"v": {"age": 30}})
    for _ in range(2):
        store.merge_or_erase_user("v", "u")
        assert ids_and_items(store, "u") == [("1", "a"), ("2", "b"), ("3", "c"), ("1", "z")]
        assert (store.read_user("v"), store.all_users()) == (([], None), {"u": {"age": 30}})
    assert store.add_events([Event("u", "3", "c", 9)]) == []
    store.remove_events([Event("u", "1", "a", 1)])
    assert ids_and_items(store, "u") == [("2", "b"), ("3", "c"), ("1", "z")]
    assert store.add_events([Event("u", "1", "z", 9)]) == []


def test_an_erasure_leaves_a_hash_and_a_time_and_no_other_trace(store):
    store.add_events([Event("visitor", "1", "a", 1), Event("other", "1", "a", 1)])
    store.merge_or_erase_user("visitor", "someone")
    store.merge_or_erase_user("someone", None)
    changes = list(parse_identity_changes(store.read_feed()))
    assert [(change.user_hash, change.merge_target) for change in changes] == [
        (stable_hash("visitor"), stable_hash("someone")),
        (stable_hash("someone"), None),
    ]
    assert abs(changes[-1].position - now_micros()) < DAY
    assert [event.user for batch in store.all_events() for event in batch] == ["other"]
    assert store.all_users() == {}
    assert len(store.add_events([Event("someone", "1", "a", 1)])) == 1


@pytest.mark.parametrize("calls", range(1, 6))
def test_a_merge_in_redis_that_is_cut_short_anywhere_is_completed(redis_server, monkeypatch, calls):
    with opened(redis_server.url) as store, opened(redis_server.url) as other:
        store.add_events([Event("v", "1", "a", 1), Event("u", "1", "b", 2)])
        send = store._connection.send
        allowed_calls = iter(range(calls))

        def send_until_cut_short(*args, **options):
            next(allowed_calls)
            return send(*args, **options)

        monkeypatch.setattr(store._connection, "send", send_until_cut_short)
        with pytest.raises(StopIteration):
            store.merge_or_erase_user("v", "u")
        other.finish_identity_changes()
        assert (ids_and_items(other, "u"), ids_and_items(other, "v")) == (
            [("1", "a"), ("1", "b")],
            [],
        )


@pytest.mark.parametrize("calls", range(1, 8))
def test_a_late_worker_on_identity_changes_in_redis_undoes_nothing(
    redis_server, monkeypatch, calls
):
    """One worker stalls before some step, while another finishes the changes and adds events."""
    with opened(redis_server.url) as store, opened(redis_server.url) as other:
        other.add_events([Event("v", "1", "a", 1), Event("gone", "1", "a", 1)])
        send = store._connection.send
        call_numbers = count()

        def stalling(*args, **options):
            if next(call_numbers) == calls:
                other.merge_or_erase_user("u", None)
                other.add_events([Event(user, "2", "later", 2) for user in ("u", "v", "gone")])
            return send(*args, **options)

        with monkeypatch.context() as patch:
            patch.setattr(other, "_finish_pending_changes", dict)
            other.merge_or_erase_user("gone", None)
        monkeypatch.setattr(store._connection, "send", stalling)
        store.merge_or_erase_user("v", "u")
        assert [ids_and_items(other, user) for user in ("u", "v", "gone")] == [[("2", "later")]] * 3
        assert not redis_server.client.keys("*leaving*")


def test_an_event_that_is_sent_again_after_a_merge_stays_single(store):
    for time in (1, 2):
        store.add_events([Event("v", "e", "a", time)])
        store.merge_or_erase_user("v", "u")
    assert store.read_user("u").events == [Event("u", "e", "a", 1)]


def test_sqlite_s_files_keep_no_trace_of_an_erased_user(tmp_path):
    with opened(f"sqlite:///{tmp_path}/s") as store:
        store.add_events([Event("secret", "1", "a", 1)])
        store.set_attributes({"secret": {"mail": "secret@example.com"}})
        store.merge_or_erase_user("secret", None)
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_the_feed_keeps_each_key_s_latest_and_refuses_a_stale_write(store):
    many = [FeedEntry(0, f"key{n}", "old") for n in range(STORE_BATCH_SIZE + 5)]
    assert store.write_feed_entries(many)
    first = store.read_feed_entries(["key0", "no such key"]).pop("key0")
    assert store.write_feed_entries([first._replace(body="new")])
    assert not store.write_feed_entries([FeedEntry(0, "fresh", ""), first._replace(body="stale")])
    feed = list(store.read_feed())
    unchanged = [(entry.key, entry.body) for entry in many[1:]]
    assert [(entry.key, entry.body) for entry in feed] == [*unchanged, ("key0", "new")]
    assert list(store.read_feed(feed[-2].position)) == feed[-1:]


def test_racing_edits_of_one_item_all_last(any_store_url):
    def write(n):
        with opened(any_store_url) as store:
            for turn in range(10):
                patch = partial(StoredEdit.patch, values={f"{n}-{turn}": 1}, shapes={}, create=True)
                write_edits(store, [("x", patch)])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    with opened(any_store_url) as store:
        assert len(parse_edits(store.read_feed())["x"].fields) == 30


@pytest.mark.parametrize("kind", ["redis", pytest.param("cluster", marks=pytest.mark.slow)])
def test_the_timeout_decides_whether_a_slow_store_is_unavailable(request, kind):
    def opened_with(milliseconds):
        return closing(open_store(Settings(store=url, store_timeout_ms=milliseconds)))

    if kind == "redis":
        nodes = [request.getfixturevalue("redis_server")]
        url = nodes[0].url
    else:
        url = request.getfixturevalue("cluster_url")
        nodes = request.getfixturevalue("cluster").primaries()
    event = Event("u", "1", "item", 5)
    with opened_with(300) as hasty, opened_with(10_000) as patient, ThreadPoolExecutor() as pool:
        patient.add_events([event])
        try:
            for node in nodes:
                node.process.send_signal(signal.SIGSTOP)
            reading = pool.submit(patient.read_user, "u", 9)
            with pytest.raises(StoreUnavailableError, match="Timeout"):
                hasty.read_user("u", 9)
        finally:
            for node in nodes:
                node.process.send_signal(signal.SIGCONT)
        assert reading.result().events == [event]


@pytest.mark.usefixtures("default_timeouts")
def test_a_host_name_that_never_resolves_holds_up_no_read(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: released.wait(60) and [])
    with closing(open_store_unchecked(Settings(store="redis://127.0.0.1:1"))) as store:
        with pytest.raises(StoreUnavailableError, match="Timeout"):
            store.read_user("u", 1)
        released.set()
