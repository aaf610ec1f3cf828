import signal
import statistics
import subprocess
import time
import timeit
from contextlib import closing, suppress
from itertools import count

import pytest

from nextpick import StoreUnavailableError
from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.storage.base import Event, FeedEntry
from nextpick.storage.factory import open_impression_store, open_store, open_store_unchecked
from tests.engine.storage.test_impressions import make_impression
from tests.faults.test_crashes import Sender
from tests.scale.test_cluster import held_ids, wait_until_replaced
from tests.support.cluster import Cluster
from tests.support.load import FULL, NO_SHEDDING, Load, figure, sized
from tests.support.processes import RedisServer, Service, wait_until
from tests.support.replication import (
    SharedAddress,
    cut_off,
    reconnect,
    replicated_pair,
    wait_for_replica,
)

pytestmark = pytest.mark.slow

NEVER_GIVE_UP = {"redis_failover_seconds": 3600}


@pytest.fixture
def pair(tmp_path):
    with replicated_pair(tmp_path) as servers:
        yield servers


def opened(url, **settings):
    return closing(open_store(Settings(store=url, **settings)))


def opened_log(url, **settings):
    return closing(open_impression_store(Settings(store=url, **settings)))


def succeeds(write):
    with suppress(StoreUnavailableError):
        write()
        return True
    return False


def role(server):
    return server.client.info("replication")["role"]


def test_writes_follow_a_failover_behind_one_address(home, pair):
    primary, replica = pair
    sender = Sender("a")
    with (
        SharedAddress(primary) as address,
        Service("--home", home, "--store", address.url, **NO_SHEDDING) as service,
    ):
        sender.url = service.url
        sender.start()
        with Load(service, sized(20, 150)) as reads:
            for _ in range(sized(1, 6)):
                wait_for_replica(primary)
                began = time.monotonic()
                primary.client.execute_command("FAILOVER")
                primary, replica = replica, primary
                wait_until(lambda: (role(primary), role(replica)) == ("master", "slave"))  # noqa: B023
                address.target = primary
                enough = len(sender.acknowledged) + 40
                wait_until(lambda: len(sender.acknowledged) >= enough)  # noqa: B023
                figure("until writes were taken again, s", time.monotonic() - began, 5)
            sender.stopping = True
            sender.join()

        # A pool that had stayed with the old primary would now miss what the new one is sent.
        cut_off(replica, primary)
        with opened(primary.url, redis_failover_seconds=0) as store:
            wait_until(lambda: succeeds(lambda: store.add_events([Event("new", "1", "a1-1", 1)])))
        wait_until(lambda: service.recommend(user="new")["personalized"])
    assert reads.statuses() == {200}
    assert set(sender.acknowledged) <= set(held_ids(primary.url))


def test_every_pool_leaves_a_server_that_has_become_a_replica(tmp_path, redis_server):
    (tmp_path / "new").mkdir()
    now = now_micros()
    impression = make_impression(1, now, "x")
    with (
        RedisServer(tmp_path / "new") as successor,
        SharedAddress(redis_server) as address,
        opened(address.url) as store,
        opened_log(address.url) as log,
    ):
        assert not store.read_user("u", limit=1).events
        assert not log.get_by_users([1])
        with opened_log(successor.url) as direct:
            direct.add([impression])
        cut_off(redis_server, successor)
        redis_server.client.replicaof("127.0.0.1", successor.port)
        address.target = successor

        added = store.add_events([Event("u", "1", "a", 1)])
        assert store.read_user("u", limit=1).events == added != []
        assert log.get_by_users([1]) == [impression]
        assert store.breaker.failures == 0


def test_no_write_is_acknowledged_without_the_replica_even_after_a_restart(home, pair):
    primary, replica = pair
    flags = ("--home", home, "--store", primary.url)
    writes = [
        ("POST", "/events", {"user": "x", "item": "a1-1"}),
        ("PUT", "/items", {"id": "x"}),
        ("PUT", "/users", {"id": "x", "attributes": {}}),
        ("POST", "/users/merge", {"from": "x", "into": "y"}),
        ("DELETE", "/users?user=x", None),
    ]

    def statuses():
        return {service.http.request(m, route, json=body).status_code for m, route, body in writes}

    with opened(primary.url) as earlier_worker:
        assert earlier_worker.count_missing_replicas() == 0
    cut_off(replica, primary)
    with Service(*flags, NEXTPICK_REDIS_FAILOVER_SECONDS="3600") as service:
        wait_until(lambda: service.metric("nextpick_store_missing_replicas") == 1)
        assert statuses() == {503}
        assert held_ids(primary.url) == []
        assert service.recommend(user="u1")["degraded"] == []
        reconnect(replica)
        wait_until(lambda: service.metric("nextpick_store_missing_replicas") == 0)
        wait_until(lambda: statuses() == {200, 204})


def test_writes_go_on_when_no_failover_has_come(pair, caplog):
    primary, replica = pair
    event = Event("u", "1", "a", 1)
    seconds = sized(0.2, 3)
    with opened(primary.url, redis_failover_seconds=seconds) as store:
        assert store.count_missing_replicas() == 0
        cut_off(replica, primary)
        began = time.monotonic()
        assert not succeeds(lambda: store.add_events([event]))
        wait_until(lambda: succeeds(lambda: store.add_events([event])))
        figure(f"until writes went on, with {seconds} s set, s", time.monotonic() - began, 4)
    assert "Writes go on without one" in caplog.text
    with opened(primary.url, redis_failover_seconds=seconds) as restarted:
        assert restarted.add_events([event._replace(id="2")])
        assert restarted.count_missing_replicas() == 1


def test_a_retry_is_not_acknowledged_while_the_replica_lacks_the_first_attempt(pair):
    """Each retry has nothing left to do, and comes from a worker that has seen no trouble."""
    primary, replica = pair
    now = now_micros()
    retries = [
        lambda store, log: store.add_events([Event("u", "1", "a", 1)]),
        lambda store, log: store.merge_or_erase_user("gone", None),
        lambda store, log: log.erase([1], now + 1),
        lambda store, log: store.write_feed_entries([FeedEntry(0, f"item:{next(keys)}", "{}")]),
    ]
    keys = count()
    with opened_log(primary.url) as log:
        log.add([make_impression(1, now, "x")])
    replica.process.send_signal(signal.SIGSTOP)
    settings = {"store_timeout_ms": 50, **NEVER_GIVE_UP}
    for write in retries:
        for _ in range(2):
            primary.client.delete("nextpick:{shared}:replicas")
            with (
                closing(open_store_unchecked(Settings(store=primary.url, **settings))) as store,
                opened_log(primary.url, **settings) as log,
                pytest.raises(StoreUnavailableError),
            ):
                write(store, log)
    replica.process.send_signal(signal.SIGCONT)
    with opened(primary.url, **NEVER_GIVE_UP) as store, opened_log(primary.url) as log:
        for write in retries:
            wait_until(lambda: succeeds(lambda: write(store, log)))  # noqa: B023
    assert not replica.client.keys("*shelf*")
    assert replica.client.keys("*:events")


def test_a_backup_is_not_taken_for_a_replica(redis_server, tmp_path):
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    backup = ["redis-cli", "-p", str(redis_server.port), "--rdb", tmp_path / "backup.rdb"]
    with opened(redis_server.url, **NEVER_GIVE_UP) as store:
        subprocess.run(backup, check=True, capture_output=True)
        assert store.add_events([Event("u", "1", "a", 1)])
        assert store.count_missing_replicas() == 0


def test_a_primary_that_dies_ahead_of_its_replica_loses_nothing_acknowledged(pair):
    primary, replica = pair
    acknowledged = []
    ids = map(str, count())

    def write():
        event = Event("u", next(ids), "a", 1)
        store.add_events([event])
        acknowledged.append(event.id)

    with SharedAddress(primary) as address, opened(address.url, **NEVER_GIVE_UP) as store:
        for _ in range(sized(5, 500)):
            wait_until(lambda: succeeds(write))
        cut_off(replica, primary)
        assert not any(succeeds(write) for _ in range(sized(5, 500)))
        primary.kill()
        replica.client.replicaof("NO", "ONE")
        address.target = replica
        wait_until(lambda: succeeds(write))
        assert store.count_missing_replicas() == 0
    assert set(acknowledged) <= set(held_ids(replica.url))


def test_what_waiting_for_the_replica_costs(pair, tmp_path):
    def median_ms(url, batch_size):
        def write():
            store.add_events([Event(f"u{n}", next(ids), "a", 1) for n in range(batch_size)])

        with opened(url) as store:
            return 1000 * statistics.median(timeit.repeat(write, number=1, repeat=sized(2, 500)))

    ids = map(str, count())
    primary, _ = pair
    with RedisServer(tmp_path) as alone:
        for size in (1, 100):
            figure(f"a write of {size} events without a replica, ms", median_ms(alone.url, size))
            figure(f"a write of {size} events with one, ms", median_ms(primary.url, size))
        assert "cmdstat_wait" not in alone.client.info("commandstats")
    assert primary.client.info("commandstats")["cmdstat_wait"]["calls"] >= 2 * sized(2, 500)


def test_a_cluster_follows_the_failover_of_the_only_node_in_its_url(tmp_path):
    """The replica is cut off first, so the primary must acknowledge nothing more."""
    batches = ([Event(f"u{n}", f"{batch}-{n}", "a", 1) for n in range(30)] for batch in count())
    acknowledged = []

    def write():
        acknowledged.extend(event.id for event in store.add_events(next(batches)))

    with Cluster(tmp_path) as cluster:
        for node in cluster.nodes:
            node.client.config_set("cluster-node-timeout", sized(600_000, 2000))
        seed = cluster.primaries()[0]
        successor = cluster.replica_of(seed)
        wait_for_replica(seed)
        with opened(f"redis+cluster://127.0.0.1:{seed.port}", **NEVER_GIVE_UP) as store:
            wait_until(lambda: succeeds(write))
            cut_off(successor, seed)
            assert not succeeds(write)
            seed.kill()
            if not FULL:
                successor.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
            began = time.monotonic()
            wait_until(lambda: succeeds(write))
            figure("until writes were taken again, s", time.monotonic() - began)
        wait_until_replaced(cluster, seed)
        assert set(acknowledged) <= set(held_ids(cluster.url))
