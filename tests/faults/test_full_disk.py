"""Starting with no room. As for a running service, a limit on file sizes stands in for the disk."""

import resource
from contextlib import contextmanager

import psutil
import pytest

from nextpick.config.settings import Settings
from nextpick.errors import BucketUnavailableError, StoreUnavailableError
from nextpick.registry.registry import Registry
from nextpick.runtime.runtime import open_runtime
from nextpick.runtime.warmup import warm_up
from nextpick.storage.base import Event
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.sqlite.connection import SqliteConnection
from tests.engine.registry.test_registry import publish
from tests.scale.conftest import PATIENT_TIMEOUTS
from tests.support import shop
from tests.support.load import family, sized
from tests.support.processes import Service, wait_until

WITHOUT_ROOM = ("sh", "-c", 'ulimit -S -f 4 && exec "$@"', "sh")
SHORT_CASES = [("sqlite", 2), ("redis", 1)]
CASES = sized(SHORT_CASES, [*SHORT_CASES, ("sqlite", 1), ("redis", 2)])


@contextmanager
def no_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.dont_write_bytecode", True)  # Python would leave a cut-off file.
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="Only Linux can lift the limit.")
@pytest.mark.parametrize(("kind", "workers"), CASES)
def test_a_service_starts_on_a_full_disk_and_takes_writes_once_there_is_room(
    home, request, kind, workers
):
    redis = request.getfixturevalue("redis_server") if kind == "redis" else None
    store = redis.url if redis else f"sqlite:///{home}/store.sqlite"
    with open_runtime(Settings(home=home, store=store)) as runtime:
        runtime.store.add_events([Event(user="me", id="1", item="a1-1", time=shop.START * 10**6)])
        warm_up(runtime.state)
    if redis:
        redis.client.config_set("maxmemory", 1)
    event = {"user": "me", "item": "a1-2", "id": "2"}
    arguments = ("--home", home, "--store", store, "--workers", workers)
    with Service(*arguments, launcher=WITHOUT_ROOM, PYTHONDONTWRITEBYTECODE="1") as service:
        # A worker that started while the limits were being lifted would keep its own.
        wait_until(lambda: len(service.workers()) == workers, service.process)
        assert service.http.post("/events", json=event).status_code == 503
        answer = service.recommend(user="me")
        assert (answer["personalized"], answer["degraded"]) == (True, [])
        assert service.http.get("/metrics").status_code == 200

        for process in family(service):
            process.rlimit(psutil.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
        if redis:
            redis.client.config_set("maxmemory", 0)
        wait_until(lambda: service.http.post("/events", json=event).is_success, service.process)
        assert len(service.http.get("/users", params={"user": "me"}).json()["events"]) == 2


def test_a_file_opened_without_room_is_read_and_later_written(tmp_path):
    def connect():
        breaker = CircuitBreaker(StoreTimeouts(read=60, write=60))
        script = "CREATE TABLE numbers (n); INSERT INTO numbers VALUES (1)"
        return SqliteConnection(tmp_path / "odd ?#% name.sqlite", [script], breaker)

    def add_number(connection):
        with connection.write_transaction() as writer:
            writer.execute("INSERT INTO numbers VALUES (2)")

    connect().close()
    with no_room():
        one, other = connect(), connect()
        assert other.read("SELECT n FROM numbers") == [(1,)]
        with pytest.raises(StoreUnavailableError, match="the disk is full"):
            add_number(one)
    add_number(one)
    assert other.read("SELECT n FROM numbers") == [(1,), (2,)]
    one.close()
    other.close()


def test_a_machine_without_room_learns_of_a_new_version_and_keeps_its_copy(
    storage, tmp_path, monkeypatch
):
    monkeypatch.setattr("nextpick.util.s3.SHORT_TIMEOUTS", PATIENT_TIMEOUTS)
    url = storage.new_url()
    trainer, machine = Registry(url, tmp_path / "trainer"), Registry(url, tmp_path / "machine")
    trainer.promote(old := publish(trainer))
    machine.lock_version(machine.require_live_version())
    trainer.promote(new := publish(trainer))
    restarted = Registry(url, tmp_path / "machine")
    with no_room():
        assert restarted.require_live_version() == new
        with pytest.raises(BucketUnavailableError, match="free space"):
            restarted.lock_version(new)
        assert restarted.lock_version(old).folder.name == old
    assert restarted.lock_version(new).folder.name == new
