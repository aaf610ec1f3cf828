import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, count, islice

import pytest
from redis.crc import key_slot

from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.data.ids import stable_hash
from nextpick.storage.base import Event, PartialWriteError
from nextpick.storage.factory import open_impression_store, open_store
from nextpick.storage.impressions import (
    SHARD_COUNT,
    ImpressionQuery,
    ScenarioQuery,
    TotalsDelta,
    UserTotals,
)
from nextpick.storage.redis.users import user_keys
from tests.engine.storage.test_impressions import make_impression
from tests.faults.test_crashes import Sender
from tests.scale.test_cluster import held_ids, wait_until_nodes_agree
from tests.support.cluster import Cluster
from tests.support.load import NO_SHEDDING, Load, figure, sized
from tests.support.processes import Service, wait_until
from tests.support.replication import wait_for_replica

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of this module's own, since a failed test may leave a slot open."""
    with Cluster(tmp_path_factory.mktemp("resharded")) as running:
        for node in running.nodes:
            node.client.config_set("cluster-node-timeout", 60_000)
        for primary in running.primaries():
            wait_for_replica(primary)
        yield running


@pytest.fixture(scope="module")
def service(cluster, trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(trained[0], home / "models")
    with Service("--home", home, "--store", cluster.url, **NO_SHEDDING) as running:
        yield running


@pytest.fixture
def log(cluster):
    with closing(open_impression_store(Settings(store=cluster.url))) as opened:
        yield opened


def node_id(node):
    return node.client.execute_command("CLUSTER", "MYID").decode()


def owner_of(cluster, slot):
    """Return the primary that has a slot, and then the others."""

    def has_slot(node):
        ranges = node.client.execute_command("CLUSTER", "SLOTS")
        return any(low <= slot <= high and on[1] == node.port for low, high, on, *_ in ranges)

    return sorted(cluster.primaries(), key=has_slot, reverse=True)


def log_slot(user):
    return key_slot(f"{{shelf{stable_hash(user) % SHARD_COUNT}}}".encode())


def user_slot(user):
    return key_slot(user_keys(user, "events")[0].encode())


@contextmanager
def open_slot(cluster, slot):
    """Move every other key of a slot to another node, and the rest after the block."""
    giver, taker, other = owner_of(cluster, slot)

    def set_slot(node, *state):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, *state)

    def move(step):
        keys = giver.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10**6)
        if keys:
            giver.client.migrate("127.0.0.1", taker.port, sorted(keys)[::step], 0, 60_000)

    set_slot(taker, "IMPORTING", node_id(giver))
    set_slot(giver, "MIGRATING", node_id(taker))
    move(step=2)
    yield
    move(step=1)
    for node in (taker, giver, other):
        set_slot(node, "NODE", node_id(taker))


def erase(service, user):
    return service.http.delete("/users", params={"user": user}).status_code


def post_event(service, user):
    return service.http.post("/events", json={"user": user, "item": "a1-1"}).status_code


def test_a_slot_full_of_lists_is_resharded_under_traffic(cluster, service, log):
    slot = min(log_slot(f"r{n}") for n in range(2000))
    users = list(islice((f"r{n}" for n in count() if log_slot(f"r{n}") == slot), sized(20, 200)))
    hashes = list(map(stable_hash, users))
    times = count(now_micros() - 10**9)

    def add_lists():
        lists = [make_impression(user_hash, next(times), "x") for user_hash in hashes]
        log.add(lists)
        return lists

    lists = [each for _ in range(sized(100, 300)) for each in add_lists()]
    giver, taker, _ = owner_of(cluster, slot)
    move = ["redis-cli", "--cluster", "reshard", f"127.0.0.1:{giver.port}", "--cluster-yes"]
    move += ["--cluster-from", node_id(giver), "--cluster-to", node_id(taker)]
    move += ["--cluster-slots", str(slot + sized(1, 500))]
    wait_until_nodes_agree(giver)

    sender = Sender("a")
    sender.url = service.url
    sender.start()
    with Load(service, sized(20, 150)) as reads, ThreadPoolExecutor() as pool:
        began = time.monotonic()
        resharding = pool.submit(subprocess.run, move, capture_output=True, text=True)
        for user in users[: len(users) // 2]:
            lists += add_lists()
            hashes.remove(stable_hash(user))
            wait_until(lambda: erase(service, user) == 204)  # noqa: B023
            assert log.get_by_users([stable_hash(user)]) == []
            if resharding.done():
                break
        while not resharding.done():
            lists += add_lists()
            time.sleep(0.05)
        figure("resharding, s", time.monotonic() - began)
        wait_until(lambda: reads.outcomes)
        sender.stopping = True
        sender.join()

    assert resharding.result().returncode == 0, resharding.result().stdout[-500:]
    assert owner_of(cluster, slot)[0] is taker
    expected = [each if each.user_hash in hashes else None for each in lists]
    batches = (lists[start : start + 2000] for start in range(0, len(lists), 2000))
    found = [log.get_by_ids([each.id for each in batch]) for batch in batches]
    assert list(chain.from_iterable(found)) == expected
    assert set(sender.acknowledged) <= set(held_ids(cluster.url))
    assert reads.statuses() == {200}
    figure("lists in the slot", len(lists))
    figure("reads", len(reads.outcomes))
    figure("degraded reads", sum(bool(each.answer["degraded"]) for each in reads.outcomes))
    figure(f"retries for {len(sender.acknowledged):,} events", sender.retries)


def test_the_impression_log_works_and_is_erased_while_its_slot_is_open(cluster, service, log):
    user_hash, now = stable_hash("half"), now_micros() - 10**6
    lists = [make_impression(user_hash, now + n, f"i{n}") for n in range(30)]
    delta = {(user_hash, "e"): TotalsDelta(UserTotals(1), now)}
    log.add(lists[:20])
    log.add_totals(delta)
    with open_slot(cluster, log_slot("half")):
        log.add(lists[20:])
        assert log.get_by_users([user_hash]) == lists
        assert log.find_latest([ImpressionQuery(user_hash, "i3", now, now + 99)]) == [lists[3]]
        query = ScenarioQuery(user_hash, "home", now, now + 99)
        assert log.find_by_scenario([query]) == [lists[::-1]]
        assert log.add_marks([(each.id, "clicks 1") for each in lists]) == [True] * 30
        assert log.add_totals(delta) == [UserTotals(2)]
        wait_until(lambda: erase(service, "half") == 204)
        assert log.get_by_ids([each.id for each in lists]) == [None] * 30
    assert not any(node.client.keys(f"*:{user_hash}") for node in cluster.primaries())


def test_only_the_writes_of_a_user_whose_slot_is_moving_suffer(cluster, service):
    for user in ("moving", "still", "leaving"):
        wait_until(lambda: post_event(service, user) == 200)  # noqa: B023
    with (
        closing(open_store(Settings(store=cluster.url, store_timeout_ms=10_000))) as store,
        open_slot(cluster, user_slot("moving")),
    ):
        for user in ("moving", "still") * 2:
            wait_until(lambda: not service.recommend(user=user)["degraded"])  # noqa: B023
            assert service.recommend(user=user)["personalized"]
        assert len(store.read_user("moving").events) == 1

        events = [Event(user, "2", "a1-2", 1) for user in ("moving", "still")]
        with pytest.raises(PartialWriteError) as refusal:
            store.add_events(events)
        assert (refusal.value.added, [*refusal.value.errors_by_user]) == (events[1:], ["moving"])
        assert store.breaker.failures == 0

        assert (post_event(service, "moving"), erase(service, "moving")) == (503, 503)
        wait_until(lambda: (post_event(service, "still"), erase(service, "leaving")) == (200, 204))
    wait_until(lambda: service.http.get("/users?user=moving").status_code == 404)


def test_no_erasure_is_acknowledged_while_the_feed_and_the_votes_are_moving(cluster, service):
    wait_until(lambda: post_event(service, "voter") == 200)
    with closing(open_store(Settings(store=cluster.url))) as store:
        wait_until(lambda: store.votes.get_by_user(stable_hash("voter")))
        with open_slot(cluster, key_slot(b"{shared}")):
            assert erase(service, "voter") == 503
            wait_until(lambda: not service.recommend(user="voter")["degraded"])
        wait_until(lambda: erase(service, "voter") == 204)
        assert store.votes.get_by_user(stable_hash("voter")) == []
