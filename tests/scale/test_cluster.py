import signal
import subprocess
import time
from contextlib import closing
from itertools import chain

import pytest

from nextpick import InputError, StoreUnavailableError
from nextpick.config.settings import Settings
from nextpick.registry.registry import Registry
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from tests.faults.test_crashes import Sender
from tests.support.cluster import NODE_TIMEOUT_MS, Cluster
from tests.support.load import NO_SHEDDING, Load, figure, publish_copy, sized
from tests.support.processes import RedisServer, Service, free_port, wait_until
from tests.support.programs import require_program
from tests.support.replication import cut_off, wait_for_replica


def opened(url):
    return closing(open_store(Settings(store=url, store_timeout_ms=10_000)))


def held_ids(url):
    with opened(url) as store:
        return [event.id for event in chain.from_iterable(store.all_events())]


def wait_until_nodes_agree(node):
    """redis-cli refuses to move slots before that."""
    check = ["redis-cli", "--cluster", "check", f"127.0.0.1:{node.port}"]
    wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0)


def wait_until_replaced(cluster, primary):
    """A new connection may ask any node for the slots, so all must know of the failover."""

    def primary_ports(node):
        return {owner[1] for _, _, owner, *_ in node.client.execute_command("CLUSTER", "SLOTS")}

    others = [node for node in cluster.nodes if node is not primary]
    wait_until(lambda: all(primary.port not in primary_ports(node) for node in others))


def set_node_timeout(cluster, milliseconds):
    for node in cluster.nodes:
        node.client.config_set("cluster-node-timeout", milliseconds)


@pytest.mark.parametrize("scheme", ["rediss", "rediss+cluster"])
def test_tls_and_a_password_work_and_each_is_checked(tmp_path, scheme):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    make = [require_program("openssl", "sudo apt-get install openssl"), "req", "-x509", "-nodes"]
    make += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-newkey", "rsa:2048"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-port", str(port), "--tls-auth-clients", "no"]
    options += ["--tls-cert-file", certificate, "--tls-key-file", key]
    options += ["--tls-ca-cert-file", certificate, "--tls-cluster", "yes"]
    if clustered := scheme.endswith("cluster"):
        options += ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
        options += ["--cluster-announce-ip", "127.0.0.1"]
    with RedisServer(tmp_path, *options) as server:
        if clustered:
            server.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            wait_until(lambda: server.client.cluster("info")["cluster_state"] == "ok")
        server.client.config_set("requirepass", "s3cr@t")
        url = f"{scheme}://:s3cr%40t@127.0.0.1:{port}?ssl_ca_certs={certificate}"
        with opened(url) as store:
            store.add_events([Event("u", "1", "i", 0)])
        assert held_ids(url) == ["1"]
        for wrong in (url.replace("s3cr", "s3cre"), url.partition("?")[0]):
            with pytest.raises(StoreUnavailableError) as refusal, opened(wrong):
                pass
            assert "s3cr" not in str(refusal.value)


@pytest.mark.parametrize("rest", ["127.0.0.1:1/2", "127.0.0.1:x", ":a/b@127.0.0.1:1", "h?no=1"])
def test_an_unreadable_cluster_url_says_how_to_write_it(rest):
    with pytest.raises(InputError, match="HOST:PORT,HOST:PORT"), opened(f"redis+cluster://{rest}"):
        pass


def test_a_slot_that_moves_is_followed(cluster_url, cluster):
    events = [Event(f"u{n}", "1", "i", 0) for n in range(50)]
    with opened(cluster_url) as store:
        store.add_events(events)
        giver, taker, _ = cluster.primaries()
        ids = [node.client.execute_command("CLUSTER MYID").decode() for node in (giver, taker)]
        move = ["redis-cli", "--cluster", "reshard", f"127.0.0.1:{giver.port}", "--cluster-yes"]
        move += ["--cluster-from", ids[0], "--cluster-to", ids[1], "--cluster-slots", "1000"]
        wait_until_nodes_agree(giver)
        before = giver.client.dbsize()
        subprocess.run(move, check=True, capture_output=True)
        assert giver.client.dbsize() < before
        found = store.read_users([(event.user, None) for event in events])
    assert [reading.events for reading in found] == [[event] for event in events]


@pytest.mark.parametrize("fault", sized(["killed"], ["killed", "frozen", "ahead of its replica"]))
@pytest.mark.usefixtures("default_timeouts")
def test_a_replica_fails_no_read_while_all_around_it_changes(shop_bucket, tmp_path, fault):
    """A version is published, the other replica is killed, and a primary fails over."""
    sender, publisher = Sender("a"), Registry(shop_bucket, tmp_path / "publisher")
    with Cluster(tmp_path) as cluster:
        set_node_timeout(cluster, 60_000)  # No pause of the machine may bring a failover early.
        flags = "--store", cluster.url, "--registry", shop_bucket, "--home"
        with (
            Service(*flags, tmp_path / "a", **NO_SHEDDING) as survivor,
            Service(*flags, tmp_path / "b") as victim,
            Load(survivor, sized(40, 150)) as reads,
            Load(victim, sized(10, 50)),
        ):
            sender.url, primary = survivor.url, cluster.primaries()[0]
            wait_for_replica(primary)
            sender.start()
            wait_until(lambda: len(sender.acknowledged) > 100)
            publisher.promote(new := publish_copy(publisher))
            victim.kill()
            set_node_timeout(cluster, NODE_TIMEOUT_MS)
            successor = fail(primary, cluster.replica_of(primary), fault)
            began = time.monotonic()
            wait_until(lambda: successor.client.info("replication")["role"] == "master")
            before = len(sender.acknowledged)
            wait_until(lambda: len(sender.acknowledged) > before + 20)
            figure("until writes were taken again, s", time.monotonic() - began)
            wait_until(lambda: not survivor.recommend(user="u1")["degraded"])
            wait_until(lambda: survivor.recommend()["model"] == new)
            sender.stopping = True
            sender.join()
        primary.kill()
        wait_until_replaced(cluster, primary)
        held = held_ids(cluster.url)
    assert reads.statuses() == {200}
    assert all(each.answer["personalized"] for each in reads.outcomes)
    assert any(each.answer["degraded"] for each in reads.outcomes)
    assert len(held) == len(set(held))
    lost = set(sender.acknowledged) - set(held)
    assert not lost
    figure("reads", len(reads.outcomes))
    figure("slowest read, s", reads.seconds(100), 0.25)
    figure(f"lost of {len(sender.acknowledged):,} acknowledged events", len(lost))


def fail(primary, replica, fault):
    if fault == "ahead of its replica":
        cut_off(replica, primary)
        time.sleep(1)
    primary.process.send_signal(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)
    return replica
